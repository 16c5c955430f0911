import jaxbasics as jb
from tests.contract.case import Case

CASES = [
    Case(
        jb.Pipeline(
            jb.Interactions(3), jb.SplineFeatures(columns=(0, 2, 5)), jb.LinearRegression(l2=1)
        ),
        {"l2": [1.0, 10.0]},
    ),
    Case(
        jb.Pipeline(jb.Pairs(2, knots=4, width=12), jb.LinearRegression(l2=1)),
        {"l2": [1.0, 10.0]},
        exempt={"test_whole_weight_equals_repeats": "a row is one observation"},
    ),
]

import jaxbasics as jb
from tests.contract.case import Case

CASES = [
    Case(
        jb.Pipeline(
            jb.Interactions(3), jb.SplineFeatures(columns=(0, 2, 5)), jb.LinearRegression(l2=1)
        ),
        {"l2": [1.0, 10.0]},
    ),
]

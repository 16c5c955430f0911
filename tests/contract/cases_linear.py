import jaxbasics as jb
from tests.contract.case import Case

CASES = [
    Case(jb.LinearRegression(l1=2.0), {"l1": [0.5, 8.0], "l2": [0.0, 5.0]}, outputs=2),
    Case(jb.LogisticRegression(l1=2.0), {"l1": [0.5, 8.0], "l2": [0.0, 5.0]}, outputs=3),
    Case(jb.LogisticRegression(loss="focal"), {"gamma": [0.5, 2.0]}),
    Case(jb.LinearSVM(), {"l2": [0.1, 3.0, 50.0]}, outputs=3, tolerance=1e-6),
    Case(jb.PoissonRegression(), {"l2": [0.1, 30.0]}, outputs=2),
    Case(jb.GammaRegression(), {"l2": [0.1, 30.0]}),
    Case(jb.TweedieRegression(l2=1.0), {"power": [1.2, 2.5]}),
    Case(jb.HuberRegression(), {"delta": [0.5, 2.0]}),
    Case(jb.QuantileRegression(l1=1.0), {"quantile": [0.33, 0.71]}, tolerance=1e-6),
]

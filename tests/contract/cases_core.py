import optax

import jaxbasics as jb
from tests.contract.case import Case

L2 = {"l2": [0.1, 3.0, 50.0]}
RATES = {"learning_rate": [0.001, 0.01, 0.02]}

CASES = [
    Case(jb.LinearRegression(), {"l2": [0.0, 3.0, 50.0]}),
    Case(jb.LinearRegression(l2=1.0, intercept=False), L2, outputs=2),
    Case(jb.LinearRegression(solver=jb.GradientDescent(0.01, 30)), RATES),
    Case(jb.LogisticRegression(), L2),
    Case(jb.LogisticRegression(), L2, outputs=3),
    Case(jb.LogisticRegression(solver=jb.GradientDescent(0.01, 30, optax.adam)), RATES, outputs=3),
    Case(jb.StandardScaler()),
    Case(jb.MinMaxScaler()),
    Case(
        jb.Pipeline(
            jb.Imputer(), jb.PolynomialFeatures(2), jb.StandardScaler(), jb.LinearRegression(l2=1)
        ),
        {"degree": [1, 2], "l2": [1.0, 10.0]},
    ),
]

"""Race sweeps of Poisson, Gamma and median regression against glum and scikit-learn."""

from functools import partial

import numpy as np

from bench import peers, workloads
from bench.harness import TOLERANCES, main
from bench.paths import race


def likelihood(family, load):
    regressor = f"{family.title()}Regressor"
    newton, lbfgs = (
        partial(peers.warm_started, model=regressor, solver=solver)
        for solver in ("newton-cholesky", "lbfgs")
    )
    rivals = {
        "glum": (partial(peers.glum, family=family), TOLERANCES),
        f"{regressor} newton-cholesky": (newton, TOLERANCES),
        f"{regressor} lbfgs": (lbfgs, TOLERANCES),
    }
    grid, score = {"l2": np.logspace(4, -2, 60)}, getattr(peers, f"{family}_deviance")
    options = {"score": score, "rivals": rivals, "exact": (newton, 1e-10)}
    return race(f"{family.title()}Regression", grid, *load(), **options)


def median():
    """With L1 penalties, since QuantileRegressor offers no other."""
    path = partial(peers.warm_started, model="QuantileRegressor")
    rivals = {
        f"QuantileRegressor {solver}": (partial(path, solver=solver), (None,))
        for solver in ("highs-ipm", "highs-ds")
    }
    options = {"score": peers.pinball, "rivals": rivals, "exact": (path, None)}
    grid = {"l1": np.logspace(2, -2, 10)}
    return race("QuantileRegression", grid, *workloads.housing(2000), **options)


CORRELATED = partial(workloads.correlated, 20_000, 100)
RACES = {
    "doctor-visits": partial(likelihood, "poisson", workloads.doctor_visits),
    "poisson": partial(likelihood, "poisson", partial(CORRELATED, "poisson")),
    "gamma": partial(likelihood, "gamma", partial(CORRELATED, "gamma")),
    "diamonds": partial(likelihood, "gamma", workloads.diamonds),
    "median": median,
}

if __name__ == "__main__":
    main(RACES)

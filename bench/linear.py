"""Race cross-validated L2 sweeps of logistic, softmax and ridge regression."""

from functools import partial

import numpy as np

from bench import peers, workloads
from bench.harness import TOLERANCES, main
from bench.paths import race

GLMNET = partial(peers.glmnet, l1_ratio=0), TOLERANCES[2:]


def logistic(load, folds=5, penalties=100):
    x, y = load()
    # A dense Hessian is scikit-learn's fastest way with few parameters, and hopeless with many.
    solvers = ["newton-cholesky"] * bool(x.shape[1] * y.max() < 500) + ["newton-cg", "lbfgs"]
    paths = [partial(peers.logistic_cv, solver=solver) for solver in solvers]
    rivals = {f"LogisticRegressionCV {p.keywords['solver']}": (p, TOLERANCES) for p in paths}
    grid = {"l2": np.logspace(4, -2, penalties)}
    options = {"rivals": rivals | {"glmnet": GLMNET}, "exact": (paths[0], 1e-10), "folds": folds}
    return race("LogisticRegression", grid, x, y, score=peers.log_loss, **options)


def ridge(rows, features):
    x, y = workloads.correlated(rows, features, "regression")
    cholesky, svd = (partial(peers.ridge, solver=solver) for solver in ("cholesky", "svd"))
    rivals = {"Ridge cholesky, a vector of alphas": (cholesky, (None,)), "glmnet": GLMNET}
    options = {"rivals": rivals, "exact": (svd, None), "folds": 10}
    return race(
        "LinearRegression", {"l2": np.logspace(4, -2, 100)}, x, y, score=peers.mse, **options
    )


RACES = {
    "breast-cancer": partial(logistic, workloads.breast_cancer),
    "mammography": partial(logistic, workloads.mammography),
    "spam": partial(logistic, workloads.spam),
    "digits": partial(logistic, workloads.digits, 5, 30),
    "correlated": partial(logistic, partial(workloads.correlated, 20_000, 100)),
    "adult": partial(logistic, workloads.adult),
    "wide": partial(logistic, partial(workloads.correlated, 300, 3000)),
    "ridge": partial(ridge, 100_000, 200),
    "probe": partial(logistic, workloads.embeddings, 5, 30),
    "mnist": partial(logistic, workloads.mnist, 5, 30),
    # Enough to fill a GPU. These run only when named.
    "logistic-large": partial(logistic, partial(workloads.correlated, 1_000_000, 256), 10),
    "ridge-large": partial(ridge, 1_000_000, 256),
}

if __name__ == "__main__":
    main(RACES)

"""Race cross-validated sweeps of logistic, softmax and ridge regression."""

import warnings
from functools import partial

import numpy as np

import jaxbasics as jb
from bench import flops, peers, workloads
from bench.harness import TOLERANCES, Peer, Race, each_fold, main, relative_error, remember


def race(model, x, y, folds, l2, rivals, reference, host_flops=0):
    latest = []

    def ours():
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            pipeline = jb.Pipeline(jb.StandardScaler(), model)
            latest[:] = [jb.sweep(pipeline, {"l2": l2}, x, y, folds=folds, progress=False)]
        return latest[0].mean

    def error(scores):
        return relative_error(scores, reference())

    def count():
        return host_flops + flops.in_matrix_products(ours)

    return Race(ours, rivals, error, refit=lambda: latest[0].fitted, flops=count)


def logistic(load, fold_count=5, penalties=100):
    x, y = load()
    folds, l2 = jb.splits.stratified(y, fold_count), np.logspace(-2, 4, penalties)
    # A dense Hessian is scikit-learn's fastest way with few parameters, and hopeless with many.
    solvers = ["newton-cholesky"] * bool(x.shape[1] * y.max() < 1000) + ["newton-cg", "lbfgs"]
    path = partial(each_fold, peers.logistic_cv, x, y, folds, l2)
    rivals = [Peer(f"LogisticRegressionCV {s}", partial(path, s), TOLERANCES) for s in solvers]
    glmnet = partial(each_fold, peers.glmnet_logistic, x, y, folds, l2)
    rivals.append(Peer("glmnet", glmnet, TOLERANCES[3:]))
    exact = partial(remember(each_fold), peers.logistic_cv, x, y, folds, l2, solvers[0], 1e-10)
    return race(jb.LogisticRegression(), x, y, fold_count, l2, rivals, exact)


def ridge(rows, features):
    x, y = workloads.correlated(rows, features, "regression")
    folds, l2 = jb.splits.kfold(rows, 10), np.logspace(-2, 4, 100)
    glmnet = Peer("glmnet", partial(each_fold, peers.glmnet_ridge, x, y, folds, l2), TOLERANCES[2:])
    exact = partial(remember(each_fold), peers.exact_ridge, x, y, folds, l2)
    return race(jb.LinearRegression(), x, y, 10, l2, [glmnet], exact, rows * features**2)  # xᵀx


RACES = {
    "correlated": partial(logistic, partial(workloads.correlated, 20_000, 100)),
    "adult": partial(logistic, workloads.adult),
    "spam": partial(logistic, workloads.spam),
    "mammography": partial(logistic, workloads.mammography),
    "breast-cancer": partial(logistic, workloads.breast_cancer),
    "wide": partial(logistic, partial(workloads.correlated, 300, 3000)),
    "digits": partial(logistic, workloads.digits, 5, 30),
    "mnist": partial(logistic, workloads.mnist, 3, 10),
    "ridge": partial(ridge, 100_000, 200),
    # Enough to fill a GPU. These run only when named.
    "logistic-large": partial(logistic, partial(workloads.correlated, 1_000_000, 256), 10),
    "ridge-large": partial(ridge, 1_000_000, 256),
}

if __name__ == "__main__":
    main(RACES)

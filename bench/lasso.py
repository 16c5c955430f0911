"""Race a cross-validated lasso sweep against glmnet and LassoCV."""

import warnings
from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV

import jaxbasics as jb
from bench import peers, workloads
from bench.harness import TOLERANCES, Peer, Race, each_fold, main, relative_error, remember


def lasso_cv(x, y, x_test, y_test, l1, tolerance):
    split = [(np.arange(len(x)), len(x) + np.arange(len(x_test)))]
    model = LassoCV(alphas=l1 / len(x), cv=split, tol=tolerance, max_iter=10**6)
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.concatenate(peers.standardised(x, x_test)), np.concatenate([y, y_test]))
    return model.mse_path_.ravel()


def lasso_path(x, y, x_test, y_test, l1, tolerance):
    """The path inside LassoCV, on the Gram matrix, without its copies and its refit."""
    x, x_test = peers.standardised(x, x_test)
    settings = {"precompute": True, "copy_X": False, "tol": tolerance, "max_iter": 10**6}
    coef = LassoCV.path(x, y - y.mean(), alphas=l1 / len(x), **settings)[1]
    return ((x_test @ coef + y.mean() - y_test[:, None]) ** 2).mean(0)


def glmnet_lasso(x, y, x_test, y_test, l1, tolerance):
    from glmnet import ElasticNet

    model = ElasticNet(alpha=1, lambda_path=l1 / len(x), n_splits=0, tol=tolerance).fit(x, y)
    return ((x_test @ model.coef_path_ + model.intercept_path_ - y_test[:, None]) ** 2).mean(0)


def lasso(rows, features):
    x, y = workloads.correlated(rows, features, "regression")
    folds = jb.splits.kfold(rows, 10)
    # Down from about the penalty that zeroes every coefficient of a fold.
    l1 = 0.9 * np.abs((y - y.mean()) @ x / x.std(0)).max() * np.geomspace(1, 1e-4, 100)
    model, latest = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression()), []

    def ours():
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            latest[:] = [jb.sweep(model, {"l1": l1}, x, y, folds=10, progress=False)]
        return latest[0].mean

    def error(scores):
        return relative_error(scores, remember(each_fold)(lasso_path, x, y, folds, l1, 1e-12))

    rivals = [
        Peer(name, partial(each_fold, run, x, y, folds, l1), TOLERANCES[1:])
        for name, run in [
            ("lasso_path", lasso_path),
            ("LassoCV", lasso_cv),
            ("glmnet", glmnet_lasso),
        ]
    ]
    return Race(ours, rivals, error, refit=lambda: latest[0].fitted)


if __name__ == "__main__":
    main({"lasso": partial(lasso, 100_000, 200)})

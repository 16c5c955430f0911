"""Other libraries' held-out scores along a path of L2 penalties, on one fold.

This module imports no JAX, so that the peers' worker processes stay light.
"""

import warnings

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegressionCV, Ridge


def standardised(train, test):
    mean, deviation = train.mean(0), train.std(0)
    scale = np.where(deviation > 1e-12 * np.abs(mean), deviation, 1)
    return (train - mean) / scale, (test - mean) / scale


def log_loss(logits, y):
    """Of logits shaped (rows, outputs, penalties)."""
    if logits.shape[1] == 1:
        return np.logaddexp(0, (1 - 2 * y)[:, None] * logits[:, 0]).mean(0)
    return (logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]).mean(0)


def logistic_cv(x, y, x_test, y_test, l2, solver, tolerance):
    """LogisticRegressionCV's warm-started path, strongest penalty first, with a cheap scorer."""

    def scorer(model, x, y):
        return -log_loss((x @ np.atleast_2d(model.coef_).T + model.intercept_)[..., None], y)[0]

    split = [(np.arange(len(x)), len(x) + np.arange(len(x_test)))]
    model = LogisticRegressionCV(
        Cs=1 / l2[::-1],
        l1_ratios=(0,),
        cv=split,
        scoring=scorer,
        solver=solver,
        tol=tolerance,
        max_iter=10_000,
        refit=False,
        use_legacy_attributes=False,
    )
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.concatenate(standardised(x, x_test)), np.concatenate([y, y_test]))
    return -model.scores_.ravel()[::-1]


def glmnet_logistic(x, y, x_test, y_test, l2, tolerance):
    from glmnet import LogitNet

    path = l2[::-1] / len(x)
    model = LogitNet(alpha=0, lambda_path=path, n_splits=0, tol=tolerance)
    with warnings.catch_warnings(action="ignore"):
        model.fit(x, y)
    if len(model.lambda_path_) < len(path):  # it gave up on the weakest penalties
        return np.full(len(path), np.inf)
    logits = np.tensordot(x_test, model.coef_path_, (1, 1)) + model.intercept_path_
    return log_loss(logits, y_test)[::-1]


def glmnet_ridge(x, y, x_test, y_test, l2, tolerance):
    from glmnet import ElasticNet

    path = l2[::-1] / len(x) * y.std()  # glmnet scales y, and its penalty with it
    model = ElasticNet(alpha=0, lambda_path=path, n_splits=0, tol=tolerance).fit(x, y)
    return ((x_test @ model.coef_path_ + model.intercept_path_ - y_test[:, None]) ** 2).mean(0)[
        ::-1
    ]


def exact_ridge(x, y, x_test, y_test, l2):
    """One SVD serves every penalty when each is given its own copy of the target."""
    x, x_test = standardised(x, x_test)
    model = Ridge(alpha=l2, solver="svd").fit(x, np.tile(y[:, None], len(l2)))
    return ((model.predict(x_test) - y_test[:, None]) ** 2).mean(0)

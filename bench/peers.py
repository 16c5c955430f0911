"""Other libraries' paths of penalties, and their held-out scores.

A path takes (x, y, x_test, penalties, tolerance), with the strongest penalty first and in our
units, and returns logits shaped (rows, penalties) or (rows, classes, penalties). Dense features are
standardised. This module imports no JAX, so that the peers' worker processes stay light.
"""

import warnings

import joblib
import numpy as np
from scipy import sparse
from scipy.special import logsumexp, xlogy
from sklearn import linear_model

MOST_STEPS = 10**6


def mse(logits, y):
    return (logits - y[:, None]) ** 2


def log_loss(logits, y):
    if logits.ndim == 2:
        return np.logaddexp(0, (1 - 2 * y)[:, None] * logits)
    return logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]


def poisson_deviance(logits, y):
    return 2 * ((xlogy(y, y) - y)[:, None] - y[:, None] * logits + np.exp(logits))


def gamma_deviance(logits, y):
    log_ratio = np.log(y)[:, None] - logits
    return 2 * (np.expm1(log_ratio) - log_ratio)


def pinball(logits, y):
    """At the median."""
    return np.abs(logits - y[:, None]) / 2


def linear_scorer(score, model, x, y):
    """A scorer for scikit-learn that skips its checks."""
    return score((x @ model.coef_.ravel() + model.intercept_)[:, None], y).mean()


def cross_validate(path, score, x, y, folds, penalties, tolerance):
    """The mean held-out score of each penalty, with the folds spread over all cores."""
    jobs = (
        joblib.delayed(one_fold)(path, score, x, y, train > 0, test > 0, penalties, tolerance)
        for train, test in zip(*folds, strict=True)
    )
    return np.mean(joblib.Parallel(n_jobs=-1)(jobs), axis=0)


def one_fold(path, score, x, y, train, test, penalties, tolerance):
    with warnings.catch_warnings(action="ignore"):
        return score(path(x[train], y[train], x[test], penalties, tolerance), y[test]).mean(0)


def standardised(train, test, order="C"):
    if sparse.issparse(train):
        return train, test
    mean = train.mean(0)
    train = np.subtract(train, mean, order=order)
    deviation = np.sqrt(np.einsum("ij,ij->j", train, train) / len(train))
    scale = np.where(deviation > 1e-12 * np.abs(mean), deviation, 1)
    train /= scale
    return train, (test - mean) / scale


def logistic_cv(x, y, x_test, penalties, tolerance, *, solver, l1_ratio=0):
    """LogisticRegressionCV's warm-started path. Its scorer only keeps the logits."""
    (x, x_test), logits = standardised(x, x_test), []

    def keep(model, *_):
        logits.append(x_test @ np.squeeze(model.coef_).T + model.intercept_)
        return 0

    linear_model.LogisticRegressionCV(
        Cs=1 / penalties,
        l1_ratios=(l1_ratio,),
        cv=[(np.arange(len(y)), np.unique(y, return_index=True)[1])],
        scoring=keep,
        solver=solver,
        tol=tolerance,
        max_iter=10_000,
        intercept_scaling=100,  # liblinear penalises the intercept, less so the larger this is
        refit=False,
        use_legacy_attributes=False,
    ).fit(x, y)
    return np.stack(logits, axis=-1)


def ridge(x, y, x_test, penalties, tolerance, *, solver):
    """One Gram matrix or SVD serves every penalty when each has its own copy of the target."""
    x, x_test = standardised(x, x_test)
    model = linear_model.Ridge(alpha=penalties, solver=solver, copy_X=False, fit_intercept=False)
    model.fit(x, np.tile((y - y.mean())[:, None], len(penalties)))
    return x_test @ np.atleast_2d(model.coef_).T + y.mean()


def lasso_path(x, y, x_test, penalties, tolerance):
    """The path inside LassoCV, without its copies. On tall data it uses the Gram matrix."""
    x, x_test = standardised(x, x_test, "F")
    settings = {"copy_X": False, "tol": tolerance, "max_iter": MOST_STEPS}
    coef = linear_model.lasso_path(x, y - y.mean(), alphas=penalties / len(y), **settings)[1]
    return x_test @ coef + y.mean()


def warm_started(x, y, x_test, penalties, tolerance, *, model, **settings):
    """One of scikit-learn's regressors with an `alpha`, fitted to each penalty in turn."""
    (x, x_test), logits = standardised(x, x_test), []
    if tolerance:
        settings |= {"tol": tolerance, "warm_start": True, "max_iter": 10_000}
    model = getattr(linear_model, model)(**settings)
    for penalty in penalties:
        model.alpha = penalty / len(y)
        logits.append(x_test @ model.fit(x, y).coef_ + model.intercept_)
    return np.stack(logits, axis=-1)


def glmnet(x, y, x_test, penalties, tolerance, *, l1_ratio):
    from glmnet import ElasticNet, LogitNet

    classes, path = y.dtype.kind == "i", penalties / len(y)
    if not classes and not l1_ratio:
        path = path * y.std()  # glmnet scales y, and an L2 penalty with it
    settings = {"lambda_path": path, "n_splits": 0, "tol": tolerance, "max_iter": MOST_STEPS}
    model = (LogitNet if classes else ElasticNet)(alpha=l1_ratio, **settings).fit(x, y)
    if len(model.lambda_path_) < len(path):  # it gave up on the weakest penalties
        return np.full((len(x_test), len(path)), np.nan)
    logits = np.tensordot(x_test, model.coef_path_, (1, -2)) + model.intercept_path_
    return logits[:, 0] if logits.shape[1:-1] == (1,) else logits


def celer(x, y, x_test, penalties, tolerance):
    """The lasso. Its logistic regression has no intercept, and so is another problem."""
    from celer import celer_path

    x, x_test = standardised(x, x_test, "F")
    settings = {"alphas": penalties / len(y), "tol": tolerance, "max_iter": 100, "prune": True}
    return x_test @ celer_path(x, y - y.mean(), "lasso", **settings)[1] + y.mean()


def skglm(x, y, x_test, penalties, tolerance):
    """Its solvers themselves, without the estimators' checks at each penalty."""
    from skglm import datafits, solvers
    from skglm.penalties import L1

    x, x_test = standardised(x, x_test, "F")
    if y.dtype.kind == "i":
        y, datafit, solver = 2.0 * y - 1, datafits.Logistic(), solvers.ProxNewton
    else:
        datafit, solver = datafits.Quadratic(), solvers.AndersonCD
    solver = solver(tol=tolerance, max_iter=100, fit_intercept=True)
    coef, logits = np.zeros(x.shape[1] + 1), []
    for penalty in penalties:
        solver.p0 = max(10, np.count_nonzero(coef))
        start = coef, x @ coef[:-1] + coef[-1]
        coef = solver.solve(x, y, datafit, L1(penalty / len(y)), *start, run_checks=False)[0]
        logits.append(x_test @ coef[:-1] + coef[-1])
    return np.stack(logits, axis=-1)


def skglm_groups(x, y, x_test, penalties, tolerance, *, size):
    """The group lasso, with adjacent features in groups of one size."""
    from skglm import datafits, solvers
    from skglm.penalties import WeightedGroupL2
    from skglm.utils.data import grp_converter

    x, x_test = standardised(x, x_test, "F")
    members, starts = grp_converter(size, x.shape[1])
    weights = np.sqrt(np.diff(starts))
    if y.dtype.kind == "i":
        y, datafit, solver = 2.0 * y - 1, datafits.LogisticGroup, solvers.GroupProxNewton
    else:
        datafit, solver = datafits.QuadraticGroup, solvers.GroupBCD
    datafit = datafit(starts, members)
    solver = solver(tol=tolerance, max_iter=1000, fit_intercept=True)
    coef, logits = np.zeros(x.shape[1] + 1), []
    for penalty in penalties:
        own = WeightedGroupL2(penalty / len(y), weights, starts, members)
        start = coef, x @ coef[:-1] + coef[-1]
        coef = solver.solve(x, y, datafit, own, *start, run_checks=False)[0]
        logits.append(x_test @ coef[:-1] + coef[-1])
    return np.stack(logits, axis=-1)


def glum(x, y, x_test, penalties, tolerance, *, family):
    from glum import GeneralizedLinearRegressor

    x, x_test = standardised(x, x_test, "F")
    settings = {"alpha": list(penalties / len(y)), "alpha_search": True, "gradient_tol": tolerance}
    model = GeneralizedLinearRegressor(family=family, link="log", l1_ratio=0, **settings).fit(x, y)
    return x_test @ model.coef_path_.T + model.intercept_path_

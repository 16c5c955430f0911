"""The call that a user of scikit-learn, glmnet or glum would write for an ordinary problem.

Each has our objective, folds, grid and refit. The folds take turns, and each library may use all
the cores. A *path* takes (problem, x, y, penalties), where the penalties are pairs of l1 and l2 in
our units, the strongest first. It yields the coefficients and the intercept for each pair.
"""

import itertools

import glmnet
import glum
import numpy as np
import pandas as pd
from scipy import optimize, sparse
from sklearn import linear_model, preprocessing, svm

from bench import peers

MOST_STEPS = 10_000
TOLERANCE = 1e-6  # at their defaults, scikit-learn's solvers miss a held-out score by several %
MOST_DENSE_DUMMIES = 100
LEAD_IN = np.geomspace(30, 2, 5)  # multiples of a lone penalty, since glmnet needs a path to it


def name_of(problem, candidates):
    return _path_for(problem, _penalties(problem, candidates)).__name__.strip("_")


def run(problem, candidates):
    """The best mean held-out score, after the refit; or for a single fit, None."""
    x, y, penalties = _as_matrix(problem.x), problem.y, _penalties(problem, candidates)
    path = _path_for(problem, penalties)
    if problem.folds is not None and problem.folds.max() + 1 == len(y):
        return -linear_model.RidgeCV(penalties[:, 1]).fit(x, y).best_score_

    best_score, best = None, 0
    if problem.folds is not None:
        held_out = (problem.folds == fold for fold in range(problem.folds.max() + 1))
        means = np.mean([_scores(problem, path, x, test, penalties) for test in held_out], axis=0)
        best = np.nanargmax(means) if problem.family == "svm" else np.nanargmin(means)
        best_score = float(means[best])
    x, _ = _prepared(problem, x, x[:1])
    list(path(problem, x, y, penalties[best : best + 1]))
    return best_score


def _penalties(problem, candidates):
    each = [problem.settings | candidate for candidate in candidates or [{}]]
    pairs = np.array([(own.get("l1", 0), own["l2"]) for own in each], float)
    return pairs[np.lexsort(-pairs.T)]


def _path_for(problem, penalties):
    has_l1 = penalties[:, 0].any()
    if problem.family == "squared":
        return _elastic_net if has_l1 else _ridge
    if problem.family in ("logistic", "softmax"):
        return _glmnet if has_l1 else _logistic_lbfgs
    return {"huber": _huber_lbfgs, "quantile": _highs, "svm": _liblinear}.get(problem.family, _glum)


def _as_matrix(x):
    if not isinstance(x, pd.DataFrame):
        return x
    dummies = preprocessing.OneHotEncoder().fit_transform(x.select_dtypes("category"))
    matrix = sparse.hstack([sparse.csr_array(x.select_dtypes("number").to_numpy()), dummies], "csr")
    return matrix.toarray() if dummies.shape[1] <= MOST_DENSE_DUMMIES else matrix


def _prepared(problem, train, test):
    """With a free intercept, a sparse table needs no centring."""
    if not problem.scaled:
        return train, test
    if not sparse.issparse(train):
        return peers.standardised(train, test)
    scaler = preprocessing.StandardScaler(with_mean=False).fit(train)
    return scaler.transform(train), scaler.transform(test)


def _scores(problem, path, x, test, penalties):
    x_train, x_test = _prepared(problem, x[~test], x[test])
    fits = path(problem, x_train, problem.y[~test], penalties)
    logits = np.stack([x_test @ np.squeeze(coef).T + intercept for coef, intercept in fits], -1)
    return _row_scores(problem, logits, problem.y[test]).mean(0)


def _row_scores(problem, logits, y):
    """By the model's default metric."""
    match problem.family:
        case "squared":
            return peers.mse(logits, y)
        case "logistic" | "softmax":
            return peers.log_loss(logits, y)
        case "poisson":
            return peers.poisson_deviance(logits, y)
        case "gamma":
            return peers.gamma_deviance(logits, y)
        case "tweedie":  # at a power of 1.5
            root = np.exp(logits / 2)
            return 4 * (y[:, None] ** 0.5 - root) ** 2 / root
        case "huber":
            return abs(logits - y[:, None])
        case "quantile":
            error, quantile = y[:, None] - logits, problem.settings["quantile"]
            return np.maximum(quantile * error, (quantile - 1) * error)
    return (logits.argmax(1) if logits.ndim == 3 else logits >= 0) == y[:, None]


def _runs_of_one_ratio(penalties, rows):
    """As glmnet and glum take them: the share of L1, and a falling path of strengths."""
    for ratio, run in itertools.groupby(penalties, lambda pair: pair[0] / pair.sum()):
        yield ratio, np.sum(list(run), axis=1) / rows


def _ridge(problem, x, y, penalties):
    """One Gram matrix serves every penalty when each has its own copy of the target."""
    model = linear_model.Ridge(penalties[:, 1], tol=TOLERANCE)
    model.fit(x, np.tile(y[:, None], len(penalties)))
    yield from zip(np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_), strict=True)


def _elastic_net(problem, x, y, penalties):
    """As in ElasticNetCV, a dense table is centred once, and a tall one has its Gram matrix."""
    model = linear_model.ElasticNet(warm_start=True, tol=TOLERANCE, max_iter=MOST_STEPS)
    is_dense, origin = not sparse.issparse(x), y.mean()
    if is_dense:
        centre = x.mean(0)
        x = np.subtract(x, centre, order="F")
        gram = x.T @ x if x.shape[0] > x.shape[1] else False
        model.set_params(fit_intercept=False, precompute=gram, copy_X=False)
    else:
        x = x.tocsc()
    for l1, l2 in penalties:
        model.alpha = (l1 + l2) / len(y)
        model.l1_ratio = l1 / (l1 + l2)
        coef = model.fit(x, y - origin, check_input=not is_dense).coef_.copy()
        yield coef, origin + (-centre @ coef if is_dense else model.intercept_)


def _logistic_lbfgs(problem, x, y, penalties):
    model = linear_model.LogisticRegression(warm_start=True, tol=TOLERANCE, max_iter=MOST_STEPS)
    for _, l2 in penalties:
        model.set_params(C=1 / l2).fit(x, y)
        yield model.coef_, model.intercept_


def _glmnet(problem, x, y, penalties):
    x = sparse.csc_matrix(x) if sparse.issparse(x) else x
    for ratio, strengths in _runs_of_one_ratio(penalties, len(y)):
        lead_in = strengths[0] * LEAD_IN if len(strengths) == 1 else []
        path = np.r_[lead_in, strengths]
        settings = {"lambda_path": path, "standardize": False, "max_iter": peers.MOST_STEPS}
        model = glmnet.LogitNet(alpha=ratio, n_splits=0, **settings).fit(x, y)
        for index in range(len(lead_in), len(path)):
            reached = min(index, len(model.lambda_path_) - 1)  # it may give up on the weakest
            yield model.coef_path_[..., reached], model.intercept_path_[..., reached]


def _glum(problem, x, y, penalties):
    x = sparse.csc_matrix(x) if sparse.issparse(x) else x
    family = glum.TweedieDistribution(1.5) if problem.family == "tweedie" else problem.family
    model = glum.GeneralizedLinearRegressor(family=family, link="log", alpha_search=True)
    for ratio, strengths in _runs_of_one_ratio(penalties, len(y)):
        model.set_params(l1_ratio=ratio, alpha=list(strengths)).fit(x, y)
        yield from zip(model.coef_path_, model.intercept_path_, strict=True)


def _huber_lbfgs(problem, x, y, penalties):
    """HuberRegressor's method. That class also fits a scale, which makes it another objective."""
    unit = y.std()
    y, delta = y / unit, problem.settings["delta"] / unit

    def cost_and_gradient(theta, l2):
        coef, error = theta[:-1], x @ theta[:-1] + theta[-1] - y
        slope = np.clip(error, -delta, delta)
        cost = slope @ (error - slope / 2) + l2 * coef @ coef / 2
        return cost / delta, np.append(slope @ x + l2 * coef, slope.sum()) / delta

    theta = np.append(np.zeros(x.shape[1]), np.median(y))
    for _, l2 in penalties:
        theta = optimize.minimize(cost_and_gradient, theta, (l2,), "L-BFGS-B", jac=True).x
        yield unit * theta[:-1], unit * theta[-1]


def _highs(problem, x, y, penalties):
    model = linear_model.QuantileRegressor(quantile=problem.settings["quantile"])
    for l1, _ in penalties:
        model.set_params(alpha=l1 / len(y)).fit(x, y)
        yield model.coef_, model.intercept_


def _liblinear(problem, x, y, penalties):
    """It penalises the intercept a little, and may stop at its step limit."""
    model = svm.LinearSVC(loss="hinge", intercept_scaling=3, max_iter=MOST_STEPS, random_state=0)
    for _, l2 in penalties:
        model.set_params(C=1 / l2).fit(x, y)
        yield model.coef_, model.intercept_

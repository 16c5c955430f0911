"""Every shortcut must leave each mean score within 0.1% of the exact optimum's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn import datasets, linear_model, metrics, preprocessing

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best l2", "ignore:Line search of Newton")
LOGISTIC = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
RIDGE = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression())


def exact(estimator, score, x, y, folds, weight=None):
    weight, scores = np.ones(len(y)) if weight is None else weight, []
    for train, test in zip(folds.train > 0, folds.test > 0, strict=True):
        scaler = preprocessing.StandardScaler().fit(x[train], sample_weight=weight[train])
        estimator.fit(scaler.transform(x[train]), y[train], weight[train])
        output = getattr(estimator, "decision_function", estimator.predict)(
            scaler.transform(x[test])
        )
        scores.append(score(y[test], output, sample_weight=weight[test]))
    return np.mean(scores)


def unclipped_log_loss(y, logits, sample_weight):
    logits = np.c_[np.zeros(len(y)), logits] if logits.ndim == 1 else logits
    log_p = special.log_softmax(logits, axis=1)[np.arange(len(y)), y.astype(int)]
    return -np.average(log_p, weights=sample_weight)


def exact_logistic(l2, x, y, folds):
    estimator = linear_model.LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-11)
    return exact(estimator, unclipped_log_loss, x, y, folds)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_long_paths_on_real_data(load):
    x, y = load(return_X_y=True)
    rng = np.random.default_rng(0)
    grids = [np.logspace(-2, 4, 45), np.logspace(-4, 8, 45), 10 ** rng.uniform(-1, 1, 45)]
    for grid in [*grids, np.repeat([100.0, 0.1, 99.9], 15)]:
        result = jb.sweep(LOGISTIC, {"l2": grid}, x, y, folds=3)
        expected = [exact_logistic(l2, x, y, result.folds) for l2 in grid[::4]]
        assert_allclose(result.mean[::4], expected, rtol=1e-3)
        assert (result.status == "converged").all()


def hard_tables():
    rng = np.random.default_rng(1)
    plain = rng.normal(size=(300, 5))
    signal = plain @ [1, -1, 2, 0, 1.5]

    def changed(column, values):
        x = plain.copy()
        x[:, column] = values
        return x, signal

    return {
        "far from the origin": changed(2, plain[:, 2] + 1e9),
        "tiny units": changed(2, plain[:, 2] * 1e-30),
        "huge units": changed(2, plain[:, 2] * 1e25),
        "signal in the gap between near twins": changed(2, plain[:, 0] + 1e-5 * plain[:, 2]),
        "a dummy that one fold never sees": changed(3, np.arange(300) == 7),
        "a duplicate": changed(3, plain[:, 0]),
    }


@pytest.mark.parametrize("kind", hard_tables())
def test_hard_columns(kind):
    x, signal = hard_tables()[kind]
    noisy = signal + np.random.default_rng(2).logistic(size=len(x))
    grid, centred = [1e-9, 1e-2, 10], x - x[0]
    result = jb.sweep(RIDGE, {"l2": grid}, x, noisy, folds=3)
    ridges = [linear_model.Ridge(l2, solver="svd") for l2 in grid]
    expected = [exact(r, metrics.mean_squared_error, centred, noisy, result.folds) for r in ridges]
    assert_allclose(result.mean, expected, rtol=1e-5)
    result = jb.sweep(LOGISTIC, {"l2": grid}, x, noisy > 0, folds=3)
    first = kind == "a dummy that one fold never sees"  # there the weakest has almost no optimum
    expected = [exact_logistic(l2, centred, noisy > 0, result.folds) for l2 in grid[first:]]
    assert_allclose(result.mean[first:], expected, rtol=1e-3)
    assert np.isfinite(result.scores).all()


@pytest.mark.parametrize("forward", [False, True])
def test_weighted_ridge_by_every_metric(table, forward):
    x, y, _ = table
    weight = np.random.default_rng(0).integers(3, size=len(y)) * 0.8
    folds = jb.splits.forward(len(y), 2) if forward else jb.splits.kfold(len(y), 4)
    scorers = {"r2": metrics.r2_score, "mae": metrics.mean_absolute_error}
    for name, scorer in scorers.items():
        result = jb.sweep(RIDGE, {"l2": [0, 5]}, x, y, folds=folds, weight=weight, metric=name)
        ridges = [linear_model.Ridge(l2, solver="svd") for l2 in (0, 5)]
        assert_allclose(result.mean, [exact(r, scorer, x, y, folds, weight) for r in ridges])


def test_data_without_noise_scores_zero(table):
    x = table[0]
    assert jb.sweep(RIDGE, {"l2": [0, 5]}, x, x @ np.arange(6), folds=4).mean[0] < 1e-20


def test_more_features_than_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 80))
    y, grid = x[:, :5].sum(1), [0.01, 1, 100]
    result = jb.sweep(LOGISTIC, {"l2": grid}, x, y > 0, folds=3)
    assert_allclose(result.mean, [exact_logistic(l2, x, y > 0, result.folds) for l2 in grid], 1e-3)
    result = jb.sweep(RIDGE, {"l2": grid}, x, y, folds=3)
    ridges = map(linear_model.Ridge, grid)
    assert_allclose(
        result.mean, [exact(r, metrics.mean_squared_error, x, y, result.folds) for r in ridges]
    )


def test_a_float32_ridge_sweep_equals_looped_fits():
    """On a GPU this fails unless every product is in full precision."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1024, 256))
    y, grid = x @ rng.normal(size=256) + rng.normal(size=1024), [0.1, 10, 1000]
    result = jb.sweep(RIDGE, {"l2": grid}, x, y, folds=2, dtype=np.float32)
    ridges = map(linear_model.Ridge, grid)
    expected = [exact(r, metrics.mean_squared_error, x, y, result.folds) for r in ridges]
    assert_allclose(result.mean, expected, rtol=1e-4)

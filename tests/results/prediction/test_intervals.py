"""Prediction intervals: their order statistics, and their coverage of rows that no fit has seen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import jaxbasics as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6000, 2))
SIGNAL = X @ [1.0, -0.5]
SKEWED = SIGNAL + RNG.exponential(size=6000)
TRAIN, NEW = slice(2000), slice(2000, None)
LINEAR, NO_PENALTY = jb.LinearRegression(), {"l2": [0.0]}


def covered(interval, y):
    low, high = interval
    return (low <= y) & (y <= high)


@pytest.fixture(scope="module")
def small():
    return jb.sweep(LINEAR, NO_PENALTY, X[:99], SKEWED[:99], folds="loo")


def test_the_ends_are_the_conformal_order_statistics(small):
    held_out = cross_val_predict(LinearRegression(), X[:99], SKEWED[:99], cv=LeaveOneOut())
    residuals = np.sort(SKEWED[:99] - held_out)
    fitted = small.with_intervals()
    for level, rank in [(0.9, 5), (0.98, 1), (0.5, 25), (0.91, 4)]:
        found = fitted.predict_interval(X[:1], level) - fitted.predict(X[:1])
        assert_allclose(found[:, 0], residuals[[rank - 1, -rank]], rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "grid"), [(LINEAR, NO_PENALTY), (jb.KNeighborsRegressor(), {"k": [1, 10]})]
)
def test_each_tail_of_new_rows_gets_its_share(model, grid):
    fitted = jb.sweep(model, grid, X[TRAIN], SKEWED[TRAIN]).with_intervals()
    for level in (0.5, 0.9):
        low, high = fitted.predict_interval(X[NEW], level=level)
        tails = [(SKEWED[NEW] < low).mean(), (SKEWED[NEW] > high).mean()]
        assert_allclose(tails, (1 - level) / 2, rtol=0.25)
        assert sum(tails) == pytest.approx(1 - level, abs=0.03)


@pytest.mark.parametrize("model", [jb.GammaRegression(), jb.PoissonRegression()], ids=repr)
def test_a_familys_spread_covers_small_and_large_means_alike(model, tmp_path):
    rng = np.random.default_rng(1)
    years = rng.uniform(1, 10, 6000)
    mean = years * np.exp(3 + SIGNAL)
    y = rng.poisson(mean) if isinstance(model, jb.PoissonRegression) else rng.gamma(3, mean / 3)
    result = jb.sweep(model, NO_PENALTY, X[TRAIN], y[TRAIN], exposure=years[TRAIN])
    result.with_intervals().save(tmp_path / "model")
    interval = jb.load(tmp_path / "model").predict_interval(X[NEW], exposure=years[NEW])
    assert_array_equal(
        interval, result.with_intervals().predict_interval(X[NEW], 0.9, exposure=years[NEW])
    )
    inside, is_large = covered(interval, y[NEW]), mean[NEW] > np.median(mean)
    assert_allclose([inside[is_large].mean(), inside[~is_large].mean()], 0.9, atol=0.03)


def test_a_count_is_never_bounded_below_zero():
    counts = np.random.default_rng(1).poisson(np.exp(SIGNAL - 1))
    fitted = jb.sweep(jb.PoissonRegression(), NO_PENALTY, X[TRAIN], counts[TRAIN]).with_intervals()
    interval = fitted.predict_interval(X[NEW])
    assert interval[0].min() == 0 and covered(interval, counts[NEW]).mean() > 0.88


def test_weights_choose_the_rows_that_are_covered_and_each_target_has_its_own_width():
    is_calm = np.arange(6000) % 2 == 0
    y = np.c_[SKEWED, 10 * SKEWED] + ~is_calm[:, None] * RNG.normal(0, 100, (6000, 1))
    weight = np.where(is_calm[TRAIN], 1, 1e-6)
    result = jb.sweep(
        LINEAR, {"l2": [0, 1]}, X[TRAIN], y[TRAIN], weight=weight, select="each_target"
    )
    inside = covered(result.with_intervals().predict_interval(X[NEW]), y[NEW])
    assert_allclose(inside[is_calm[NEW]].mean(0), 0.9, atol=0.03)


def test_refusals(small):
    fitted = small.with_intervals()
    with pytest.raises(ValueError, match="with_intervals"):
        small.fitted.predict_interval(X)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fitted.predict_interval(X, level=90)
    with pytest.raises(ValueError, match=r"at most 0\.98\. Ask for less, or sweep more rows"):
        fitted.predict_interval(X, level=0.99)
    with pytest.raises(ValueError, match="for regression"):
        jb.sweep(jb.LogisticRegression(), {"l2": [1]}, X[:99], SKEWED[:99] > 1).with_intervals()

"""A candidate that says "converged" is within 0.1% of the exact optimum's score, on any data."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_digits

import jaxbasics as jb
from tests.engine.reference import cross_validated_log_loss

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
ROWS = 300
FOLDS = np.arange(ROWS) % 3
SCALED = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())


def hard_table(seed):
    """Each trouble is drawn on its own, so some tables have several."""
    rng = np.random.default_rng(seed)
    classes = (2, 2, 3, 5)[seed % 4]
    x, weight = rng.normal(size=(ROWS, 5)), np.ones(ROWS)
    signal = x @ rng.normal(size=(5, classes)) * rng.choice([0.5, 2, 6])
    y = (signal + rng.gumbel(size=signal.shape)).argmax(1)
    y[-3 * classes :] = np.arange(3 * classes) // 3
    outliers, weights, dummies, twins = rng.random(4) < 0.45
    if outliers:
        x[rng.integers(ROWS, size=rng.integers(1, 4)), 0] = 10 ** rng.uniform(2, 7)
    if weights:
        weight[rng.integers(ROWS, size=5)] = 10 ** rng.uniform(2, 7)
    if dummies:
        x[:, 3:] = np.arange(ROWS)[:, None] // rng.integers(1, 5) == np.arange(2)
    if twins:
        x[:, 2] = x[:, 1] + 10 ** rng.uniform(-5, -2) * x[:, 2]
    return x, y, weight


def worst_error(seed):
    (x, y, weight), grid = hard_table(seed), np.logspace(3, -4, 40)
    result = jb.sweep(SCALED, {"l2": grid}, x, y, weight=weight, folds=FOLDS)
    assert (result.status == "converged").all()
    return abs(
        result.mean[::3] / cross_validated_log_loss(x, y, weight, FOLDS, grid[::3]) - 1
    ).max()


@pytest.mark.parametrize("seed", range(16))
def test_l2_sweeps_match_an_independent_newton(seed):
    assert worst_error(seed) < 1e-3


@pytest.mark.parametrize("seed", [0, 1, 4, 6, 9])
def test_unscaled_l1_sweeps_match_single_fits(seed):
    (x, y, weight), grid = hard_table(seed), np.logspace(1.5, -1.5, 15)
    model = jb.LogisticRegression(l2=0.0)
    result = jb.sweep(model, {"l1": grid}, x, y, weight=weight, folds=FOLDS)
    for l1, mean in zip(grid[::7], result.mean[::7], strict=True):
        scores = []
        for test in (fold == FOLDS for fold in range(3)):
            fitted = jb.fit(model.replace(l1=l1), x, y, weight=weight * ~test)
            logits = np.float32(fitted.decision_function(x[test]))
            scores.append(jb.metrics.log_loss(logits, y[test], weight[test]))
        assert mean == pytest.approx(np.mean(scores), rel=1e-3)


def test_separation_along_two_columns_is_found_by_both_drivers(x64):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(80, 3))
    x[:10, 1] = x[:10, 0]  # these lie on the boundary, and have both classes
    y = np.where(np.arange(80) < 10, np.arange(80) % 2, x[:, 0] > x[:, 1])
    model = jb.LogisticRegression(l2=0.0)
    assert jb.fit(model, x, y).status == "degenerate"
    assert model.solve(x, y)[1].status == jb.Status.DEGENERATE


def test_one_sentinel_is_not_separation():
    x, y, _ = hard_table(0)
    x = np.random.default_rng(0).normal(size=x.shape) + y[:, None]
    x[y.argmax(), 0] = 1e8
    assert jb.fit(jb.LogisticRegression(l2=0.0), x, y).status == "converged"


def test_the_pure_softmax_equals_the_verb_on_a_table_of_some_size():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 12)).astype(np.float32)
    y = (x[:, :4] + rng.gumbel(size=(2000, 4))).argmax(1)
    params, info = jb.LogisticRegression().solve(x, jax.nn.one_hot(y, 4))
    assert info.status == jb.Status.CONVERGED
    assert_allclose(params.coef, jb.fit(jb.LogisticRegression(), x, y).coef, atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_softmax_too_large_for_its_hessian_meets_the_optimality_conditions(container):
    x, y = load_digits(return_X_y=True)
    x, y = np.tile(x[:400], 1 if container is np.asarray else 9) / 16, y[:400]
    fitted = jb.fit(jb.LogisticRegression(l2=0.3), container(x), y)
    assert fitted.status == "converged"
    assert_allclose((np.eye(10)[y] - fitted.predict_proba(x)).T @ x, 0.3 * fitted.coef, atol=1e-7)


def test_a_ridge_on_columns_whose_squares_overflow_ends_with_a_status():
    x = np.random.default_rng(0).normal(size=(40, 3))
    with pytest.raises(ValueError, match="finite"):
        jb.sweep(jb.LinearRegression(), {"l2": [0, 1]}, x * 1e200, x[:, 0])


def test_a_softmax_converges_though_a_certain_row_outweighs_all_others():
    x, y, weight = hard_table(23)
    fitted = jb.fit(SCALED.replace(l2=1e-2), x, y, weight=weight * (FOLDS != 1))
    assert fitted.status == "converged"

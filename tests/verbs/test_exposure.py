"""Exposures and offsets in the verbs that cross-validate, against a refit by SciPy on each fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn import metrics

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")  # the grids are all edges

ROWS = 120
RNG = np.random.default_rng(0)
X, YEARS = RNG.normal(size=(ROWS, 3)), np.exp(RNG.normal(size=ROWS))
OFFSET = np.log(YEARS)
COUNTS = RNG.poisson(2 * YEARS * np.exp(X @ [0.5, -0.1, 0.0])).astype(float)
FOLDS = jb.splits.kfold(ROWS, 3)
PAIRS = list(zip(np.asarray(FOLDS.train) > 0, np.asarray(FOLDS.test) > 0, strict=True))
MODEL, GRID = jb.PoissonRegression(), {"l2": [1.0, 100.0]}


def refit(y, train, l2, mean=np.exp):
    """Every row's logit, by the root of the gradient under a canonical link."""
    x, penalty = np.c_[X, np.ones(ROWS)], np.r_[l2, l2, l2, 0]

    def gradient(theta):
        return x[train].T @ (mean(x @ theta + OFFSET) - y)[train] + penalty * theta

    return x @ optimize.root(gradient, np.zeros(4)).x + OFFSET


def deviances(l2, y=COUNTS):
    return np.array(
        [
            metrics.mean_poisson_deviance(y[test], np.exp(refit(y, train, l2))[test])
            for train, test in PAIRS
        ]
    )


def test_a_sweep_scores_and_predicts_the_counts():
    result = jb.sweep(MODEL, GRID, X, COUNTS, exposure=YEARS, folds=FOLDS)
    assert_allclose(result.scores, [deviances(l2) for l2 in GRID["l2"]], rtol=2e-3)
    train, test = PAIRS[0]
    expected = np.exp(refit(COUNTS, train, result.best["l2"]))
    assert_allclose(result.out_of_fold().predicted[test], expected[test], rtol=1e-2)


def test_gradient_descent_sweeps_with_an_offset():
    model = jb.PoissonRegression(solver=jb.GradientDescent(learning_rate=0.05, steps=600))
    result = jb.sweep(model, GRID, X, COUNTS, exposure=YEARS, folds=FOLDS)
    assert_allclose(result.scores, [deviances(l2) for l2 in GRID["l2"]], rtol=2e-3)


def test_a_ranking_metric_sees_the_offset():
    y = 1.0 * (COUNTS > 1)
    options = {"offset": OFFSET, "folds": FOLDS, "metric": "roc_auc", "dtype": np.float64}
    result = jb.sweep(jb.LogisticRegression(), {"l2": [1.0]}, X, y, **options)
    expected = [
        metrics.roc_auc_score(y[test], refit(y, train, 1.0, special.expit)[test])
        for train, test in PAIRS
    ]
    assert_allclose(result.scores[0], expected, rtol=1e-6)


def test_ridge_scores_the_targets_and_leaves_one_out_exactly():
    model, grid = jb.LinearRegression(), {"l2": [3.0]}
    result = jb.sweep(model, grid, X, COUNTS, offset=OFFSET, folds=FOLDS, metric="r2")
    expected = [
        metrics.r2_score(COUNTS[test], refit(COUNTS, train, 3.0, np.asarray)[test])
        for train, test in PAIRS
    ]
    assert_allclose(result.scores[0], expected, rtol=1e-6)

    result = jb.sweep(model, grid, X, COUNTS, offset=OFFSET, folds="loo")
    left_out = [refit(COUNTS, np.arange(ROWS) != row, 3.0, np.asarray)[row] for row in range(ROWS)]
    assert_allclose(result.out_of_fold().predicted, left_out, atol=1e-6)


def test_leave_one_out_of_counts_is_near_the_refits():
    result = jb.sweep(MODEL, {"l2": [1.0]}, X, COUNTS, exposure=YEARS, folds="loo")
    logits = [refit(COUNTS, np.arange(ROWS) != row, 1.0)[row] for row in range(ROWS)]
    expected = metrics.mean_poisson_deviance(COUNTS, np.exp(logits))
    assert result.best_score == pytest.approx(expected, 2e-3)


def test_tune_finds_the_best_penalty():
    best = optimize.minimize_scalar(lambda log: deviances(np.exp(log)).mean(), bounds=(-5, 6))
    result = jb.tune(MODEL, "l2", X, COUNTS, exposure=YEARS, folds=FOLDS)
    assert result.best_score == pytest.approx(best.fun, 1e-4)


def test_nested_scores_and_the_learning_curve_include_the_exposure():
    options = {"exposure": YEARS, "folds": FOLDS}
    nested = jb.nested_cv(MODEL, {"l2": [1.0]}, X, COUNTS, inner_folds=2, **options)
    assert_allclose(nested.scores, deviances(1.0), rtol=2e-3)
    curve = jb.learning_curve(MODEL.replace(l2=1.0), X, COUNTS, sizes=[1.0], **options)
    assert_allclose(curve.scores[0], deviances(1.0), rtol=2e-3)


@pytest.mark.parametrize("weight", [None, 1 + np.arange(ROWS) % 2], ids=["together", "alone"])
def test_a_shuffled_count_keeps_its_exposure(weight):
    """Targets within 10% of their exposures are predicted well, whichever features they meet."""
    y = YEARS * np.random.default_rng(1).uniform(0.9, 1.1, ROWS)
    options = {"exposure": YEARS, "weight": weight, "folds": FOLDS, "permutations": 2}
    result = jb.permutation_test(MODEL, {"l2": [1.0]}, X, y, **options)
    assert result.null_scores.max() < 0.01


def test_a_checkpoint_knows_its_exposure(tmp_path):
    options = {"folds": FOLDS, "checkpoint": tmp_path / "scores"}
    jb.sweep(MODEL, GRID, X, COUNTS, exposure=YEARS, **options)
    with pytest.raises(ValueError, match="other data"):
        jb.sweep(MODEL, GRID, X, COUNTS, exposure=YEARS[::-1], **options)

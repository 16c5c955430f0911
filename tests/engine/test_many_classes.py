"""The softmax's path under a block for each class, against Newton's method and scikit-learn."""

import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import jaxbasics as jb
from bench.workloads import embeddings
from jaxbasics.engine import many_classes
from jaxbasics.engine.exact import ExactSolver
from jaxbasics.linear import plan
from tests.engine.reference import cross_validated_log_loss

pytestmark = pytest.mark.filterwarnings("ignore:The best")
SCALED = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
GRID = np.logspace(1, -3, 11)
FOLDS = np.arange(210) % 3


@pytest.fixture
def without_newton(monkeypatch):
    """Newton's method would mend any fit that the path left, and so hide a cliff."""
    monkeypatch.delattr(ExactSolver, "solve")


@pytest.fixture(scope="module")
def separable():
    """Its weak penalties let all coefficients grow together, which the blocks cannot see."""
    x, y = embeddings(rows=210, features=26, classes=10)
    x = x + 2 * x.std(0) * np.eye(10, 26)[y]
    return x, y, cross_validated_log_loss(x, y, np.ones(len(y)), FOLDS, GRID)


@pytest.mark.parametrize("cells", [plan.MOST_BLOCK_CELLS, 0], ids=["own blocks", "one block"])
def test_every_score_along_the_path_is_within_a_thousandth(
    separable, cells, monkeypatch, without_newton
):
    monkeypatch.setattr(plan, "MOST_BLOCK_CELLS", cells)
    x, y, expected = separable
    result = jb.sweep(SCALED, {"l2": GRID}, x, y, folds=FOLDS, metric="log_loss")
    assert_allclose(result.mean, expected, rtol=1e-3)
    assert result.fitted.status == "converged"


@pytest.mark.parametrize("every", [5, 11], ids=["far apart", "alone"])
def test_a_weak_penalty_needs_no_near_neighbour(separable, every, without_newton):
    x, y, expected = separable
    result = jb.sweep(SCALED, {"l2": GRID[::-every]}, x, y, folds=FOLDS, metric="log_loss")
    assert_allclose(result.mean, expected[::-every], rtol=1e-3)


def test_a_fit_with_sorted_labels_and_a_class_of_one_row_equals_scikit_learns(
    separable, without_newton
):
    x, y, _ = separable
    x, y = x[np.argsort(y)], np.sort(y)
    y[-1] = 10
    fitted = jb.fit(jb.LogisticRegression(l2=0.1), x, y)
    peer = LogisticRegression(C=10, solver="newton-cholesky", tol=1e-12).fit(x, y)
    assert fitted.status == "converged"
    assert_allclose(fitted.coef, peer.coef_, atol=1e-6)


def test_arrays_may_have_more_than_a_thousand_classes():
    y = np.arange(3300) % 1100
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1100, 3))[y] + rng.normal(size=(3300, 3))
    fitted = jb.fit(jb.LogisticRegression(l2=10.0), x, y)
    error = fitted.predict_proba(x) - np.eye(1100)[y]
    assert_allclose(error.T @ x + 10 * fitted.coef, 0, atol=1e-5)  # the objective's gradient


def test_amounts_are_not_taken_for_thousands_of_classes():
    with pytest.raises(ValueError, match="most of them have only one row"):
        jb.fit(jb.LogisticRegression(), np.ones((1500, 1)), np.arange(1500))


@pytest.mark.parametrize("seed", [0, 5])
def test_a_class_of_two_rows_reaches_its_optimum_under_a_tiny_penalty(seed):
    """Its logits must travel far, and its curvature vanishes on the way."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 6))
    signal = 1.5 * x @ rng.normal(size=(6, 5))
    y = (signal + rng.gumbel(size=(300, 5)) + rng.normal(size=5)).argmax(1)
    y[:2] = 5
    folds = np.argsort(np.argsort(y, kind="stable")) % 3
    grid = [10, 1e-2, 1e-4, 1e-6, 1e-8]
    result = jb.sweep(SCALED, {"l2": grid}, x, y, folds=folds)
    expected = cross_validated_log_loss(x, y, np.ones(300), folds, grid)
    assert_allclose(result.mean, expected, rtol=1e-3)


def test_a_fold_that_failed_at_one_penalty_is_checked_for_straying_at_the_next():
    def effect(fits, theta, move, enough):
        return abs(move).max((1, 2)), None

    start = np.zeros((3, 4, 2))
    descent = types.SimpleNamespace(
        passes=types.SimpleNamespace(effect=effect),
        preconditioner=types.SimpleNamespace(position=0.0, theta=start),
        was_sure=np.array([True, False, False]),
    )
    theta = start + np.array([5, 5, 0.1])[:, None, None]

    def strayed(position):
        passed = np.ones(3, bool)
        return many_classes._Descent._has_strayed(descent, theta, position, np.arange(3), passed)

    assert strayed(0.0).tolist() == [True, True, False]
    assert strayed(-0.2).tolist() == [False, True, False]

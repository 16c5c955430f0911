"""Under a kinked loss, a working set of rows and columns reaches the whole table's optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, svm

import jaxbasics as jb
from jaxbasics.engine import kinked
from jaxbasics.solvers import working_sets

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
ROWS = 2000
X = RNG.normal(size=(ROWS, 4))
X[:, 3] = np.arange(ROWS) < 9  # a rare category, which a sample of the rows misses
Y = X @ [2, -1, 0, 8] + RNG.standard_t(2, ROWS)
WEIGHT = RNG.integers(0, 4, ROWS).astype(float)
FOLDS = np.arange(ROWS) % 2


@pytest.fixture
def rounds(monkeypatch):
    """Whether each fit of each round was certified."""
    certified, solve_round = [], working_sets.solve_round

    def recording(*arguments):
        found = solve_round(*arguments)
        certified.extend(found.certified)
        return found

    monkeypatch.setattr(working_sets, "solve_round", recording)
    return certified


def pinball_objective(fitted, x, y, weight, quantile, l1):
    coef, intercept = fitted
    error = y - x @ coef - intercept
    return weight @ (error * (quantile - (error < 0))) + l1 * abs(coef).sum()


def assert_is_the_linear_programs_optimum(x, y, weight, quantile, l1):
    ours = jb.fit(jb.QuantileRegression(quantile=quantile, l1=l1), x, y, weight=weight)
    peer = linear_model.QuantileRegressor(quantile=quantile, alpha=l1 / weight.sum())
    peer.fit(x, y, sample_weight=weight)
    found, best = (
        pinball_objective(fitted, x, y, weight, quantile, l1)
        for fitted in ((ours.coef, ours.intercept), (peer.coef_, peer.intercept_))
    )
    assert found == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("y", [Y, Y.round()], ids=["distinct", "tied"])
def test_a_tall_quantile_regression(y, rounds):
    assert_is_the_linear_programs_optimum(X, y, WEIGHT, quantile=0.8, l1=0.5)
    assert rounds


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_wide_quantile_regression(form, rounds):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(50, 600)) * (rng.random((50, 600)) < 0.1)
    y = x[:, :20].sum(1) + rng.normal(size=50)
    assert_is_the_linear_programs_optimum(form(x), y, np.ones(50), quantile=0.5, l1=0.2)
    assert not rounds[0]
    assert rounds[-1]


def test_a_tall_support_vector_machine(rounds):
    y = Y > 1
    ours = jb.fit(jb.LinearSVM(l2=10.0), X, y)
    peer = svm.SVC(kernel="linear", C=0.1, tol=1e-8).fit(X, y)
    assert_allclose(ours.coef, peer.coef_[0], atol=1e-4)
    assert rounds[-1]


def test_rows_on_the_wrong_side_join_the_working_set(rounds, monkeypatch):
    monkeypatch.setattr(working_sets, "sample_size", lambda rows, columns: 40)
    assert_is_the_linear_programs_optimum(X, Y, WEIGHT, quantile=0.5, l1=0.5)
    assert not rounds[0]
    assert rounds[-1]


@pytest.mark.parametrize(
    ("model", "grid", "y", "metric"),
    [
        (jb.QuantileRegression(), {"l2": np.logspace(-3, 3, 7)}, Y, "pinball"),
        (jb.QuantileRegression(), {"l1": [0.1, 30, 300], "l2": [0, 50]}, Y, "pinball"),
        (jb.HuberRegression(delta=200.0), {"l2": np.logspace(-4, 2, 7)}, 1e4 * Y, "mae"),
        (jb.LinearSVM(), {"l2": np.logspace(-1, 3, 5)}, np.digitize(Y, [-1, 1]), "accuracy"),
    ],
)
def test_a_sweep_scores_as_on_the_whole_table(model, grid, y, metric, rounds, monkeypatch):
    def scores():
        pipeline = jb.Pipeline(jb.StandardScaler(), model)
        return jb.sweep(pipeline, grid, X, y, folds=FOLDS, weight=WEIGHT, metric=metric).scores

    on_working_sets = scores()
    assert sum(rounds) >= on_working_sets.size / 2
    monkeypatch.setattr(kinked, "LARGEST_SHARE", 0)
    assert_allclose(on_working_sets, scores(), rtol=1e-4)

"""Tables with more active features than rows, which are solved in the rows' space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import ElasticNet

import jaxbasics as jb
from jaxbasics.engine import table
from jaxbasics.linear.row_space import row_space
from jaxbasics.runtime.compiler import compiled
from jaxbasics.solvers.driver import HOST
from jaxbasics.solvers.low_rank import LowRank

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 200)) * (RNG.random((30, 200)) < 0.5)
Y = X[:, :5].sum(1) + RNG.normal(size=30)
WEIGHT = RNG.integers(0, 3, size=30).astype(float)


@pytest.mark.parametrize("free", [0, 3])
def test_woodburys_identity_equals_a_direct_solve(free):
    factor = RNG.normal(size=(2, 20, 5))
    ridge = np.where(np.arange(20) < free, 1e-14, RNG.uniform(0.1, 10, size=(2, 20)))
    whole = factor @ factor.mT + ridge[:, None] * np.eye(20)
    chosen = np.arange(20) < [[4], [17]]
    target = RNG.normal(size=(2, 20))
    found = LowRank(factor, ridge, np.einsum("fii->fi", whole)).factorise(chosen)(target)
    for fit, own in enumerate(chosen):
        expected = np.linalg.solve(whole[fit][np.ix_(own, own)], target[fit, own])
        assert_allclose(found[fit, own], expected, rtol=1e-9)
    assert not found[~chosen].any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_elastic_nets_grid_equals_scikit_learns_in_any_order(form):
    grid = [{"l1": l1, "l2": l2} for l1, l2 in [(0.1, 100), (3, 0.1), (0.1, 0.1), (3, 100)]]
    folds = np.arange(30) % 3
    result = jb.sweep(jb.LinearRegression(), grid, form(X), Y, folds=folds, metric="mse")
    for candidate, scores in zip(grid, result.scores, strict=True):
        total = candidate["l1"] + candidate["l2"]
        peer = ElasticNet(total / 20, l1_ratio=candidate["l1"] / total, tol=1e-12, max_iter=10**6)
        for fold, score in enumerate(scores):
            test = folds == fold
            predicted = peer.fit(X[~test], Y[~test]).predict(X[test])
            assert score == pytest.approx(np.mean((predicted - Y[test]) ** 2), rel=1e-4)


def test_a_softmax_with_many_active_features_meets_the_optimality_conditions():
    y = np.arange(30) % 3
    fitted = jb.fit(jb.LogisticRegression(l1=0.05, l2=5.0), X, y, weight=WEIGHT)
    probability = special.softmax(X @ fitted.coef.T + fitted.intercept, axis=1)
    slope = (probability - np.eye(3)[y]).T * WEIGHT @ X + 5 * fitted.coef
    is_active = fitted.coef != 0
    assert is_active.sum() > 3 * len(y)
    assert_allclose(slope[is_active], -0.05 * np.sign(fitted.coef[is_active]), atol=1e-8)
    assert abs(slope[~is_active]).max() <= 0.05


@pytest.mark.parametrize("strength", [10.0, 1e-7, 1e-14])
def test_a_ridge_with_a_penalty_for_each_feature_equals_its_dual_form(strength):
    l2 = strength * np.r_[0, np.linspace(1, 3, 199)]
    fitted = jb.fit(jb.LinearRegression(l2=l2, intercept=False), X, Y)
    # With the first column projected out, the rest is a ridge in its dual form.
    residual_of = np.eye(30) - np.outer(X[:, 0], X[:, 0]) / (X[:, 0] @ X[:, 0])
    scaled = residual_of @ X[:, 1:] / np.sqrt(l2[1:] / strength)
    kernel = scaled @ scaled.T + strength * np.eye(30) + (np.eye(30) - residual_of)
    expected = scaled.T @ np.linalg.solve(kernel, residual_of @ Y) / np.sqrt(l2[1:] / strength)
    assert fitted.status == "converged"
    assert_allclose(fitted.coef[1:], expected, atol=1e-7)


@pytest.mark.parametrize("nudge", [0, 1e-9])
def test_the_rows_space_holds_rows_that_repeat_or_nearly_do(nudge):
    x = X - X.mean(0)
    x = np.vstack([x, x[:1] + nudge * np.eye(200)[:1]])
    with np.errstate(all="ignore"):
        basis = row_space(HOST, x)
    used = basis[:, basis.any(0)]
    assert used.shape[1] == np.linalg.matrix_rank(x)
    assert_allclose(used.T @ used, np.eye(used.shape[1]), atol=1e-9)
    assert_allclose(x @ basis @ basis.T, x, atol=1e-12)


def test_a_wide_huber_sweep_scores_as_its_exact_fits_do():
    folds, penalties = np.arange(30) % 3, [300, 30, 1e-3]
    model = jb.HuberRegression(delta=0.5)
    result = jb.sweep(model, {"l2": penalties}, X, Y, folds=folds, metric="mse")
    test = folds == 0
    for l2, scores in zip(penalties, result.scores, strict=True):
        fitted = jb.fit(model.replace(l2=l2), X[~test], Y[~test])
        pull = np.clip(Y[~test] - fitted.predict(X[~test]), -0.5, 0.5)
        assert_allclose(pull @ X[~test], l2 * fitted.coef, atol=1e-8)
        expected = np.mean((fitted.predict(X[test]) - Y[test]) ** 2)
        assert scores[0] == pytest.approx(expected, rel=1e-3)


def test_a_small_lassos_grid_sweep_and_refit_share_their_programs(monkeypatch):
    programs = set()

    def watched(*arguments, **options):
        program = compiled(*arguments, **options)
        programs.add((arguments[2].__name__, id(program)))
        return program

    monkeypatch.setattr(table, "compiled", watched)
    result = jb.sweep(jb.LinearRegression(l1=1.0), None, X, Y, folds=3)
    assert result.fitted.status == "converged"
    assert sorted(name for name, _ in programs) == ["evaluate", "scaler_moments", "score_tile"]

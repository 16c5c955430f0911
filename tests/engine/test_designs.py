"""Sparse, streamed and on-device designs give the scores of the plain dense one."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCSR
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, model_selection

import jaxbasics as jb
from jaxbasics.linear import plan
from jaxbasics.sklearn import adapt

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 160)) * (RNG.random((600, 160)) < 0.1)
X[:, 0] = 1e6 + RNG.normal(size=600)  # a full column, far from the origin
SIGNAL = X[:, 0] - 1e6 + X[:, 1:9].sum(1) + RNG.normal(size=600)
L2, L1 = {"l2": [1.0, 30, 1000]}, {"l1": [8.0, 30]}
CASES = {
    "ridge": (jb.LinearRegression(), L2, SIGNAL),
    "ridge without intercept": (jb.LinearRegression(intercept=False), L2, SIGNAL),
    "lasso": (jb.LinearRegression(), L1, SIGNAL),
    "logistic": (jb.LogisticRegression(), L2, SIGNAL > 0),
    "l1 softmax": (jb.LogisticRegression(), L1, np.digitize(SIGNAL, [-1, 1])),
    "poisson": (jb.PoissonRegression(), L2, np.floor(np.exp(SIGNAL / 3))),
    "median": (jb.QuantileRegression(), {"l1": [20.0]}, SIGNAL),
    "svm": (jb.LinearSVM(), {"l2": [100.0]}, SIGNAL > 0),
}


def swept(case, x=X, **options):
    model, grid, y = CASES[case]
    return jb.sweep(jb.Pipeline(jb.StandardScaler(), model), grid, x, y, folds=2, **options)


@functools.cache
def swept_dense(case):
    result = swept(case)
    return result, result.fitted  # the refit too, before any test changes the plan


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_sparse_equals_dense(case, wide, monkeypatch):
    dense, _ = swept_dense(case)
    if wide:  # as if no Gram matrix could be held
        for name in ("WIDEST_FOR_RIDGE", "WIDEST_FOR_QR", "WIDEST_FOR_STEPS"):
            monkeypatch.setattr(plan, name, (0, 0))
        monkeypatch.setattr(plan, "LARGEST_HESSIAN", 0)
        monkeypatch.setattr(plan, "LARGEST_WORKING_SET", 0)
    result = swept(case, sparse.coo_matrix(X))
    assert_allclose(result.scores, dense.scores, rtol=1e-3)
    assert_allclose(result.fitted.coef, dense.fitted.coef, atol=1e-5)
    assert_allclose(result.fitted.intercept, dense.fitted.intercept, atol=1e-4)
    expected = dense.fitted.predict(X).astype(float)
    assert_allclose(result.fitted.predict(sparse.csc_array(X)), expected, atol=1e-4)


def test_every_verb_takes_a_sparse_matrix_with_blanks():
    x = np.where(RNG.random(X.shape) < 0.02, np.nan, X)[:200, :12]
    model = jb.Pipeline(jb.Imputer(), jb.StandardScaler(), jb.LogisticRegression())
    y = SIGNAL[:200] > 0
    for verb in [
        lambda x: jb.nested_cv(model, L2, x, y, folds=3).scores,
        lambda x: jb.learning_curve(model, x, y, sizes=[0.5, 1.0]).scores,
        lambda x: jb.tune(model, "l2", x, y).best_score,
        lambda x: jb.sweep(model, {"l1": [1, 5]}, x, y).coefficient_path().coef,
        lambda x: jb.sweep(model.replace(l1=1), None, x, y).mean,
        lambda x: jb.permutation_test(model, L2, x, y, permutations=3).null_scores,
        lambda x: jb.fit(model.replace(l2=0), x, y).summary().standard_error,
        lambda x: model_selection.cross_val_score(adapt(model), x, y, cv=2),
    ]:
        assert_allclose(verb(sparse.csr_array(x)), verb(x), rtol=1e-3)


def test_what_cannot_stay_sparse_says_its_dense_size():
    x = sparse.eye_array(100_000, 200_000, format="csr")
    for model in (jb.KMeans(2), jb.Pipeline(jb.MinMaxScaler(), jb.LinearRegression())):
        with pytest.raises(ValueError, match="needs it dense, which takes 160 GB"):
            jb.fit(model, x, np.arange(100_000.0))
    x.data[5] = np.inf
    with pytest.raises(ValueError, match="row 5, column 5"):
        jb.fit(jb.LinearRegression(), x, np.arange(100_000.0))


@pytest.mark.parametrize(
    "model", [jb.LogisticRegression(l1=1.0), jb.LinearRegression(l2=1.0), jb.LinearSVM()]
)
def test_the_pure_core_takes_bcsr(x64, model):
    x, y = X[:200, 1:20], 1.0 * (SIGNAL[:200] > 0)
    params, _ = jax.jit(model.solve)(BCSR.fromdense(x), y)
    expected = jb.fit(model, x, y)
    assert_allclose(
        model.apply(params, BCSR.fromdense(x)), x @ expected.coef + expected.intercept, atol=1e-5
    )


def test_a_mapped_file_is_swept_without_a_copy(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (50_000, 100))
    x[:] = RNG.normal(size=x.shape)
    y, model = x[:, 0] + RNG.logistic(size=len(x)) > 0, jb.LogisticRegression()
    expected = jb.sweep(model, L2, np.array(x), y, folds=2)
    tracemalloc.start()
    result = jb.sweep(model, L2, x, y, folds=2, max_memory=x.nbytes // 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * x.nbytes
    assert_allclose(result.scores, expected.scores, rtol=1e-4)
    x[7, 7] = 0
    assert_allclose(result.fitted.coef, expected.fitted.coef, atol=1e-9)
    with pytest.raises(ValueError, match="X has changed"):
        result.out_of_fold()


def test_later_results_start_from_the_sweeps_parameters(monkeypatch):
    result = swept("logistic")
    cold = jb.fit(result.fitted.model, X, SIGNAL > 0)
    assert result.fitted.info.steps < cold.info.steps
    monkeypatch.setattr("jaxbasics.search.linear.work.solve", None)
    assert len(result.out_of_fold().rows) == len(X)


def test_a_wide_lasso_keeps_the_features_that_must_stay():
    x = RNG.normal(size=(40, 700))
    y, l1 = x[:, 5:9].sum(1) + RNG.normal(size=40), np.r_[0, np.linspace(4, 12, 699)]
    fitted = jb.fit(jb.LinearRegression(l1=l1), x, y)
    slope, active = (fitted.predict(x) - y) @ x, fitted.coef != 0
    assert active[0]
    assert_allclose(slope[active], -(l1 * np.sign(fitted.coef))[active], atol=1e-8)
    assert (abs(slope[~active]) <= l1[~active]).all()

    grid, folds = np.geomspace(30, 1, 20), np.arange(40) % 2
    result = jb.sweep(jb.LinearRegression(), {"l1": grid}, x, y, folds=folds)
    for l1, score in zip(grid[::6], result.scores[::6, 0], strict=True):
        lasso = linear_model.Lasso(l1 / 20, tol=1e-12, max_iter=10**5).fit(x[1::2], y[1::2])
        assert score == pytest.approx(np.mean((lasso.predict(x[::2]) - y[::2]) ** 2), rel=1e-6)


def test_a_subclass_is_obeyed():
    class Anchored(jb.LinearRegression):
        def objective(self, params, x, y=None, *, weight=None):
            return super().objective(params, x, y, weight=weight) + 1e6 * (params.coef[0] - 7) ** 2

    x, y = X[:60, 1:4], SIGNAL[:60]
    result = jb.sweep(Anchored(), {"l2": [0.0]}, x, y, folds=np.arange(60) % 2)
    assert result.fitted.coef[0] == pytest.approx(7, abs=1e-4)
    rest = linear_model.LinearRegression().fit(x[1::2, 1:], (y - 7 * x[:, 0])[1::2])
    error = rest.predict(x[::2, 1:]) + 7 * x[::2, 0] - y[::2]
    assert result.scores[0, 0] == pytest.approx(np.mean(error**2), rel=1e-4)


def test_the_cross_validated_loss_of_a_bcsr_has_the_dense_slope(x64):
    x, y, folds = X[:100, 1:9], 1.0 * (SIGNAL[:100] > 0), jb.splits.kfold(100, 2)
    slope = jax.jit(jax.grad(lambda l2, x: jb.cv_loss(jb.LogisticRegression(l2=l2), x, y, folds)))
    assert_allclose(slope(1.0, BCSR.fromdense(x)), slope(1.0, x), rtol=1e-6)


def test_the_default_grid_scales_an_l1_for_each_feature():
    x, model = X[:, 1:6], jb.LinearRegression(l1=np.array([0, 1, 1, 2, 2.0]))
    result = jb.sweep(model, None, x, SIGNAL, folds=2)
    top = result.candidates[0]["l1"]
    assert np.flatnonzero(jb.fit(model.replace(l1=top), x, SIGNAL).coef).tolist() == [0]
    assert np.count_nonzero(jb.fit(model.replace(l1=0.999 * top), x, SIGNAL).coef) == 2
    assert len(result.table()) == 50


@pytest.mark.parametrize("densified", [0, 2**20])
def test_a_wide_sparse_fit_without_a_penalty_is_the_shortest(densified, monkeypatch):
    monkeypatch.setattr(plan, "MOST_ROTATED_CELLS", densified)
    x = RNG.random((60, 3000)) * (RNG.random((60, 3000)) < 0.01)
    shortest = np.linalg.lstsq(x - x.mean(0), SIGNAL[:60] - SIGNAL[:60].mean(), rcond=1e-10)[0]
    fitted = jb.fit(jb.LinearRegression(), sparse.csr_array(x), SIGNAL[:60])
    assert_allclose(fitted.coef, shortest, atol=1e-3)

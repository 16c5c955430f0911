import jax
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from sklearn import datasets, decomposition

import jaxbasics as jb

WINE = datasets.load_wine().data


def test_us_arrests(data):
    x = np.loadtxt(data / "books/USArrests.csv", delimiter=",", skiprows=1, usecols=range(1, 5))
    fitted = jb.fit(jb.Pipeline(jb.StandardScaler(), jb.PCA()), x)
    assert_allclose(fitted.components[0], [0.5359, 0.5832, 0.2782, 0.5434], atol=5e-5)
    assert_allclose(fitted.explained_variance_ratio, [0.6201, 0.2474, 0.0891, 0.0434], atol=5e-5)


@pytest.mark.parametrize("x", [WINE, WINE[:8]], ids=["tall", "wide"])
def test_whitening_and_its_inverse_match_scikit_learn(x):
    ours = jb.fit(jb.PCA(3, whiten=True), x)
    theirs = decomposition.PCA(3, whiten=True, svd_solver="full").fit(x)
    codes = theirs.transform(x)
    assert_allclose(ours.explained_variance, theirs.explained_variance_)
    assert_allclose(ours.transform(x), codes, atol=1e-9)
    assert_allclose(ours.inverse_transform(codes), theirs.inverse_transform(codes))


def test_far_from_the_origin_and_with_an_empty_axis():
    x = np.float32([[-3, -6], [-1, -2], [1, 2], [3, 6]]) + 50000
    fitted = jb.fit(jb.PCA(whiten=True), x, dtype=np.float32)
    assert_allclose(fitted.components[0], [0.4472, 0.8944], atol=5e-5)
    assert_allclose(fitted.explained_variance, [100 / 3, 0], rtol=1e-5)
    assert not fitted.transform(x)[:, 1].any()


def test_too_many_axes_are_refused():
    with pytest.raises(ValueError, match="only 13 features"):
        jb.fit(jb.PCA(14), WINE)


@pytest.mark.parametrize("shape", [(8, 2), (3, 5)])
def test_gradients_are_right_beside_repeated_variances(shape, x64):
    x = np.pad(np.random.default_rng(0).normal(size=shape), ((0, 0), (0, 2)))
    model = jb.PCA(2)
    check_grads(jax.jit(lambda x: model.apply(model.solve(x)[0], x)), (x,), 1, ["rev"], eps=1e-6)


def test_a_later_step_has_a_hypergradient(x64):
    rng = np.random.default_rng(0)
    x, y = np.pad(rng.normal(size=(20, 3)), ((0, 0), (0, 2))), rng.normal(size=20)
    folds = jb.splits.kfold(20, 2)

    def loss(l2):
        return jb.cv_loss(jb.Pipeline(jb.PCA(4), jb.LinearRegression(l2=l2)), x, y, folds)

    both = jax.jit(jax.value_and_grad(loss))
    assert_allclose(both(1.0)[1], (both(1.0001)[0] - both(0.9999)[0]) / 2e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("steps", "dtype"), [([], np.float64), ([], np.float32), ([jb.StandardScaler()], np.float64)]
)
def test_whitening_takes_no_rounding_for_variance(steps, dtype):
    parts = 100 + np.random.default_rng(0).normal(size=(50, 2))
    x = np.c_[parts, parts.sum(1)].astype(dtype)
    fitted = jb.fit(jb.Pipeline(*steps, jb.PCA(3, whiten=True)), x)
    assert not fitted.transform(x + [0, 0, 1])[:, 2].any()
    unlike = np.c_[parts * [1e5, 1e-5], parts.prod(1)]
    assert_allclose(jb.fit(fitted.model, unlike).transform(unlike).std(0, ddof=1), 1, rtol=1e-4)

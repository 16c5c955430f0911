import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import impute, preprocessing

import jaxbasics as jb


def transformed(step, x, weight=None):
    return np.asarray(step.apply(step.solve(x, weight=weight)[0], x))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([0.1] * 7, [0] * 7),
        ([1e-10, 2e-10, 3e-10], [-1.2247, 0, 1.2247]),
        ([20000, 20001, 20002], [-1.2247, 0, 1.2247]),
    ],
)
def test_scaling_in_float32(column, expected):
    x = np.array(column, np.float32)[:, None]
    assert_allclose(transformed(jb.StandardScaler(), x)[:, 0], expected, atol=1e-4)


def test_held_out_rows_change_no_fitted_value():
    weight = np.array([1, 1, 1, 0])
    for last in (1000, -5, 1e30):
        params, _ = jb.StandardScaler().solve(np.array([[0], [2], [4], [last]]), weight=weight)
        assert_allclose(np.ravel(params), [2, 1.633], atol=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (jb.StandardScaler(), preprocessing.StandardScaler()),
        (jb.MinMaxScaler(), preprocessing.MinMaxScaler()),
        (jb.PolynomialFeatures(3), preprocessing.PolynomialFeatures(3, include_bias=False)),
        (jb.Imputer(), impute.SimpleImputer()),
    ],
    ids=repr,
)
def test_steps_match_scikit_learn(ours, theirs):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(30, 3)) * [1, 50, 0.01] + 7, np.full(30, 4.0)]
    if isinstance(ours, jb.Imputer):
        x[rng.random(x.shape) < 0.2] = np.nan
    actual = jb.fit(ours, x[:20]).transform(x)
    assert_allclose(actual, theirs.fit(x[:20]).transform(x), atol=1e-9)


def test_a_column_with_no_training_value_becomes_zeros():
    x = np.array([[1, np.nan], [np.nan, np.nan], [3, 8]])
    assert_array_equal(transformed(jb.Imputer(), x, np.array([1, 1, 0])), [[1, 0], [1, 0], [3, 0]])


def test_too_many_polynomial_terms_are_refused():
    with pytest.raises(ValueError, match="limit is 20,000"):
        jb.fit(jb.PolynomialFeatures(9), np.ones((3, 40)))

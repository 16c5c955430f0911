"""A penalty for each feature, and a position in `columns`, are never set aside in silence."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.verbs.declared import overridden

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X[:, 1] + RNG.normal(size=60)
PATTERN = np.array([0, 1, 2.0])
FRAME = pl.DataFrame({"sex": np.resize(["f", "m"], 60), "age": X[:, 0], "size": X[:, 1]})


@pytest.mark.parametrize(
    "verb",
    [
        lambda model: jb.sweep(model, {"l2": [1, 2]}, X, Y),
        lambda model: jb.sweep(model, None, X, Y),
        lambda model: jb.sweep(model, {"l2": [1, 2]}, X, np.c_[Y, -Y], select="each_target"),
        lambda model: jb.nested_cv(model, {"l2": [1, 2]}, X, Y, folds=2),
        lambda model: jb.permutation_test(model, {"l2": [1]}, X, Y, permutations=1),
        lambda model: jb.tune(model, "l2", X, Y),
    ],
)
def test_a_number_that_replaces_a_pattern_draws_a_warning(verb):
    with pytest.warns(jb.FitWarning, match=r"for each feature.*scale \* model.l2"):
        verb(jb.LinearRegression(l2=PATTERN))


@pytest.mark.parametrize(("own", "unit"), [(1 + PATTERN, 1), (0, 3)])
def test_the_path_of_scaled_patterns_is_ridge_on_scaled_columns(own, unit):
    scales, pattern = np.array([0, 1, 10, 100]), 1 + PATTERN
    grid = {"l2": [*(scale * pattern for scale in scales[:0:-1]), 0]}
    result = jb.sweep(jb.LinearRegression(l2=own), grid, X, Y)
    path = result.coefficient_path()
    assert_allclose(path.values, unit * scales)
    assert_allclose(result.plot(training=False).axes[0].lines[0].get_xdata(), unit * scales)
    expected = [Ridge(scale).fit(X / pattern**0.5, Y).coef_ / pattern**0.5 for scale in scales]
    assert_allclose(path.coef, expected, rtol=1e-6)
    assert_allclose(path.coef[path._chosen], result.fitted.coef, rtol=1e-6)


def test_a_lassos_path_keeps_its_unpenalised_covariate():
    path = jb.sweep(jb.LinearRegression(l1=PATTERN), None, X, Y).coefficient_path()
    assert len(path.values) == 50
    assert_allclose(path.coef[-1], [np.polyfit(X[:, 0], Y, 1)[0], 0, 0], rtol=1e-6)


def test_patterns_that_are_no_multiples_have_no_path():
    result = jb.sweep(jb.LinearRegression(), {"l2": [PATTERN, PATTERN[::-1]]}, X, Y)
    with pytest.raises(ValueError, match="multiples of one penalty"):
        result.coefficient_path()


def said(*steps, x=FRAME, candidates=({},)):
    model, dataset = read_dataset(jb.Pipeline(*steps, jb.LinearRegression()), x, Y)
    return " ".join(overridden(model, dataset, candidates))


def test_a_position_on_a_dummy_is_named():
    assert "'sex=m'" in said(jb.StandardScaler(), jb.SplineFeatures(columns=[1]))
    assert "'sex=m'" in said(jb.SplineFeatures(), candidates=[{"columns": (2,)}, {"columns": (1,)}])
    assert "'sex=m'" in said(jb.Interactions(columns=[1, 2]))
    assert "'x1'" in said(jb.SplineFeatures(columns=[0, 1]), x=np.c_[Y, Y > 0])
    with pytest.warns(jb.FitWarning, match="'age' is at 2"):
        jb.fit(jb.SplineFeatures(columns=[1]), FRAME)


def test_a_position_that_is_meant_draws_no_warning():
    assert not said(jb.SplineFeatures(columns=[2, 3]))
    assert not said(jb.SplineFeatures())
    assert not said(jb.Interactions(columns=[1, 3]))
    assert not said(jb.PCA(2), jb.SplineFeatures(columns=[1]))

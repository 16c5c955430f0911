"""A frame's names give what the same positions and arrays give, in every verb."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.data.names import for_dataset
from jaxbasics.penalties import group_lasso
from jaxbasics.sklearn import adapt

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
AGE, DOSE = RNG.normal(size=(2, 60))
FRAME = pl.DataFrame({"town": np.resize(["a", "b", "c"], 60), "age": AGE, "dose": DOSE})
X = np.c_[np.resize(np.eye(3), (60, 3)), AGE, DOSE]
Y = AGE**2 + AGE - DOSE + RNG.normal(size=60)
PATTERN = np.array([30, 30, 30, 1, 0.5])
NAMED = jb.LinearRegression(l2={"town": 30, "dose": 0.5})


def resolved(*steps):
    return for_dataset(*read_dataset(jb.Pipeline(*steps), FRAME, Y))


def test_a_name_covers_a_categorys_dummies_and_the_rest_take_one(tmp_path):
    fitted = jb.fit(NAMED, FRAME, Y)
    assert_allclose(fitted.coef, Ridge(1).fit(X / PATTERN**0.5, Y).coef_ / PATTERN**0.5)
    fitted.save(tmp_path / "model.safetensors")
    assert_array_equal(jb.load(tmp_path / "model.safetensors").model.l2, PATTERN)


def test_columns_left_out_have_no_bound():
    fitted = jb.fit(jb.LinearRegression(lower={"dose": 0}, upper={"town": 0.1}, l2=1), FRAME, Y)
    assert_array_equal(fitted.model.lower, [-np.inf] * 4 + [0])
    assert_array_equal(fitted.model.upper, [0.1] * 3 + [np.inf] * 2)
    assert fitted.coef[-1] == 0


def test_names_follow_a_column_through_the_steps():
    last = jb.LinearRegression(l1={"age": 0}, penalty=group_lasso())
    scaler, splines = jb.StandardScaler(skip=["town"]), jb.SplineFeatures(2, columns=["age"])
    model = resolved(scaler, splines, jb.Interactions(2, columns=["age", 4]), last)
    assert model.skip == ((0, 3),)
    assert [step.columns for step in model.steps[1:3]] == [(3,), (3, 5, 6, 4)]
    assert_array_equal(model.l1, [1, 1, 1, 0, 1, 0, 0, 1])
    assert_array_equal(model.penalty._labels(8), [0, 0, 0, 1, 2, 1, 1, 3])

    model = resolved(jb.PolynomialFeatures(2), jb.LinearRegression(l2={"dose": 7}))
    assert np.flatnonzero(model.l2 == 7).tolist() == [4, 19]  # dose and its square


@pytest.mark.parametrize("groups", [[["age", "dose"]], {"dose": "body", "age": "body"}])
def test_groups_by_name(groups):
    model = resolved(jb.LinearRegression(penalty=group_lasso(groups)))
    assert_array_equal(model.penalty._labels(5), [0, 0, 0, 1, 1])


def test_a_category_leaves_as_one():
    fitted = jb.fit(jb.LinearRegression(penalty=group_lasso(), l1=20), FRAME, Y)
    assert (fitted.coef != 0).tolist() == [False] * 3 + [True] * 2


@pytest.mark.parametrize("folds", [3, "loo"])
def test_a_scale_sweeps_the_whole_pattern(folds):
    scales = [0.1, 1, 10]
    result = jb.sweep(NAMED, {"l2_scale": scales}, FRAME, Y, folds=folds)
    grid = {"l2": [scale * PATTERN for scale in scales]}
    expected = jb.sweep(jb.LinearRegression(), grid, X, Y, folds=folds)
    assert_allclose(result.scores, expected.scores)
    assert result.best == {"l2_scale": scales[expected.best_index]}
    assert_allclose(result.coefficient_path().coef, expected.coefficient_path().coef)


def test_the_default_grid_keeps_the_pattern():
    assert list(jb.sweep(NAMED, None, FRAME, Y, folds=3).best) == ["l2_scale"]
    path = jb.sweep(jb.LinearRegression(l1={"age": 0}), None, FRAME, Y, folds=3).coefficient_path()
    assert path.setting == "l1_scale"
    assert_allclose(path.coef[-1], [0, 0, 0, np.polyfit(AGE, Y, 1)[0], 0])
    assert np.count_nonzero(path.coef[-2]) == 2


def test_tune_descends_a_scale():
    tuned = jb.tune(NAMED, "l2_scale", FRAME, Y, folds=3)
    nearby = {"l2_scale": tuned.best["l2_scale"] * np.array([0.95, 1, 1.05])}
    assert jb.sweep(NAMED, nearby, FRAME, Y, folds=3).mean.argmin() == 1


def test_each_candidate_resolves_its_own_names():
    """The spline is age's in one candidate and dose's in the other, so l2 must differ too."""
    model = jb.Pipeline(jb.SplineFeatures(2), jb.LinearRegression(l2={"dose": 1e3}))
    result = jb.sweep(model, {"columns": [["age"], ["dose"]]}, FRAME, Y, folds=3)
    by_position = [
        {"columns": (3,), "l2": np.array([1, 1, 1, 1, 1e3, 1, 1])},
        {"columns": (4,), "l2": np.array([1, 1, 1, 1, 1e3, 1e3, 1e3])},
    ]
    assert_allclose(result.scores, jb.sweep(model, by_position, X, Y, folds=3).scores)
    assert result.candidates == [{"columns": ("age",)}, {"columns": ("dose",)}]


def test_a_grid_of_dicts():
    result = jb.sweep(jb.LinearRegression(), {"l2": [{"age": 1e3}, NAMED.l2]}, FRAME, Y, folds=3)
    assert result.best == {"l2": NAMED.l2}
    assert "town" in result.table()["l2"][1]
    assert_array_equal(result.fitted.model.l2, PATTERN)


@pytest.mark.parametrize(
    "score",
    [
        lambda model, x: jb.nested_cv(model, {"l2_scale": [1, 9]}, x, Y, folds=2).scores,
        lambda model, x: jb.permutation_test(model, {}, x, Y, folds=3, permutations=1).score,
        lambda model, x: jb.learning_curve(model, x, Y, sizes=[0.5], folds=3).scores,
    ],
)
def test_the_other_verbs(score):
    assert_allclose(score(NAMED, FRAME), score(NAMED.replace(l2=PATTERN), X))


def test_the_scikit_learn_adapter():
    adapter = adapt(jb.LinearRegression(lower={"dose": 0})).fit(FRAME.drop("town"), Y)
    assert_allclose(adapter.coef_, [np.polyfit(AGE, Y, 1)[0], 0])


def test_a_number_that_replaces_the_names_draws_a_warning():
    with pytest.warns(jb.FitWarning, match="vary l2_scale"):
        jb.sweep(NAMED, {"l2": [1, 2]}, FRAME, Y, folds=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: resolved(jb.LinearRegression(l1={"ages": 0})), "Did you mean 'age'"),
        (lambda: resolved(jb.SplineFeatures(columns=["zzz"])), "It has 'town', 'age', 'dose'"),
        (lambda: resolved(jb.LinearRegression(penalty=group_lasso([["dosis"]]))), "mean 'dose'"),
        (lambda: resolved(jb.PCA(2), NAMED), "belong to no one column"),
        (lambda: resolved(jb.LinearRegression(l2={"age": -1})), "negative"),
        (lambda: jb.LinearRegression(l2={"town": [1, 2, 3]}), "one number for each column"),
        (lambda: jb.fit(NAMED, X, Y), "X has no column names"),
        (lambda: jb.fit(jb.LinearRegression(l1_scale=2), X, Y), "Set l1 too"),
        (lambda: NAMED.solve(X, Y), "only the verbs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, metrics, model_selection

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RIDGE, ROWS = jb.LinearRegression(), 24
X = np.random.default_rng(0).normal(size=(ROWS, 2))
Y = X[:, 0] + np.random.default_rng(1).standard_t(3, ROWS)
EACH_ROW = np.arange(ROWS)


def left_out(l2):
    splitter = model_selection.LeaveOneOut()
    return model_selection.cross_val_predict(linear_model.Ridge(l2), X, Y, cv=splitter)


def test_leave_one_out_scores_are_those_of_the_pooled_predictions():
    own = jb.metrics.Metric(lambda z, y, w: w @ abs(z - y) / w.sum(), higher_is_better=False)
    with pytest.warns(jb.FitWarning, match="pooled"):
        result = jb.sweep(RIDGE, {"l2": [1, 9]}, X, Y, folds=EACH_ROW, metric=["r2", "rmse", own])
    assert_allclose(result.mean, [metrics.r2_score(Y, left_out(l2)) for l2 in (1, 9)], rtol=1e-4)
    errors = left_out(1) - Y
    assert_allclose(result.all_scores["rmse"][0].mean(), np.sqrt((errors**2).mean()), rtol=1e-4)
    assert_allclose(result.all_scores["<lambda>"][0], abs(errors), atol=1e-4)
    assert len(result.warnings) == 2


def test_the_standard_error_of_a_pooled_score_is_the_jackknifes():
    fold = EACH_ROW % 8
    with pytest.warns(jb.FitWarning, match="fewer than 10 rows"):
        result = jb.sweep(RIDGE, {"l2": [1]}, X, Y, folds=fold, metric="rmse")
    squares = (result.out_of_fold().predicted - Y) ** 2
    without = [np.sqrt(squares[fold != each].mean()) for each in range(8)]
    assert_allclose(result.standard_error, np.sqrt(7) * np.std(without), rtol=1e-4)


def test_folds_without_a_positive_do_not_lower_f1():
    y = np.isin(np.arange(50), [0, 1, 2, 5, 6, 7])
    x, folds = 10 * y + np.linspace(0, 1, 50), np.arange(50) % 5
    with pytest.warns(jb.FitWarning, match="2 folds that hold out no row of some class"):
        result = jb.sweep(jb.LogisticRegression(), {"l2": [0.01]}, x, y, folds=folds, metric="f1")
    assert result.best_score == 1


@pytest.mark.parametrize(
    "verb",
    [
        partial(jb.learning_curve, RIDGE, sizes=[0.5, 1.0]),
        partial(jb.nested_cv, RIDGE, {"l2": [1, 30]}, inner_folds=3),
    ],
)
def test_the_other_verbs_pool_too(verb):
    with pytest.warns(jb.FitWarning, match="pooled"):
        scores = verb(X, Y, folds=EACH_ROW % 6, metric=["rmse", "mse"]).all_scores
    assert_allclose(scores["rmse"].mean(-1) ** 2, scores["mse"].mean(-1), rtol=1e-4)


def test_tune_descends_the_pooled_score():
    with pytest.warns(jb.FitWarning, match="pooled"):
        result = jb.tune(RIDGE, "l2", X, Y, folds=EACH_ROW, metric="r2")
    assert result.best_score == pytest.approx(metrics.r2_score(Y, left_out(result.best["l2"])))


def test_a_metric_must_return_one_number():
    squares = jb.metrics.Metric(lambda z, y, w: w * (z - y) ** 2, higher_is_better=False)
    with pytest.raises(ValueError, match=r"shape \(3,\), but a score is one number"):
        squares(jnp.ones(3), jnp.zeros(3))

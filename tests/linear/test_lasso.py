"""The lasso and the elastic net."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import datasets
from sklearn.linear_model import ElasticNet

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best")
DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
CANCER = datasets.load_breast_cancer(return_X_y=True)


def elastic_net(x, y, l1, l2):
    alpha, ratio = (l1 + l2) / len(x), l1 / (l1 + l2)
    return ElasticNet(alpha=alpha, l1_ratio=ratio, tol=1e-12, max_iter=10**5).fit(x, y)


@pytest.mark.parametrize(("l1", "l2"), [(2e4, 0.0), (2e3, 500.0), (1.0, 0.0)])
def test_regression_agrees_with_scikit_learn(l1, l2):
    fitted = jb.fit(jb.LinearRegression(l1=l1, l2=l2), *DIABETES)
    expected = elastic_net(*DIABETES, l1, l2)
    assert_allclose(fitted.coef, expected.coef_, rtol=1e-6)  # so zeros are exact
    assert_allclose(fitted.intercept, expected.intercept_, rtol=1e-6)


def test_a_sweep_of_both_penalties_agrees_with_scikit_learn():
    x, y = DIABETES
    folds = jb.splits.kfold(len(x), 2)
    grid = {"l1": [10.0, 1e4], "l2": [0.0, 100.0]}
    result = jb.sweep(jb.LinearRegression(), grid, x, y, folds=folds)
    for candidate, scores in zip(result.candidates, result.scores, strict=True):
        for train, test, score in zip(folds.train > 0, folds.test > 0, scores, strict=True):
            predicted = elastic_net(x[train], y[train], **candidate).predict(x[test])
            assert_allclose(score, np.mean((predicted - y[test]) ** 2), rtol=1e-6)


def test_hypergradients_match_finite_differences(x64):
    x, y = DIABETES
    model, folds = jb.LinearRegression(l1=5e3, l2=50.0), jb.splits.kfold(len(x), 2)
    loss = jax.jit(jax.value_and_grad(lambda model: jb.cv_loss(model, x, y, folds)))
    for name in ["l1", "l2"]:
        up, down = (model.replace(**{name: getattr(model, name) + h}) for h in (0.01, -0.01))
        slope = (loss(up)[0] - loss(down)[0]) / 0.02
        assert_allclose(getattr(loss(model)[1], name), slope, rtol=1e-5)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
@pytest.mark.parametrize("l1", [0.01, 5.0])
def test_classifiers_meet_the_optimality_conditions_on_unscaled_data(load, l1):
    x, y = load(return_X_y=True)
    fitted = jb.fit(jb.LogisticRegression(l1=l1, l2=0), x, y)
    coef = np.atleast_2d(fitted.coef)
    logits = x @ coef.T + fitted.intercept
    error = expit(logits) - y[:, None] if len(coef) == 1 else softmax(logits, 1) - np.eye(3)[y]
    slope = error.T @ x
    assert (coef == 0).any()
    assert (np.abs(slope[coef == 0]) <= l1).all()
    assert_allclose(slope[coef != 0], -l1 * np.sign(coef[coef != 0]), rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "x", "y"), [(jb.LinearRegression, *DIABETES), (jb.LogisticRegression, *CANCER)]
)
def test_the_default_grid_starts_where_the_first_coefficient_appears(kind, x, y):
    top = jb.sweep(kind(l1=1.0), None, x, y, folds=2).candidates[0]["l1"]
    assert np.count_nonzero(jb.fit(kind(l1=top), x, y).coef) == 0
    assert np.count_nonzero(jb.fit(kind(l1=0.999 * top), x, y).coef) == 1


def test_wide_data_with_a_repeated_column():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 1100))
    x[:, 1] = x[:, 0]
    y = x[:, :5].sum(1) + rng.normal(size=30)
    fitted, expected = jb.fit(jb.LinearRegression(l1=2.0), x, y), elastic_net(x, y, 2.0, 0.0)
    assert_allclose(fitted.predict(x), expected.predict(x), atol=1e-7)
    assert np.count_nonzero(fitted.coef) <= 30


def test_a_step_limit_is_reported():
    with pytest.warns(jb.FitWarning, match="step limit"):
        jb.fit(jb.LogisticRegression(l1=0.1, solver=jb.AutoSolver(max_steps=2)), *CANCER)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"l1": 1.0, "solver": jb.GradientDescent()}, "exact zeros"),
        ({"l1": [1.0, 2.0]}, "one for each"),
        ({"l1": -1.0}, "negative"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.LinearRegression(**settings), *DIABETES)

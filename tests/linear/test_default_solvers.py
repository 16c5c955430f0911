"""The default solvers against scikit-learn and NumPy, and on hard cases."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model

import jaxbasics as jb


def awkward(seed, rows, features):
    """Correlated columns, each with its own scale and offset; and a standardised signal in them."""
    rng = np.random.default_rng(seed)
    plain = rng.normal(size=(rows, features)).cumsum(1)
    signal = plain @ rng.normal(size=(features, 3))
    x = plain * 10 ** rng.uniform(-2, 2, features) + rng.uniform(-50, 50, features)
    return x, 2 * signal / signal.std(0) + rng.normal(size=(rows, 3)), rng.uniform(0.2, 3, rows)


@pytest.mark.parametrize("shape", [(60, 8), (15, 40)])
def test_ridge_matches_scikit_learn(shape):
    for seed, l2 in enumerate([0.01, 1, 300]):
        x, y, weight = awkward(seed, *shape)
        theirs = linear_model.Ridge(l2, solver="svd").fit(x, y, weight)
        ours = jb.fit(jb.LinearRegression(l2=l2), x, y, weight=weight)
        assert_allclose(ours.coef, theirs.coef_, rtol=1e-6, atol=1e-9)
        assert_allclose(ours.intercept, theirs.intercept_, rtol=1e-6)


@pytest.mark.parametrize("shape", [(60, 8), (15, 40)])
def test_dependent_columns_get_the_shortest_solution(shape):
    x, y, _ = awkward(0, *shape)
    x[:, 1], x[:, 2] = 3 * x[:, 0], 7.3
    shortest = np.linalg.lstsq(x - x.mean(0), y - y.mean(0), rcond=1e-11)[0]
    assert_allclose(jb.fit(jb.LinearRegression(), x, y).coef, shortest.T, atol=1e-7)


@pytest.mark.parametrize(("shape", "classes"), [((60, 8), 2), ((60, 8), 3), ((15, 40), 2)])
def test_logistic_matches_scikit_learn(shape, classes):
    for seed, l2 in enumerate([0.01, 1, 300]):
        x, signal, weight = awkward(seed, *shape)
        y = np.digitize(signal[:, 0], np.quantile(signal[:, 0], np.arange(1, classes) / classes))
        theirs = linear_model.LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-12)
        theirs.fit(x - x.mean(0), y, weight)
        ours = jb.fit(jb.LogisticRegression(l2=l2), x, y, weight=weight)
        assert ours.status == "converged"
        assert_allclose(ours.coef, theirs.coef_.squeeze(), rtol=1e-5, atol=1e-7)
        assert_allclose(ours.predict_proba(x), theirs.predict_proba(x - x.mean(0)), atol=1e-7)


def test_one_penalty_a_feature_is_a_change_of_units():
    x, y, _ = awkward(0, 60, 8)
    l2 = np.logspace(-1, 2, 8)
    for kind, target in [(jb.LinearRegression, y[:, 0]), (jb.LogisticRegression, y[:, 0] > 0)]:
        expected = jb.fit(kind(l2=1), x / np.sqrt(l2), target).coef / np.sqrt(l2)
        assert_allclose(jb.fit(kind(l2=l2), x, target).coef, expected, rtol=1e-6)


def test_a_small_column_is_not_mistaken_for_rank_deficiency():
    x = (np.random.default_rng(0).normal(size=(20_000, 2)) * [1, 1e-3]).astype(np.float32)
    y = x @ np.float32([1, 1000])
    assert_allclose(jb.LinearRegression().solve(x, y)[0].coef, [1, 1000], rtol=1e-4)
    doubled = jb.LinearRegression().solve(x[:, [0, 0, 1]], y)[0]
    assert_allclose(doubled.coef, [0.5, 0.5, 1000], atol=1e-5 * 1000)  # of the vector's length


def test_weights_are_repeats():
    fitted = jb.fit(jb.LinearRegression(), [0, 1, 2, 3], [1, 0, 4, 50], weight=[3, 1, 2, 0])
    assert_allclose([*fitted.coef, fitted.intercept], [1.4138, 0.6552], atol=5e-5)


def test_a_column_shaped_y_is_one_target():
    fitted = jb.fit(jb.LinearRegression(), [0, 1, 2, 3], [[1], [3], [5], [7]])
    assert_allclose(fitted.predict([4, 5]), [9, 11])


def test_separable_classes():
    x, y = [-3, -1, 1, 3], [0, 0, 1, 1]
    with pytest.warns(jb.FitWarning, match="separation"):
        fitted = jb.fit(jb.LogisticRegression(l2=0), x, y)
    assert np.isfinite(fitted.coef).all()
    assert fitted.predict(x).tolist() == y
    assert jb.fit(jb.LogisticRegression(l2=0.4), x, y).coef[0] == pytest.approx(1.3255, abs=5e-5)


def test_thresholds():
    fitted = jb.fit(jb.LogisticRegression(), [0, 0, 0, 0], ["no", "yes", "no", "yes"])
    assert fitted.predict_proba([0]).tolist() == [[0.5, 0.5]]
    assert fitted.predict([0]).tolist() == ["yes"]
    assert fitted.predict([0], threshold=0.51).tolist() == ["no"]


def test_positive_and_balanced_classes():
    x, signal, _ = awkward(0, 60, 8)
    y = np.where(signal[:, 0] > np.quantile(signal[:, 0], 0.8), "churn", "stay")
    ours = jb.fit(jb.LogisticRegression(), x, y, positive="churn", class_weight="balanced")
    theirs = linear_model.LogisticRegression(
        class_weight="balanced", solver="newton-cholesky", tol=1e-12
    )
    assert ours.classes.tolist() == ["stay", "churn"]
    assert_allclose(ours.coef, -theirs.fit(x - x.mean(0), y).coef_[0], rtol=1e-5)


@pytest.mark.parametrize("labels", [[0, 1, 2], [-1, 1, 1], [1, 2, 2]])
@pytest.mark.parametrize("model", [jb.LogisticRegression(), jb.KNeighborsClassifier(2)])
def test_the_pure_functions_never_take_other_labels_for_shares(model, labels):
    x, y, folds = awkward(0, 12, 2)[0], np.tile(labels, 4), jb.splits.kfold(12, 2)
    for call in (model.solve, lambda x, y: jb.cv_loss(model, x, y, folds)):
        with pytest.raises(ValueError, match="one-hot"):
            call(x, y)
    assert np.isnan(jax.jit(jb.cv_loss)(model, x, y, folds))


def test_a_target_left_in_the_frame_is_refused():
    frame = jb.load_example("diabetes")[0]
    for X in (frame, pd.DataFrame(frame.to_dict(as_series=False))):
        with pytest.raises(ValueError, match="still has the target, 'age'"):
            jb.fit(jb.LinearRegression(), X, X["age"])
    with pytest.raises(ValueError, match="not a name"):
        jb.fit(jb.LinearRegression(), frame, "age")

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import jaxbasics as jb

CORNERS, XOR = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 2))
WAVE = np.sin(2 * X[:, 0]) + X[:, 1] ** 2


def test_xor_needs_a_transform_of_the_coordinates():
    assert_allclose(jb.fit(jb.LogisticRegression(), CORNERS, XOR).predict_proba(CORNERS), 0.5)
    curved = jb.Pipeline(jb.PolynomialFeatures(2), jb.LogisticRegression(l2=0.01))
    assert_array_equal(jb.fit(curved, CORNERS, XOR).predict(CORNERS), XOR)


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "tanh"])
def test_a_cascade_solves_xor(activation):
    model = jb.MLPClassifier(hidden=8, activation=activation, learning_rate=0.1, epochs=300)
    assert (jb.fit(model, CORNERS, XOR).predict_proba(CORNERS)[range(4), XOR] > 0.9).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_training_matches_scikit_learn_from_the_same_start(x64):
    classes = np.digitize(WAVE, [0, 1])
    model = jb.MLPClassifier(hidden=(5, 4), l2=2.0, epochs=30, batch_size=200, decay=False)
    start, _ = model.replace(learning_rate=1e-300).solve(X, np.eye(3)[classes])
    params, info = model.solve(X, np.eye(3)[classes])

    peer = neural_network.MLPClassifier(
        (5, 4), alpha=2.0, learning_rate_init=0.01, max_iter=30, epsilon=1e-10, random_state=0
    )
    starts = iter(start.layers)
    peer._init_coef = lambda *_: [np.array(part).T for part in next(starts)]
    peer.fit(X, classes)
    assert_allclose(info.history, peer.loss_curve_, rtol=1e-4)
    assert_allclose(jb.softmax(model.apply(params, X)), peer.predict_proba(X), atol=1e-3)


def test_regression_ignores_the_units_of_the_target():
    model = jb.MLPRegressor(hidden=32, l2=0.01)
    plain = jb.fit(model, X, WAVE).predict(X)
    assert np.mean((plain - WAVE) ** 2) < 0.02 * WAVE.var()
    for offset, scale in [(2e5, 1e5), (0, 1e-9)]:
        scaled = jb.fit(model, X, offset + scale * WAVE).predict(X)
        assert_allclose((scaled - offset) / scale, plain, atol=1e-6)
    assert_allclose(jb.fit(model, X, np.full(200, 7.0)).predict(X), 7, atol=0.05)


def test_the_same_seed_gives_the_same_fit():
    model = jb.MLPRegressor(hidden=32, l2=0.01)
    first, again, other = (jb.fit(model, X, WAVE, seed=seed).predict(X) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert np.abs(first - other).max() > 1e-3


def test_one_program_sweeps_rate_penalty_and_seed():
    model = jb.MLPRegressor()
    assert all(map(model._batches, ["learning_rate", "l2", "seed"]))
    assert not any(map(model._batches, ["hidden", "epochs", "batch_size"]))


@pytest.mark.filterwarnings("ignore:The best")
def test_the_default_grid_finds_a_good_network():
    model = jb.Pipeline(jb.StandardScaler(), jb.MLPRegressor(hidden=16))
    result = jb.sweep(model, None, 50 * X, 2e5 + 1e5 * WAVE, folds=2, metric="r2")
    assert result.scores.mean(1).max() > 0.9


def test_the_held_out_loss_has_a_derivative_even_with_idle_weights(x64):
    x = np.c_[X[:40], np.zeros(40)]  # the last column's weights get no gradient
    model, folds = jb.MLPRegressor(hidden=3, activation="tanh", epochs=3), jb.splits.kfold(40, 2)
    value_and_slope = jax.jit(jax.value_and_grad(jb.cv_loss))
    (low, _), (_, slope), (high, _) = (
        value_and_slope(model.replace(learning_rate=0.01 + step), x, WAVE[:40], folds)
        for step in (-1e-6, 0, 1e-6)
    )
    assert_allclose(slope.learning_rate, (high - low) / 2e-6, rtol=1e-5)
    assert np.isfinite(slope.l2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": (8, 0)}, "hidden is"),
        ({"hidden": [[8], [4]]}, "for each layer"),
        ({"hidden": 2.5}, "whole number"),
        ({"activation": "swish"}, "relu"),
        ({"epochs": 0}, "epochs"),
        ({"batch_size": 0.5}, "whole number"),
        ({"learning_rate": 0}, "above 0"),
        ({"seed": -1}, "negative"),
        ({"validation_fraction": 1.0}, "at most"),
        ({"optimizer": "adam"}, "optax.adam"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.MLPClassifier(**settings), CORNERS, XOR)


@pytest.mark.parametrize(
    ("model", "shape", "expected"),
    [
        (jb.MLPClassifier(), (4, 2, 2), "rows, features"),
        (jb.Autoencoder(), (4, 2, 2), "rows, features"),
        (jb.CNNClassifier(), (4, 8, 8), "rows, height, width, channels"),
        (jb.RNNClassifier(), (4, 8), "rows, steps, features"),
    ],
)
def test_a_wrong_shape_names_the_right_one(model, shape, expected):
    with pytest.raises(ValueError, match=expected):
        jb.fit(model, np.ones(shape), XOR)
    with pytest.raises(ValueError, match=expected):
        model.solve(np.ones(shape), XOR)

"""Dropout, and networks that carry state."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb
from jaxbasics.models.networks.layers import drop
from jaxbasics.numerics.arrays import as_rows

X = np.random.default_rng(0).normal([5, -3], [2, 0.5], size=(60, 2))
Y = X[:, 0] - 5
HELD_OUT = np.arange(60) % 4 == 0


class FlaxNet(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training, momentum=0.9, name="norm")(x)
        return nn.Dense(1)(nn.Dropout(0.2, deterministic=not training)(nn.Dense(16)(x)))[:, 0]


def flax_init(key, x):
    variables = FlaxNet().init(key, x, training=False)
    return variables.pop("params"), variables


def flax_apply(weights, state, x, *, key, training):
    variables = {"params": weights, **state}
    return FlaxNet().apply(variables, x, training, rngs={"dropout": key}, mutable=list(state))


class EquinoxNet(eqx.Module):
    norm: eqx.nn.BatchNorm
    hidden: eqx.nn.Linear
    last: eqx.nn.Linear

    def __init__(self, key):
        first, second = jax.random.split(key)
        self.norm = eqx.nn.BatchNorm(2, "rows", momentum=0.9, mode="batch")
        self.hidden = eqx.nn.Linear(2, 16, key=first)
        self.last = eqx.nn.Linear(16, "scalar", key=second)

    def __call__(self, row, state, key, inference):
        row, state = self.norm(row, state, inference=inference)
        return self.last(eqx.nn.Dropout(0.2)(self.hidden(row), key=key, inference=inference)), state


def equinox_init(key, x):
    model, state = eqx.nn.make_with_state(EquinoxNet)(key)
    return eqx.filter(model, eqx.is_array), state


def equinox_apply(weights, state, x, *, key, training):
    model = eqx.combine(weights, eqx.nn.make_with_state(EquinoxNet)(key)[0])
    each_row = jax.vmap(model, (0, None, 0, None), (0, None), axis_name="rows")
    return each_row(x, state, jax.random.split(key, len(x)), not training)


def stateful(init, apply, **settings):
    return jb.Network(init, apply, task="regression", stateful=True, **settings)


@pytest.mark.parametrize(
    ("init", "apply"), [(flax_init, flax_apply), (equinox_init, equinox_apply)]
)
def test_batch_norm_and_dropout_are_right_in_training_and_after_it(init, apply, tmp_path):
    model = stateful(init, apply, batch_size=16, epochs=40, decay=True, learning_rate=0.03)
    fitted = jb.fit(model, np.where(HELD_OUT[:, None], 1e4, X), Y, weight=~HELD_OUT)
    statistics = [leaf for leaf in jax.tree.leaves(fitted.state) if leaf.shape == (2,)]
    for moment in (X[~HELD_OUT].mean(0), X[~HELD_OUT].var(0)):
        assert any(np.allclose(leaf, moment, rtol=0.15) for leaf in statistics)

    predicted = fitted.predict(X)
    error = np.mean((predicted - Y) ** 2)
    assert error < 0.02 * Y.var() and error < fitted.history[-5:].mean()  # only training is noisy
    assert_allclose(fitted.predict(X[7:8]), predicted[7:8], atol=1e-5)

    fitted.save(path := tmp_path / "model.safetensors")
    loaded = jb.load(path, init=init, apply=apply)
    assert loaded.model == model
    assert_array_equal(loaded.predict(X), predicted)


def tally_init(key, x):
    return jnp.zeros(()), {"seen": jnp.zeros(60, jnp.int32), "lots": jnp.zeros(60)}


def tally(weight, state, x, *, key, training, mask=True):
    """x is each row's number. The state counts its visits, and keeps a draw from the last key."""
    rows = x[:, 0].astype(int)
    seen = state["seen"].at[rows].add(jnp.int32(mask))
    return weight + state["seen"][rows], {
        "seen": seen,
        "lots": state["lots"].at[rows].set(jax.random.uniform(key)),
    }


def tally_unmasked(weight, state, x, *, key, training):
    return tally(weight, state, x, key=key, training=training)


def flat(outputs, y):
    return 0 * outputs


NUMBERED = np.arange(60.0)[:, None]
TALLY = stateful(tally_init, tally_unmasked, loss=flat, epochs=1, batch_size=15)


@pytest.mark.parametrize(
    ("changes", "trained"),
    [
        ({}, 45),
        ({"early_stopping": True, "validation_fraction": 1 / 3}, 30),
        ({"apply": tally, "batch_size": 64}, 45),
    ],
)
def test_each_training_row_reaches_the_state_once_and_no_other_does(changes, trained):
    (_, state), _ = TALLY.replace(**changes).solve(NUMBERED, Y, weight=~HELD_OUT)
    assert_array_equal(np.sort(state["seen"]), np.arange(60) >= 60 - trained)
    assert not state["seen"][HELD_OUT].any()
    assert len(np.unique(state["lots"])) == 1 + -(-trained // changes.get("batch_size", 15))


def test_a_sweep_keeps_held_out_rows_from_the_state():
    # A row's prediction is the number of times that the state has seen it.
    result = jb.sweep(TALLY, {"l2": [0.0, 1.0]}, NUMBERED, np.zeros(60), folds=7)
    assert not result.scores.any()


def test_flax_statistics_are_not_weights_even_without_state():
    def init(key, x):
        return FlaxNet().init(key, x, training=False)

    def apply(variables, x):
        return FlaxNet().apply(variables, x, training=False)

    params = jb.fit(jb.Network(init, apply, task="regression", epochs=2), X, Y).params
    assert_array_equal(params["batch_stats"]["norm"]["mean"], 0)
    assert params["params"]["norm"]["bias"].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init": lambda key, x: jnp.zeros(2)}, r"init must return \(weights, state"),
        ({"init": lambda key, x: (jnp.zeros(2), key)}, "holds a random key"),
        ({"apply": lambda w, x: x}, r"write apply\(weights, state, x"),
        ({"apply": lambda w, state, x, key, training: x[:, 0]}, r"return \(outputs, state\)"),
        ({"apply": lambda w, state, x, key, training: (x[:, 0], None)}, "keep the structure"),
        ({"stateful": False}, "set stateful=True"),
    ],
)
def test_a_stateful_network_that_breaks_the_contract_is_told_how(changes, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(TALLY.replace(**changes), X, Y)


def test_dropout_drops_its_share_and_keeps_the_mean():
    units = np.asarray(drop(jnp.ones((100, 200)), 0.3, jax.random.key(0)))
    assert_allclose(np.unique(units), [0, 1 / 0.7], rtol=1e-6)
    assert (units == 0).mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(("kind", "y"), [(jb.MLPRegressor, Y), (jb.MLPClassifier, Y > 0)])
def test_dropout_acts_in_training_alone_and_can_be_batched(kind, y):
    model, rows = kind(hidden=8, dropout=0.5), as_rows(X, y)
    assert model._batches("dropout")

    @jax.jit
    @jax.vmap
    def losses(dropout):
        training, _ = model.replace(dropout=dropout)._training(rows, jax.random.key(0))
        return [training.loss(training.start, rows, key)[0] for key in (None, jax.random.key(1))]

    (plain, predicting), (undropped, dropped) = losses(np.array([0, 0.5]))
    assert_allclose([predicting, undropped], [plain, plain], rtol=1e-5)
    assert not np.allclose(dropped, plain, rtol=0.01)

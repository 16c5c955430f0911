"""What code written for Flax and optax takes for granted."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(32, 3)).astype(np.float32)
Y = X @ np.float32([1, -2, 0.5])
TOKENS = RNG.integers(8, size=(32, 2))


def regression(init, apply, **settings):
    return jb.Network(init, apply, task="regression", **({"epochs": 2} | settings))


def line(start, **settings):
    return regression(lambda key, x: jnp.asarray(start), lambda w, x: (x @ w).ravel(), **settings)


class Standardised(nn.Module):
    @nn.compact
    def __call__(self, x):
        spread = self.variable("fixed", "spread", jnp.full, (1, 3), 2.0)
        return nn.Dense(1)(x / spread.value)[:, 0]


def test_of_linen_variables_only_params_are_trained_however_they_are_nested():
    def init(key, x):
        return {"net": Standardised().init(key, x), "extra": {"shift": jnp.zeros(())}}

    def apply(params, x):
        return Standardised().apply(params["net"], x) + params["extra"]["shift"]

    params, _ = regression(init, apply, l2=1.0).solve(X, Y)
    assert_array_equal(params["net"]["fixed"]["spread"], [[2, 2, 2]])
    assert params["net"]["params"]["Dense_0"]["bias"] != 0
    assert params["extra"]["shift"] != 0


@pytest.fixture
def nnx():
    """It reads JAX's private names, so it can fail to import under a JAX that is newer."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_of_nnx_variables_only_params_are_trained(nnx):
    class Scaled(nnx.Module):
        def __init__(self):
            self.slope, self.spread = nnx.Param(jnp.ones(3)), nnx.BatchStat(jnp.ones(()))

        def __call__(self, x):
            return x @ self.slope[...] / self.spread[...]

    graph, start = nnx.split(Scaled())
    params, _ = regression(lambda key, x: start, lambda p, x: nnx.merge(graph, p)(x)).solve(X, Y)
    assert params["spread"][...] == 1
    assert (params["slope"][...] != 1).all()


def test_an_nnx_bias_is_not_penalised(nnx):
    params = nnx.State({"bias": nnx.Param(np.ones((1, 3), np.float32))})
    model = regression(lambda key, x: params, lambda params, x: x[:, 0], l2=2.0)
    assert model.objective(params, np.zeros((1, 1)), np.zeros(1)) == 0


def test_a_bias_is_not_penalised_whatever_holds_it():
    free = np.ones((1, 3), np.float32)
    params = {
        "boxed": {"bias": nn.Partitioned(free, (None, None))},
        "listed": {"biases": [free, free]},
        "short": {"b1": free},
        "bias_net": {"kernel": np.full((1, 1), 2, np.float32)},
        "low_rank": {"b": np.ones((2, 2), np.float32)},
    }
    model = regression(lambda key, x: params, lambda params, x: x[:, 0], l2=2.0)
    assert model.objective(params, np.zeros((1, 1)), np.zeros(1)) == 4 + 4


class Bag(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        return nn.Embed(8, 1)(tokens % 8).sum((1, 2))


BAG = regression(Bag().init, Bag().apply, epochs=150, learning_rate=0.1)


def test_tokens_reach_an_embedding_whole_however_large():
    tokens = TOKENS + 8 * RNG.integers(2**27, size=TOKENS.shape)
    y = np.sin(TOKENS).sum(1)
    result = jb.sweep(BAG, {}, tokens, y, folds=2, metric="mse")
    assert result.best_score < 0.01
    assert_allclose(result.fitted.predict(TOKENS), y, atol=0.01)


def test_a_fraction_is_never_cut_down_to_a_token():
    params = Bag().init(jax.random.key(0), TOKENS)
    assert np.isnan(BAG.objective(params, TOKENS + 0.5, Y))


def test_a_network_that_takes_floats_gets_them_for_integers():
    model = regression(lambda key, x: None, lambda w, x: (x - w)[:, 0])
    assert model.objective(np.float32(4), np.uint8([[2]]), np.zeros(1)) == 2


def test_a_penalty_may_raise_the_loss_of_pretrained_weights():
    exact = np.float32([[1], [-2], [0.5]])
    params, info = line(exact, l2=30.0, epochs=50).solve(X, Y)
    assert np.linalg.norm(params) < 0.8 * np.linalg.norm(exact)
    assert info.status == jb.Status.FINISHED


def clipped_schedule_free(rate):
    return optax.chain(optax.clip(5.0), optax.contrib.schedule_free_sgd(rate))


def test_a_schedule_free_optimiser_answers_with_its_average():
    optimiser, w = clipped_schedule_free(0.2), jnp.zeros(3)
    state = optimiser.init(w)
    for _ in range(4):
        updates, state = optimiser.update(X.T @ (X @ w - Y) / len(X), state, w)
        w = w + updates
    expected = optax.contrib.schedule_free_eval_params(state[1], w)

    settings = {"optimizer": clipped_schedule_free, "learning_rate": 0.2}
    network = line(np.zeros(3), epochs=4, decay=True, **settings)
    assert_allclose(network.solve(X, Y)[0], expected, rtol=1e-4)
    descent = jb.LinearRegression(intercept=False, solver=jb.GradientDescent(steps=4, **settings))
    assert_allclose(descent.solve(X, Y)[0].coef, expected, rtol=1e-4)


def test_multi_hot_rows_need_a_loss_that_is_no_softmax():
    def label_by_label(logits, y):
        return optax.sigmoid_binary_cross_entropy(logits, y).sum(1)

    model, labels = jb.Network(lambda key, x: None, lambda w, x: w * x), X > 0
    with pytest.raises(ValueError, match="one column at a time"):
        model.objective(jnp.zeros(()), X, labels)
    own = model.replace(loss=label_by_label)
    assert own.objective(jnp.zeros(()), X, labels) == pytest.approx(3 * np.log(2))

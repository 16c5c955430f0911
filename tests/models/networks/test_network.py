import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxbasics as jb

X = np.random.default_rng(0).normal(size=(120, 2))
QUADRANT = np.array(["same", "opposite"])[(X[:, 0] * X[:, 1] < 0) * 1]


def build(key):
    return eqx.nn.MLP(2, "scalar", width_size=16, depth=1, key=key)


def init(key, x):
    return eqx.filter(build(key), eqx.is_array)


def apply(params, x):
    return jax.vmap(eqx.combine(params, build(jax.random.key(0))))(x)


def test_an_equinox_model_is_swept_saved_and_loaded(tmp_path):
    grid = {"learning_rate": [1e-5, 0.03, 1e3], "seed": [0, 1]}
    with pytest.warns(jb.FitWarning):
        result = jb.sweep(jb.Network(init, apply), grid, X, QUADRANT, folds=2)
    assert result.best["learning_rate"] == 0.03
    assert result.scores[2, 0] != result.scores[3, 0]
    assert np.mean(result.fitted.predict(X) == QUADRANT) > 0.95

    result.fitted.save(path := tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="init=init, apply=apply"):
        jb.load(path)
    loaded = jb.load(path, init=init, apply=apply)
    assert_array_equal(loaded.predict_proba(X), result.fitted.predict_proba(X))


def zeros(key, x):
    return jnp.zeros(x.shape[1])


def linear(w, x):
    return x @ w


def absolute(outputs, y):
    return jnp.abs(outputs - y)


def test_a_loss_of_ones_own_is_what_is_minimised(tmp_path):
    model = jb.Network(zeros, linear, absolute, task="regression", decay=True, learning_rate=0.2)
    fitted = jb.fit(model, np.ones((5, 1)), [1, 2, 3, 4, 1000])
    assert fitted.params == pytest.approx([3], abs=0.02)  # the median
    fitted.save(path := tmp_path / "model.safetensors")
    loaded = jb.load(path, init=zeros, apply=linear, loss=absolute)
    assert_array_equal(loaded.predict([[2]]), fitted.predict([[2]]))


def test_only_matrices_are_penalised():
    params = {"kernel": jnp.ones((2, 3)), "gain": jnp.ones(3), "bias": jnp.ones((3, 1, 1))}
    model = jb.Network(zeros, lambda params, x: x[:, 0], task="regression", l2=5.0)
    assert model.objective(params, np.zeros((10, 1)), np.zeros(10)) == 5 * 6 / 2 / 10


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ((zeros, lambda w, x: (x @ w)[:, None]), r"shape \(64, 1\).*expects \(64,\)"),
        ((zeros, linear, lambda z, y: (z - y).mean()), "one value a row"),
        ((lambda key, x: build(key), apply), "float arrays"),
        ((lambda key, x: jnp.zeros(2, int), linear), "float arrays"),
        ((zeros, "linear"), "takes functions"),
    ],
)
def test_functions_that_break_the_contract_are_told_how(functions, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.Network(*functions), X, QUADRANT)

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from tests.solvers.test_minibatch import LINE, X, Y

STEPS = 12
DESIGN = np.c_[X, np.ones(len(X))]


def cost(theta):
    return ((DESIGN @ theta - Y) ** 2).mean() / 2


def by_hand(optimiser):
    """The loop of optax's own documentation, with every number a plain float."""
    optimiser = optax.with_extra_args_support(optimiser)

    @jax.jit
    def step(theta, memory):
        value, slope = jax.value_and_grad(cost)(theta)
        move, memory = optimiser.update(
            slope, memory, theta, value=value, grad=slope, value_fn=cost
        )
        return theta + move, memory

    theta, memory = jnp.zeros(4), optimiser.init(jnp.zeros(4))
    for _ in range(STEPS):
        theta, memory = step(theta, memory)
    return theta


def descended(optimizer, **settings):
    return jb.GradientDescent(steps=STEPS, optimizer=optimizer, **settings).minimise(
        cost, jnp.zeros(4)
    )[0]


def trained(optimizer, **settings):
    params, _ = LINE.replace(epochs=STEPS, optimizer=optimizer, **settings).solve(X, Y)
    return jnp.append(params["w"], params["b"])


def warm_up(rate):
    return optax.sgd(optax.warmup_cosine_decay_schedule(rate / 10, 2 * rate, 3, 10, end_value=0.01))


def plateau(rate):
    return optax.chain(optax.sgd(rate), optax.contrib.reduce_on_plateau(0.5, patience=1, rtol=0.5))


@pytest.mark.parametrize(
    ("solve", "optimizer", "numbers"),
    [
        (trained, warm_up, {}),
        (trained, plateau, {}),
        (trained, optax.polyak_sgd, {}),
        (descended, optax.adamw, {"b1": [0.5, 0.9], "b2": [0.9, 0.99], "weight_decay": [0.0, 1.0]}),
    ],
)
def test_a_batch_takes_the_steps_that_optax_takes_alone(solve, optimizer, numbers, x64):
    rates, batch = [0.05, 0.3], {name: np.array(values) for name, values in numbers.items()}
    ends = jax.jit(jax.vmap(partial(solve, optimizer)))(learning_rate=np.array(rates), **batch)
    last = {name: values[-1] for name, values in numbers.items()}
    assert_allclose(ends[-1], by_hand(optimizer(rates[-1], **last)), rtol=1e-6)
    assert np.abs(ends[0] - ends[1]).max() > 0.01


def test_a_line_search_reaches_the_optimum():
    optimum = np.linalg.lstsq(DESIGN, Y)[0]
    assert_allclose(trained(optax.lbfgs, learning_rate=1.0), optimum, atol=1e-3)


def test_the_optimisers_numbers_have_derivatives_even_with_an_idle_weight(x64):
    @jax.jit
    @jax.value_and_grad
    def final_cost(solver):
        return solver.minimise(lambda theta: cost(theta[:4]), jnp.zeros(5))[1].history[-1]

    point = {"learning_rate": 0.1, "b1": 0.8, "weight_decay": 0.3}
    solver = jb.GradientDescent(steps=STEPS, optimizer=optax.adamw, **point)
    for name, value in point.items():
        low, high = (final_cost(solver.replace(**{name: value + h}))[0] for h in (-1e-6, 1e-6))
        assert_allclose(getattr(final_cost(solver)[1], name), (high - low) / 2e-6, rtol=1e-5)


def test_momentum_is_swept_in_one_batch_and_saved(tmp_path):
    model = jb.LinearRegression(solver=jb.GradientDescent(0.01, 30))
    assert model._batches("solver.momentum")
    result = jb.sweep(model, {"momentum": [0, 0.9]}, X, Y, folds=2)
    assert result.best == {"momentum": 0.9}
    result.fitted.save(tmp_path / "model.safetensors")
    assert jb.load(tmp_path / "model.safetensors").model == model.replace(momentum=0.9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": optax.adam, "momentum": 0.9}, "adam cannot be called with.*momentum"),
        ({"optimizer": lambda rate: optax.sgd(min(rate, 0.1))}, "tests the learning rate"),
        ({"momentum": 1.5}, "at most 1"),
    ],
)
def test_an_optimiser_that_cannot_be_built_says_why(settings, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(LINE.replace(**settings), X, Y)

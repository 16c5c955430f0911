import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb
from jaxbasics.numerics.arrays import as_rows
from jaxbasics.solvers.batches import deal, fill, shuffle
from jaxbasics.solvers.only_if import only_if

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Y = X @ [1.0, -2.0, 0.5] + 3 + rng.normal(size=40)


def init(key, x):
    return {"w": jnp.zeros((x.shape[1], 1)), "b": jnp.zeros(())}


def apply(params, x):
    return (x @ params["w"])[:, 0] + params["b"]


LINE = jb.Network(init, apply, jb.losses.squared_error, optimizer=optax.sgd, learning_rate=0.1)


@jax.jit
def dealt(weight, key):
    return deal(shuffle(weight > 0, key), weight, 7)


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_holds_each_weighted_row_once_and_no_other(seed):
    rng = np.random.default_rng(seed)
    weight = rng.uniform(1, 2, 40) * (rng.permutation(40) <= 4 * seed)
    index, share, count = jax.device_get(dealt(weight, jax.random.key(seed)))
    assert (weight[index] > 0).all()  # not even in a spare place
    assert_array_equal(np.sort(index[share > 0]), np.flatnonzero(weight))
    assert_allclose(share[share > 0], weight[index[share > 0]] / weight.sum(), rtol=1e-6)
    sizes = (share > 0).sum(1)
    assert count == -(-np.count_nonzero(weight) // 7)
    assert np.ptp(sizes[:count]) <= 1 and not sizes[count:].any()


@pytest.mark.parametrize("rows", [7, 8, 14, 20, 40])
def test_full_batches_hold_distinct_weighted_rows_and_miss_none(rows):
    weight = (np.arange(40) < rows) * 2.0
    index, share, count = jax.device_get(jax.jit(fill, static_argnums=2)(np.arange(40), weight, 7))
    assert all(len(set(batch)) == 7 for batch in index) and (share[:count] > 0).all()
    assert set(index[:count].flat) == set(range(rows))
    assert share.sum() == pytest.approx(1)


def test_fits_that_stop_at_different_epochs_take_the_same_steps_in_a_batch():
    model = LINE.replace(
        batch_size=8, epochs=30, early_stopping=True, patience=1, learning_rate=0.5
    )

    def solve(weight):
        return model._training(as_rows(X, Y, weight), jax.random.key(0))[0].run()

    weights = np.arange(40) < np.array([[15], [25], [40]])
    expected = jax.lax.map(solve, weights)
    assert expected[1].steps.max() < 30
    assert np.ptp(expected[1].steps) > 0
    chex.assert_trees_all_close(jax.jit(jax.vmap(solve))(weights), expected, rtol=1e-4)


def test_a_batch_skips_a_change_that_no_fit_needs_and_shares_its_rows():
    def change(needed, value):
        return only_if(needed, lambda value: value * jnp.sin(X).sum(), value)

    batched = jax.vmap(jax.vmap(jax.grad(change, 1)))
    needed, values = np.array([[True, False, True], [False] * 3]), np.ones((2, 3), np.float32)
    assert_allclose(batched(needed, values), np.where(needed, np.sin(X).sum(), 1), rtol=1e-5)
    program = str(jax.make_jaxpr(batched)(needed, values))
    assert "cond[" in program
    assert "3,40,3]" not in program


def test_the_shuffle_is_fair():
    keys = jax.random.split(jax.random.key(0), 4000)
    orders = np.asarray(jax.jit(jax.vmap(shuffle, (None, 0)))(np.ones(4, bool), keys))
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24 and ((counts - 4000 / 24) ** 2 / (4000 / 24)).sum() < 50  # χ², 23 df


def test_one_batch_is_textbook_descent_on_the_stated_objective(x64):
    model, weight = LINE.replace(l2=5.0, epochs=20), np.linspace(0.5, 2, 40)
    params, info = model.solve(X, Y, weight=weight)
    w, b, costs = np.zeros(3), 0.0, []
    for _ in range(20):
        error = X @ w + b - Y
        costs.append((weight @ error**2 + 5 * w @ w) / 2 / weight.sum())
        w = w - 0.1 * (X.T @ (weight * error) + 5 * w) / weight.sum()
        b = b - 0.1 * weight @ error / weight.sum()
    assert_allclose([*params["w"][:, 0], params["b"]], [*w, b], rtol=1e-10)
    assert_allclose(info.history, costs, rtol=1e-10)
    last = (weight @ (X @ w + b - Y) ** 2 + 5 * w @ w) / 2 / weight.sum()
    assert_allclose(model.objective(params, X, Y, weight=weight), last, rtol=1e-10)


def test_weighted_minibatches_reach_the_ridge_optimum():
    weight = np.resize([3.0, 0.0, 1.0, 0.5], 40)
    model = LINE.replace(l2=10.0, batch_size=8, epochs=400, decay=True)
    params = jb.fit(model, X, Y, weight=weight).params
    design = np.c_[X, np.ones(40)]
    gram = design.T * weight @ design + np.diag([10, 10, 10, 0])
    exact = np.linalg.solve(gram, design.T @ (weight * Y))
    assert_allclose([*params["w"][:, 0], params["b"]], exact, atol=5e-3)


def test_rows_of_zero_weight_are_never_read():
    model, kept = LINE.replace(batch_size=8, epochs=3), np.arange(40) % 3 > 0
    spoiled = np.where(kept[:, None], X, np.nan), np.where(kept, Y, np.nan)
    masked, info = model.solve(*spoiled, weight=kept)
    dropped, _ = model.solve(X[kept], Y[kept])
    assert info.status == jb.Status.FINISHED
    assert_allclose(masked["w"], dropped["w"], rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The best")
def test_a_diverging_candidate_is_marked_and_harms_no_other():
    model = LINE.replace(epochs=10)
    with pytest.warns(jb.FitWarning, match="4 of 8 fits diverged.*learning_rate"):
        # A rate of 3 grows the loss without overflowing it.
        mixed = jb.sweep(model, {"learning_rate": [0.01, 3, 0.3, 1e30]}, X, Y, folds=2)
    calm = jb.sweep(model, {"learning_rate": [0.01, 1e-9, 0.3, 0.3]}, X, Y, folds=2)
    assert mixed.best == {"learning_rate": 0.3}
    assert np.isnan(mixed.scores[1::2]).all() and np.isfinite(calm.scores).all()
    assert_array_equal(mixed.scores[::2], calm.scores[::2])


def test_early_stopping_keeps_the_best_params():
    wide = np.random.default_rng(1).normal(size=(40, 30))
    y = wide[:, 0] + np.random.default_rng(2).normal(size=40)
    model = LINE.replace(early_stopping=True, validation_fraction=0.3, patience=5, epochs=200)
    stopped = jb.fit(model, wide, y)
    run = int(stopped.info.steps)
    assert 5 < run < 200
    assert (np.diff(stopped.history[:run]) < 0).all() and np.ptp(stopped.history[run - 1 :]) == 0
    ended_at_best = jb.fit(model.replace(epochs=run - 5), wide, y)
    assert_allclose(stopped.params["w"], ended_at_best.params["w"], rtol=1e-5)


def test_validation_rows_are_not_trained_on():
    # Each row has a weight of its own, which moves only if the row reaches a minibatch.
    model = LINE.replace(early_stopping=True, validation_fraction=0.25, epochs=1)
    weight = np.arange(40) < 20
    params, _ = model.solve(np.eye(40), np.ones(40), weight=weight)
    moved = np.asarray(params["w"][:, 0] != 0)
    assert moved.sum() == 15 and not moved[20:].any()

"""Stochastic descent: epochs of shuffled minibatches, all inside `lax.scan`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info, Params, Status
from jaxbasics.core.settings import Settings, continuous, static
from jaxbasics.numerics.arrays import Rows, matmul

Loss = Callable[[Params, Array, Any], Float[Array, " rows"]]  # of params, x and y
Cost = Callable[[Params], Float[Array, ""]]


class Batches(NamedTuple):
    """One epoch. Its shape allows for every row, but only the first `needed` hold any weight."""

    rows: Int[Array, "batches size"]
    weight: Float[Array, "batches size"]  # each row's share of the total weight
    needed: Int[Array, ""]


class Best(NamedTuple):
    """The lowest validation loss so far."""

    params: Params
    loss: Float[Array, ""]
    epoch: Int[Array, ""]


class Minibatches(Settings):
    """The settings of stochastic descent, and the descent itself.

    `optimizer` is a function from the learning rate to an optax optimiser. With `decay`, the
    steps shrink linearly to zero. `early_stopping` sets `validation_fraction` of the rows aside,
    stops after `patience` epochs without a better loss on them, and keeps the best params.
    """

    learning_rate: float = continuous(0.01, above=0)
    epochs: int = static(100, at_least=1)
    batch_size: int = static(64, at_least=1)
    optimizer: Callable[[Any], optax.GradientTransformation] = static(optax.adam)
    decay: bool = static(True, choices=(True, False))
    early_stopping: bool = static(False, choices=(True, False))
    validation_fraction: float = static(0.1, above=0, at_most=0.5)
    patience: int = static(10, at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.optimizer):
            raise ValueError(
                "optimizer takes a function of the learning rate, so that the rate can be swept: "
                "write optax.adam, not optax.adam(0.1)."
            )

    def _optimiser(self) -> optax.GradientTransformation:
        if self.optimizer is optax.adam:
            # Adam's usual epsilon, moved under the root, whose slope is infinite at zero.
            # Otherwise one idle unit would make every derivative of the fit NaN.
            return optax.adam(self.learning_rate, eps=0, eps_root=1e-16)  # type: ignore[call-arg]
        return self.optimizer(self.learning_rate)

    def _minimise(
        self, loss: Loss, penalty: Cost, start: Params, rows: Rows, key: PRNGKeyArray
    ) -> tuple[Params, Info]:
        """Minimise (Σ weight · loss + penalty) / Σ weight. The history has each epoch's mean."""
        split_key, order_key = jax.random.split(key)
        aside = self._set_aside(rows.weight, split_key)
        train, validation = jnp.where(aside, 0, rows.weight), jnp.where(aside, rows.weight, 0)
        optimiser = self._optimiser()

        def batch_loss(params: Params, index: Array, weight: Array) -> Array:
            x, y = jax.tree.map(lambda part: _take(part, index), (rows.x, rows.y))
            return matmul(weight, loss(params, x, y))

        def mean_loss(params: Params, weight: Array) -> Array:
            batches = deal(jnp.argsort(weight == 0), weight, self.batch_size)
            return jax.lax.map(lambda batch: batch_loss(params, *batch), batches[:2]).sum()

        def run_epoch(state: Any, epoch: Array) -> tuple[Any, Array]:
            order = shuffle(train > 0, jax.random.fold_in(order_key, epoch))
            index, weight, count = deal(order, train, self.batch_size)

            def cost(params: Params, batch: Array) -> Array:
                fit = batch_loss(params, index[batch], weight[batch] * count)
                return fit + penalty(params) / train.sum()

            def step(state: Any, batch: Array) -> tuple[Any, Array]:
                params, memory = state
                value, gradient = jax.value_and_grad(cost)(params, batch)
                updates, memory = optimiser.update(gradient, memory, params)
                if self.decay:
                    done = (epoch + batch.astype(value.dtype) / count) / self.epochs
                    updates = optax.tree.scale(1 - done, updates)
                return (optax.apply_updates(params, updates), memory), value

            def step_if_needed(state: Any, batch: Array) -> tuple[Any, Array]:
                skip = lambda state, _: (state, jnp.zeros((), train.dtype))  # noqa: E731
                return jax.lax.cond(batch < count, step, skip, state, batch)

            state, values = jax.lax.scan(step_if_needed, state, _count_to(len(index)))
            return state, values.sum() / count

        state = (start, optimiser.init(start))
        if self.early_stopping:
            params, epochs, history = self._stop_early(
                run_epoch, lambda params: mean_loss(params, validation), state, train.dtype
            )
        else:
            (params, _), history = jax.lax.scan(run_epoch, state, _count_to(self.epochs))
            epochs = jnp.int32(self.epochs)

        # A loss that has doubled has diverged, whether or not it has overflowed yet.
        ends = jax.tree.map(lambda *pair: jnp.stack(pair), start, params)
        before, after = jax.lax.map(lambda params: mean_loss(params, train), ends)
        sound = after - before <= jnp.abs(before)  # false for NaN too
        return params, Info(jnp.where(sound, Status.FINISHED, Status.NOT_FINITE), epochs, history)

    def _set_aside(self, weight: Float[Array, " rows"], key: PRNGKeyArray) -> Bool[Array, " rows"]:
        if not self.early_stopping:
            return jnp.zeros(len(weight), bool)
        count = jnp.round(self.validation_fraction * (weight > 0).sum(dtype=jnp.float32))
        return jnp.argsort(shuffle(weight > 0, key)) < jnp.maximum(count, 1)

    def _stop_early(
        self, run_epoch: Callable, validation_loss: Cost, state: Any, dtype: Any
    ) -> tuple[Params, Int[Array, ""], Float[Array, " epochs"]]:
        """The best params, the number of epochs run, and a history that is flat after them."""

        def run(carry: Any, epoch: Array) -> Any:
            state, best, _ = carry
            state, cost = run_epoch(state, epoch)
            latest = Best(state[0], validation_loss(state[0]), epoch)
            return (
                state,
                optax.tree.where((epoch == 0) | (latest.loss < best.loss), latest, best),
                cost,
            )

        def run_if_patient(carry: Any, epoch: Array) -> tuple[Any, Array]:
            patient = epoch <= carry[1].epoch + self.patience
            carry = jax.lax.cond(patient, run, lambda carry, _: carry, carry, epoch)
            return carry, carry[2]

        zero = jnp.zeros((), dtype)
        carry = (state, Best(state[0], zero, jnp.int32(0)), zero)
        (_, best, _), history = jax.lax.scan(run_if_patient, carry, _count_to(self.epochs))
        return best.params, jnp.minimum(best.epoch + self.patience + 1, self.epochs), history


def shuffle(counted: Bool[Array, " rows"], key: PRNGKeyArray) -> Int[Array, " rows"]:
    """The counted rows in a random order, then the others.

    A row draws its lot by its rank among the counted ones, so removing the others changes nothing.
    """
    ranks = jnp.cumsum(counted, dtype=jnp.uint32)
    lots = jax.vmap(lambda rank: jax.random.key_data(jax.random.fold_in(key, rank))[0])(ranks)
    return jnp.argsort(jnp.where(counted, lots >> 1, jnp.uint32(2**31)))


def deal(order: Int[Array, " rows"], weight: Float[Array, " rows"], size: int) -> Batches:
    """Deal the weighted rows, which come first in `order`, like cards into as few batches as fit.

    No batch is left with a noisy handful. Spare places repeat a weighted row, at zero weight.
    """
    size = min(size, len(order))
    rows = (weight > 0).sum(dtype=jnp.int32)
    count = -(-rows // size)
    batch = _count_to(-(-len(order) // size))[:, None]
    place = batch + count * _count_to(size)[None]
    index = order[place % rows]
    share = jnp.where((batch < count) & (place < rows), weight[index] / weight.sum(), 0)
    return Batches(index, share, count)


def _take(rows: Array, index: Int[Array, " size"]) -> Array:
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _count_to(stop: int) -> Int[Array, " stop"]:
    return jnp.arange(stop, dtype=jnp.int32)

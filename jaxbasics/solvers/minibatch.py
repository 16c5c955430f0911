"""Stochastic descent: epochs of shuffled minibatches, all inside `lax.scan`."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info, Params, Status
from jaxbasics.core.settings import static
from jaxbasics.numerics.arrays import Rows, matmul
from jaxbasics.solvers.batches import count_to, deal, fill, shuffle, take
from jaxbasics.solvers.only_if import only_if
from jaxbasics.solvers.optimiser import Descent, Optimizer, evaluation_params
from jaxbasics.solvers.schedules import Length


class Variables(NamedTuple):
    weights: Params  # what descent changes
    state: Any = None  # what the model changes itself as it trains, such as running means


# Each row's loss, and the next state. The key is for a training pass; without one it predicts.
Loss = Callable[[Variables, Rows, PRNGKeyArray | None], tuple[Float[Array, " rows"], Any]]


class Best(NamedTuple):
    """The lowest validation loss so far."""

    variables: Variables
    loss: Float[Array, ""]
    epoch: Int[Array, ""]


class Progress(NamedTuple):
    """All that one epoch hands to the next."""

    variables: Variables
    memory: optax.OptState
    cost: Float[Array, ""]  # the mean over the last epoch
    best: Best | None  # with early stopping

    @property
    def latest(self) -> Variables:
        """The variables to predict with after this epoch."""
        weights = evaluation_params(self.variables.weights, self.memory)
        return self.variables._replace(weights=weights)

    @property
    def kept(self) -> Variables:
        return self.best.variables if self.best else self.latest


class Minibatches(Descent):
    """The settings of stochastic descent.

    With `decay`, the steps shrink linearly to zero. `early_stopping` sets `validation_fraction` of
    the rows aside, stops after `patience` epochs without a better loss on them, and keeps the best
    params.
    """

    epochs: int = static(100, at_least=1)
    batch_size: int = static(64, at_least=1)
    optimizer: Optimizer = static(optax.adam)
    decay: bool = static(True, choices=(True, False))
    early_stopping: bool = static(False, choices=(True, False))
    validation_fraction: float = static(0.1, above=0, at_most=0.5)
    patience: int = static(10, at_least=1)

    def _keywords(self, total_steps: int) -> dict[str, Any]:
        # Adam's usual epsilon, moved under the root, where it also keeps derivatives moderate.
        moved = {"eps": 0, "eps_root": 1e-16} if self.optimizer is optax.adam else {}
        return super()._keywords(total_steps) | moved

    def _most_batches(self, rows: int) -> int:
        """In an epoch, if all these rows have weight."""
        aside = max(round(self.validation_fraction * rows), 1) if self.early_stopping else 0
        return math.ceil(max(rows - aside, 1) / self.batch_size)


class Training:
    """Minimise (Σ weight · loss + penalty) / Σ weight, in one go or some epochs at a time."""

    def __init__(
        self,
        settings: Minibatches,
        loss: Loss,
        penalty: Callable[[Params], Float[Array, ""]],
        start: Variables,
        rows: Rows,
        key: PRNGKeyArray,
        full_batches: bool = False,
    ) -> None:
        self.settings = settings
        self.loss = loss
        self.penalty = penalty
        self.start = start
        self.rows = rows
        self.divide = fill if full_batches else deal
        split_key, self.order_key = jax.random.split(key)
        self.noise_key = jax.random.fold_in(key, 2)
        aside = self._set_aside(split_key)
        self.train = jnp.where(aside, 0, rows.weight)
        self.validation = jnp.where(aside, rows.weight, 0)
        self.most_batches = settings._most_batches(len(rows.weight))
        self.total_steps = settings.epochs * self.most_batches

    def run(self) -> tuple[Variables, Info]:
        """The history has each epoch's mean cost, and is flat after an early stop."""

        def run_epoch(progress: Progress, epoch: Array) -> tuple[Progress, Array]:
            progress = self.advance(progress, epoch)
            return progress, progress.cost

        epochs = jnp.int32(self.settings.epochs)
        progress, history = jax.lax.scan(run_epoch, self.begin(), count_to(self.settings.epochs))
        if progress.best is not None:
            epochs = jnp.minimum(progress.best.epoch + self.settings.patience + 1, epochs)
        return progress.kept, Info(self.status(progress), epochs, history)

    def begin(self) -> Progress:
        zero = jnp.zeros((), self.train.dtype)
        best = Best(self.start, zero, jnp.int32(0)) if self.settings.early_stopping else None
        memory = self.settings._optimiser(self.total_steps).init(self.start.weights)
        return Progress(self.start, memory, zero, best)

    def advance(self, progress: Progress, epoch: Int[Array, ""]) -> Progress:
        """One epoch, unless patience has run out."""
        best = progress.best
        if best is None:
            return self._epoch(progress, epoch)

        def validated(progress: Progress) -> Progress:
            progress = self._epoch(progress, epoch)
            variables = progress.latest
            loss = self._mean_loss(variables, self.validation, None)
            latest = Best(variables, loss, epoch)
            better = loss < best.loss
            return progress._replace(best=optax.tree.where((epoch == 0) | better, latest, best))

        return only_if(epoch <= best.epoch + self.settings.patience, validated, progress)

    def status(self, progress: Progress) -> Int[Array, ""]:
        """An objective that has doubled has diverged, whether or not it has overflowed yet.

        The loss alone cannot tell: it rises rightly when a penalty shrinks pretrained weights.
        """
        ends = jax.tree.map(lambda *pair: jnp.stack(pair), self.start, progress.kept)
        before, after = jax.lax.map(lambda end: self.objective(end, self.noise_key), ends)
        sound = after - before <= jnp.abs(before)  # false for NaN too
        if progress.best is not None:
            sound &= ~jnp.isnan(progress.best.loss)  # as from NaN in a row that was set aside
        return jnp.where(sound, jnp.int32(Status.FINISHED), jnp.int32(Status.NOT_FINITE))

    def objective(self, variables: Variables, key: PRNGKeyArray | None = None) -> Float[Array, ""]:
        """Over all the training rows. With a key it has the noise of a training pass."""
        loss = self._mean_loss(variables, self.train, key)
        return loss + self.penalty(variables.weights) / self.train.sum()

    def _epoch(self, progress: Progress, epoch: Array) -> Progress:
        settings = self.settings
        dtype = self.train.dtype
        order = shuffle(self.train > 0, jax.random.fold_in(self.order_key, epoch))
        index, share, count = self.divide(order, self.train, settings.batch_size)
        epoch_key = jax.random.fold_in(self.noise_key, epoch)
        batches = count.astype(dtype)
        length = Length(self.total_steps, speed=self.most_batches / batches)

        def step(progress: Progress, batch: Array) -> Progress:
            weights, state = progress.variables
            key = jax.random.fold_in(epoch_key, batch)

            def cost(weights: Params) -> tuple[Array, Any]:
                variables = Variables(weights, state)
                fit, following = self._loss(variables, index[batch], share[batch] * batches, key)
                return fit + self.penalty(weights) / self.train.sum(), following

            done = (epoch.astype(dtype) + batch.astype(dtype) / batches) / settings.epochs
            weights, memory, (value, following) = settings._step(
                cost, weights, progress.memory, length, 1 - done if settings.decay else None
            )
            mean = progress.cost + value / batches
            return Progress(Variables(weights, following), memory, mean, progress.best)

        def step_if_needed(progress: Progress, batch: Array) -> tuple[Progress, None]:
            # A step that is thrown away still takes a real batch, so that it makes no NaN.
            real = jnp.minimum(batch, count - 1)
            return only_if(batch < count, lambda progress: step(progress, real), progress), None

        fresh = progress._replace(cost=jnp.zeros((), dtype))
        return jax.lax.scan(step_if_needed, fresh, count_to(len(index)))[0]

    def _loss(
        self, variables: Variables, index: Array, share: Array, key: PRNGKeyArray | None
    ) -> tuple[Float[Array, ""], Any]:
        x, y = jax.tree.map(lambda part: take(part, index), (self.rows.x, self.rows.y))
        losses, state = self.loss(variables, Rows(x, y, share), key)
        return matmul(share, losses), state

    def _mean_loss(self, variables: Variables, weight: Array, key: PRNGKeyArray | None) -> Array:
        index, share, _ = deal(jnp.argsort(weight == 0), weight, self.settings.batch_size)

        def of_batch(batch: tuple[Array, Array]) -> Array:
            loss, _ = self._loss(variables, *batch, key)
            return loss

        return jax.lax.map(of_batch, (index, share)).sum()

    def _set_aside(self, key: PRNGKeyArray) -> Bool[Array, " rows"]:
        """The random rows that early stopping validates on."""
        counted = self.rows.weight > 0
        if not self.settings.early_stopping:
            return jnp.zeros_like(counted)
        count = jnp.round(self.settings.validation_fraction * counted.sum(dtype=jnp.float32))
        places = jnp.argsort(shuffle(counted, key))
        return places < jnp.maximum(count, 1).astype(places.dtype)

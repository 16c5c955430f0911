"""Training that is measured after every epoch: of a network, or of gradient descent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, Params, Score, is_overridden, scored_output
from jaxbasics.features.batching import is_plain_pipeline
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.model import Linear, _zeros
from jaxbasics.models.networks.base import Neural
from jaxbasics.numerics.arrays import Rows
from jaxbasics.solvers.descent import GradientDescent
from jaxbasics.solvers.minibatch import Progress, Variables


class Curves(NamedTuple):
    """The first metric on the fold's two parts, and the length of the objective's gradient."""

    training: Float[Array, "*epochs"]
    held_out: Float[Array, "*epochs"]
    gradient_norm: Float[Array, "*epochs"]


class Watch(NamedTuple):
    """What the curves are measured on."""

    train: Rows
    test: Rows
    score: Score

    def measure(self, model: Estimator, params: Params, gradient: Params) -> Curves:
        """One point of each curve."""

        def first_metric(rows: Rows) -> Array:
            return self.score(scored_output(model, params, rows.x, rows.offset), rows)[0]

        return Curves(first_metric(self.train), first_metric(self.test), optax.tree.norm(gradient))


class State(NamedTuple):
    """A network's training between two epochs."""

    progress: Progress
    curves: Curves | None  # NaN for the epochs to come


class Run:
    """One network on one fold, trained some epochs at a time. With a `watch`, it has curves."""

    def __init__(
        self, network: Neural, train: Rows, key: PRNGKeyArray, watch: Watch | None
    ) -> None:
        rows = network._rows(train.x, train.y, train.weight)
        self.network, self.watch = network, watch
        self.training, self.complete = network._training(rows, network._seeded(key))

    def begin(self) -> State:
        blank = jnp.full(self.network.epochs, jnp.nan, self.training.train.dtype)
        curves = None if self.watch is None else Curves(blank, blank, blank)
        return State(self.training.begin(), curves)

    def advance(self, state: State, first: Int[ArrayLike, ""], stop: Int[ArrayLike, ""]) -> State:
        """Train from the epoch `first` until `stop`."""

        def run_epoch(epoch: Array, state: State) -> State:
            progress = self.training.advance(state.progress, epoch)
            if self.watch is None:
                return State(progress, None)
            point = self._measure(self.watch, progress.latest)
            curves = jax.tree.map(lambda curve, new: curve.at[epoch].set(new), state.curves, point)
            return State(progress, curves)

        return jax.lax.fori_loop(jnp.int32(first), jnp.int32(stop), run_epoch, state)

    def params(self, state: State) -> Params:
        return self.complete(state.progress.kept)

    def _measure(self, watch: Watch, variables: Variables) -> Curves:
        def objective(weights: Params) -> Array:
            return self.training.objective(variables._replace(weights=weights))

        gradient = jax.grad(objective)(variables.weights)
        return watch.measure(self.network, self.complete(variables), gradient)


def solve_with_curves(
    model: Estimator, watch: Watch, key: PRNGKeyArray
) -> tuple[Params, Info, Curves | None]:
    """`solve`, for a last step that `count_epochs` has an answer for."""
    if isinstance(model, Linear):
        return _descend(model, watch)
    assert isinstance(model, Neural)
    run = Run(model, watch.train, key, watch)
    state = run.advance(run.begin(), 0, model.epochs)
    return run.params(state), Info(run.training.status(state.progress)), state.curves


def _descend(model: Linear, watch: Watch) -> tuple[Params, Info, Curves]:
    """Every step sees all the rows, so a step is an epoch."""
    assert isinstance(model.solver, GradientDescent)
    rows = model._rows(*watch.train)

    def cost(theta: Array) -> Array:
        return model._cost(theta, rows)

    def measure(theta: Array) -> Curves:
        return watch.measure(model, model._unpack(theta, rows), jax.grad(cost)(theta))

    theta, info, before_each = model.solver._minimise(cost, _zeros(rows), keep=measure)
    after_each = jax.tree.map(
        lambda curve, last: jnp.append(curve, last)[1:], before_each, measure(theta)
    )
    return model._unpack(theta, rows), info, after_each


def count_epochs(model: Estimator) -> int | None:
    """How long the model's curves are. None if it has no training that can be watched."""
    if isinstance(model, Pipeline) and not is_plain_pipeline(model):
        return None
    last = steps_of(model)[-1]
    if isinstance(last, Neural) and not is_overridden(last, "_training"):
        return last.epochs
    if isinstance(last, Linear) and isinstance(last.solver, GradientDescent):
        return None if is_overridden(last, "_solve", ("solve",)) else last.solver.steps
    return None

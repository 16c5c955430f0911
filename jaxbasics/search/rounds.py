"""The compiled unit of successive halving: networks, trained on from where they were, and scored.

The range of epochs is an argument, so one program serves every round.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbasics.core.crossval import map_folds
from jaxbasics.core.estimator import Info, Status, checked_status, scored_output
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.metrics import Metric
from jaxbasics.models.networks.base import Neural
from jaxbasics.numerics.arrays import Rows
from jaxbasics.search.program import Chunk, _gather
from jaxbasics.solvers.minibatch import Progress, only_if


class Round(NamedTuple):
    chunk: Chunk
    progress: Progress  # each leaf is (folds, candidates, ...), and is ignored at epoch 0
    first: Int[ArrayLike, ""]  # epoch
    stop: Int[ArrayLike, ""]


class Fit(NamedTuple):
    """One candidate on one fold, after the steps in front of it."""

    network: Neural
    train: Rows
    test: Rows
    key: Array
    status: Int[Array, ""]  # of those steps


def train_round(
    round: Round, metrics: tuple[Metric, ...]
) -> tuple[Progress, Float[Array, "folds candidates metrics"], Int[Array, "folds candidates"]]:
    def go_on(fit: Fit, progress: Progress) -> tuple[Progress, Array, Array]:
        training, complete = fit.network._training(fit.train, fit.key)
        progress = optax.tree.where(round.first == 0, training.begin(), progress)
        progress = jax.lax.fori_loop(
            round.first, round.stop, lambda epoch, p: training.advance(p, epoch), progress
        )
        # A loss may rise on the way, so divergence is judged at the end, as it is without rounds.
        at_end = jnp.equal(round.stop, fit.network.epochs)
        status = only_if(at_end, lambda _: training.status(progress), jnp.int32(Status.FINISHED))

        params, test = complete(progress.kept), fit.test
        outputs = scored_output(fit.network, params, test.x)
        targets = test.x if test.y is None else test.y
        scores = jnp.stack([metric(outputs, targets, test.weight) for metric in metrics])
        return progress, scores, jnp.maximum(fit.status, checked_status(params, Info(status)))

    return _each_fit(go_on, round.chunk, round.progress)


def outline(chunk: Chunk) -> Progress:
    """The shapes of a chunk's progress."""

    def begin(fit: Fit, _: None) -> Progress:
        return fit.network._training(fit.train, fit.key)[0].begin()

    return jax.eval_shape(lambda chunk: _each_fit(begin, chunk, None), chunk)


def _each_fit(function: Callable[[Fit, Any], Any], chunk: Chunk, carried: Any) -> Any:
    model, key = Pipeline(*steps_of(chunk.model)), jax.random.key(chunk.seed)
    network = model.steps[-1]
    assert isinstance(network, Neural)
    swept = {path.rpartition(".")[2]: values for path, values in chunk.swept.items()}

    def fold(arguments: Any) -> Any:
        train, test = map(_gather, chunk.tables, arguments[0])
        params, status, train = model._solve_transforms(train, key)
        test = test._replace(x=model._features(params, test.x))

        def candidate(own: Neural, carried: Any) -> Any:
            return function(Fit(own, own._rows(*train), test, own._seeded(key), status), carried)

        return network._each(candidate, swept, arguments[1])

    return map_folds(fold, (chunk.picks, carried))

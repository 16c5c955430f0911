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
from jaxbasics.core.estimator import Info, Params, Score, Status, checked_status, scored_output
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.metrics import Metric
from jaxbasics.models.networks.base import Neural
from jaxbasics.numerics.arrays import Rows
from jaxbasics.search.compiled.curves import Run, State, Watch
from jaxbasics.search.compiled.keeping import Keep
from jaxbasics.search.compiled.program import Chunk, _gather, scorer
from jaxbasics.solvers.only_if import only_if


class Round(NamedTuple):
    chunk: Chunk
    state: State  # each leaf is (folds, candidates, ...), and is ignored at epoch 0
    first: Int[ArrayLike, ""]  # epoch
    stop: Int[ArrayLike, ""]


class Outcome(NamedTuple):
    state: State
    scores: Float[Array, "folds candidates metrics"]
    status: Int[Array, "folds candidates"]
    params: Params  # None, unless they are kept


class Fit(NamedTuple):
    """One candidate on one fold, after the steps in front of it."""

    run: Run
    test: Rows
    early_params: tuple[Params, ...]  # of those steps
    early_status: Int[Array, ""]


def train_round(round: Round, metrics: tuple[Metric, ...], keep: Keep) -> Outcome:
    """Train each fit of a chunk from the epoch `round.first` to `round.stop`, and score it."""
    score = scorer(metrics)

    def go_on(fit: Fit, state: State) -> Outcome:
        run = fit.run
        state = optax.tree.where(round.first == 0, run.begin(), state)
        state = run.advance(state, round.first, round.stop)
        # A loss may rise on the way, so divergence is judged at the end, as it is without rounds.
        at_end = jnp.equal(round.stop, run.network.epochs)
        so_far = jnp.int32(Status.FINISHED)
        status = only_if(at_end, lambda _: run.training.status(state.progress), so_far)

        params = run.params(state)
        scores = score(scored_output(run.network, params, fit.test.x), fit.test)
        status = jnp.maximum(fit.early_status, checked_status(params, Info(status)))
        if isinstance(round.chunk.model, Pipeline):
            params = (*fit.early_params, params)
        return Outcome(state, scores, status, params if keep.params else None)

    return _each_fit(go_on, round.chunk, round.state, score, keep)


def outline(chunk: Chunk, keep: Keep) -> State:
    """The shapes of a chunk's state."""

    def begin(chunk: Chunk) -> State:
        return _each_fit(lambda fit, _: fit.run.begin(), chunk, None, scorer(None), keep)

    return jax.eval_shape(begin, chunk)


def _each_fit(
    function: Callable[[Fit, Any], Any], chunk: Chunk, carried: Any, score: Score, keep: Keep
) -> Any:
    """Apply `function` to every candidate on every fold, each with its own part of `carried`."""
    model = Pipeline(*steps_of(chunk.model))
    key = jax.random.key(chunk.seed)
    network = model.steps[-1]
    assert isinstance(network, Neural)
    swept = {path.rpartition(".")[2]: values for path, values in chunk.swept.items()}

    def fold(arguments: Any) -> Any:
        picks, carried_by_fold = arguments
        train, test = map(_gather, chunk.tables, picks)
        params, status, train = model._solve_transforms(train, key)
        test = test._replace(x=model._features(params, test.x))
        watch = Watch(train, test, score) if keep.history else None

        def candidate(own: Neural, carried: Any) -> Any:
            return function(Fit(Run(own, train, key, watch), test, params, status), carried)

        return network._each(candidate, swept, carried_by_fold)

    return map_folds(fold, (chunk.picks, carried))

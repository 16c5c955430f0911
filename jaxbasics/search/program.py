"""The compiled unit of a sweep: some candidates, fitted and scored on some folds."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxbasics.core.crossval import map_folds
from jaxbasics.core.estimator import Estimator, Scored, Swept
from jaxbasics.features.batching import score_candidates
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.placement import AXIS

Metrics = tuple[Metric, ...] | None  # None asks for the model's outputs themselves


class Table(NamedTuple):
    """All rows, in one shard unless the devices divide them."""

    x: Float[Array, "shards rows ..."]
    y: Any


class Picks(NamedTuple):
    """Each fold's rows, padded to one length with rows of zero weight.

    Gathering them spares the arithmetic on masked rows, and keeps held-out ones out of reach.
    """

    rows: Int[Array, "folds shards picked"]
    weight: Float[Array, "folds shards picked"]


class Chunk(NamedTuple):
    model: Estimator
    swept: Swept
    tables: tuple[Table, Table]  # to train on, and to score on
    picks: tuple[Picks, Picks]
    seed: Int[Array, ""]


def score_chunk(chunk: Chunk, metrics: Metrics, mesh: Mesh | None = None) -> Scored:
    """Scores and statuses, (folds, candidates, ...). A mesh's devices divide the candidates."""
    if mesh is not None:
        whole, divided = PartitionSpec(), PartitionSpec(AXIS)
        return jax.shard_map(
            partial(score_chunk, metrics=metrics),
            mesh=mesh,
            in_specs=(Chunk(whole, divided, whole, whole, whole),),  # type: ignore[arg-type]
            out_specs=PartitionSpec(None, AXIS),
            check_vma=False,  # each device's loops stop in their own time
        )(chunk)

    model, key = chunk.model, jax.random.key(chunk.seed)

    def score(output: Array, test: Rows) -> Array:
        if metrics is None:
            return output
        targets = test.x if test.y is None else test.y
        return jnp.stack([metric(output, targets, test.weight) for metric in metrics])

    def fold(picks: tuple[Picks, Picks]) -> Scored:
        train, test = map(_gather, chunk.tables, picks)
        return score_candidates(model, chunk.swept, train, test, key, score)

    return map_folds(fold, chunk.picks)


def _gather(table: Table, picks: Picks) -> Rows:
    def take(shard: Array, index: Array) -> Array:
        return shard.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def take_from_each(shards: Array) -> Array:
        if len(shards) == 1:  # a CPU runs the batched form several times slower
            return take(shards[0], picks.rows[0])
        return jax.lax.collapse(jax.vmap(take)(shards, picks.rows), 0, 2)

    x, y = jax.tree.map(take_from_each, table)
    return Rows(x, y, picks.weight.ravel())

"""The compiled unit of a sweep: some candidates, fitted and scored on some folds.

`score_chunk` is the function that is jitted. In it, `map_folds` runs `fold` for each fold, and
`score_candidates` runs the model's `solve` for each candidate, usually under `jax.vmap`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxbasics.core.crossval import map_folds
from jaxbasics.core.estimator import Estimator, Score, Swept
from jaxbasics.features.batching import score_candidates
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.placement import AXIS
from jaxbasics.search.compiled.keeping import (
    NO_RECORDS,
    SCORES_ONLY,
    Keep,
    Recorded,
    record_candidates,
)

Metrics = tuple[Metric, ...] | None  # None asks for the model's outputs themselves


class Table(NamedTuple):
    """All rows, in one shard unless the devices divide them."""

    x: Float[Array, "shards rows ..."]
    y: Any
    offset: Any = None


class Picks(NamedTuple):
    """Each fold's rows, padded to one length with rows of zero weight.

    Gathering them spares the arithmetic on masked rows, and keeps held-out ones out of reach.
    """

    rows: Int[Array | np.ndarray, "folds shards picked"]
    weight: Float[Array | np.ndarray, "folds shards picked"]


class Chunk(NamedTuple):
    """All the arguments of one run of the program."""

    model: Estimator
    swept: Swept  # the settings that vary, each with a value for every candidate
    tables: tuple[Table, Table]  # to train on, and to score on
    picks: tuple[Picks, Picks]
    seed: Int[Array, ""]


def score_chunk(
    chunk: Chunk, metrics: Metrics, mesh: Mesh | None = None, keep: Keep = SCORES_ONLY
) -> Recorded:
    """Fit and score a chunk. Every array that comes back has the axes (folds, candidates, ...).

    With a mesh, its devices divide the candidates among them.
    """
    if mesh is not None:
        # Each device gets some of the swept values, and the whole of everything else.
        specs = {name: PartitionSpec() for name in Chunk._fields} | {"swept": PartitionSpec(AXIS)}
        return jax.shard_map(
            partial(score_chunk, metrics=metrics, keep=keep),
            mesh=mesh,
            in_specs=(Chunk._make(specs.values()),),
            out_specs=PartitionSpec(None, AXIS),
            check_vma=False,  # each device's loops stop in their own time
        )(chunk)

    model = chunk.model
    key = jax.random.key(chunk.seed)
    score = scorer(metrics)

    def fold(picks: tuple[Picks, Picks]) -> Recorded:
        train, test = map(_gather, chunk.tables, picks)
        if any(keep):
            return record_candidates(model, chunk.swept, train, test, key, score, keep)
        return *score_candidates(model, chunk.swept, train, test, key, score), NO_RECORDS

    return map_folds(fold, chunk.picks)


def scorer(metrics: Metrics) -> Score:
    def score(output: Array, test: Rows) -> Array:
        if metrics is None:
            return output
        targets = test.x if test.y is None else test.y
        return jnp.stack([metric(output, targets, test.weight) for metric in metrics])

    return score


def _gather(table: Table, picks: Picks) -> Rows:
    """One fold's rows, taken from each shard of the table and joined."""

    def take(shard: Array, index: Array | np.ndarray) -> Array:
        return shard.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def take_from_each(shards: Array) -> Array:
        if len(shards) == 1:  # a CPU runs the batched form several times slower
            return take(shards[0], picks.rows[0])
        return jax.lax.collapse(jax.vmap(take)(shards, picks.rows), 0, 2)

    x, y, offset = jax.tree.map(take_from_each, table)
    return Rows(x, y, jnp.ravel(picks.weight), offset)

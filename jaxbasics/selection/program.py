"""The compiled unit of a sweep: some candidates, fitted and scored on some folds."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbasics.arrays import Rows
from jaxbasics.crossval import map_folds
from jaxbasics.estimator import Estimator, Scored, Swept
from jaxbasics.metrics import Metric


class Table(NamedTuple):
    x: Float[Array, "rows ..."]
    y: Any


class Picks(NamedTuple):
    """Each fold's rows, padded to one length with rows of zero weight.

    Gathering them spares the arithmetic on masked rows, and keeps held-out ones out of reach.
    """

    index: Int[Array, "folds picked"]
    weight: Float[Array, "folds picked"]


class Chunk(NamedTuple):
    model: Estimator
    swept: Swept
    tables: tuple[Table, Table]  # to train on, and to score on
    picks: tuple[Picks, Picks]
    seed: Int[Array, ""]


def score_chunk(chunk: Chunk, metrics: tuple[Metric, ...] | None, shortcuts: bool) -> Scored:
    """Scores and statuses, (folds, candidates, ...). Without metrics, the raw outputs instead."""
    model, key = chunk.model, jax.random.key(chunk.seed)

    def score(output: Array, test: Rows) -> Array:
        if metrics is None:
            return output
        targets = test.x if test.y is None else test.y
        return jnp.stack([metric(output, targets, test.weight) for metric in metrics])

    def fold(picks: tuple[Picks, Picks]) -> Scored:
        train, test = map(_gather, chunk.tables, picks)
        if shortcuts:
            return model._sweep(chunk.swept, train, test, key, score)
        scores, status = model._fit_and_score(train, test, key, score)
        return scores[None], status[None]

    return map_folds(fold, chunk.picks)


def compiled(chunk: Chunk, metrics: tuple[Metric, ...] | None, shortcuts: bool) -> Any:
    """The program for chunks of this one's shapes. Compiling ahead reveals its memory needs."""
    leaves, tree = jax.tree.flatten(chunk)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return _compile(tree, shapes, metrics, shortcuts)


@functools.lru_cache(maxsize=128)
def _compile(tree: Any, shapes: tuple, metrics: tuple[Metric, ...] | None, shortcuts: bool) -> Any:
    chunk = tree.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    return jax.jit(score_chunk, static_argnums=(1, 2)).lower(chunk, metrics, shortcuts).compile()


def _gather(table: Table, picks: Picks) -> Rows:
    x, y = jax.tree.map(lambda rows: rows.at[picks.index].get(mode="promise_in_bounds"), table)
    return Rows(x, y, picks.weight)

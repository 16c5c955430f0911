"""The rows that a sweep trains or scores on, laid out for the devices."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.runtime.placement import Placement
from jaxbasics.search.compiled.program import Picks, Table


class Source(NamedTuple):
    table: Table  # on the devices
    picks: Picks  # on the host, until a chunk needs them
    placement: Placement

    def for_folds(self, folds: np.ndarray) -> Picks:
        """The picks of some of the folds, sent to the devices."""
        picks = Picks(self.picks.rows[folds], self.picks.weight[folds])
        divided = self.placement.divides_rows
        return self.placement.put(picks, 1 if divided else None, local=divided)


def place_table(
    x: np.ndarray, y: np.ndarray | None, offset: np.ndarray | None, placement: Placement
) -> Table:
    beside_x = jax.tree.map(lambda part: part.astype(x.dtype), (y, offset))
    table = jax.tree.map(placement.in_shards, (x, *beside_x))
    divided = placement.divides_rows
    if placement.mesh is None:
        return Table(*jax.device_put(table))  # once, rather than with every chunk
    return Table(*placement.put(table, 0 if divided else None, local=divided))


def pick_rows(
    weights: Iterable[Float[np.ndarray, " rows"]], dtype: np.dtype, placement: Placement
) -> Picks:
    """The rows that have any weight, for each fold and shard."""
    chosen = [[_weighted_rows(shard) for shard in placement.in_shards(fold, 0)] for fold in weights]
    size = placement.pool(max(len(rows) for fold in chosen for rows, _ in fold)).max()
    shape = (len(chosen), len(chosen[0]), size)
    index = np.zeros(shape, np.int32)
    weight = np.zeros(shape, dtype)
    for fold, shard in np.ndindex(shape[:2]):
        rows, values = chosen[fold][shard]
        index[fold, shard, : len(rows)] = rows
        weight[fold, shard, : len(rows)] = values
        index[fold, shard, len(rows) :] = index[fold, shard, 0]  # padding repeats the first row
    return Picks(index, weight)


def _weighted_rows(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that have any weight, and their weights."""
    rows = np.flatnonzero(weight != 0)
    return rows, weight[rows]

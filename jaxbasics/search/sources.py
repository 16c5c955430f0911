"""The rows that a sweep trains or scores on, laid out for the devices."""

from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.runtime.placement import Placement
from jaxbasics.search.program import Picks, Table


class Source(NamedTuple):
    table: Table  # on the devices
    picks: Picks  # on the host, until a chunk needs them
    placement: Placement

    def for_folds(self, folds: np.ndarray) -> Picks:
        picks = Picks(self.picks.rows[folds], self.picks.weight[folds])
        divided = self.placement.divides_rows
        return self.placement.put(picks, 1 if divided else None, local=divided)


def place_table(x: np.ndarray, y: np.ndarray | None, placement: Placement) -> Table:
    table = jax.tree.map(placement.in_shards, (x, None if y is None else y.astype(x.dtype)))
    divided = placement.divides_rows
    if placement.mesh is None:
        return Table(*jax.device_put(table))  # once, rather than with every chunk
    return Table(*placement.put(table, 0 if divided else None, local=divided))


def pick_rows(
    weights: Iterable[Float[np.ndarray, " rows"]], dtype: np.dtype, placement: Placement
) -> Picks:
    """The rows that have any weight, for each fold and shard."""
    chosen = [
        [
            (rows := np.flatnonzero(shard != 0), shard[rows])
            for shard in placement.in_shards(fold, 0)
        ]
        for fold in weights
    ]
    size = placement.pool(max(len(rows) for fold in chosen for rows, _ in fold)).max()
    shape = (len(chosen), len(chosen[0]), size)
    index, weight = np.zeros(shape, np.int32), np.zeros(shape, dtype)
    for place in np.ndindex(shape[:2]):
        rows, values = chosen[place[0]][place[1]]
        index[place][: len(rows)], weight[place][: len(rows)] = rows, values
        index[place][len(rows) :] = index[place][0]
    return Picks(index, weight)  # type: ignore[arg-type]

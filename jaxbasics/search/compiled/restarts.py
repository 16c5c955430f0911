"""The restarts of k-means, driven from the host.

After a step or two, few rows change cluster. Only those need move between the clusters' sums, which
takes arrays of changing size. Groups of restarts also share the cores, and each ends in its time.
"""

import math
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.memory import require_memory
from jaxbasics.models import lloyd
from jaxbasics.models.kmeans import KMeans, Start
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.runtime.threads import cores, parallel_map

FEWEST_ROWS = 10_000  # with fewer, Python's share of a step costs more than this saves
GROUP_CENTRES = 64  # restarts are grouped until they have enough to fill a matrix product
ENTRY_BYTES = 100  # the most that a tally holds for one row in one restart
EMPTY = 1e-12  # a cluster with less than this share of the weight holds only rounding errors


def race_restarts(model: Estimator, seed: Any, rows: Rows) -> Start | None:
    """What `KMeans._finish` takes, with the race already run; or None if that would not pay."""
    if type(model) is not KMeans or model.centre != "mean":
        return None
    if len(rows.x) < FEWEST_ROWS or jax.default_backend() != "cpu":
        return None
    arguments = (model, seed, rows)
    prepare = compiled(_prepare, arguments, quickly=True)
    needed = prepare.memory + 8 * rows.x.size + ENTRY_BYTES * len(rows.x) * model.restarts
    require_memory(needed, device_memory(), "The fit", "exists", "Use fewer rows or restarts.")
    start, blocks = prepare.run(arguments)
    small, seeds, total = fetch((start.small, start.seeds, start.total))
    x = small.x
    groups = max(seeds.size // GROUP_CENTRES, cores())
    size = math.ceil(len(seeds) / groups)  # restarts in each group
    # The last group is filled up with copies of the first restarts, so that one program serves all.
    padding = -len(seeds) % size
    starts = x[seeds[np.arange(len(seeds) + padding) % len(seeds)]]
    starts = starts.reshape(-1, size, *starts.shape[1:])
    planes = np.zeros((size, model.k, x.shape[1] + 1), np.float32)
    label = compiled(_label, (planes, blocks), quickly=True).run
    wide = np.asarray(blocks).reshape(-1, x.shape[1] + 1)[: len(x)].astype(float)
    weight = small.weight.astype(float)
    ended = threading.Event()

    def labels_for(planes: np.ndarray) -> np.ndarray:
        with precision_scope(rows.x.dtype):  # the scope belongs to the thread
            return np.asarray(label((planes, blocks)))

    def loop(going: Callable, advance: Callable, state: lloyd.Run) -> lloyd.Run:
        while going(state) and not ended.is_set():
            state = advance(state)
        return state

    def race(centres: np.ndarray) -> lloyd.Run:
        tally = _tally_by_changes(labels_for, wide, weight)
        with np.errstate(all="ignore"):  # `_finish` distrusts a race that overflows
            return model._race(tally, centres, np.ones(model.k, bool), total, loop=loop)

    with parallel_map(len(starts)) as each:
        try:
            runs = list(each(race, starts))
        finally:
            ended.set()  # after Ctrl-C, the other threads must stop too
    return start._replace(runs=jax.tree.map(lambda *parts: np.concatenate(parts), *runs))


def _tally_by_changes(
    labels_for: Callable,
    x: Float[np.ndarray, "rows features+1"],
    weight: Float[np.ndarray, " rows"],
) -> lloyd.Tally:
    """A function that gives each cluster's weighted sum of rows, for one step of Lloyd's method.

    It remembers the last step's labels, and moves only the rows whose label has changed. The sums
    are kept in float64, so that rows which come and go leave next to no rounding error.
    """
    before: Any = None
    sums: Any = 0
    residue = EMPTY * weight.sum()

    def tally(planes: np.ndarray) -> np.ndarray:
        nonlocal before, sums
        restarts, k, _ = planes.shape
        now = labels_for(planes)[: len(x)].ravel()
        moved = np.arange(len(now)) if before is None else np.flatnonzero(now != before)
        row = (moved // restarts).astype(np.int32)
        share = weight[row]
        clusters = now[moved]
        if before is not None:  # each row's arrival beside its departure, so that it is read once
            share = _interleave(share, -share)
            clusters = _interleave(clusters, before[moved])
            row = _interleave(row, row)
        sums += sparse.coo_array((share, (clusters, row)), (restarts * k, len(x))) @ x
        before = now
        return np.where(sums[:, -1:] > residue, sums, 0).astype(planes.dtype).reshape(planes.shape)

    return tally


def _interleave(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.stack((first, second), 1).ravel()


def _prepare(arguments: tuple[KMeans, Array, Rows]) -> tuple[Start, Array]:
    model, seed, rows = arguments
    start = model._prepare(rows, jax.random.key(seed))
    return start, lloyd.as_blocks(start.small.x)


def _label(arguments: tuple[Array, Array]) -> Int[Array, "rows restarts"]:
    """Each row's cluster in each restart, numbered on from one restart to the next."""
    planes, blocks = arguments
    first = np.arange(len(planes), dtype=np.int32)[None] * planes.shape[1]
    labels = jax.lax.map(lambda block: lloyd.lowest_plane(planes, block).T + first, blocks)
    return labels.reshape(-1, len(planes))

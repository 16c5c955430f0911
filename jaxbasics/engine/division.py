"""How the memory, the cores and the devices are divided among the folds."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from scipy import sparse

from jaxbasics.data.memory import require_memory
from jaxbasics.engine.resources import Resources
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.threads import cores, one_blas_thread, parallel_map

USUAL_MEMORY = 2**29  # for one design's tiles, and again for the lanes
STREAMED_CELLS = 2**26  # so large a table would not fit in that, and keeps fewer tiles
THREADED_CELLS = 2**16  # below this, threads only wait for each other


@contextlib.contextmanager
def divided_work(
    x: Any, work_a_cell: int, jobs: int, max_memory: int | None, placement: Placement
) -> Iterator[tuple[Callable, Callable[[int], Resources]]]:
    """A `map` over the folds, and each one's resources. Tall tables divide their tiles instead."""
    devices, stop = tuple(jax.local_devices()), threading.Event()
    memory, several = _memory(x, max_memory), len(devices) > 1
    memory = int(placement.pool(memory).min())
    tall = x.shape[0] >= 2**14 * cores() and not sparse.issparse(x)
    tall = tall and (x.size >= STREAMED_CELLS // 2 or jobs < cores())
    by_tile = placement.divides_rows or jobs == 1 or (tall and not several)
    workers = len(devices) if several else cores() if x.size * work_a_cell >= THREADED_CELLS else 1
    workers = workers if by_tile else min(workers, jobs)
    with one_blas_thread(), parallel_map(workers, on_own_devices=True) as each:

        def resources_for(job: int) -> Resources:
            # A lone job stays on the default device, which the caller may have chosen.
            own = (devices[job % len(devices)],) * (several and jobs > 1)
            own = devices if placement.divides_rows else own
            if by_tile:
                return Resources(memory, placement, own, each, stop)
            return Resources(memory // workers, placement, own, map, stop)

        try:
            yield map if by_tile else each, resources_for
        finally:
            stop.set()  # after Ctrl-C, the other threads must end too


def _memory(x: Any, max_memory: int | None) -> int:
    """A quarter of the bound: there are tiles to train on and to score on, lanes, and results."""
    allowed = read_max_memory(max_memory)
    least = 8 * x.shape[1] * (16 if sparse.issparse(x) else min(x.shape[0], 256))
    require_memory(least, allowed, "One fit", "is allowed by max_memory", "Raise max_memory.")
    if max_memory is None and jax.default_backend() == "cpu":
        return min(allowed // 4, USUAL_MEMORY if x.size < STREAMED_CELLS else USUAL_MEMORY // 6)
    return allowed // 4

"""What one fold's work may use: memory, threads, devices and the other hosts."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from typing import Any

import jax
import numpy as np

from jaxbasics.data.memory import aligned_empty
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.solvers.driver import HOST, Driver

TILE_ROWS = (256, 1024, 4096)
ACCELERATOR_TILE_ROWS = (1024, 8192, 65536)
TILE_CELLS = 2**21
SCRATCH_BYTES = 2**23
_thread = threading.local()


@dataclasses.dataclass(frozen=True)
class Resources:
    memory: int
    placement: Placement = Placement()
    devices: tuple[Any, ...] = ()  # to deal the tiles to, if not the default one
    each: Callable = map  # over the tiles
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)

    def on_accelerator(self, dtype: Any) -> bool:
        """Whether products with the rows are JAX's. On a CPU, NumPy's BLAS is twice as fast."""
        backend = jax.default_backend()
        return backend != "cpu" and not (backend == "tpu" and dtype == np.float64)

    def tile_rows(self, rows: int, columns: int) -> int:
        """One of a few sizes, so that the number of rows is in no program."""
        large = jax.default_backend() != "cpu"
        sizes = ACCELERATOR_TILE_ROWS if large else TILE_ROWS
        most = min(TILE_CELLS << 5 * large, self.memory // 16)
        allowed = [size for size in sizes if size * columns <= most] or sizes[:1]
        # Padding a small tile costs less than a second call.
        return next((n for n in allowed if rows <= n * (1 + (n > sizes[0]))), allowed[-1])

    def over_tiles(self, function: Callable[[int], Any], tiles: int) -> Iterable[Any]:
        def one(index: int) -> Any:
            if self.stop.is_set():
                raise CancelledError
            with np.errstate(all="ignore"):  # an overflow ends as a status
                return function(index)

        return (self.each if tiles > 1 else map)(one, range(tiles))

    def scope(self, dtype: np.dtype, tile: int) -> Any:
        """Where JAX works on this tile, and in what precision."""
        if not self.devices and jax.default_backend() == "cpu":
            return jax.enable_x64(dtype == np.float64)
        scopes = contextlib.ExitStack()
        if self.devices:
            scopes.enter_context(jax.default_device(self.devices[tile % len(self.devices)]))
        scopes.enter_context(precision_scope(dtype))
        scopes.enter_context(jax.default_matmul_precision("highest"))
        return scopes

    def total(self, parts: Iterable[Any]) -> Any:
        """The sum over this host's tiles, and over the hosts that have rows of their own."""
        parts = map(np.asarray, parts)
        total = next(parts)
        for part in parts:
            total = np.add(total, part, dtype=float)
        return self.placement.pool(total.astype(float)).sum(0) if self.is_shared else total

    def largest(self, parts: Iterable[Any]) -> Any:
        most = functools.reduce(np.maximum, parts)
        return self.placement.pool(np.asarray(most, float)).max(0) if self.is_shared else most

    def agreed(self, decision: Any) -> Any:
        """The first host's. Processors round differently, yet all must make the same passes."""
        return self.placement.pool(decision)[0] if self.is_shared else decision

    @property
    def is_shared(self) -> bool:
        return self.placement.rows_elsewhere

    @property
    def driver(self) -> Driver:
        if not self.is_shared:
            return HOST
        return HOST._replace(
            while_loop=lambda test, *rest: HOST.while_loop(lambda s: self.agreed(test(s)), *rest),
            cond=lambda condition, *sides: HOST.cond(self.agreed(condition), *sides),
        )


def scratch(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """This thread's buffer. JAX reads it in place, and fresh memory would cost more than a pass."""
    size = math.prod(shape) * dtype.itemsize
    if size > SCRATCH_BYTES:
        return aligned_empty(shape, dtype)
    if len(getattr(_thread, "buffer", ())) < size:
        _thread.buffer = aligned_empty((size,), np.uint8)
    return _thread.buffer[:size].view(dtype).reshape(shape)

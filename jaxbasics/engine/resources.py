"""The memory, threads and devices that the engine may use, and the sizes that follow from them.

This is the only file of the engine that asks what the backend is, and it chooses only numbers.
"""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasics.runtime.memory import free_device_memory
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.runtime.threads import cores

TABLE_SHARE = 0.35  # of the memory, for the float32 table and again for the float64 one
FREE_SHARE = 0.75  # of the free memory, for a larger table, if the caller has set no bound
FITS_SHARE = 0.25  # for the solvers' own arrays


class Sizes(NamedTuple):
    tile_rows: int  # on a CPU, few enough to stay in cache between a product and its transpose
    sparse_tile_rows: int
    slab_bytes: int  # the tiles that one call of a program loops over
    logits_per_row: int  # that one call computes, for all of its fits together
    gram_work: int  # rows × columns² of the Gram matrices that one call makes together


CPU = Sizes(
    tile_rows=256, sparse_tile_rows=4096, slab_bytes=2**28, logits_per_row=16, gram_work=2**22
)
ACCELERATOR = Sizes(
    tile_rows=16384, sparse_tile_rows=65536, slab_bytes=2**32, logits_per_row=128, gram_work=2**40
)


@dataclasses.dataclass(frozen=True)
class Resources:
    memory: int  # in bytes
    placement: Placement = Placement()
    devices: tuple[Any, ...] = ()  # to deal the slabs to; by default JAX's default device
    threads: int = 1
    stop: threading.Event = dataclasses.field(default_factory=threading.Event)
    free_share: float = 0.0  # of the memory that is free, which a table may take beyond its own

    def table_memory(self, needed: int, dtype: Any) -> int:
        """The bytes that a table may keep on each device. What does not fit is streamed."""
        own = int(self.memory * TABLE_SHARE)
        if needed <= own or not self.free_share:
            return own
        free = min(map(free_device_memory, self.devices_for(dtype)))
        return max(own, int(free * self.free_share))

    def shared_by(self, workers: int) -> "Resources":
        """One worker's part, where each has a table of its own."""
        return dataclasses.replace(
            self, memory=self.memory // workers, threads=1, free_share=self.free_share / workers
        )

    def devices_for(self, dtype: Any) -> tuple[Any, ...]:
        """A TPU has no float64, so there the same programs run on the host's CPU."""
        if _on_tpus_host(dtype):
            return (jax.local_devices(backend="cpu")[0],)
        return self.devices or (None,)

    def sizes(self, dtype: Any) -> Sizes:
        return CPU if self.is_on_cpu(dtype) else ACCELERATOR

    def pass_threads(self, dtype: Any) -> int:
        """One for each device; or for a lone CPU device, one for each core."""
        devices = len(self.devices_for(dtype))
        return self.threads if devices == 1 and self.is_on_cpu(dtype) else devices

    def is_on_cpu(self, dtype: Any) -> bool:
        return jax.default_backend() == "cpu" or _on_tpus_host(dtype)


def resources_for(
    memory: int, placement: Placement, spreads: bool, is_bound: bool = True
) -> Resources:
    """Work that `spreads` takes all of this host's devices, unless the caller has chosen one.

    Unless `memory` `is_bound` by the caller, a table is kept whenever there is room for it.
    """
    chosen = getattr(jax.config, "jax_default_device")  # noqa: B009  (mypy does not know it)
    if chosen is not None:
        devices = (jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen,)
    else:
        devices = tuple(jax.local_devices()[: None if spreads else 1])
    least_memory = int(placement.pool(memory).min())
    free_share = 0.0 if is_bound else FREE_SHARE
    return Resources(least_memory, placement, devices, cores(), free_share=free_share)


@contextlib.contextmanager
def on_device(device: Any, dtype: Any) -> Iterator[None]:
    """JAX's settings belong to a thread, so each of the engine's threads enters this."""
    with precision_scope(np.dtype(dtype)), jax.default_device(device):
        yield


def rounded_up(count: int, significant_bits: int = 1) -> int:
    """To a number with this many leading binary digits, so that many counts share a program.

    >>> [rounded_up(100), rounded_up(100, significant_bits=4), rounded_up(128)]
    [128, 104, 128]
    """
    unit = 1 << max((count - 1).bit_length() - (significant_bits if significant_bits > 1 else 0), 0)
    return divided_up(count, unit) * unit


def divided_up(count: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-count // divisor)


def _on_tpus_host(dtype: Any) -> bool:
    return jax.default_backend() == "tpu" and np.dtype(dtype) == np.float64

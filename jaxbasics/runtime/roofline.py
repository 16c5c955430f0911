"""What a compiled program asks of the device, and which of the device's limits it meets first."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from jaxbasics.runtime import stopwatch

TRANSCENDENTAL = 20  # an exp or a tanh takes about as long as this many plain operations
DISK_CACHE = "jax_enable_compilation_cache"


class Work(NamedTuple):
    """XLA's own count for one call."""

    flops: float
    transcendentals: float
    bytes: float
    loops: bool  # XLA counts a loop's body once, however often it runs
    opaque: bool  # and counts nothing inside a library routine, such as LAPACK's


class Roof(NamedTuple):
    """The best that a device does."""

    flops: float  # a second
    bytes: float  # a second
    dispatch: float  # seconds for a call that does next to nothing


class Built(NamedTuple):
    run: jax.stages.Compiled
    trace: float  # seconds, with the lowering to XLA's input
    compile: float
    work: Work


def build(function: Callable, arguments: Any) -> Built:
    """Compile `function(arguments)` afresh, a stage at a time."""
    unseen = jax.jit(lambda arguments: function(arguments))  # JAX's caches go by identity
    tracing, lowered = stopwatch.timed(unseen.lower, arguments)
    with _no_disk_cache():
        compiling, run = stopwatch.timed(lowered.compile)
    cost = run.cost_analysis() or {}
    text = lowered.as_text()
    work = Work(
        flops=max(cost.get("flops", 0.0), 0.0),
        transcendentals=max(cost.get("transcendentals", 0.0), 0.0),
        bytes=max(cost.get("bytes accessed", 0.0), 0.0),
        loops="stablehlo.while" in text,
        opaque="stablehlo.custom_call" in text,
    )
    return Built(run, tracing, compiling, work)


def limit(work: Work, seconds: float, roof: Roof) -> str:
    """Which would take longest, even at the device's best.

    >>> roof = Roof(flops=1e11, bytes=1e10, dispatch=1e-5)
    >>> limit(Work(1e6, 0, 8e6, loops=False, opaque=False), 1e-3, roof)
    'memory'
    """
    if seconds <= 2 * roof.dispatch:
        return "dispatch"
    if work.opaque or not work.bytes:
        return "unknown"
    least = {
        "arithmetic": (work.flops + TRANSCENDENTAL * work.transcendentals) / roof.flops,
        "memory": work.bytes / roof.bytes,
        "dispatch": roof.dispatch,
    }
    return max(least, key=least.__getitem__)


@functools.cache
def measure_roof(device: Any, dtype: type) -> Roof:
    """Time a matrix product, a pass over a long vector, and a pass over one number."""
    side, length = (512, 2**23) if device.platform == "cpu" else (4096, 2**26)

    def best(function: Callable, *shape: int) -> float:
        run = jax.jit(function, donate_argnums=0)  # in place, so that no allocation is timed
        x = jax.device_put(np.full(shape, 1 / side, dtype), device)
        least = np.inf
        for _ in range(6 if shape else 200):
            seconds, x = stopwatch.timed(lambda x: jax.block_until_ready(run(x)), x)
            least = min(least, seconds)
        return least

    return Roof(
        flops=2 * side**3 / best(lambda x: jnp.matmul(x, x, precision="highest"), side, side),
        bytes=2 * length * np.dtype(dtype).itemsize / best(lambda x: -x, length),
        dispatch=best(lambda x: -x),
    )


@contextlib.contextmanager
def _no_disk_cache() -> Iterator[None]:
    """A program read from the persistent cache would seem to compile in no time."""

    def switch(on: bool) -> None:
        jax.config.update(DISK_CACHE, on)
        compilation_cache.reset_cache()  # JAX reads the setting only once

    before = getattr(jax.config, DISK_CACHE)
    switch(False)
    try:
        yield
    finally:
        switch(before)

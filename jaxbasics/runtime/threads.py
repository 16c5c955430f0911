"""Sharing a CPU's cores between XLA, BLAS and the host's own loops."""

import collections
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import jax
import scipy.linalg  # noqa: F401  (loads the BLAS behind JAX's factorisations, for `_blas` to find)
import threadpoolctl

# Re-entrant: the garbage collector may close an abandoned sweep in a thread that holds the lock.
_lock = threading.RLock()
_limits: list[Any] = []  # one entry for each use of `one_blas_thread` that has not ended


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Idle BLAS threads spin, and take the cores from XLA.

    The setting is the process's, so the last of any overlapping uses restores it.
    """
    with _lock:
        _limits.append(None if _limits else _blas().limit(limits=1, user_api="blas"))
        _release_blas()
    try:
        yield
    finally:
        with _lock:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()
                _release_blas()


@contextlib.contextmanager
def parallel_map(most_workers: int, on_own_devices: bool = False) -> Iterator[Callable]:
    """A `map` over a lone CPU device's cores. One fold cannot fill them, but several can.

    Several devices must be given their work in one order, so they get the plain `map`, unless each
    job keeps to its own.
    """
    if jax.device_count() > 1:
        workers = most_workers if on_own_devices else 1
    else:
        workers = min(most_workers, cores() if jax.default_backend() == "cpu" else 1)
    if workers < 2:
        yield map
        return
    pool = ThreadPoolExecutor(workers)
    with one_blas_thread():
        try:
            yield functools.partial(_interruptible_map, pool)
        finally:
            pool.shutdown(cancel_futures=True)


def _interruptible_map(pool: ThreadPoolExecutor, function: Callable, *items: Iterable) -> Iterator:
    """`pool.map`, in short waits. Once Polars is imported, Ctrl-C cannot end an unbounded one."""
    futures = collections.deque(pool.submit(function, *each) for each in zip(*items, strict=False))

    def next_result() -> Any:
        while wait([futures[0]], timeout=0.1).not_done:
            pass
        return futures.popleft().result()

    return (next_result() for _ in range(len(futures)))


def _release_blas() -> None:
    """Let any thread set the limit next.

    threadpoolctl gives OpenBLAS to the first thread that sets its limit, and ignores the others
    until that one leaves a `with` block. This block changes nothing, and only ends that claim.
    """
    with _blas().limit(limits=None):
        pass


@functools.cache
def _blas() -> Any:
    return threadpoolctl.ThreadpoolController()

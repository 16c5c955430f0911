"""Threads for pieces of work that take well under a second, such as the halves of a pass."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

MOST_THREADS = 256  # they are started only as they are needed

_this_thread = threading.local()


def is_worker() -> bool:
    """Whether this thread is doing its share of an `in_threads`, so that the cores are taken."""
    return getattr(_this_thread, "is_worker", False)


def in_threads(function: Callable[[Any], Any], items: Sequence[Any], threads: int) -> list[Any]:
    """`[function(item) for item in items]`, dealt to the threads in turn. The caller is one.

    An overflow in NumPy is silent there, since the solvers report it as a status.
    """
    threads = 1 if is_worker() else min(threads, len(items))
    if threads <= 1:
        return [function(item) for item in items]

    def share(thread: int) -> list[Any]:
        _this_thread.is_worker = True
        try:
            with np.errstate(all="ignore"):
                return [function(item) for item in items[thread::threads]]
        finally:
            _this_thread.is_worker = False

    others = [_pool().submit(share, thread) for thread in range(1, threads)]
    shares = [share(0), *(future.result() for future in others)]
    return [shares[index % threads][index // threads] for index in range(len(items))]


def in_background(function: Callable[[], Any]) -> None:
    """For work that only saves time. If it fails, so will whatever needed it, with the error."""
    _pool().submit(function)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_THREADS, thread_name_prefix="jaxbasics")

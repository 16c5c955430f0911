"""How much memory there is, and refusing work that needs more before any is allocated."""

import numbers
from typing import Any

import jax
import psutil


class TooLargeError(MemoryError, ValueError):
    """The work would not fit. Nothing has been allocated for it."""


def device_memory() -> int:
    """An accelerator's own memory, or the host's as shared among its CPU devices."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit or psutil.virtual_memory().total // jax.local_device_count()


def read_max_memory(max_memory: Any) -> int:
    if max_memory is None:
        return device_memory() // 2  # the rest is for the data and the user's other work
    if not isinstance(max_memory, numbers.Real) or not 0 < float(max_memory) < float("inf"):
        raise ValueError(f"max_memory is {max_memory!r}. Give a number of bytes, such as 2e9.")
    return int(float(max_memory))


def require_host_memory(needed: int, what: str, remedy: str) -> None:
    if needed > 2**26:  # asking the system takes longer than a small fit
        require_memory(needed, psutil.virtual_memory().available, what, "is free", remedy)


def require_memory(needed: int, limit: int, what: str, limit_is: str, remedy: str) -> None:
    if needed > limit:
        raise TooLargeError(
            f"{what} needs {_size(needed)} of memory, but only {_size(limit)} {limit_is}. {remedy}"
        )


def _size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:,.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"

"""The host's memory, and refusing work that needs more of it before any is allocated."""

from typing import Any

import numpy as np
import psutil


class TooLargeError(MemoryError, ValueError):
    """The work would not fit. Nothing has been allocated for it."""


def host_memory() -> int:
    return psutil.virtual_memory().total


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


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array on a 64-byte boundary, which JAX on a CPU uses in place instead of copying."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)

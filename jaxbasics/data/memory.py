"""The host's memory, and refusing work that needs more of it before any is allocated."""

import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil

_ALIGNMENT = 64  # bytes: JAX on a CPU uses an array that starts on such a boundary without a copy
_SMALL_BYTES = 2**26  # less goes unchecked, since asking the system takes longer than a small fit


class TooLargeError(MemoryError, ValueError):
    """The work would not fit. Nothing has been allocated for it."""


def host_memory() -> int:
    return min([psutil.virtual_memory().total, *container_limits()])


@functools.cache
def container_limits(root: Path = Path("/")) -> tuple[int, ...]:
    """The memory limits of this process's control group and those above it, in version 1 or 2."""
    mount = root / "sys/fs/cgroup"
    limits = []
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):  # a container may see its own group as the top
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                limits.append(int((mount / controllers / folder / name).read_text()))
    return tuple(limits)


def free_memory() -> int:
    own = psutil.Process().memory_info()
    held = own.rss - getattr(own, "shared", 0)  # the pages of a mapped file can be dropped
    left = [max(limit - held, 0) for limit in container_limits()]
    return min([psutil.virtual_memory().available, *left])


def require_host_memory(needed: int, what: str, remedy: str) -> None:
    if needed > _SMALL_BYTES:
        require_memory(needed, free_memory(), what, "is free", remedy)


def require_memory(needed: int, limit: int, what: str, limit_is: str, remedy: str) -> None:
    if needed > limit:
        raise TooLargeError(
            f"{what} needs {readable_size(needed)} of memory, but only {readable_size(limit)} "
            f"{limit_is}. {remedy}"
        )


def readable_size(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, 4)
    return f"{count / 1000**power:,.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An uninitialised array that JAX on a CPU can use in place, instead of copying it."""
    return _aligned(np.empty, shape, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """The same, of zeros. The system supplies them only as their pages are touched."""
    return _aligned(np.zeros, shape, dtype)


def _aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = allocate(size + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + size].view(dtype).reshape(shape)

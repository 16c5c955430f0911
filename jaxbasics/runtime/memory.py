"""How much memory a device has, and how much of it a verb may use."""

import numbers
from typing import Any

import jax

from jaxbasics.data.memory import free_memory, host_memory


def device_memory() -> int:
    """An accelerator's own memory, or the host's as shared among its CPU devices."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return limit or host_memory() // jax.local_device_count()


def free_device_memory(device: Any) -> int:
    """What is unused at this moment. None stands for the first device."""
    stats = (device or jax.local_devices()[0]).memory_stats() or {}
    if stats.get("bytes_limit"):
        return stats["bytes_limit"] - stats.get("bytes_in_use", 0)
    return free_memory() // jax.local_device_count()


def read_max_memory(max_memory: Any) -> int:
    if max_memory is None:
        return device_memory() // 2  # the rest is for the data and the user's other work
    if not isinstance(max_memory, numbers.Real) or not 0 < float(max_memory) < float("inf"):
        raise ValueError(f"max_memory is {max_memory!r}. Give a number of bytes, such as 2e9.")
    return int(float(max_memory))

"""Where arrays live: on one device, copied to all, or with their rows divided among them."""

import dataclasses
import json
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Shaped

AXIS = "devices"


@dataclasses.dataclass(frozen=True)
class Placement:
    """What the devices divide among them. With "rows", each host holds only its own."""

    shard: str = "candidates"

    def __post_init__(self) -> None:
        if self.shard not in ("candidates", "rows"):
            raise ValueError(f'shard is {self.shard!r}. Choose "candidates" or "rows".')

    @property
    def mesh(self) -> Mesh | None:
        devices = sorted(jax.devices(), key=lambda device: device.process_index)
        return Mesh(devices, (AXIS,)) if len(devices) > 1 else None

    @property
    def divides_rows(self) -> bool:
        return self.shard == "rows" and jax.device_count() > 1

    @property
    def rows_elsewhere(self) -> bool:
        """Whether other hosts hold rows that this one never sees."""
        return self.shard == "rows" and jax.process_count() > 1

    def pool(self, local: Any) -> Shaped[np.ndarray, "hosts ..."]:
        """Some summary of the rows, from each host that has rows of its own."""
        return from_all_hosts(local) if self.rows_elsewhere else np.asarray(local)[None]

    def total(self, local: Any) -> Any:
        """A sum over this host's rows, as one over all hosts' rows. Each gets the same bits."""
        return from_all_hosts(local).sum(0) if self.rows_elsewhere else local

    def largest(self, local: Any) -> Any:
        return from_all_hosts(local).max(0) if self.rows_elsewhere else local

    def in_shards(
        self, rows: np.ndarray, fill: Any = None
    ) -> Shaped[np.ndarray, "shards rows ..."]:
        """Equal blocks of rows, one a local device. The padding is `fill`, or the last row."""
        if not self.divides_rows:
            return rows[None]
        shards = jax.local_device_count()
        size = self.pool(-(-len(rows) // shards)).max()
        padded = rows.take(np.arange(shards * size), axis=0, mode="clip")
        if fill is not None:
            padded[len(rows) :] = fill
        return padded.reshape(shards, size, *rows.shape[1:])

    def put(self, tree: Any, divide: int | None = None, *, local: bool = False) -> Any:
        """Copy arrays to every device, or divide this axis among them.

        With `local`, the arrays are only this host's part of that axis.
        """
        if (mesh := self.mesh) is None:
            return tree
        axes = [] if divide is None else [None] * divide + [AXIS]
        sharding = NamedSharding(mesh, PartitionSpec(*axes))

        def put(array: np.ndarray) -> jax.Array:
            if local:
                return jax.make_array_from_process_local_data(sharding, array)
            return jax.make_array_from_callback(
                array.shape, sharding, np.asarray(array).__getitem__
            )

        return jax.tree.map(put, tree)


def from_all_hosts(local: Any) -> Shaped[np.ndarray, "hosts ..."]:
    """Every host's array. All must call this together, with one shape and dtype."""
    local = np.asarray(local)
    if jax.process_count() == 1:
        return local[None]
    from jax.experimental.multihost_utils import process_allgather

    # As bytes, because JAX would narrow 64-bit numbers on the way.
    gathered = process_allgather(np.frombuffer(local.tobytes(), np.uint8))
    return np.ascontiguousarray(gathered).view(local.dtype).reshape(-1, *local.shape)


def json_from_all_hosts(local: Any) -> list[Any]:
    text = json.dumps(local).encode()
    padded = np.array(text, f"S{from_all_hosts(len(text)).max()}")
    return [json.loads(text) for text in from_all_hosts(padded)]

"""The compiled part of the engine: the loss and its derivatives, on one tile of logits.

Each function here sees one lane, which is one candidate with one copy of the targets, and `vmap`
runs a block of lanes. Blocks and tiles are padded to a few sizes, so a few programs serve all.
"""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.data.memory import aligned_empty
from jaxbasics.engine.resources import Resources, scratch
from jaxbasics.linear.loss import Cells, Loss, stiffness
from jaxbasics.runtime.compiler import compiled

Weight = Float[Array, " rows"]
Copies = Int[np.ndarray, " lanes"]

BLOCK_CELLS = 2**18
_compiling = threading.Lock()


def slopes(loss: Loss, logits: Cells, y: Cells, weight: Weight) -> tuple[Cells]:
    return (_weighted(loss.slope(logits, y), weight),)


def values(loss: Loss, logits: Cells, y: Cells, weight: Weight) -> tuple[Cells]:
    return (_weighted(loss.rows(logits, y)[None], weight),)


def curvatures(loss: Loss, logits: Cells, y: Cells, weight: Weight) -> tuple[Cells]:
    return (_weighted(loss.curvature(logits, y), weight),)


def derivatives(loss: Loss, logits: Cells, y: Cells, weight: Weight) -> tuple[Array, ...]:
    """For Newton's method: each row's value, slope, curvature and stiffness."""
    each = (loss.rows(logits, y)[None], loss.slope(logits, y), loss.curvature(logits, y))
    return tuple(_weighted(part, weight) for part in (*each, stiffness(*each)))


def bends(loss: Loss, logits_and_move: Cells, y: Cells, weight: Weight) -> tuple[Cells]:
    logits, move = jnp.split(logits_and_move, 2)
    return (_weighted(loss.bend(logits, y, move), weight),)


def hessians(loss: Loss, logits: Cells, y: Cells, weight: Weight) -> tuple[Array]:
    """(outputs, outputs, rows), for a loss that couples them."""

    def column(unit: Array) -> Cells:
        return _weighted(
            loss.bend(logits, y, jnp.broadcast_to(unit[:, None], logits.shape)), weight
        )

    return (jax.vmap(column)(jnp.eye(len(logits), dtype=logits.dtype)),)


class Passes:
    """Some rows' targets and weights, in tiles, and the means to run a function over them."""

    def __init__(
        self,
        settings: Any,
        y: Float[np.ndarray, "copies outputs rows"],
        weight: Float[np.ndarray, " rows"],
        dtype: Any,
        tile_rows: int,
        resources: Resources,
        lanes: int = 1,
    ) -> None:
        """`settings` is each function's first argument. `lanes` is the most that will be run."""
        self.y, self.weight, self.dtype = y, weight, np.dtype(dtype)
        self.tile_rows, self.resources = tile_rows, resources
        leaves, self.tree = jax.tree.flatten(settings)
        self.leaves = [np.asarray(leaf, dtype) for leaf in leaves]
        room = BLOCK_CELLS // (tile_rows * max(y.shape[1], 4))
        wanted = 1 if lanes == 1 else 32 if lanes <= 256 else 256
        fits = (size for size in (256, 32, 16, 4) if size <= min(room, wanted))
        self.lanes = wanted if resources.on_accelerator(dtype) else next(fits, 1)
        self._tiles: dict[int, Any] = {}
        self._programs: dict[Any, Callable] = {}

    def over(self, function: Callable, logits: np.ndarray, copy: Copies | None = None) -> Any:
        """On all rows, from (lanes, outputs, rows). The tiles' results join on the last axis."""
        size, rows = self.tile_rows, logits.shape[-1]
        if rows <= size:
            return self.call(function, 0, logits, copy)

        def of_tile(index: int) -> Any:
            return self.call(function, index, logits[..., index * size : (index + 1) * size], copy)

        # The first tile shows which results have a value for each row, and which one for the tile.
        first, tiles = of_tile(0), -(-rows // size)
        joined = [
            np.empty((*a.shape[:-1], rows if a.shape[-1] == size else tiles), a.dtype)
            for a in first
        ]

        def fill(index: int) -> None:
            for whole, part, like in zip(
                joined, of_tile(index) if index else first, first, strict=True
            ):
                whole[..., index * like.shape[-1] : (index + 1) * like.shape[-1]] = part

        list(self.resources.over_tiles(fill, tiles))
        return joined

    def call(self, function: Callable, index: int, logits: Any, copy: Copies | None = None) -> Any:
        """On one tile. The results are on the host if the logits are."""
        (count, _, rows), size = logits.shape, self.lanes
        copies = None if len(self.y) == 1 else np.resize(copy, count + -count % size)  # type: ignore[arg-type]
        blocks, padded = [], self._padded(logits)
        with self.resources.scope(self.dtype, index):
            for start in range(0, count, size):
                own = None if copies is None else copies[start : start + size].astype(np.int32)
                arguments = (self.leaves, padded[start : start + size], own, *self._tile(index))
                blocks.append(self._program(function, index, arguments)(arguments))
        xp = np if isinstance(logits, np.ndarray) else jnp
        return [
            (xp.concatenate(parts) if len(parts) > 1 else xp.asarray(parts[0]))[:count, ..., :rows]
            for parts in zip(*blocks, strict=True)
        ]

    def _program(self, function: Callable, index: int, arguments: tuple) -> Callable:
        key = (function, index % max(len(self.resources.devices), 1))
        if key not in self._programs:
            with _compiling:  # the other folds want the same program
                self._programs[key] = compiled(
                    _over_lanes, arguments, function, self.tree, serial=True
                ).run
        return self._programs[key]

    def _padded(self, logits: Any) -> Any:
        (count, outputs, rows), size = logits.shape, self.tile_rows
        shape = (count + -count % self.lanes, outputs, size)
        if not isinstance(logits, np.ndarray):
            return jnp.pad(logits, ((0, shape[0] - count), (0, 0), (0, 0)))
        block = scratch(shape, self.dtype)
        block[:count, :, :rows], block[:count, :, rows:], block[count:] = logits, 0, 0
        return block

    def _tile(self, index: int) -> tuple[Array, Array]:
        if index not in self._tiles:
            span = slice(index * self.tile_rows, (index + 1) * self.tile_rows)
            y, weight = (
                aligned_empty((*self.y.shape[:2], self.tile_rows), self.dtype),
                np.zeros(self.tile_rows, self.dtype),
            )
            count = len(self.weight[span])
            y[..., :count], y[..., count:], weight[:count] = (
                self.y[..., span],
                self.y[..., -1:],
                self.weight[span],
            )
            self._tiles[index] = jax.device_put((y, weight))
        return self._tiles[index]


def _over_lanes(arguments: tuple, function: Callable, tree: Any) -> Any:
    leaves, logits, copy, y, weight = arguments
    settings = tree.unflatten(leaves)

    def one(lane: Cells, own: Cells) -> Any:
        with jax.disable_jit():  # to trace each `jnp` call apart takes longer than compiling
            return function(settings, lane, own, weight)

    if copy is None:  # what depends on the targets alone is then computed once
        return jax.vmap(one, (0, None))(logits, y[0])
    return jax.vmap(one)(logits, y[copy])


def _weighted(values: Cells, weight: Weight) -> Cells:
    return jnp.where(weight[None] > 0, weight[None] * values, 0)

"""A design matrix, known by its products. It is read a tile at a time.

The last column is the intercept's. Arrays with a value for each row have the rows last.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.engine.resources import Resources, scratch

Theta = Float[np.ndarray, "*lanes width"]
PerRow = Float[np.ndarray, "*lanes rows"]
Visitor = Callable[[int, Any], Any]  # of a tile's number and its logits

DEVICE_LANES = 32


class Design:
    """`read(rows)` makes a tile. As many are kept as the memory allows, and the rest read anew."""

    def __init__(
        self,
        read: Callable[[slice], np.ndarray],
        shape: tuple[int, int],
        dtype: Any,
        tile_rows: int,
        resources: Resources,
        small: bool = False,
    ) -> None:
        self.read, self.shape, self.dtype = read, shape, np.dtype(dtype)
        self.tile_rows, self.resources = tile_rows, resources
        self.on_device = resources.on_accelerator(dtype) and not small
        self.spans = [slice(i, min(i + tile_rows, shape[0])) for i in range(0, shape[0], tile_rows)]
        self._room = resources.memory // (tile_rows * shape[1] * self.dtype.itemsize)
        self._tiles: dict[int, Any] = {}

    @property
    def width(self) -> int:
        return self.shape[1]

    def visit(self, theta: Theta, visitor: Visitor) -> list[Any]:
        """The logits last only for the visit. On a device, they have extra lanes and rows."""
        lanes = self._lanes(theta)
        return list(self._map(lambda index, tile: visitor(index, self._logits(lanes, tile))))

    def gradient(self, theta: Theta, slopes: Visitor) -> Theta:
        """One product each way, for all lanes, while the tile is in the cache."""
        lanes = self._lanes(theta)
        parts = self._map(lambda i, tile: _product(slopes(i, self._logits(lanes, tile)), tile))
        return self.resources.total(parts)[: len(theta)]

    def times(self, theta: Theta) -> PerRow:
        if len(self.spans) == 1 and not self.on_device:
            return _product(theta.astype(self.dtype, copy=False), self._tile(0).T)
        logits = self.visit(theta.reshape(-1, self.width), lambda _, tile: np.array(tile))
        joined = np.concatenate(logits, -1)[: theta.size // self.width, : self.shape[0]]
        return joined.reshape(*theta.shape[:-1], -1)

    def pull(self, values: PerRow) -> Theta:
        return self._sum(_product, values)

    def diagonal(self, values: PerRow) -> Theta:
        return self._sum(lambda values, tile: _product(values, tile * tile), values)

    def gram(self, values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "width width"]:
        """xᵀ · diag(values) · x."""
        signed, plain = (values < 0).any(), (values == 1).all()

        def of_tile(values: Any, tile: Any) -> Any:
            if not self.on_device and 2 * np.count_nonzero(values) < len(values):
                tile, values = tile[values != 0], values[values != 0]
            if signed:
                return (tile.T * values[None]) @ tile
            rooted = tile if plain else tile * values[:, None] ** 0.5
            return rooted.T @ rooted  # with one factor on both sides, BLAS does half of the work

        return self._sum(of_tile, values)

    def stays_within(
        self, step: Theta, limit: Float[np.ndarray, " lanes"]
    ) -> Bool[np.ndarray, " lanes"]:
        """Whether no row's logit moves further. For most lanes a norm shows that at once."""
        largest = self.resources.largest
        within = self.resources.agreed(
            np.linalg.norm(step, axis=-1).max(1) * self._longest_row <= limit
        )
        if not within.all():
            moves = self.visit(step[~within], lambda _, z: np.asarray(abs(z).max((1, 2))))
            within[~within] = largest(moves)[: (~within).sum()] <= limit[~within]
        return within

    @functools.cached_property
    def _longest_row(self) -> float:
        squares = self._map(
            lambda _, tile: np.asarray(
                tile.__array_namespace__().einsum("ij,ij->i", tile, tile).max()
            )
        )
        return self.resources.largest(squares) ** 0.5

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Dense rows, on the host."""
        return ((span, self.block(span)) for span in self.spans)

    def block(self, span: slice) -> np.ndarray:
        return self.read(span) if self.on_device else self._tile(span.start // self.tile_rows)

    def columns(self, index: Int[np.ndarray, " chosen"]) -> "Design":
        """A few columns. How many keeps changing, so they stay on the host."""
        if len(index) == self.width:
            return self
        return self._derived(lambda block: block.T[index].T, len(index), small=True)

    def rotated(self, basis: Float[np.ndarray, "width size"]) -> "Design":
        return self._derived(lambda block: block @ basis, basis.shape[1], small=False)

    def _derived(self, change: Callable, width: int, small: bool) -> "Design":
        def read(span: slice) -> np.ndarray:
            return change(self.block(span))

        return Design(
            read, (self.shape[0], width), self.dtype, self.tile_rows, self.resources, small
        )

    def _tile(self, index: int) -> Any:
        if (tile := self._tiles.get(index)) is None:
            tile = self.read(self.spans[index])
            if self.on_device:
                tile = jax.device_put(np.pad(tile, ((0, self.tile_rows - len(tile)), (0, 0))))
            if index < self._room:
                self._tiles[index] = tile
        return tile

    def _map(self, function: Callable[[int, Any], Any]) -> Any:
        def one(index: int) -> Any:
            if not self.on_device:
                return function(index, self._tile(index))
            with self.resources.scope(self.dtype, index):
                return function(index, self._tile(index))

        return self.resources.over_tiles(one, len(self.spans))

    def _sum(self, function: Callable[[Any, Any], Any], values: PerRow) -> np.ndarray:
        def one(index: int, tile: Any) -> Any:
            own = values[..., self.spans[index]].astype(self.dtype, copy=False)
            if self.on_device:
                padding = [(0, 0)] * (own.ndim - 1) + [(0, self.tile_rows - own.shape[-1])]
                own = jax.device_put(np.pad(own, padding))
            return function(own, tile)

        return self.resources.total(self._map(one))

    def _logits(self, lanes: Theta, tile: Any) -> Any:
        if self.on_device:
            return _product(lanes, tile.T)
        flat = lanes.reshape(-1, self.width)
        room = scratch((len(flat), self.tile_rows), self.dtype)[:, : len(tile)]  # as a pass pads
        return np.matmul(flat, tile.T, out=room).reshape(*lanes.shape[:-1], -1)

    def _lanes(self, theta: Theta) -> Theta:
        theta = theta.astype(self.dtype, copy=False)
        if not self.on_device or len(theta) == 1:
            return theta
        return np.resize(theta, (len(theta) + -len(theta) % DEVICE_LANES, *theta.shape[1:]))


def _product(lanes: Any, matrix: Any) -> Any:
    """One large product, where `@` would make a small one for each lane."""
    return (lanes.reshape(-1, lanes.shape[-1]) @ matrix).reshape(*lanes.shape[:-1], -1)

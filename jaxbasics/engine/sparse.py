"""A sparse tile, whose products are plain JAX: a gather, a product and a segment sum.

Each row's stored values are cut into chunks of one length. Most of the summing is then along a
regular axis, which vectorises, and only the chunks' totals are scattered. On a CPU that is as quick
as SciPy, for one fit or for many. The transpose is stored too, so a gradient costs the same.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxbasics.engine.resources import rounded_up

FEWEST_CHUNKS = 256
SPARE_ROOM = 1.04
CHUNK = 8  # stored values
VECTOR = 8  # numbers; a product with a multiple of this many columns takes half the time


@partial(
    jax.tree_util.register_dataclass, data_fields=["data", "column", "row"], meta_fields=["rows"]
)
@dataclasses.dataclass(frozen=True)
class Chunks:
    """Padding has the value zero."""

    data: Float[Any, "... CHUNK chunks"]
    column: Int[Any, "... CHUNK chunks"]
    row: Int[Any, "... chunks"]  # in rising order
    rows: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseTile:
    """It has what `linear/tiles.py` needs of a matrix."""

    by_row: Chunks
    by_column: Chunks

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_row.rows, self.by_column.rows

    @property
    def dtype(self) -> Any:
        return self.by_row.data.dtype

    @property
    def nse(self) -> int:
        """The number of stored elements, by which name JAX's own sparse matrices are known."""
        return self.by_row.data.size

    def __matmul__(self, dense: Float[Array, "columns count"]) -> Float[Array, "rows count"]:
        return _product(self, dense)

    def __rmatmul__(self, dense: Float[Array, "count rows"]) -> Float[Array, "count columns"]:
        return _gather_and_sum(self.by_column, dense.T).T

    def __abs__(self) -> "SparseTile":
        return self._with_values(abs)

    def __pow__(self, power: int) -> "SparseTile":
        """It saturates, so that a weight of zero can still cancel it."""
        return self._with_values(lambda data: jnp.minimum(data**power, jnp.finfo(data.dtype).max))

    def take_columns(self, index: Int[Array, " chosen"]) -> Float[Array, "rows chosen"]:
        """As a dense array. The columns that were not chosen are all added up in a spare one."""
        (rows, columns), chosen = self.shape, len(index)
        place = (
            jnp.full(columns, chosen, jnp.int32).at[index].set(jnp.arange(chosen, dtype=jnp.int32))
        )
        cells = self.by_row.row[None], place[self.by_row.column]
        dense = jnp.zeros((rows, chosen + 1), self.dtype).at[cells].add(self.by_row.data)
        return dense[:, place[index]]

    def _with_values(self, change: Callable[[Array], Array]) -> "SparseTile":
        both = (self.by_row, self.by_column)
        return SparseTile(*(dataclasses.replace(each, data=change(each.data)) for each in both))


def room_for(matrix: sparse.csr_array) -> tuple[int, int]:
    """Chunks, by row and by column, with enough to spare for the table's other tiles."""
    stored = np.diff(matrix.indptr), np.bincount(matrix.indices)
    by_row, by_column = (_rounded(int(SPARE_ROOM * np.ceil(each / CHUNK).sum())) for each in stored)
    return by_row, by_column


def sparse_tile(matrix: sparse.csr_array, room: tuple[int, int]) -> SparseTile:
    """On the host. Tiles that fit the same `room` have one shape, and so share their programs."""
    return SparseTile(_chunks(matrix, room[0]), _chunks(matrix.T.tocsr(), room[1]))


def _rounded(chunks: int) -> int:
    return rounded_up(max(chunks, FEWEST_CHUNKS), digits=4)


def _chunks(matrix: sparse.csr_array, room: int) -> Chunks:
    rows, stored = matrix.shape[0], np.diff(matrix.indptr)
    chunks = -(-stored // CHUNK)
    first_chunk = chunks.cumsum() - chunks
    room = max(room, _rounded(int(chunks.sum())))
    slot = np.arange(matrix.nnz) + np.repeat(first_chunk * CHUNK - matrix.indptr[:-1], stored)

    data, column = np.zeros((CHUNK, room), matrix.dtype), np.zeros((CHUNK, room), np.int32)
    cells = slot % CHUNK, slot // CHUNK
    data[cells], column[cells] = matrix.data, matrix.indices
    row = np.full(room, rows - 1, np.int32)
    row[: chunks.sum()] = np.repeat(np.arange(rows), chunks)
    return Chunks(data, column, row, rows)


@jax.custom_batching.custom_vmap
def _gather_and_sum(matrix: Chunks, dense: Float[Array, "columns count"]) -> Array:
    # Otherwise XLA computes `dense` inside the gather, again for every stored value.
    dense = jax.lax.optimization_barrier(dense)
    picked = dense.at[matrix.column].get(mode="promise_in_bounds", wrap_negative_indices=False)
    each_chunk = (picked * matrix.data[..., None]).sum(0)
    return jax.ops.segment_sum(
        each_chunk, matrix.row, matrix.rows, indices_are_sorted=True, mode="promise_in_bounds"
    )


@_gather_and_sum.def_vmap
def _(fits: int, is_batched: Any, matrix: Chunks, dense: Array) -> tuple[Array, bool]:
    """Under `vmap` the fits become more columns, so that each gather reads adjacent numbers."""
    _, columns, count = dense.shape
    together = dense.swapaxes(0, 1).reshape(columns, fits * count)
    padding = -fits * count % VECTOR if fits * count > VECTOR // 2 else 0
    product = _gather_and_sum(matrix, jnp.pad(together, ((0, 0), (0, padding))))
    return product[:, : fits * count].reshape(matrix.rows, fits, count).swapaxes(0, 1), True


@jax.custom_vjp
def _product(tile: SparseTile, dense: Float[Array, "columns count"]) -> Array:
    """Left to itself, `jax.grad` would turn the gather into a slow scatter of every value."""
    return _gather_and_sum(tile.by_row, dense)


_product.defvjp(
    lambda tile, dense: (_gather_and_sum(tile.by_row, dense), tile),
    lambda tile, cotangent: (None, _gather_and_sum(tile.by_column, cotangent)),
)

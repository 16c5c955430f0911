"""A sparse tile, whose products are plain JAX: a gather, a product and a segment sum.

The well filled columns, such as a frame's numbers, are a dense block. Each row's other values are
cut into chunks of one length. Most of the summing is then along a regular axis, which vectorises,
and only the chunks' totals are scattered. On a CPU that is as quick as SciPy, for one fit or for
many. The transpose is stored too, so a gradient costs the same.

Where every row fits in one chunk, nothing is scattered. A frame's row then holds just one code for
each of its categories, and their product is one gather.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxbasics.engine.resources import rounded_up
from jaxbasics.numerics.arrays import matmul

FEWEST_CHUNKS = 256  # so that small tiles share their programs
SPARE_ROOM = 1.04  # times the first tile's chunks, so that the other tiles fit its shapes
CHUNK = 8  # stored values
VECTOR = 8  # numbers; a product with a multiple of this many columns takes half the time


@partial(
    jax.tree_util.register_dataclass, data_fields=["data", "column", "row"], meta_fields=["rows"]
)
@dataclasses.dataclass(frozen=True)
class Chunks:
    """A sparse matrix's stored values, in chunks that each belong to one row. Padding is zero."""

    data: Float[Any, "..."]  # shaped like `column`, or with a last axis of several values a cell
    column: Int[Any, "... length chunks"]
    row: Int[Any, "... chunks"] | None  # in rising order; None if each row is one chunk
    rows: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseTile:
    """A tile's x for a sparse table, with the operations that `linear/tiles.py` needs."""

    dense: Float[Any, "... rows dense"]
    dense_columns: Int[Any, "... dense"]
    by_row: Chunks  # the values of the other columns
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
        return self.dense.size + self.by_row.data.size

    def __matmul__(self, dense: Float[Array, "columns count"]) -> Float[Array, "rows count"]:
        return _product(self, dense)

    def __rmatmul__(self, dense: Float[Array, "count rows"]) -> Float[Array, "count columns"]:
        return _transposed_product(self, dense.T).T

    def __abs__(self) -> "SparseTile":
        return self._with_values(abs)

    def __pow__(self, power: int) -> "SparseTile":
        """It saturates, so that a weight of zero can still cancel it."""
        return self._with_values(lambda data: jnp.minimum(data**power, jnp.finfo(data.dtype).max))

    def dense_rows_of_gram(
        self, values: Float[Array, "count rows"]
    ) -> tuple[Float[Array, "count dense columns"], Float[Array, "count columns"]]:
        """The rows of xᵀ · diag(values) · x that belong to the dense columns, and its diagonal.

        Each stored value is multiplied by its row's dense ones, and by itself, once for all fits.
        """
        own = self.by_column.data[..., None]
        beside = self.dense.at[self.by_column.column].get(mode="promise_in_bounds")
        largest = jnp.finfo(self.dtype).max  # so that a weight of zero can cancel any product
        products = jnp.clip(own * jnp.concatenate([beside, own], axis=-1), -largest, largest)
        matrix = dataclasses.replace(self.by_column, data=jax.lax.optimization_barrier(products))
        of_rest = _gather_and_sum(matrix, values.T).T

        corner = matmul(values[:, None] * self.dense.T[None], self.dense)
        squares = jnp.diagonal(corner, axis1=1, axis2=2)[:, None]
        of_dense = jnp.concatenate([corner, squares], axis=1)
        both = of_rest.at[..., self.dense_columns].set(of_dense, mode="promise_in_bounds")
        return both[:, :-1], both[:, -1]

    def take_columns(self, index: Int[Array, " chosen"]) -> Float[Array, "rows chosen"]:
        """As a dense array. The columns that were not chosen are all added up in a spare one."""
        rows, columns = self.shape
        chosen = len(index)
        place = jnp.full(columns, chosen, jnp.int32)
        place = place.at[index].set(jnp.arange(chosen, dtype=jnp.int32))
        row = jnp.arange(rows, dtype=jnp.int32) if self.by_row.row is None else self.by_row.row
        found = jnp.zeros((rows, chosen + 1), self.dtype)
        found = found.at[row[None], place[self.by_row.column]].add(self.by_row.data)
        found = found.at[:, place[self.dense_columns]].add(self.dense)
        return found[:, place[index]]

    def _with_values(self, change: Callable[[Array], Array]) -> "SparseTile":
        by_row = dataclasses.replace(self.by_row, data=change(self.by_row.data))
        by_column = dataclasses.replace(self.by_column, data=change(self.by_column.data))
        return SparseTile(change(self.dense), self.dense_columns, by_row, by_column)


class Room(NamedTuple):
    """Tiles that fit the same room have one shape, and so share their programs."""

    dense_columns: Int[np.ndarray, " dense"]
    longest_row: int  # in values outside those columns
    row_chunks: int
    column_chunks: int


def room_for(
    matrix: sparse.csr_array, dense_columns: Int[np.ndarray, " dense"], longest_row: int
) -> Room:
    """For one tile, with enough to spare for the table's other tiles."""

    def chunks_for(stored: np.ndarray) -> int:
        return _rounded(int(SPARE_ROOM * np.ceil(stored / CHUNK).sum()))

    rest = _without_columns(matrix, dense_columns)
    row_chunks = chunks_for(np.diff(rest.indptr))
    column_chunks = chunks_for(np.bincount(rest.indices))
    return Room(dense_columns, longest_row, row_chunks, column_chunks)


def sparse_tile(matrix: sparse.csr_array, room: Room) -> SparseTile:
    """Build a tile on the host, padded to the room's shapes."""
    rest = _without_columns(matrix, room.dense_columns)
    if room.longest_row <= CHUNK:
        by_row = _whole_rows(rest, max(room.longest_row, 1))
    else:
        by_row = _chunks(rest, room.row_chunks)
    return SparseTile(
        dense=matrix[:, room.dense_columns].toarray(),
        dense_columns=room.dense_columns.astype(np.int32),
        by_row=by_row,
        by_column=_chunks(rest.T.tocsr(), room.column_chunks),
    )


def _without_columns(matrix: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    rest = matrix.copy()
    rest.data[np.isin(rest.indices, columns, kind="table")] = 0
    rest.eliminate_zeros()
    return rest


def _whole_rows(matrix: sparse.csr_array, length: int) -> Chunks:
    rows = matrix.shape[0]
    row = np.repeat(np.arange(rows), np.diff(matrix.indptr))
    cells = np.arange(matrix.nnz) - matrix.indptr[row], row

    data = np.zeros((length, rows), matrix.dtype)
    data[cells] = matrix.data
    column = np.zeros((length, rows), np.int32)
    column[cells] = matrix.indices
    return Chunks(data, column, None, rows)


def _rounded(chunks: int) -> int:
    return rounded_up(max(chunks, FEWEST_CHUNKS), significant_bits=4)


def _chunks(matrix: sparse.csr_array, room: int) -> Chunks:
    rows = matrix.shape[0]
    stored = np.diff(matrix.indptr)
    chunks = -(-stored // CHUNK)
    first_chunk = chunks.cumsum() - chunks
    room = max(room, _rounded(int(chunks.sum())))
    slot = np.arange(matrix.nnz) + np.repeat(first_chunk * CHUNK - matrix.indptr[:-1], stored)

    cells = slot % CHUNK, slot // CHUNK
    data = np.zeros((CHUNK, room), matrix.dtype)
    data[cells] = matrix.data
    column = np.zeros((CHUNK, room), np.int32)
    column[cells] = matrix.indices
    row = np.full(room, rows - 1, np.int32)
    row[: chunks.sum()] = np.repeat(np.arange(rows), chunks)
    return Chunks(data, column, row, rows)


@jax.custom_batching.custom_vmap
def _gather_and_sum(matrix: Chunks, dense: Float[Array, "columns count"]) -> Array:
    """matrix @ dense: gather the rows of `dense` that the values name, and sum their products."""
    # Otherwise XLA computes `dense` inside the gather, again for every stored value.
    dense = jax.lax.optimization_barrier(dense)
    picked = dense.at[matrix.column].get(mode="promise_in_bounds", wrap_negative_indices=False)
    picked = jnp.expand_dims(picked, range(2, matrix.data.ndim))
    each_chunk = (picked * matrix.data[..., None]).sum(0)
    if matrix.row is None:
        return each_chunk
    return jax.ops.segment_sum(
        each_chunk, matrix.row, matrix.rows, indices_are_sorted=True, mode="promise_in_bounds"
    )


@_gather_and_sum.def_vmap
def _for_all_fits(fits: int, is_batched: Any, matrix: Chunks, dense: Array) -> tuple[Array, bool]:
    """Under `vmap` the fits become more columns, so that each gather reads adjacent numbers."""
    _, columns, count = dense.shape
    together = dense.swapaxes(0, 1).reshape(columns, fits * count)
    padding = -fits * count % VECTOR if fits * count > VECTOR // 2 else 0
    product = _gather_and_sum(matrix, jnp.pad(together, ((0, 0), (0, padding))))
    by_fit = product[..., : fits * count].reshape(*product.shape[:-1], fits, count)
    return jnp.moveaxis(by_fit, -2, 0), True


@jax.custom_vjp
def _product(tile: SparseTile, coef: Float[Array, "columns count"]) -> Array:
    """tile @ coef, whose gradient uses the stored transpose.

    Left to itself, `jax.grad` would turn the gather into a slow scatter of every value.
    """
    dense_coef = coef.at[tile.dense_columns].get(mode="promise_in_bounds")
    total = matmul(dense_coef.T, tile.dense.T) + _gather_and_sum(tile.by_row, coef).T
    # Otherwise XLA gathers again inside each kernel that needs the logits.
    return jax.lax.optimization_barrier(total).T


def _transposed_product(tile: SparseTile, values: Float[Array, "rows count"]) -> Array:
    of_dense = matmul(values.T, tile.dense).T
    of_rest = _gather_and_sum(tile.by_column, values)
    return of_rest.at[tile.dense_columns].set(of_dense, mode="promise_in_bounds")


_product.defvjp(
    lambda tile, coef: (_product(tile, coef), tile),
    lambda tile, cotangent: (None, _transposed_product(tile, cotangent)),
)

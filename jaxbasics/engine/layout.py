"""The rows as the device holds them: sorted by fold, centred, cast, and cut into tiles.

The table's columns are the features less a median, then a 0/1 column for each feature that has
blanks, then zeros as padding, and last a column of ones. The subtraction is made before the cast,
so a column far from the origin keeps its digits.

A *tile* is a run of rows that a pass computes on at once, and a *slab* is a stack of tiles. A slab
is the unit that is sent to a device, and kept there or sent again. `cut.py` chooses their sizes.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasics.data.memory import aligned_zeros
from jaxbasics.engine.cut import Cut, dense_cut, sparse_cut
from jaxbasics.engine.resident import slab_from_device
from jaxbasics.engine.resources import Resources, rounded_up
from jaxbasics.engine.sparse import room_for, sparse_tile
from jaxbasics.engine.sparsity import sparsity_of
from jaxbasics.linear.tiles import Tile
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import typical_row
from jaxbasics.runtime.workers import in_threads

SAMPLED_ROWS = 15  # for the median
CELLS_AT_ONCE = 2**16  # that the host converts while they are in its cache
VECTOR_WIDTH = 8  # the table's width is padded to a multiple of this

# Each shape is compiled, so the numbers of folds and of fits are padded to one of a few.
MOST_FOLDS_PER_TABLE = 10  # a sweep with more makes several tables
FOLD_SLOTS = (1, 5, MOST_FOLDS_PER_TABLE)  # the folds that a tile has weights for
FITS_PER_CALL = (1, 5, 10)  # the fits that one call of a pass takes
PADDED_FITS_PER_CALL = 5  # the same, if the table `is_padded`

Spans = Int[np.ndarray, "count 2"]  # each a first row and a stop
Rows = slice | Int[np.ndarray, " rows"]  # numbered in the layout's order, and not in that of x


class FoldedRows(NamedTuple):
    """All the rows, with some folds' weights."""

    x: Any  # (rows, features): dense, mapped from a file, or a CSR array
    y: Float[np.ndarray, "target_sets outputs rows"]  # each set is a problem of its own
    train: Float[np.ndarray, "folds rows"]
    test: Float[np.ndarray, "folds rows"] | None = None
    resident_x: jax.Array | None = None  # the same x, if the caller keeps it on a device
    offset: Float[np.ndarray, "target_sets outputs rows"] | None = None
    is_padded: bool = False  # to the shapes of a sweep, whatever the folds; see `Plan`

    def with_features(self, x: Any) -> "FoldedRows":
        return self._replace(x=x, resident_x=None)

    def of_folds(self, folds: Any) -> "FoldedRows":
        test = None if self.test is None else self.test[folds]
        return self._replace(train=self.train[folds], test=test)


class Layout:
    """The rows that have any weight, in the order of the first fold that holds each out.

    So a fold's held-out rows lie together, and a pass that scores them can skip the other tiles.

    `x` keeps the caller's order, and row i of the layout is `x[order[i]]`. `y`, `offset`, `train`,
    `test` and `part` are in the layout's order. A row's `part` is the first fold that holds it out,
    or the number of folds if none does.
    """

    def __init__(
        self, rows: FoldedRows, centres: bool, has_blanks: bool, placement: Placement
    ) -> None:
        folds = len(rows.train)
        self.x = rows.x
        self.resident_x = rows.resident_x
        self.is_padded = rows.is_padded
        held_out = np.zeros(rows.train.shape, bool) if rows.test is None else rows.test > 0
        is_tested = held_out.any(0)
        part = np.where(is_tested, held_out.argmax(0), folds).astype(np.int8)
        used = np.flatnonzero(is_tested | rows.train.any(0))

        self.order = used[np.argsort(part[used], kind="stable")]
        self.part = part[self.order]
        self.y = rows.y.take(self.order, -1)
        self.offset = None if rows.offset is None else rows.offset.take(self.order, -1)
        self.train = rows.train.take(self.order, -1)
        self.test = None if rows.test is None else rows.test.take(self.order, -1)
        self.features = rows.x.shape[1]
        self.is_sparse = sparse.issparse(rows.x)

        self.origin = np.zeros(self.features)
        if centres:
            self.origin = typical_row(placement.pool(median_row(rows.x, rows.train.sum(0))))
        # The weight of each column's blanks in each fold, and whether it has any values there.
        self.blank_weight = np.zeros((folds, self.features))
        self.is_observed = np.ones((folds, self.features), bool)
        self.blank_columns = np.zeros(0, int)
        if has_blanks:
            self._find_blanks(placement)

        self.sparsity = sparsity_of(rows.x) if self.is_sparse else None
        if self.sparsity is not None:  # subtracting an origin fills its column
            self.sparsity = self.sparsity.with_dense(self.origin != 0)

        used_width = self.features + len(self.blank_columns) + 1
        whole_vectors = -(-used_width // VECTOR_WIDTH) * VECTOR_WIDTH
        self.width = max(whole_vectors, rounded_up(used_width, significant_bits=6))
        self.has_underflowed = False  # whether a cast to float32 has lost some value

    @property
    def rows(self) -> int:
        return len(self.order)

    @property
    def dense_columns(self) -> Int[np.ndarray, " dense"]:
        """Those of a sparse table that are stored whole: features, their blanks, and the ones."""
        assert self.sparsity is not None
        is_dense = self.sparsity.is_dense
        is_stored_whole = np.append(is_dense, is_dense[self.blank_columns])
        return np.append(np.flatnonzero(is_stored_whole), self.width - 1)

    @functools.cached_property
    def train_spans(self) -> Spans:
        return _spans(self.train > 0)

    @functools.cached_property
    def test_spans(self) -> Spans:
        assert self.test is not None
        return _spans(self.test > 0)

    @functools.cached_property
    def part_spans(self) -> Spans:
        return _spans(self.part == np.arange(len(self.train) + 1)[:, None])

    def count(
        self,
        condition: Callable[[np.ndarray], np.ndarray],
        weights: Float[np.ndarray, "count rows"],
    ) -> Float[np.ndarray, "count features"]:
        """For each column of x, the weight of the cells that meet a condition. Zero must not."""
        if self.is_sparse:
            x = self.x[self.order]
            return weights @ sparse.csr_array((condition(x.data), x.indices, x.indptr), x.shape)
        total = np.zeros((len(weights), self.features))
        for block in self._blocks(0, self.rows):
            total += weights[:, block] @ condition(self.x[self.order[block]])
        return total

    def _find_blanks(self, placement: Placement) -> None:
        """Count each column's blanks under three weightings, stacked so that x is read once."""
        folds = len(self.train)
        is_trained_on = self.train > 0
        every_row = np.ones((1, self.rows))
        weightings = np.concatenate([self.train, is_trained_on, every_row])
        blanks = placement.total(self.count(np.isnan, weightings))
        training_weight, in_training_rows, in_every_row = np.split(blanks, [folds, 2 * folds])

        training_rows = placement.total(np.count_nonzero(self.train, axis=1))
        self.blank_weight = training_weight
        self.is_observed = in_training_rows < training_rows[:, None]
        self.blank_columns = np.flatnonzero(in_every_row)

    def dense_rows(self, rows: Rows) -> Float[np.ndarray, "rows width"]:
        """Some of the table's rows in float64, for the host."""
        if self.is_sparse:
            return self.sparse_rows(rows).toarray()
        found = np.zeros((len(self.order[rows]), self.width))
        self._write_rows(rows, found)
        return found

    def cut(self, dtype: np.dtype, resources: Resources) -> Cut:
        """The sizes of the tiles and the slabs, and how many slabs the memory can keep."""
        if self.sparsity is None:
            return dense_cut(self.rows, self.width, self._cells_beside_x, dtype, resources)
        dense_cells = len(self.dense_columns) + self._cells_beside_x
        mean_values = self.sparsity.mean_row
        cut = sparse_cut(self.rows, self.width, mean_values, dense_cells, dtype, resources)
        first_tile = self.sparse_rows(slice(cut.tile_rows))
        room = room_for(first_tile, self.dense_columns, self.sparsity.longest_row)
        return cut._replace(room=room)

    def fits_per_call(self, fits: int) -> int:
        """The fits in one call of a pass, if so many advance together."""
        if self.is_padded:
            return PADDED_FITS_PER_CALL
        return next((size for size in FITS_PER_CALL if size >= fits), max(FITS_PER_CALL))

    @property
    def _fold_slots(self) -> int:
        """The folds that a tile has weights for. Those beyond the real ones are all zero."""
        if self.is_padded:
            return MOST_FOLDS_PER_TABLE
        return next(size for size in FOLD_SLOTS if size >= len(self.train))

    @property
    def _cells_beside_x(self) -> int:
        """In each row: the targets, their offsets, the folds' weights and the part."""
        weights = self._fold_slots * (1 if self.test is None and not self.is_padded else 2)
        targets = self.y[..., 0].size * (1 if self.offset is None else 2)
        return targets + weights + 1

    def slab(self, index: int, cut: Cut, dtype: np.dtype, device: Any, threads: int) -> Tile:
        """One slab, ready to be sent. Rows of padding have no weight, and a valid target."""
        start = index * cut.slab_rows
        rows = slice(start, min(start + cut.slab_rows, self.rows))
        count = rows.stop - start
        folds = len(self.train)

        def in_tiles(values: np.ndarray, length: int, own_dtype: Any = dtype) -> np.ndarray:
            """From (count, ..., all rows) to (tiles, length, ..., tile_rows), padded with zeros."""
            padded = np.zeros((length, *values.shape[1:-1], cut.slab_rows), own_dtype)
            with self._watching_the_cast():
                padded[: len(values), ..., :count] = values[..., rows]
            return np.moveaxis(padded.reshape(*padded.shape[:-1], cut.tiles, -1), -2, 0)

        y = in_tiles(self.y, len(self.y))
        last_tile, used = divmod(count, cut.tile_rows)
        y[last_tile : last_tile + 1, ..., used:] = self.y[..., -1:]
        slots = self._fold_slots
        test = self.test
        if test is None and self.is_padded:
            test = np.zeros_like(self.train)
        has_parts = folds > 1 or self.is_padded
        if self.is_sparse:
            x = self._sparse_x(rows, cut, dtype)
        elif self.resident_x is not None:
            x = self._resident_x(rows, cut, dtype, device)
        else:
            x = self._dense_x(rows, cut, dtype, threads)
        return Tile(
            x=x,
            y=y,
            train=in_tiles(self.train, slots),
            test=None if test is None else in_tiles(test, slots),
            part=in_tiles(self.part[None], 1, np.int32)[:, 0] if has_parts else None,
            offset=None if self.offset is None else in_tiles(self.offset, len(self.offset)),
        )

    def _dense_x(self, rows: slice, cut: Cut, dtype: np.dtype, threads: int) -> np.ndarray:
        x = aligned_zeros((cut.slab_rows, self.width), dtype)

        def write(block: slice) -> None:
            with self._watching_the_cast():
                self._write_rows(block, x[block.start - rows.start :])

        blocks = self._blocks(rows.start, rows.stop)
        in_threads(write, blocks, threads if len(blocks) > 4 else 1)
        return x.reshape(cut.tiles, cut.tile_rows, self.width)

    def _resident_x(self, rows: slice, cut: Cut, dtype: np.dtype, device: Any) -> jax.Array:
        assert self.resident_x is not None
        index = np.full((cut.tiles, cut.tile_rows), -1, np.int32)
        index.flat[: rows.stop - rows.start] = self.order[rows]
        x, has_underflowed = slab_from_device(
            self.resident_x, index, self.origin, self.blank_columns, self.width, dtype, device
        )
        self.has_underflowed |= has_underflowed
        return x

    def _write_rows(self, rows: Rows, out: np.ndarray) -> None:
        rows_of_x = self.order[rows]
        out, features = out[: len(rows_of_x)], self.features
        # Each origin is one of its column's own values, so the dtype of x holds it exactly.
        origin = self.origin.astype(np.result_type(self.x.dtype, out.dtype), copy=False)
        np.subtract(self.x[rows_of_x], origin, out=out[:, :features], casting="same_kind")
        if len(self.blank_columns):
            is_blank = np.isnan(out[:, :features])
            np.copyto(out[:, :features], 0, where=is_blank)
            out[:, features : features + len(self.blank_columns)] = is_blank[:, self.blank_columns]
        out[:, -1] = 1

    def _sparse_x(self, rows: slice, cut: Cut, dtype: np.dtype) -> Any:
        matrix = self.sparse_rows(rows)
        with self._watching_the_cast():
            matrix = matrix.astype(dtype)
        matrix.resize(cut.tile_rows, self.width)
        assert cut.room is not None
        tile = sparse_tile(matrix, cut.room)
        return jax.tree.map(lambda part: part[None], tile)

    def sparse_rows(self, rows: Rows) -> sparse.csr_array:
        """Some of a sparse table's rows in float64, for the host.

        Only a column that is mostly full has an origin, so subtracting it fills few cells.
        """
        x = self.x[self.order[rows]].astype(float)
        ones = sparse.csr_array(np.ones((x.shape[0], 1)))
        if self.origin.any():
            x = x - ones @ sparse.csr_array(self.origin[None])
        is_blank = np.isnan(x.data)
        blanks = sparse.csr_array((1.0 * is_blank, x.indices, x.indptr), x.shape)
        blanks = blanks[:, self.blank_columns]
        blanks.eliminate_zeros()
        x.data[is_blank] = 0
        padding = sparse.csr_array((x.shape[0], self.width - x.shape[1] - blanks.shape[1] - 1))
        return sparse.hstack([x, blanks, padding, ones], format="csr")

    def _blocks(self, start: int, stop: int) -> list[slice]:
        size = max(CELLS_AT_ONCE // self.features, 8)
        return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _watching_the_cast(self) -> Any:
        """A context in which an underflow sets `has_underflowed`, and nothing warns."""

        def note(*_: Any) -> None:
            self.has_underflowed = True

        return np.errstate(all="ignore", under="call", call=note)


def median_row(x: Any, weight: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " features"]:
    """The median of a few rows, drawn by weight. Each entry is one of its column's own values.

    So a constant column becomes exact zeros, and no outlier can drag the origin from the rest.

    A column that is blank in every sampled row has no such median, and takes its largest value.
    Any of its own values would keep a constant column exact, and `fmax` finds one among blanks.
    """
    mass = weight.cumsum()
    sample = x[mass.searchsorted((np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS * mass[-1])]
    median = np.zeros(x.shape[1])
    wanted = np.ones(x.shape[1], bool)
    if sparse.issparse(x):
        wanted = 2 * np.bincount(sample.indices, minlength=x.shape[1]) > SAMPLED_ROWS
        sample = sample[:, wanted].toarray()
    median[wanted] = typical_row(sample)
    for column in np.flatnonzero(np.isnan(median)):  # blank in every sampled row
        values = x[:, [column]][np.flatnonzero(weight)]
        median[column] = np.fmax.reduce(values.toarray() if sparse.issparse(x) else values)[0]
    return np.nan_to_num(median)


def _spans(is_member: Bool[np.ndarray, "count rows"]) -> Spans:
    """For each set of rows, from its first member to its last. An empty set's span is empty."""
    stop = np.where(is_member.any(1), is_member.shape[1] - is_member[:, ::-1].argmax(1), 0)
    return np.stack([is_member.argmax(1), stop], axis=1)

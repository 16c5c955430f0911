"""How many rows make a tile, how many tiles a slab, and how many slabs stay on the devices.

A *tile* is a run of rows that a pass computes on at once. A *slab* is a stack of tiles, which is
sent to a device as a whole; the slabs go to the devices in turn. A slab is *kept* there if the
memory allows. The others are *streamed*: on each pass, a thread sends one, uses it and drops it.

Each new shape of a slab costs a compilation, so the sizes are rounded up, and the rest is padding.
The constants are empirical. They affect the speed, the memory and the order in which rows are
summed, and nothing else.
"""

from typing import NamedTuple

import numpy as np

from jaxbasics.engine.resources import Resources, divided_up, rounded_up
from jaxbasics.engine.sparse import Room

FEWEST_TILE_ROWS = 32
TILE_ROWS_BITS = 3  # significant bits that a tile's number of rows is rounded up to
TILES_BITS = 5  # the same for a slab's number of tiles
SMALL_SLAB_BYTES = 2**22  # a smaller slab is padded to a power of two of tiles, which costs little
FEWEST_CELLS = 2**15  # in a slab, so that all small tables of one width share their programs

# The slabs that are being streamed take their memory from those that are kept. So they are smaller.
STREAMED_SLAB_DIVISOR = 8  # of a slab's usual bytes
STREAMING_BUDGET_DIVISOR = 2  # of a device's budget, for one slab in each thread

# Each sparse tile's gradient is as long as the table is wide, so wide tables get large tiles.
TILE_VALUES_PER_COLUMN = 16
MOST_TILE_GROWTH = 8  # as a multiple of a sparse tile's usual rows
TILES_PER_PASS = 8  # the memory that a pass works in, as a multiple of its tile's
SPARSE_VALUE_BYTES = 32  # by row and by column, with their indices and their padding
SPARE_VALUES_PER_ROW = 2  # a margin in the estimate of a sparse row's bytes


class Cut(NamedTuple):
    """How the rows are divided into tiles and slabs."""

    tile_rows: int
    tiles: int  # in a slab
    kept_slabs: int  # on all the devices together; the others are streamed
    room: Room | None = None  # the padded shapes of a sparse tile

    @property
    def slab_rows(self) -> int:
        return self.tiles * self.tile_rows


def dense_cut(
    rows: int, width: int, cells_beside_x: int, dtype: np.dtype, resources: Resources
) -> Cut:
    """Divide each device's rows evenly among the fewest slabs, and each slab into tiles."""
    sizes = resources.sizes(dtype)
    devices = len(resources.devices_for(dtype))
    rows_per_device = divided_up(rows, devices)
    row_bytes = dtype.itemsize * (width + cells_beside_x)
    budget_per_device = resources.table_memory(rows_per_device * row_bytes, dtype)
    all_fit = rows * row_bytes <= budget_per_device * devices

    most_slab_bytes = (
        sizes.slab_bytes if all_fit else _streamed_bytes(budget_per_device, dtype, resources)
    )
    most_slab_rows = max(most_slab_bytes // row_bytes, FEWEST_TILE_ROWS)
    rows_per_slab = _even_share(rows_per_device, most_slab_rows)
    if devices == 1:
        rows_per_slab = min(max(rows_per_slab, FEWEST_CELLS // width), most_slab_rows)

    tile_rows = min(_rounded_tile_rows(rows_per_slab), sizes.tile_rows)
    tiles = divided_up(rows_per_slab, tile_rows)
    is_small = rows_per_slab * row_bytes < SMALL_SLAB_BYTES
    tiles = rounded_up(tiles, significant_bits=1 if is_small else TILES_BITS)

    if all_fit:
        return Cut(tile_rows, tiles, kept_slabs=divided_up(rows, tiles * tile_rows))
    affordable_slabs = budget_per_device * devices // (tiles * tile_rows * row_bytes)
    streamed_at_once = resources.threads
    return Cut(tile_rows, tiles, kept_slabs=max(affordable_slabs - streamed_at_once, 0))


def sparse_cut(
    rows: int,
    width: int,
    mean_values: float,
    dense_cells: int,
    dtype: np.dtype,
    resources: Resources,
) -> Cut:
    """A slab of a sparse table is one tile. The caller supplies its `room`.

    Each row has `dense_cells` that are stored whole, and on average `mean_values` beside those.
    """
    devices = len(resources.devices_for(dtype))
    rows_per_device = divided_up(rows, devices)
    values_per_row = mean_values + 1  # it is a divisor, and the mean is 0 if all columns are dense
    row_bytes = int(SPARSE_VALUE_BYTES * (values_per_row + SPARE_VALUES_PER_ROW))
    row_bytes += dtype.itemsize * dense_cells
    budget_per_device = resources.table_memory(rows_per_device * row_bytes, dtype)

    # A larger tile must still leave one for each thread, and room for a pass's own arrays.
    usual_rows = resources.sizes(dtype).sparse_tile_rows
    larger_rows = min(
        int(TILE_VALUES_PER_COLUMN * width / values_per_row),
        MOST_TILE_GROWTH * usual_rows,
        divided_up(rows_per_device, resources.pass_threads(dtype)),
        budget_per_device // (TILES_PER_PASS * resources.threads * row_bytes),
    )
    tile_rows = _rounded_tile_rows(_even_share(rows_per_device, max(larger_rows, usual_rows)))

    if rows_per_device * row_bytes <= budget_per_device:
        return Cut(tile_rows, tiles=1, kept_slabs=divided_up(rows, tile_rows))
    affordable_per_device = budget_per_device // (tile_rows * row_bytes)
    streamed_per_device = resources.pass_threads(dtype) // devices  # one for each of its threads
    kept_per_device = max(affordable_per_device - streamed_per_device, 0)
    return Cut(tile_rows, tiles=1, kept_slabs=kept_per_device * devices)


def _streamed_bytes(budget_per_device: int, dtype: np.dtype, resources: Resources) -> int:
    """The size to aim at for a dense slab, if the table does not fit."""
    smaller_than_usual = resources.sizes(dtype).slab_bytes // STREAMED_SLAB_DIVISOR
    one_threads_share = budget_per_device // (STREAMING_BUDGET_DIVISOR * resources.threads)
    return min(smaller_than_usual, one_threads_share)


def _even_share(rows: int, most_rows: int) -> int:
    """The rows in each of the fewest equal pieces that have at most `most_rows`."""
    pieces = divided_up(rows, most_rows)
    return divided_up(rows, pieces)


def _rounded_tile_rows(rows: int) -> int:
    return rounded_up(max(rows, FEWEST_TILE_ROWS), significant_bits=TILE_ROWS_BITS)

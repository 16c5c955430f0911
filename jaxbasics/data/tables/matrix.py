"""Lay the columns' features side by side, as a dense or a sparse matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.data.tables.table import Table

if TYPE_CHECKING:  # SciPy is slow to import, and most tables are dense
    from scipy.sparse import csr_array

_BLOCK_ROWS = 4096


class OneHot(NamedTuple):
    codes: Int[np.ndarray, " rows"]  # the feature that is 1, or -1 for none
    width: int


class Entries(NamedTuple):
    """The values that are not zero."""

    rows: Int[np.ndarray, " entries"]
    features: Int[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"]
    width: int


Block: TypeAlias = np.ndarray | OneHot | Entries  # an array is one feature


def dense_matrix(table: Table, blocks: list[Block]) -> Float[np.ndarray, "rows features"]:
    *starts, width = _starts(blocks)
    x = np.zeros((len(table), width))

    def fill(top: int) -> None:
        # These rows stay in the cache while their columns are written one by one.
        span = slice(top, top + _BLOCK_ROWS)
        for block, start in zip(blocks, starts, strict=True):
            if isinstance(block, np.ndarray):
                x[span, start] = block[span]
            elif isinstance(block, OneHot):
                rows = top + np.flatnonzero(block.codes[span] >= 0)
                x[rows, start + block.codes[rows]] = 1

    table.map(fill, range(0, len(table), _BLOCK_ROWS))
    for block, start in zip(blocks, starts, strict=True):
        if isinstance(block, Entries):
            x[block.rows, start + block.features] = block.values
    return x


def sparse_matrix(table: Table, blocks: list[Block]) -> csr_array:
    from scipy.sparse import csr_array

    *starts, width = _starts(blocks)
    parts = list(map(_entries, blocks))
    index = np.int32 if max(len(table), width) < 2**31 else np.int64
    rows = np.concatenate([part.rows for part in parts], dtype=index)
    shifted = [part.features + start for part, start in zip(parts, starts, strict=True)]
    values = np.concatenate([part.values for part in parts], dtype=float)
    return csr_array((values, (rows, np.concatenate(shifted, dtype=index))), (len(table), width))


def _entries(block: Block) -> Entries:
    if isinstance(block, np.ndarray):
        rows = np.flatnonzero(block)  # NaN too
        return Entries(rows, np.zeros_like(rows), block[rows], 1)
    if isinstance(block, OneHot):
        rows = np.flatnonzero(block.codes >= 0)
        return Entries(rows, block.codes[rows], np.ones(len(rows)), block.width)
    return block


def _starts(blocks: list[Block]) -> list[int]:
    """Each block's first feature, and then the width of them all."""
    return np.cumsum([0, *(getattr(block, "width", 1) for block in blocks)]).tolist()

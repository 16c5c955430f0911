"""Where a sparse table's values lie: which columns are well filled, and which are a category.

A frame's numbers and its categories' dummies arrive side by side in one CSR array, as they do from
scikit-learn's `OneHotEncoder`. Both are recognised by their pattern, and so need no schema.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import sparse

# A stored value costs a product about as much as 16 cells of a dense column do.
DENSE_SHARE = 1 / 16
FEWEST_LEVELS = 128  # of a category; with fewer, the whole Gram matrix is cheap
LEAST_COVERAGE = 0.5  # the share of the rows that have one of the category's levels
MOST_CATEGORIES = 8  # sparse values in an average row; a table with more is ruled by none of them
MOST_DENSE = 256  # columns beside a category; the Hessian's cost grows with their square

ColumnMask = Bool[np.ndarray, " features"]


class Sparsity(NamedTuple):
    is_dense: ColumnMask  # filled in so many rows that it is best stored whole
    is_level: ColumnMask  # the other dummies of the largest category, if the table has one
    is_arrow: bool  # whether every column that has values is one of those two kinds
    longest_row: int  # in values outside the dense columns, where a blank takes one value too
    mean_row: float

    @property
    def has_category(self) -> bool:
        return bool(self.is_level.any())

    def with_dense(self, more: ColumnMask) -> "Sparsity":
        return self._replace(is_dense=self.is_dense | more, is_level=self.is_level & ~more)


def sparsity_of(x: sparse.csr_array) -> Sparsity:
    x = x if x.has_sorted_indices else x.sorted_indices()
    rows, features = x.shape
    filled = np.bincount(x.indices, minlength=features)
    is_dense = filled >= DENSE_SHARE * rows

    in_sparse_column = ~is_dense[x.indices]
    row = np.repeat(np.arange(rows, dtype=x.indptr.dtype), np.diff(x.indptr))
    sparse_row = row[in_sparse_column]
    row_lengths = np.bincount(sparse_row, minlength=rows)

    is_sparse = ~is_dense & (filled > 0)
    is_level = np.zeros(features, bool)
    if len(sparse_row) <= MOST_CATEGORIES * rows and is_dense.sum() <= MOST_DENSE:
        run = _longest_exclusive_run(sparse_row, x.indices[in_sparse_column], is_sparse)
        has_many_levels = np.count_nonzero(is_sparse[run]) >= FEWEST_LEVELS
        if has_many_levels and filled[run].sum() >= LEAST_COVERAGE * rows:
            is_level[run] = is_sparse[run]
    return Sparsity(
        is_dense=is_dense,
        is_level=is_level,
        is_arrow=np.array_equal(is_level, is_sparse),
        longest_row=int(row_lengths.max()),
        mean_row=float(row_lengths.mean()),
    )


def _longest_exclusive_run(
    row: Int[np.ndarray, " values"], column: Int[np.ndarray, " values"], counts: ColumnMask
) -> slice:
    """Adjacent columns of which no row fills two, with as many as possible that count.

    The values are in order of their rows, and then of their columns.
    """
    features = len(counts)
    shares_row = row[:-1] == row[1:]
    next_clash = np.full(features, features, column.dtype)
    np.minimum.at(next_clash, column[:-1][shares_row], column[1:][shares_row])
    # A run from each column ends at the first clash of any of its members.
    stops = np.minimum.accumulate(next_clash[::-1])[::-1]
    counted_before = np.append(0, counts.cumsum())
    start = int(np.argmax(counted_before[stops] - counted_before[:-1]))
    return slice(start, int(stops[start]))

"""An `Imputer` and a `StandardScaler`, learned from the columns' moments and applied to each tile.

So they need no copy of the table and no program, and a sparse table stays sparse.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.core.estimator import Params
from jaxbasics.engine.design import Design
from jaxbasics.engine.resources import Resources
from jaxbasics.engine.sparse_design import SparseDesign
from jaxbasics.features.imputer import Filling, Imputer
from jaxbasics.features.scalers import Scaling, StandardScaler
from jaxbasics.runtime.precision import typical_row

Column = Float[np.ndarray, " features"]
Index = Int[np.ndarray, " rows"]

SAMPLED_ROWS = 15


class Columns(NamedTuple):
    """The design is (x - origin) · multiplier, and the steps' features are that less `shift`.

    The intercept absorbs any origin. The median keeps the most digits, whatever the outliers.
    """

    median: Column
    origin: Column
    multiplier: Column
    shift: Column
    fill: Column | None
    intercept: bool
    params: tuple[Params, ...]  # of the steps

    def design(
        self, x: Any, index: Index, dtype: Any, tile_rows: int, resources: Resources
    ) -> Design:
        if sparse.issparse(x):
            rows = _centred(x[index], self.median)
            if self.fill is not None:
                rows.data = np.where(
                    np.isnan(rows.data), (self.fill - self.median)[rows.indices], rows.data
                )
            rows.data = (rows.data * self.multiplier[rows.indices]).astype(dtype, copy=False)
            rest = (self.origin - self.median) * self.multiplier
            return SparseDesign(rows, rest, self.intercept, tile_rows, resources)

        shape = (len(index), x.shape[1] + 1)
        kept = shape[0] * shape[1] * np.dtype(dtype).itemsize <= resources.memory

        def read(span: slice) -> np.ndarray:
            block = _centred(x[index[span]], self.origin)
            if self.fill is not None:
                np.copyto(block, self.fill - self.origin, where=np.isnan(block))
            tile = np.empty((len(block), shape[1]), dtype)
            if kept:  # by columns, with a stride that is no power of two, products are faster
                tile = np.empty((shape[1], len(block) + 16), dtype)[:, : len(block)].T
            np.multiply(block, self.multiplier, out=tile[:, :-1])
            tile[:, -1] = self.intercept
            return tile

        return Design(read, shape, dtype, tile_rows, resources)


def learn_columns(
    steps: tuple[Any, ...],
    intercept: bool,
    x: Any,
    index: Index,
    weight: np.ndarray,
    resources: Resources,
) -> Columns:
    imputes = any(isinstance(step, Imputer) for step in steps)
    scaler = next((step for step in steps if isinstance(step, StandardScaler)), None)
    median = typical_row(resources.placement.pool(_median(x, index, weight)))
    zeros, ones = np.zeros_like(median), np.ones_like(median)
    if not (steps or sparse.issparse(x)):
        origin = median * intercept
        return Columns(median, origin, ones, -origin, None, intercept, ())

    mass, binary = resources.total([weight.sum()]), bool(scaler and scaler.skip_binary)
    size = len(index) if sparse.issparse(x) else max(2**17 // x.shape[1], 64)

    def sums(tile: int) -> list[Column]:
        span = slice(tile * size, (tile + 1) * size)
        block, own = x[index[span]], weight[span]
        odd = own @ _each(block, lambda v: (v != 0) & (v != 1) & (v == v)) if binary else ones
        block = _centred(block, median)
        blank = own @ _each(block, np.isnan) if imputes else zeros
        seen = _count(block) if imputes else ones
        block = _each(block, lambda v: np.where(np.isnan(v), 0, v)) if imputes else block
        return [own @ block, own @ _each(block, np.square), blank, seen, odd]

    first, second, blank, seen, odd = resources.total(
        resources.over_tiles(sums, -(-len(index) // size))
    )
    observed = (seen > 0).astype(float)
    gap = np.divide(first, mass - blank, out=zeros.copy(), where=mass > blank)
    mean, offset, scale = (median + gap) * observed, zeros, ones
    params: list[Params] = [Filling(mean, observed)] * imputes  # type: ignore[arg-type]
    if scaler:
        variance = np.maximum(second - first * gap, 0) / mass
        skipped = scaler._skipped(len(mean)) | ((odd == 0) & ((blank == 0) | np.isin(mean, (0, 1))))
        offset, scale = (
            np.where(skipped, 0, mean),
            np.sqrt(np.where(skipped | (variance == 0), 1, variance)),
        )
        params.append(Scaling(offset, scale))  # type: ignore[arg-type]
    origin = offset if not intercept else mean if sparse.issparse(x) else median
    multiplier = observed / scale
    shift = (offset - origin) * multiplier
    return Columns(
        median, origin, multiplier, shift, mean if imputes else None, intercept, tuple(params)
    )


def _median(x: Any, index: Index, weight: np.ndarray) -> Column:
    """Of a few rows, drawn by weight. It is always one of the column's own values."""
    mass = weight.cumsum()
    sample = x[index[mass.searchsorted((np.arange(SAMPLED_ROWS) + 0.5) / SAMPLED_ROWS * mass[-1])]]
    median, wanted = np.zeros(x.shape[1]), np.ones(x.shape[1], bool)
    if sparse.issparse(x):
        wanted = 2 * np.bincount(sample.indices, minlength=x.shape[1]) > SAMPLED_ROWS
        sample = sample[:, wanted].toarray()
    median[wanted] = typical_row(sample)
    for column in np.flatnonzero(np.isnan(median)):  # blank in every sampled row
        values = x[:, [column]][index]
        median[column] = np.fmax.reduce(values.toarray() if sparse.issparse(x) else values)[0]
    return np.nan_to_num(median)


def _centred(block: Any, origin: Column) -> Any:
    """A block that is the caller's own, less an origin. A sparse block's is nearly all zeros."""
    block = block.astype(float, copy=False)
    if not sparse.issparse(block):
        return np.subtract(block, origin, out=block)
    if not origin.any():
        return block
    return block - sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(origin[None])


def _each(block: Any, function: Callable) -> Any:
    """A function of each cell, which must be zero at zero."""
    if not sparse.issparse(block):
        return function(block)
    return sparse.csr_array((function(block.data), block.indices, block.indptr), block.shape)


def _count(block: Any) -> Column:
    """Of the cells that are not blank."""
    return block.shape[0] - np.ones(block.shape[0]) @ _each(block, np.isnan)

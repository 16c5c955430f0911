"""A shortcut for least squares: replace each fold by a few rows with its mean and covariance.

Ridge, the lasso and the standard scaler cannot tell the difference, and nor can the squared error.
One pass over the data serves every fold, since a training set is the other folds' held-out rows.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpstrf

from jaxbasics import metrics
from jaxbasics.engine.design import Design
from jaxbasics.engine.fold import Table
from jaxbasics.engine.resources import Resources
from jaxbasics.runtime.precision import resolve_dtype

QUADRATIC_METRICS = {metrics.mse, metrics.rmse, metrics.r2}


class Moments(NamedTuple):
    """Of the features and the targets, side by side."""

    mass: float
    mean: Float[np.ndarray, " columns"]
    scatter: Float[np.ndarray, "columns columns"]


def held_out_moments(
    table: Table, weight: Float[np.ndarray, " rows"], resources: Resources
) -> Moments:
    rows, features = np.flatnonzero(weight), table.x.shape[1]
    y, dtype = table.y[:, 0].T, resolve_dtype(None, np.float64)
    # Measured from one of the rows, a constant column is exactly zero and a distant one is near.
    first = weight.argmax()
    origin = resources.agreed(np.r_[table.x[first], y[first]].astype(float))

    def read(span: slice) -> np.ndarray:
        own = rows[span]
        tile = np.empty((len(own), len(origin) + 1), dtype)
        np.subtract(table.x[own], origin[:features], out=tile[:, :features])
        tile[:, features:-1], tile[:, -1] = y[own] - origin[features:], 1
        return tile

    shape, once = (len(rows), len(origin) + 1), dataclasses.replace(resources, memory=0)
    size = resources.tile_rows(len(rows), 16 * shape[1])  # small enough to stay in the cache
    products = Design(read, shape, dtype, size, once).gram(weight[rows]).astype(float)
    mass, total = products[-1, -1], products[-1, :-1]
    return Moments(mass, origin + total / mass, products[:-1, :-1] - np.outer(total, total / mass))


def stand_ins(held_out: list[Moments], fold: int, features: int) -> Table:
    """Merging the other folds, and not subtracting this one, lets no huge held-out row cancel."""
    training = functools.reduce(_merge, held_out[:fold] + held_out[fold + 1 :])
    rows = np.concatenate([_rows_like(training), _rows_like(held_out[fold])])
    share = (np.arange(len(rows)) < len(rows) // 2) * 2 / len(rows)
    weights = training.mass * share, held_out[fold].mass * share[::-1]
    return Table(rows[:, :features], rows[:, features:].T[:, None], *weights)


def _merge(a: Moments, b: Moments) -> Moments:
    mass, gap = a.mass + b.mass, b.mean - a.mean
    between = np.outer(gap, gap * (a.mass * b.mass / mass))
    return Moments(mass, a.mean + gap * (b.mass / mass), a.scatter + b.scatter + between)


def _rows_like(moments: Moments) -> Float[np.ndarray, "2*columns columns"]:
    """The mean, plus and minus each row of a square root of the covariance."""
    spread = np.sqrt(np.maximum(np.diag(moments.scatter), 0))
    unit = np.where(spread > 0, spread, 1)
    # Cholesky with pivoting, which stops where the remaining columns depend on the earlier ones.
    factor, pivots, rank, _ = dpstrf(moments.scatter / np.outer(unit, unit))
    factor[rank:] = 0
    root = np.triu(factor)[:, np.argsort(pivots)] * (spread * np.sqrt(len(unit) / moments.mass))
    return moments.mean + np.concatenate([root, -root])

"""A shortcut for least squares: replace each fold by a few rows with its mean and covariance.

Ridge, the lasso and the standard scaler cannot tell the difference, and nor can the squared error.
One pass over the data serves every fold, since a training set is the other folds' held-out rows.
It runs in NumPy, in float64 whatever the device has: moments square the condition number.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpstrf

from jaxbasics import metrics
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear.regression import LinearRegression
from jaxbasics.runtime.placement import Placement
from jaxbasics.search.program import Picks
from jaxbasics.search.sources import Source, place_table
from jaxbasics.solvers.auto import AutoSolver

QUADRATIC_METRICS = {metrics.mse, metrics.rmse, metrics.r2}
BLOCK_ROWS = 1024  # few enough to stay in the cache between the gather and the product


class Moments(NamedTuple):
    """Of the features and the targets, side by side."""

    mass: float
    mean: Float[np.ndarray, " columns"]
    scatter: Float[np.ndarray, "columns columns"]


def applies(models: list[Estimator], data: Dataset, folds: Folds) -> bool:
    """Whether the shortcut is exact for these models and folds, and worth taking."""
    steps = [step for model in models for step in steps_of(model)]
    if not all(type(step) in (StandardScaler, LinearRegression) for step in steps):
        return False
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(models)) or not all(
        model.task == "regression" and isinstance(steps_of(model)[-1].solver, AutoSolver)  # type: ignore[attr-defined]
        for model in models
    ):
        return False
    train, test = map(np.asarray, folds)
    plenty = len(data.x) > max(len(test), 8) * data.x.shape[1]
    return plenty and np.array_equal(train + test, np.broadcast_to(test.sum(0), test.shape))


def stand_ins(
    data: Dataset, folds: Folds, dtype: np.dtype, placement: Placement, each: Callable
) -> tuple[Source, Source]:
    """The training and held-out stand-ins of every fold. `each` is a parallel `map`."""
    local = list(each(functools.partial(_measure, data), np.asarray(folds.test)))
    pooled = [list(map(Moments, *map(placement.pool, moments))) for moments in local]
    held_out = [functools.reduce(_merge, parts) for parts in pooled]
    # Merging the others, rather than subtracting from the total, lets no held-out giant cancel.
    before = _running(held_out)
    after = _running(held_out[::-1])[::-1]
    training = list(map(_merge, before[:-1], after[1:]))

    def source(moments: list[Moments]) -> Source:
        rows = np.stack(list(each(_rows_like, moments))).astype(dtype)
        count, size, _ = rows.shape
        x, y = np.split(rows.reshape(count * size, -1), [data.x.shape[1]], axis=1)
        index = np.arange(count * size, dtype=np.int32).reshape(count, 1, size)
        weight = np.repeat([part.mass / size for part in moments], size).reshape(index.shape)
        table = place_table(x, y.reshape(-1, *np.asarray(data.y).shape[1:]), Placement())
        return Source(table, Picks(index, weight.astype(dtype)), Placement())  # type: ignore[arg-type]

    return source(training), source(held_out)


def _measure(data: Dataset, share: Float[np.ndarray, " rows"]) -> Moments:
    weight = data.weight * share
    rows = np.flatnonzero(weight != 0)
    y = np.reshape(data.y, (len(weight), -1))  # type: ignore[arg-type]
    # Measured from one of the rows, a constant column is exactly zero and a distant one is near.
    origin = np.r_[data.x[rows[0]], y[rows[0]], 0]
    products = np.zeros((len(origin), len(origin)))
    for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
        z = np.concatenate([data.x[block], y[block], np.ones((len(block), 1))], axis=1)
        z -= origin
        if (weight[block] != 1).any():
            z *= np.sqrt(weight[block])[:, None]
        products += z.T @ z
    mass, total = products[-1, -1], products[-1, :-1]
    return Moments(
        mass, origin[:-1] + total / mass, products[:-1, :-1] - np.outer(total, total / mass)
    )


def _merge(a: Moments, b: Moments) -> Moments:
    if not (a.mass and b.mass):
        return a if a.mass else b
    mass, gap = a.mass + b.mass, b.mean - a.mean
    between = np.outer(gap, gap * (a.mass * b.mass / mass))
    return Moments(mass, a.mean + gap * (b.mass / mass), a.scatter + b.scatter + between)


def _running(parts: list[Moments]) -> list[Moments]:
    """The moments of none of the parts, of the first, of the first two, and so on."""
    merged = [parts[0]._replace(mass=0)]
    for part in parts:
        merged.append(_merge(merged[-1], part))
    return merged


def _rows_like(moments: Moments) -> Float[np.ndarray, "2*columns columns"]:
    """The mean, plus and minus each row of a square root of the covariance."""
    spread = np.sqrt(np.maximum(np.diag(moments.scatter), 0))
    unit = np.where(spread > 0, spread, 1)
    # Cholesky with pivoting, which stops where the remaining columns depend on the earlier ones.
    factor, pivots, rank, _ = dpstrf(moments.scatter / np.outer(unit, unit))
    factor[rank:] = 0
    root = np.triu(factor)[:, np.argsort(pivots)] * (spread * np.sqrt(len(unit) / moments.mass))
    return moments.mean + np.concatenate([root, -root])

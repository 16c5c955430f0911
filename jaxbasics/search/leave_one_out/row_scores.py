"""A metric of all rows as *pseudo-values*, one for each row.

Their mean is the metric, and their standard error is its own, so they can stand wherever the folds'
scores would. Each is the metric plus the row's influence on it, by the delta method where that has
a simple form, and otherwise by the jackknife of `pooling.py`.
"""

import numpy as np
from jaxtyping import Float

from jaxbasics.metrics import Metric, r2, rmse
from jaxbasics.search.pooling import HeldOut, pooled

ByRow = Float[np.ndarray, "... rows"]
Weight = Float[np.ndarray, " rows"]


def of_weighted_mean(scores: ByRow, weight: Weight) -> ByRow:
    """Each row's distance from the mean is stretched by its weight. Equal ones change nothing."""
    if np.ptp(weight) == 0:
        return scores
    mean = np.average(scores, axis=-1, weights=weight, keepdims=True)
    return mean + (scores - mean) * (weight / weight.mean())


def of_metric(
    metric: Metric,
    outputs: Float[np.ndarray, "candidates rows *targets"],
    y: Float[np.ndarray, "rows *targets"],
    weight: Weight,
) -> Float[np.ndarray, "candidates rows"]:
    """For a metric that is not a mean of rows."""
    if metric not in (rmse, r2):
        return pooled(metric, outputs, HeldOut(np.arange(len(y)), y, weight, None))
    errors = (outputs - y).reshape(len(outputs), len(y), -1).mT
    squares = of_weighted_mean(errors**2, weight)
    if metric is rmse:
        return _of_root(squares.mean(1))
    return _of_r2(squares, y.reshape(len(y), -1).T, weight).mean(1)


def _of_root(squares: ByRow) -> ByRow:
    mean = squares.mean(-1, keepdims=True)
    root = np.sqrt(mean)
    return root + (squares - mean) / np.where(root > 0, 2 * root, 1)


def _of_r2(squares: ByRow, y: Float[np.ndarray, "targets rows"], weight: Weight) -> ByRow:
    """One less the ratio of two means. It is NaN for a target that is constant."""
    shifted = y - y[:, :1]  # a constant target becomes exact zeros
    centred = shifted - np.average(shifted, axis=-1, weights=weight, keepdims=True)
    spread = of_weighted_mean(centred**2, weight)
    variance = spread.mean(-1, keepdims=True)
    variance[variance == 0] = np.nan
    unexplained = squares.mean(-1, keepdims=True) / variance
    return 1 - unexplained - (squares - unexplained * spread) / variance

"""The default delta of the family "huber", in the units of the target.

Delta is the residual at which Huber's loss turns from quadratic to linear. It is set from the size
of a linear model's residuals, measured so that neither outliers nor a steep slope can inflate it.
"""

import dataclasses
import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.data.checks import FitWarning
from jaxbasics.data.dataset import Dataset
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear.families import HuberRegression, QuantileRegression
from jaxbasics.results.explanation.correlation import Correlations
from jaxbasics.verbs.contest.families import Family
from jaxbasics.verbs.fit import fit

Column = Float[np.ndarray, " rows"]

HUBER_DEVIATIONS = 1.345  # on normal errors, this delta is 95% as efficient as least squares
MAD_TO_DEVIATION = 1.4826  # normal errors' standard deviation over their median absolute deviation
# These two are enough for a scale of two digits, and quick to fit.
MOST_ROWS = 5000
MOST_FEATURES = 500
# These three are multiples of the targets' own median absolute deviation.
LARGEST_TARGET = 1e4  # a median fit sees only which side a target lies on, so it can be clipped
ROUNDING = 1e-8  # a smaller residual is the solver's rounding
SCALE_IF_EXACT = 0.01


def with_huber_delta(family: Family, dataset: Dataset) -> Family:
    """The family, with a delta fixed if it is a Huber regression and the user gave none."""
    is_huber = isinstance(steps_of(family.model)[-1], HuberRegression)
    if not is_huber or "delta" in family.fixed or "delta" in family.grid:
        return family
    y = np.asarray(dataset.y)
    if dataset.offset is not None:
        y = y - dataset.offset
    scale = _residual_scale(dataset.x, y, dataset.weight)
    delta = float(f"{HUBER_DEVIATIONS * scale:.2g}")  # two significant digits
    return dataclasses.replace(
        family, model=family.model.replace(delta=delta), fixed=family.fixed | {"delta": delta}
    )


def _residual_scale(x: Any, y: Column, weight: Column) -> float:
    """A robust standard deviation of the residuals: the normalised MAD about a median regression.

    That fit needs no scale of its own. It passes through as many rows as it has coefficients,
    so those residuals are left out. If most rows lie on it exactly, as when most targets are
    zero, the scale is a small share of the targets' own.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))[:MOST_ROWS]
    x = x[rows]
    y = y[rows]
    weight = weight[rows] / weight[rows].mean()

    y = y - _median(y, weight)
    off_median = y != 0
    if not off_median.any():  # the target is constant, so any scale will do
        return 1.0
    target_mad = _median(np.abs(y[off_median]), weight[off_median])
    y = np.clip(y / target_mad, -LARGEST_TARGET, LARGEST_TARGET)

    x = _strongest_features(x, y, weight)
    median_regression = Pipeline(StandardScaler(), QuantileRegression())
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # a rough fit will do
        errors = np.abs(y - fit(median_regression, x, y, weight=weight).predict(x))

    interpolated = min(x.shape[1] + 1, len(y) - 1)
    others = np.argsort(errors)[interpolated:]
    residual_mad = _median(errors[others], weight[others])
    if residual_mad > ROUNDING:
        return target_mad * (MAD_TO_DEVIATION * residual_mad)
    return target_mad * SCALE_IF_EXACT


def _strongest_features(x: Any, y: Column, weight: Column) -> Float[np.ndarray, "rows features"]:
    """The features that correlate most with the sign of y, as a dense table.

    They are so few that half of the rows keep a residual.
    """
    correlations = Correlations(x, weight)
    strength = np.abs(correlations.with_values(np.sign(y)))
    most = min(len(y) // 2, MOST_FEATURES)
    chosen = np.argsort(-strength, kind="stable")[:most]
    return np.column_stack([correlations.feature(j) for j in chosen])


def _median(values: Column, weight: Column) -> float:
    return float(np.quantile(values, 0.5, weights=weight, method="inverted_cdf"))

"""The size of a linear model's errors, in a way that neither outliers nor the slope can inflate."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.data.checks import FitWarning
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear.families import QuantileRegression
from jaxbasics.results.explanation.correlation import Correlations
from jaxbasics.verbs.fit import fit

Column = Float[np.ndarray, " rows"]

MAD_TO_DEVIATION = 1.4826  # for normal errors
# These two are enough for a scale of two digits, and quick to fit.
MOST_ROWS = 5000
MOST_FEATURES = 500
# These three are multiples of the targets' own median deviation.
WILD = 1e4  # a median fit sees only which side such a target lies on, so it can be moved in
EXACT = 1e-8  # a smaller residual is the solver's rounding
SCALE_IF_EXACT = 0.01


def residual_scale(x: Any, y: Column, weight: Column) -> float:
    """A robust standard deviation of the residuals: the normalised MAD about a median regression.

    That fit needs no scale of its own. It passes through as many rows as it has coefficients,
    so those residuals are left out. If most rows lie on it exactly, as when most targets are
    zero, the scale is a small share of the targets' own.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))[:MOST_ROWS]
    x, y, weight = x[rows], y[rows], weight[rows] / weight[rows].mean()
    y = y - _median(y, weight)
    if not y.any():
        return 1.0
    spread = _median(np.abs(y[y != 0]), weight[y != 0])
    y = np.clip(y / spread, -WILD, WILD)

    x = _strongest_features(x, y, weight)
    model = Pipeline(StandardScaler(), QuantileRegression())
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # a rough fit will do
        errors = np.abs(y - fit(model, x, y, weight=weight).predict(x))
    free = np.argsort(errors)[min(x.shape[1] + 1, len(y) - 1) :]
    typical = _median(errors[free], weight[free])
    return spread * (MAD_TO_DEVIATION * typical if typical > EXACT else SCALE_IF_EXACT)


def _strongest_features(x: Any, y: Column, weight: Column) -> Float[np.ndarray, "rows features"]:
    """As a dense table, and so few that half of the rows keep a residual."""
    table = Correlations(x, weight)
    strength = np.abs(table.with_values(np.sign(y)))
    chosen = np.argsort(-strength, kind="stable")[: min(len(y) // 2, MOST_FEATURES)]
    return np.column_stack([table.feature(j) for j in chosen])


def _median(values: Column, weight: Column) -> float:
    return float(np.quantile(values, 0.5, weights=weight, method="inverted_cdf"))

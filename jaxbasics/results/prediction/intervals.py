"""Prediction intervals from out-of-fold residuals, as in conformal prediction.

If a new row's residual is like the n held-out ones, it is equally likely to take any of n + 1
places among them. So it lies above the ⌈(1 - tail) · (n + 1)⌉-th smallest with a chance of at most
`tail`, and likewise below. Under a log link the errors grow with the mean, so each residual is
first divided by the family's standard deviation, mean^(power / 2).
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.estimator import Estimator
from jaxbasics.features.pipeline import steps_of
from jaxbasics.storage.learned import Learned

Values = Float[np.ndarray, "rows *targets"]

# The quantiles are kept for the levels 0.999, 0.998, and so on down to 0.
LEVELS = 1000
TAILS = np.arange(1, LEVELS + 1) / (2 * LEVELS)
ROUNDING = 1e-9  # keeps a share that is a whole number of steps from rounding to the next
FACT = "residual_quantiles"  # (2, LEVELS, *targets): the lower ones, then the upper


def residual_facts(
    model: Estimator,
    actual: Values,
    predicted: Values,
    weight: Float[np.ndarray, " rows"],
    rows: Int[np.ndarray, " rows"],
) -> dict[str, np.ndarray]:
    """What a model keeps for its intervals. A row that several folds held out repeats in `rows`."""
    with np.errstate(all="ignore"):
        residuals = np.where(
            actual == predicted, 0, (actual - predicted) / _spread(model, predicted)
        )
    # Kish's effective number of rows: uneven weights leave a quantile resting on fewer.
    by_row = np.bincount(rows, weight / weight.max())
    count = by_row.sum() ** 2 / (by_row**2).sum()
    lower = -_upper_quantiles(-residuals, weight, count)
    return {FACT: np.array([lower, _upper_quantiles(residuals, weight, count)])}


def has_intervals(fitted: Learned) -> bool:
    return FACT in fitted.facts


def read_quantiles(fitted: Learned, level: float) -> Float[np.ndarray, "2 *targets"]:
    """The residuals' two quantiles, for the nearest level that was kept and is no lower."""
    if not has_intervals(fitted):
        raise ValueError(
            "This model has no prediction intervals, which come from a sweep's out-of-fold "
            "errors. Use jb.sweep(...).with_intervals() in place of its fitted."
        )
    if not 0 < level < 1:
        raise ValueError(f"level is {level}. Give a share between 0 and 1, such as 0.9.")
    quantiles = fitted.facts[FACT]
    is_bounded = np.isfinite(quantiles).reshape(2, LEVELS, -1).all((0, 2))
    unbounded = int(np.count_nonzero(~is_bounded))
    place = int((1 - level) * LEVELS + ROUNDING) - 1
    if place < unbounded:
        highest = max(LEVELS - 1 - unbounded, 0) / LEVELS
        raise ValueError(
            f"level is {level}, but this model's held-out rows support at most {highest:g}. "
            + ("Ask for less, or sweep more rows." if unbounded else "Ask for less.")
        )
    return quantiles[:, place]


def interval_around(
    model: Estimator, predicted: Values, quantiles: Float[np.ndarray, "2 *targets"]
) -> tuple[Values, Values]:
    spread = _spread(model, predicted)
    low, high = (predicted + quantile * spread for quantile in quantiles)
    if model._traits.log_link:  # such a target is never negative
        return np.maximum(low, 0), np.maximum(high, 0)
    return low, high


def _spread(model: Estimator, predicted: Values) -> Any:
    last: Any = steps_of(model)[-1]
    if not model._traits.log_link:
        return 1.0
    return predicted ** (float(last._loss.variance_power) / 2)


def _upper_quantiles(
    residuals: Values, weight: Float[np.ndarray, " rows"], count: float
) -> Float[np.ndarray, "levels *targets"]:
    """Infinite where the rows are too few for the tail, or too many predictions overflowed."""
    shares = (1 - TAILS) * (count + 1) / count - ROUNDING
    residuals = np.where(np.isnan(residuals), np.inf, residuals)
    found = np.quantile(residuals, shares.clip(max=1), 0, weights=weight, method="inverted_cdf")
    found[shares > 1] = np.inf
    return found

"""Whether a target looks like a count or a cost."""

import numpy as np
from jaxtyping import Float

SKEWED = 0.5  # where statisticians begin to call a distribution moderately skewed


def is_skewed_amount(y: Float[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"]) -> bool:
    """Whether the target is never negative, and skewed to the right, as prices and counts are."""
    centred = (y - np.average(y, weights=weight)) / (np.ptp(y) or 1)
    variance = np.average(centred**2, weights=weight)
    third_moment = np.average(centred**3, weights=weight)
    # The skewness is third_moment / variance**1.5, but the variance may be zero.
    return bool(y.min() >= 0 and third_moment > SKEWED * variance**1.5)

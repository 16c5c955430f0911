"""A swept penalty for each feature as one number: its multiple of a common pattern."""

from typing import Any

import numpy as np
from jaxtyping import Float

Pattern = Float[np.ndarray, "*features"]


def common_pattern(swept: list[Any], best: Any, own: Any) -> Pattern:
    """What the winner's value is a multiple of. For a number, that is 1.

    For an array it is the model's `own` if that fits, and otherwise has a largest entry of 1.
    """
    values = [value for value in swept if value is not None]
    pattern = np.asarray(best if np.any(best) else max(values, key=np.sum), float)
    if not (pattern.ndim and pattern.any()):
        return np.ones(())
    if np.ndim(own) and multiple_of(own, pattern):
        return own
    return pattern / pattern.max()


def multiple_of(value: Any, pattern: Pattern) -> float | None:
    """None if the value is no multiple of the pattern."""
    if value is None or (np.ndim(value) and pattern.ndim and np.shape(value) != pattern.shape):
        return None
    multiple = float(np.max(value) / pattern.max())
    return multiple if np.allclose(value, multiple * pattern, rtol=1e-6, atol=0) else None

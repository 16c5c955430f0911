"""Where the host's solvers start: at the null model, or on a polynomial through earlier optima."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float


def null_theta(
    intercept: Float[np.ndarray, "*fits outputs"], width: int, dtype: Any = float
) -> Float[np.ndarray, "*fits outputs width"]:
    """The theta that has these intercepts, and coefficients of zero."""
    theta = np.zeros((*intercept.shape, width), dtype)
    theta[..., -1] = intercept
    return theta


def lagrange_weights(
    position: Float[np.ndarray, " points"],
    known: Float[np.ndarray, " known"],
    is_node: Bool[np.ndarray, "points known"],
) -> Float[np.ndarray, "points known"]:
    """The weights on some known values that give Lagrange's polynomial at each position.

    Each point's polynomial goes through its own nodes. Node i has the weight
    Π (position - known[j]) / (known[i] - known[j]), over the other nodes j.

    >>> lagrange_weights(np.array([2.0]), np.array([0.0, 1.0]), np.ones((1, 2), bool))
    array([[-1.,  2.]])
    """
    is_other = ~np.eye(len(known), dtype=bool)
    gaps = np.where(is_other, known[:, None] - known, 1)
    ratios = (position[:, None, None] - known) / gaps
    is_factor = is_node[:, None] & is_other
    return np.where(is_factor, ratios, 1).prod(-1) * is_node

"""Proofs that an unpenalised classifier has no optimum, because its classes can be separated."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbasics.numerics.arrays import Rows


def all_right(logits: Float[Array, "rows *classes"], rows: Rows) -> Bool[Array, ""]:
    """Complete separation: these logits classify every row, so doubling them does better still."""
    if rows.y.ndim == 1:
        right = (2 * rows.y - 1) * logits > 0
    else:
        right = (logits * rows.y).sum(1) > logits.max(1, where=rows.y == 0, initial=-jnp.inf)
    return (right | (rows.weight == 0)).all()


def separating_columns(rows: Rows, intercept: bool) -> Bool[Array, " features"]:
    """Quasi-complete separation: the columns on which a class meets the rest at one value at most.

    A dummy whose rows are all of one class is the usual case. Growing such a column's coefficient
    helps some rows and harms none. Without an intercept, the value must be zero.
    """

    def extent(among: Bool[Array, " rows"]) -> tuple[Array, Array]:
        where = (among & (rows.weight > 0))[:, None]
        low, high = (jnp.inf, -jnp.inf) if intercept else (0, 0)
        return rows.x.min(0, where=where, initial=low), rows.x.max(0, where=where, initial=high)

    def apart(y: Float[Array, " rows"]) -> Bool[Array, " features"]:
        (low, high), (rest_low, rest_high) = extent(y > 0), extent(y < 1)
        varies = jnp.minimum(low, rest_low) < jnp.maximum(high, rest_high)
        both_present = (low <= high) & (rest_low <= rest_high)
        return both_present & varies & ((high <= rest_low) | (rest_high <= low))

    return jax.lax.map(apart, rows.y.reshape(len(rows.y), -1).T).any(0)

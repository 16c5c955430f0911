"""Entropy and its relatives, along the last axis. The default base is e; base 2 gives bits."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxbasics.numerics.arrays import as_float, last_axis_sum

Distribution = Float[ArrayLike, "*batch outcomes"]


def cross_entropy(
    p: Distribution, q: Distribution, *, base: float = math.e
) -> Float[Array, "*batch"]:
    """-Σ p log q: the cost of coding draws from p with a code that was built for q.

    Args:
        p, q: probabilities, along the last axis.
        base: of the logarithm. The default gives nats, and 2 gives bits.

    Returns:
        One number for each pair of distributions.

    >>> float(cross_entropy([0.5, 0.5, 0], [0.25, 0.25, 0.5], base=2))
    2.0
    """
    p, q = _alike(p, q)
    # What never happens costs nothing. Mending q, not the product, keeps the gradient finite.
    return last_axis_sum(-jnp.log(jnp.where(p == 0, 1, q)) * p) / math.log(base)


def entropy(p: Distribution, *, base: float = math.e) -> Float[Array, "*batch"]:
    """-Σ p log p: the cost of the best code for p.

    Args:
        p: probabilities, along the last axis.
        base: of the logarithm. The default gives nats, and 2 gives bits.

    Returns:
        One number for each distribution.

    >>> float(entropy([0.5, 0.5, 0], base=2))
    1.0
    """
    return cross_entropy(p, p, base=base)


def kl_divergence(
    p: Distribution, q: Distribution, *, base: float = math.e
) -> Float[Array, "*batch"]:
    """Σ p log(p / q): what the wrong code costs over the best one.

    Args:
        p, q: probabilities, along the last axis.
        base: of the logarithm. The default gives nats, and 2 gives bits.

    Returns:
        One number for each pair of distributions.

    >>> float(kl_divergence([0.5, 0.5, 0], [0.25, 0.25, 0.5], base=2))
    1.0
    """
    p, q = _alike(p, q)
    return cross_entropy(p, q, base=base) - entropy(p, base=base)


def _alike(p: Distribution, q: Distribution) -> tuple[Array, Array]:
    """Both in one shape, and in the wider of their dtypes."""
    with jax.numpy_dtype_promotion("standard"):
        p, q = as_float(p), as_float(q)
        dtype = jnp.result_type(p, q)
    p, q = jnp.broadcast_arrays(p.astype(dtype), q.astype(dtype))
    return p, q

"""From scores to decisions and probabilities.

These functions may be layers of a half-precision network, so they compute in at least float32 and
return the float dtype that they were given.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxbasics.numerics.arrays import as_float, is_half


def unit_step(z: Float[ArrayLike, "*shape"]) -> Float[Array, "*shape"]:
    """1 from zero upward, else 0. Its gradient is zero, so descent can learn nothing from it.

    It acts on each entry of z, which may have any shape.

    >>> unit_step([-2.0, 0.0, 2.0]).tolist()
    [0.0, 1.0, 1.0]
    """
    scores = as_float(z)
    return _like(z, (scores >= 0).astype(scores.dtype))


def sigmoid(z: Float[ArrayLike, "*shape"]) -> Float[Array, "*shape"]:
    """1 / (1 + exp(-z)): a smooth step, from log odds to a probability.

    It acts on each entry of z, which may have any shape.

    >>> [round(p, 3) for p in sigmoid([-2.0, 0.0, 2.0]).tolist()]
    [0.119, 0.5, 0.881]
    """
    return _like(z, jax.lax.logistic(as_float(z)))


def odds(p: Float[ArrayLike, "*shape"]) -> Float[Array, "*shape"]:
    """p / (1 - p). Its logarithm undoes the sigmoid.

    It acts on each entry of the probabilities p, which may have any shape.

    >>> odds([0.0, 0.5, 0.75]).tolist()
    [0.0, 1.0, 3.0]
    """
    chance = as_float(p)
    return _like(p, chance / (1 - chance))


def softmax(z: Float[ArrayLike, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """exp(z) / sum(exp(z)) along the last axis: from the logits z to probabilities.

    >>> [round(p, 3) for p in softmax([1, 2, 3]).tolist()]
    [0.09, 0.245, 0.665]
    """
    scores = as_float(z)
    # Subtracting the largest score changes nothing, and exp can no longer overflow.
    powers = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    return _like(z, powers / powers.sum(-1, keepdims=True))


def probabilities(logits: Float[Array, "rows ..."]) -> Float[Array, "rows classes"]:
    """A column for each class, from one logit a row (two classes) or one for each class."""
    if logits.ndim == 1:
        return sigmoid(jnp.stack([-logits, logits], axis=1))
    return softmax(logits)


def _like(given: ArrayLike, result: Array) -> Array:
    """The result, back in half precision if that is what was given."""
    return result.astype(given.dtype) if hasattr(given, "dtype") and is_half(given) else result

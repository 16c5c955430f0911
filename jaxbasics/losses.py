"""Losses take `(logits, targets)` and return one value a row; `dice` returns one a set.

Two classes have one logit a row and 0/1 targets. More have a logit for each class, and targets
that are one-hot or whole class numbers. Logarithms are natural.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxbasics.numerics.activations import sigmoid, softmax
from jaxbasics.numerics.arrays import as_float, as_weight, matmul

__all__ = [
    "binary_cross_entropy",
    "dice",
    "focal",
    "hinge",
    "softmax_cross_entropy",
    "squared_error",
]


def squared_error(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the squared error, summed over a row's targets. Its gradient is the error itself."""
    logits, targets = aligned(logits, targets)
    return ((logits - targets) ** 2 / 2).sum(tuple(range(1, logits.ndim)))


def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """-y log σ(z) - (1 - y) log(1 - σ(z)), finite however large z is."""
    return _binary_cross_entropy(*aligned(logits, targets))


@jax.custom_jvp
def _binary_cross_entropy(z: Array, y: Array) -> Array:
    wrong = jnp.where(z > 0, 1 - y, y)
    return wrong * jnp.where(wrong == 0, 0, jnp.abs(z)) + jnp.log1p(jnp.exp(-jnp.abs(z)))


# The derivative is σ(z) - y. Saying so spares each gradient a logarithm, and the kink in |z|.
_binary_cross_entropy.defjvps(
    lambda dz, _, z, y: (sigmoid(z) - y) * dz,
    lambda dy, _, z, y: -z * dy,
)


def softmax_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """-Σ y log softmax(z). A logit of -inf rules its class out.

    >>> round(float(softmax_cross_entropy([1, 2, 3], 0)), 3)
    2.408
    """
    return _softmax_cross_entropy(*aligned(logits, one_hot(logits, targets)))


@jax.custom_jvp
def _softmax_cross_entropy(z: Array, y: Array) -> Array:
    # With y first, jaxlib 0.10.2 miscompiles the `vmap` of this over many logits.
    return -(jnp.where(y == 0, 0, jax.nn.log_softmax(z)) * y).sum(-1)


_softmax_cross_entropy.defjvps(
    lambda dz, _, z, y: ((softmax(z) * y.sum(-1, keepdims=True) - y) * dz).sum(-1),
    lambda dy, _, z, y: -(jax.nn.log_softmax(z) * dy).sum(-1),
)


def log_loss(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Whichever cross-entropy suits the logits' shape."""
    several = as_float(logits).ndim > 1
    return (softmax_cross_entropy if several else binary_cross_entropy)(logits, targets)


def focal(
    logits: ArrayLike, targets: ArrayLike, gamma: ArrayLike = 2.0, alpha: ArrayLike | None = None
) -> Float[Array, " rows"]:
    """(1 - p)^gamma · -log p, with p the true class's probability: easy rows count for less.

    With two classes, `alpha` weights class 1, and 1 - alpha class 0.
    """
    logits, targets = _class_aligned(logits, targets)
    if logits.ndim > 1:
        if alpha is not None:
            raise ValueError("alpha is for two classes. With more, weight the rows instead.")
        rivals = jax.nn.logsumexp(logits, axis=-1, where=targets == 0)
        margin = jnp.where(targets == 0, 0, logits).sum(-1) - rivals
    else:
        margin = (2 * targets - 1) * logits
    # In log space, because (1 - p)^gamma has an infinite slope at p = 1 when gamma < 1.
    log_doubt = -_binary_cross_entropy(margin, jnp.zeros_like(margin))
    damping = jnp.exp(jnp.asarray(gamma, logits.dtype) * log_doubt)
    loss = damping * _binary_cross_entropy(margin, jnp.ones_like(margin))
    if alpha is None:
        return loss
    return loss * jnp.where(targets == 1, alpha, 1 - alpha).astype(loss.dtype)


def hinge(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """max(0, 1 - margin). With more than two classes, summed over each class against the rest."""
    logits, targets = _class_aligned(logits, targets)
    return jax.nn.relu(1 - (2 * targets - 1) * logits).sum(tuple(range(1, logits.ndim)))


def dice(
    logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None, smooth: float = 1.0
) -> Float[Array, ""]:
    """1 - (2 Σ p·y + smooth) / (Σ p + Σ y + smooth): one less a smooth F1, for the whole set.

    `smooth` makes two empty sets agree perfectly. More than two classes are averaged.
    """
    logits, targets = _class_aligned(logits, targets)
    weight = as_weight(weight, logits)
    p = softmax(logits) if logits.ndim > 1 else sigmoid(logits)
    overlap, size = matmul(weight, p * targets), matmul(weight, p + targets)
    return (1 - (2 * overlap + smooth) / (size + smooth)).mean()


def aligned(logits: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    """Refuse shapes that differ: (n,) against (n, 1) would broadcast to every pair of rows."""
    logits = as_float(logits)
    targets = jnp.asarray(targets, logits.dtype)
    if logits.shape != targets.shape:
        raise ValueError(
            f"The logits have shape {logits.shape} but the targets {targets.shape}. "
            "Give them the same shape; ravel() flattens a column."
        )
    return logits, targets


def one_hot(logits: ArrayLike, targets: ArrayLike) -> Array:
    """Targets with a column for each logit. An impossible class number gives NaN, not no loss."""
    logits, targets = as_float(logits), jnp.asarray(targets)
    if targets.ndim == logits.ndim or logits.shape[-1] == 1:
        return targets
    columns = jax.nn.one_hot(targets.astype(jnp.int32), logits.shape[-1], dtype=logits.dtype)
    return columns / columns.sum(-1, keepdims=True)


def _class_aligned(logits: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    return aligned(logits, one_hot(logits, targets) if as_float(logits).ndim > 1 else targets)

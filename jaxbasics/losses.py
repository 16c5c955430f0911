"""Losses take `(logits, targets)` and return one value a row; `dice` returns one a set.

Two classes have one logit a row and 0/1 targets. More have a logit for each class, and targets
that are one-hot or whole class numbers. Any other label gives NaN, and so does a multi-hot row
under a softmax. Logarithms are natural. Half precision is computed, and returned, in float32.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxbasics.numerics.activations import sigmoid, softmax
from jaxbasics.numerics.arrays import (
    as_float,
    as_weight,
    divide,
    last_axis_sum,
    matmul,
    tamed,
)
from jaxbasics.numerics.labels import is_multi_hot, is_share

__all__ = [
    "binary_cross_entropy",
    "dice",
    "focal",
    "gamma",
    "hinge",
    "huber",
    "pinball",
    "poisson",
    "softmax_cross_entropy",
    "squared_error",
    "tweedie",
]


def squared_error(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the squared error, summed over a row's targets. Its gradient is the error itself."""
    logits, targets = aligned(logits, targets)
    return _row_sums((logits - targets) ** 2 / 2)


def huber(logits: ArrayLike, targets: ArrayLike, delta: ArrayLike = 1.345) -> Float[Array, " rows"]:
    """Half the squared error up to `delta`, in the target's units, and a straight line beyond."""
    logits, targets = aligned(logits, targets)
    error, delta = logits - targets, jnp.asarray(delta, logits.dtype)
    slope = jnp.where(jnp.abs(error) <= delta, error, delta * jnp.sign(error))
    return _row_sums(slope * (error - slope / 2))


def pinball(
    logits: ArrayLike, targets: ArrayLike, quantile: ArrayLike = 0.5
) -> Float[Array, " rows"]:
    """Falling short costs `quantile` a unit, and overshooting 1 - quantile."""
    logits, targets = aligned(logits, targets)
    shortfall = targets - logits
    quantile = jnp.asarray(quantile, logits.dtype)
    return _row_sums(shortfall * jnp.where(shortfall < 0, quantile - 1, quantile))


def poisson(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the Poisson deviance of the mean μ = exp(z): y log(y/μ) - y + μ, for y ≥ 0."""
    return _row_sums(_poisson(*aligned(logits, targets)))


@jax.custom_jvp
def _poisson(z: Array, y: Array) -> Array:
    log_ratio = z - jnp.log(jnp.where(y == 0, 1, y))  # keeps the digits of counts in the millions
    return jnp.where(y == 0, jnp.exp(z), y * (jnp.expm1(log_ratio) - log_ratio))


_poisson.defjvps(
    lambda dz, _, z, y: (jnp.exp(z) - y) * dz,
    lambda dy, _, z, y: (jnp.log(jnp.where(y == 0, 1, y)) - z) * dy,
)


def gamma(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the Gamma deviance of the mean μ = exp(z): log(μ/y) + y/μ - 1, for y > 0."""
    logits, targets = aligned(logits, targets)
    return _row_sums(_gamma(jnp.log(targets) - logits))


@jax.custom_jvp
def _gamma(log_ratio: Array) -> Array:
    return jnp.expm1(log_ratio) - log_ratio


_gamma.defjvps(lambda change, _, log_ratio: (jnp.exp(log_ratio) - 1) * change)


def tweedie(logits: ArrayLike, targets: ArrayLike, power: ArrayLike = 1.5) -> Float[Array, " rows"]:
    """Half the deviance of the mean μ = exp(z), for a variance proportional to μ^power.

    A power of 1 is Poisson and 2 is Gamma. Below 2, y may be zero.
    """
    z, y = aligned(logits, targets)
    power, positive = jnp.asarray(power, z.dtype), jnp.where(y == 0, 1, y)
    log_ratio = jnp.where(y == 0, 0, z - jnp.log(positive))

    def box_cox(exponent: Array) -> Array:
        at_zero = log_ratio + exponent * log_ratio**2 / 2  # with its slope in the exponent
        return jnp.where(exponent == 0, at_zero, divide(jnp.expm1(exponent * log_ratio), exponent))

    deviance = positive ** (2 - power) * (box_cox(2 - power) - box_cox(1 - power))
    of_zero = divide(jnp.exp((2 - power) * z), jnp.maximum(2 - power, 0), jnp.inf)
    return _row_sums(jnp.where(y == 0, of_zero, deviance))


def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """-y log σ(z) - (1 - y) log(1 - σ(z)), finite however large z is."""
    logits, targets = aligned(logits, targets)
    return _binary_cross_entropy(logits, _shares(targets))


@jax.custom_jvp
def _binary_cross_entropy(z: Array, y: Array) -> Array:
    wrong = jnp.where(z > 0, 1 - y, y)
    return wrong * jnp.where(wrong == 0, 0, jnp.abs(z)) + jnp.log1p(jnp.exp(-jnp.abs(z)))


def _sigmoid_error(z: Array, y: Array) -> Array:
    """σ(z) - y, by way of the smaller probability, whose digits survive a confident prediction."""
    smaller = sigmoid(jnp.where(z > 0, -z, z))
    return jnp.where(z > 0, (1 - y) - smaller, smaller - y)


# Stating the derivative spares each gradient a logarithm, and the kink in |z|.
_binary_cross_entropy.defjvps(
    lambda dz, _, z, y: _sigmoid_error(z, y) * dz,
    lambda dy, _, z, y: -z * dy,
)


def softmax_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """-Σ y log softmax(z). A logit of -inf rules its class out.

    >>> round(float(softmax_cross_entropy([1, 2, 3], 0)), 3)
    2.408
    """
    logits, targets = aligned(logits, one_hot(logits, targets))
    return _softmax_cross_entropy(logits, _one_class(targets))


@jax.custom_jvp
def _softmax_cross_entropy(z: Array, y: Array) -> Array:
    # With y first, jaxlib 0.10.2 miscompiles the `vmap` of this over many logits.
    return -(jnp.where(y == 0, 0, jax.nn.log_softmax(z)) * y).sum(-1)


def _softmax_error(z: Array, y: Array) -> Array:
    """softmax(z) - y. It sums to zero, which gives a confident class's entry all its digits."""
    p = softmax(z)
    rest = jnp.where(p > 0.75, 0, p * y.sum(-1, keepdims=True) - y)
    return jnp.where(p > 0.75, -rest.sum(-1, keepdims=True), rest)


_softmax_cross_entropy.defjvps(
    lambda dz, _, z, y: last_axis_sum(_softmax_error(z, y) * dz),
    lambda dy, _, z, y: -last_axis_sum(jax.nn.log_softmax(z) * dy),
)


def log_loss(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Whichever cross-entropy suits the logits' shape."""
    several = as_float(logits).ndim > 1
    return (softmax_cross_entropy if several else binary_cross_entropy)(logits, targets)


def unchecked_log_loss(logits: Array, targets: Array) -> Float[Array, " rows"]:
    """`log_loss`, for arrays of one shape and dtype whose labels the caller has judged."""
    return (_softmax_cross_entropy if logits.ndim > 1 else _binary_cross_entropy)(logits, targets)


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
        is_label = is_share(_one_class(targets)).all(-1)
        margin = margin * jnp.where(is_label, 1, jnp.nan)
    else:
        margin = (2 * _shares(targets) - 1) * logits
    # In log space, because (1 - p)^gamma has an infinite slope at p = 1 when gamma < 1.
    log_doubt = -_binary_cross_entropy(margin, jnp.zeros_like(margin))
    damping = jnp.exp(jnp.asarray(gamma, logits.dtype) * log_doubt)
    loss = damping * _binary_cross_entropy(margin, jnp.ones_like(margin))
    if alpha is None:
        return loss
    alpha = jnp.asarray(alpha, loss.dtype)
    return loss * jnp.where(targets == 1, alpha, 1 - alpha)


def hinge(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """max(0, 1 - margin). With more than two classes, summed over each class against the rest."""
    logits, targets = _class_aligned(logits, targets)
    return _row_sums(jax.nn.relu(1 - (2 * _shares(targets) - 1) * logits))


def dice(
    logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None, smooth: float = 1.0
) -> Float[Array, ""]:
    """1 - (2 Σ p·y + smooth) / (Σ p + Σ y + smooth): one less a smooth F1, for the whole set.

    `smooth` makes two empty sets agree perfectly. More than two classes are averaged.
    """
    logits, targets = _class_aligned(logits, targets)
    weight = as_weight(weight, logits)
    targets = _shares(_one_class(targets) if logits.ndim > 1 else targets)
    logits, targets = tamed(logits, weight), tamed(targets, weight)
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
    classes = jax.lax.broadcasted_iota(
        logits.dtype, (*targets.shape, logits.shape[-1]), targets.ndim
    )
    columns = (targets.astype(logits.dtype)[..., None] == classes).astype(logits.dtype)
    return columns / columns.sum(-1, keepdims=True)


def _shares(targets: Array) -> Array:
    """NaN for a label that is not between 0 and 1, such as -1 or 2."""
    return jnp.where(is_share(targets), targets, jnp.nan)


def _one_class(targets: Array) -> Array:
    """NaN for a multi-hot row, which no softmax can fit."""
    return jnp.where(is_multi_hot(targets), jnp.nan, targets)


def _class_aligned(logits: ArrayLike, targets: ArrayLike) -> tuple[Array, Array]:
    return aligned(logits, one_hot(logits, targets) if as_float(logits).ndim > 1 else targets)


def _row_sums(values: Array) -> Float[Array, " rows"]:
    if values.ndim < 2:
        return values
    return last_axis_sum(jax.lax.collapse(values, 1))

"""Losses take `(logits, targets)` and return one value a row; `dice` returns one a set.

Two classes have one logit a row and 0/1 targets. More have a logit for each class, and targets
that are one-hot or whole class numbers. Any other label gives NaN, and so does a multi-hot row
under a softmax. Logarithms are natural. Half precision is computed, and returned, in float32.

A loss of your own is any pure JAX function of that form, given to a model as `loss=`.
"""

import functools

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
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

_CONFIDENT = 0.75  # a probability that only one class of a row can exceed, even with rounding


def squared_error(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the squared error, summed over a row's targets. Its gradient is the error itself.

    Args:
        logits, targets: the predictions and the true values, of one shape.

    >>> squared_error([0.0, 0.0], [1.0, 3.0]).tolist()
    [0.5, 4.5]
    """
    logits, targets = aligned(logits, targets)
    return _row_sums((logits - targets) ** 2 / 2)


def huber(logits: ArrayLike, targets: ArrayLike, delta: ArrayLike = 1.345) -> Float[Array, " rows"]:
    """Half the squared error up to `delta`, in the target's units, and a straight line beyond.

    Args:
        logits, targets: the predictions and the true values, of one shape.
        delta: the size of error beyond which the loss is straight.

    >>> huber([0.0, 0.0], [1.0, 3.0], delta=1.0).tolist()
    [0.5, 2.5]
    """
    logits, targets = aligned(logits, targets)
    error = logits - targets
    delta = jnp.asarray(delta, logits.dtype)
    slope = jnp.where(jnp.abs(error) <= delta, error, delta * jnp.sign(error))
    return _row_sums(slope * (error - slope / 2))


def pinball(
    logits: ArrayLike, targets: ArrayLike, quantile: ArrayLike = 0.5
) -> Float[Array, " rows"]:
    """Falling short costs `quantile` a unit, and overshooting 1 - quantile.

    Args:
        logits, targets: the predictions and the true values, of one shape.
        quantile: that of the targets, which the best prediction equals.

    >>> pinball([2.0, 2.0], [1.0, 3.0], quantile=0.75).tolist()
    [0.25, 0.75]
    """
    logits, targets = aligned(logits, targets)
    shortfall = targets - logits
    quantile = jnp.asarray(quantile, logits.dtype)
    return _row_sums(shortfall * jnp.where(shortfall < 0, quantile - 1, quantile))


def poisson(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the Poisson deviance of the mean μ = exp(z): y log(y/μ) - y + μ, for y ≥ 0.

    Args:
        logits, targets: z, the logarithms of the predicted means, and y, of one shape.

    >>> [round(loss, 3) for loss in poisson([0.0, 0.0], [1.0, 3.0]).tolist()]
    [0.0, 1.296]
    """
    return _row_sums(_poisson(*aligned(logits, targets)))


@jax.custom_jvp
def _poisson(z: Array, y: Array) -> Array:
    log_ratio = z - jnp.log(jnp.where(y == 0, 1, y))  # keeps the digits of counts in the millions
    return jnp.where(y == 0, jnp.exp(z), y * (jnp.expm1(log_ratio) - log_ratio))


# `defjvps` takes a rule for each argument, as a function of (its tangent, the result, *arguments).
_poisson.defjvps(
    lambda dz, _, z, y: (jnp.exp(z) - y) * dz,
    lambda dy, _, z, y: (jnp.log(jnp.where(y == 0, 1, y)) - z) * dy,
)


def gamma(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Half the Gamma deviance of the mean μ = exp(z): log(μ/y) + y/μ - 1, for y > 0.

    Args:
        logits, targets: z, the logarithms of the predicted means, and y, of one shape.

    >>> [round(loss, 3) for loss in gamma([0.0, 0.0], [1.0, 3.0]).tolist()]
    [0.0, 0.901]
    """
    logits, targets = aligned(logits, targets)
    return _row_sums(_gamma(jnp.log(targets) - logits))


@jax.custom_jvp
def _gamma(log_ratio: Array) -> Array:
    return jnp.expm1(log_ratio) - log_ratio


_gamma.defjvps(lambda change, _, log_ratio: (jnp.exp(log_ratio) - 1) * change)


def tweedie(logits: ArrayLike, targets: ArrayLike, power: ArrayLike = 1.5) -> Float[Array, " rows"]:
    """Half the deviance of the mean μ = exp(z), for a variance proportional to μ^power.

    Args:
        logits, targets: z, the logarithms of the predicted means, and y, of one shape.
        power: 1 is Poisson and 2 is Gamma. Below 2, y may be zero.

    >>> [round(loss, 3) for loss in tweedie([0.0, 0.0], [1.0, 3.0], power=1.5).tolist()]
    [0.0, 1.072]
    """
    z, y = aligned(logits, targets)
    return _row_sums(_tweedie(z, y, jnp.asarray(power, z.dtype)))


def _tweedie_deviance(z: Array, y: Array, power: Array) -> Array:
    """Written with the Box-Cox transform, it stays finite and smooth at the powers 1 and 2."""
    positive = jnp.where(y == 0, 1, y)
    log_ratio = jnp.where(y == 0, 0, z - jnp.log(positive))

    def box_cox(exponent: Array) -> Array:
        at_zero = log_ratio + exponent * log_ratio**2 / 2  # with its slope in the exponent
        return jnp.where(exponent == 0, at_zero, divide(jnp.expm1(exponent * log_ratio), exponent))

    deviance = positive ** (2 - power) * (box_cox(2 - power) - box_cox(1 - power))
    of_zero = divide(jnp.exp((2 - power) * z), jnp.maximum(2 - power, 0), jnp.inf)
    return jnp.where(y == 0, of_zero, deviance)


_tweedie = jax.custom_jvp(_tweedie_deviance)


@functools.partial(_tweedie.defjvp, symbolic_zeros=True)
def _tweedie_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The slope in z is stated, since JAX's own takes several times as long to compile."""
    z, y, power = primals
    if not all(isinstance(tangent, SymbolicZero) for tangent in tangents[1:]):
        dense = (
            jnp.zeros(t.shape, t.dtype) if isinstance(t, SymbolicZero) else t for t in tangents
        )
        return jax.jvp(_tweedie_deviance, primals, tuple(dense))
    target_term = y * jnp.exp((1 - power) * jnp.where(y == 0, 0, z))
    slope = jnp.exp((2 - power) * z) - target_term
    return _tweedie(z, y, power), slope * tangents[0]


def binary_cross_entropy(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """-y log σ(z) - (1 - y) log(1 - σ(z)), finite however large z is.

    Args:
        logits, targets: z, the log odds of class 1, and y, from 0 to 1, of one shape.

    >>> [round(loss, 3) for loss in binary_cross_entropy([0.0, 2.0], [1.0, 0.0]).tolist()]
    [0.693, 2.127]
    """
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

    Args:
        logits, targets: z, with the classes along the last axis, and y, one-hot or class numbers.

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
    rest = jnp.where(p > _CONFIDENT, 0, p * y.sum(-1, keepdims=True) - y)
    return jnp.where(p > _CONFIDENT, -rest.sum(-1, keepdims=True), rest)


_softmax_cross_entropy.defjvps(
    lambda dz, _, z, y: last_axis_sum(_softmax_error(z, y) * dz),
    lambda dy, _, z, y: -last_axis_sum(jax.nn.log_softmax(z) * dy),
)


def log_loss(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """Whichever cross-entropy suits the logits' shape."""
    several = as_float(logits).ndim > 1
    return (softmax_cross_entropy if several else binary_cross_entropy)(logits, targets)


def multilabel_log_loss(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """The binary cross-entropy, summed over a row's labels."""
    return _row_sums(binary_cross_entropy(logits, targets))


def unchecked_log_loss(logits: Array, targets: Array) -> Float[Array, " rows"]:
    """`log_loss`, for arrays of one shape and dtype whose labels the caller has judged."""
    return (_softmax_cross_entropy if logits.ndim > 1 else _binary_cross_entropy)(logits, targets)


def focal(
    logits: ArrayLike, targets: ArrayLike, gamma: ArrayLike = 2.0, alpha: ArrayLike | None = None
) -> Float[Array, " rows"]:
    """(1 - p)^gamma · -log p, with p the true class's probability: easy rows count for less.

    Args:
        logits, targets: one logit a row and 0/1 labels, or a logit for each class and labels that
            are one-hot or class numbers.
        gamma: how much less the easy rows count. Zero gives the cross-entropy.
        alpha: with two classes, the weight of class 1. Class 0 then has 1 - alpha.

    >>> [round(loss, 3) for loss in focal([0.0, 2.0], [1.0, 0.0]).tolist()]
    [0.173, 1.65]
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
    log_other_classes = -_binary_cross_entropy(margin, jnp.zeros_like(margin))
    damping = jnp.exp(jnp.asarray(gamma, logits.dtype) * log_other_classes)
    loss = damping * _binary_cross_entropy(margin, jnp.ones_like(margin))
    if alpha is None:
        return loss
    alpha = jnp.asarray(alpha, loss.dtype)
    return loss * jnp.where(targets == 1, alpha, 1 - alpha)


def hinge(logits: ArrayLike, targets: ArrayLike) -> Float[Array, " rows"]:
    """max(0, 1 - margin). With more than two classes, summed over each class against the rest.

    Args:
        logits, targets: one logit a row and 0/1 labels, or a logit for each class and labels that
            are one-hot or class numbers.

    >>> hinge([0.0, 2.0], [1.0, 0.0]).tolist()
    [1.0, 3.0]
    """
    logits, targets = _class_aligned(logits, targets)
    return _row_sums(jax.nn.relu(1 - (2 * _shares(targets) - 1) * logits))


def dice(
    logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None, smooth: float = 1.0
) -> Float[Array, ""]:
    """1 - (2 Σ p·y + smooth) / (Σ p + Σ y + smooth): one less a smooth F1, for the whole set.

    More than two classes are averaged.

    Args:
        logits, targets: one logit a row and 0/1 labels, or a logit for each class and labels that
            are one-hot or class numbers.
        weight: a row counts as this many copies.
        smooth: makes two empty sets agree perfectly.

    >>> round(float(dice([0.0, 2.0], [1.0, 0.0])), 3)
    0.408
    """
    logits, targets = _class_aligned(logits, targets)
    weight = as_weight(weight, logits)
    targets = _shares(_one_class(targets) if logits.ndim > 1 else targets)
    logits, targets = tamed(logits, weight), tamed(targets, weight)
    p = softmax(logits) if logits.ndim > 1 else sigmoid(logits)
    overlap = matmul(weight, p * targets)
    size = matmul(weight, p + targets)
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

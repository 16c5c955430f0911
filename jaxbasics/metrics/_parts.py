"""The weighted counts, ranks and means that several metrics share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.metrics._base import Columns, Scalar, Weight
from jaxbasics.numerics.activations import unit_step
from jaxbasics.numerics.arrays import divide, matmul, tamed, weighted_mean


def each_class(logits: Array, targets: Array) -> tuple[Columns, Columns]:
    """A column for each class. Of two, class 1 comes first, so that it wins a tie."""
    if logits.ndim > 1:
        return logits, targets
    return jnp.c_[logits, jnp.zeros_like(logits)], jnp.c_[targets, 1 - targets]


def mean_loss(each: Float[Array, " rows"], targets: Array, weight: Weight) -> Scalar:
    """The mean over the rows and targets, of a loss that is summed over each row's targets."""
    return weighted_mean(jnp.where(weight == 0, 0, each), weight) / as_columns(targets).shape[1]


def mean_deviance(loss: Callable, means: Array, targets: Array, weight: Weight) -> Scalar:
    """Twice the mean loss. A row of zero weight must not bring the logarithm of zero or less."""
    means, targets = tamed(means, weight, means > 0), tamed(targets, weight, targets > 0)
    return 2 * mean_loss(loss(jnp.log(means), targets), targets, weight)


def as_columns(values: Array) -> Columns:
    return values.reshape(len(values), -1)


def decisions(logits: Array) -> Columns:
    """1 for the predicted class and 0 for the others. Two classes have one column."""
    if logits.ndim == 1:
        return as_columns(unit_step(logits))
    return jax.nn.one_hot(logits.argmax(1), logits.shape[1], dtype=logits.dtype)


def clusters(scores: Array, weight: Weight) -> tuple[Array, Columns]:
    """Each row's cluster, and its weight in that cluster's column."""
    if scores.ndim != 2:
        raise ValueError(
            "A clustering metric takes a score for each row and cluster, then the rows. "
            "For labels, pass jax.nn.one_hot(labels, k)."
        )
    return scores.argmax(1), decisions(scores) * weight[:, None]


def confusion_counts(logits: Array, targets: Array, weight: Weight) -> tuple[Array, Array, Array]:
    """For each class, the weight of rows rightly predicted as it, predicted as it, and in it."""
    predicted, actual = decisions(logits), as_columns(targets)
    return matmul(weight, predicted * actual), matmul(weight, predicted), matmul(weight, actual)


def class_mean(values: Array, seen: Array) -> Scalar:
    """The mean over the classes that occur or are predicted. The others' values must be zero."""
    return divide(values.sum(), (seen > 0).sum(dtype=values.dtype))


def mass_below(score: Array, mass: Weight) -> tuple[Array, Array]:
    """For each row, the mass of the rows that score less than it, and that score no more."""
    ordered, mass = jax.lax.sort((score, mass), num_keys=1)
    running = jnp.concatenate([jnp.zeros(1, mass.dtype), mass.cumsum()])
    below, up_to = (running[jnp.searchsorted(ordered, score, side)] for side in ("left", "right"))
    return below, up_to


def one_against_rest(area: Callable, logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean over the classes of `area(scores, weights as positives, weights as negatives)`."""
    scores = as_columns(logits if logits.ndim == 1 else jax.nn.log_softmax(logits)).T
    positive = as_columns(targets).T * weight[None]
    return jnp.nanmean(jax.vmap(area)(scores, positive, weight[None] - positive))

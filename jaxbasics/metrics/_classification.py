"""Metrics of a classifier: of its probabilities, of its decisions, and of how it ranks the rows.

With two classes, `logits` and `targets` have one number a row, which is about class 1. With more,
they have a column for each class, and `Metric` has already made the targets one-hot.
"""

import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.metrics import _parts as parts
from jaxbasics.metrics._base import Scalar, Weight, built_in
from jaxbasics.numerics.activations import probabilities, unit_step
from jaxbasics.numerics.arrays import divide, matmul, weighted_mean


@built_in("classification", higher_is_better=False)
def log_loss(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean cross-entropy.

    >>> round(float(log_loss([-1, 1, 2], [0, 0, 1])), 3)
    0.584
    """
    # The labels are judged once for all metrics, and those of rows without weight not at all.
    each = losses.unchecked_log_loss(logits, targets)
    return weighted_mean(jnp.where(weight == 0, 0, each), weight)


@built_in("classification", higher_is_better=False)
def brier(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error of class 1's probability; with more classes, summed over them.

    >>> round(float(brier([-1, 1, 2], [0, 0, 1])), 3)
    0.207
    """
    p = probabilities(logits)[:, 1:] if logits.ndim == 1 else probabilities(logits)
    return weighted_mean((p - parts.as_columns(targets)) ** 2, weight).sum()


@built_in("classification", higher_is_better=True)
def accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of rows whose class is predicted.

    >>> round(float(accuracy([-1, 1, 2], [0, 0, 1])), 3)
    0.667
    """
    if logits.ndim == 1:
        return weighted_mean(jnp.where(unit_step(logits) == 1, targets, 1 - targets), weight)
    return weighted_mean(jnp.where(parts.decisions(logits) == 1, targets, 0).sum(1), weight)


@built_in("classification", higher_is_better=True)
def balanced_accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean recall of the classes that occur.

    >>> round(float(balanced_accuracy([-1, 1, 2], [0, 0, 1])), 3)
    0.75
    """
    hits, _, actual = parts.confusion_counts(*parts.each_class(logits, targets), weight)
    return divide(hits, actual).mean(where=actual > 0)


@built_in("classification", higher_is_better=True)
def precision(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of predicted positives that are positive; 0 if none is predicted.

    >>> round(float(precision([-1, 1, 2], [0, 0, 1])), 3)
    0.5
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(hits, predicted), predicted + actual)


@built_in("classification", higher_is_better=True)
def recall(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of positives that are found; 0 if there is none.

    >>> round(float(recall([-1, 1, 2], [0, 0, 1])), 3)
    1.0
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(hits, actual), predicted + actual)


@built_in("classification", higher_is_better=True)
def f1(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The harmonic mean of precision and recall.

    >>> round(float(f1([-1, 1, 2], [0, 0, 1])), 3)
    0.667
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(2 * hits, predicted + actual), predicted + actual)


@built_in("classification", higher_is_better=True)
def roc_auc(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The chance that a positive outscores a negative; a tie counts half.

    >>> round(float(roc_auc([-1, 1, 2], [0, 0, 1])), 3)
    1.0
    """

    def area(score: Array, positive: Array, negative: Array) -> Scalar:
        below, up_to = parts.mass_below(score, negative)
        pairs = positive.sum() * negative.sum()
        return divide(matmul(positive, below + up_to) / 2, pairs, jnp.nan)

    return parts.one_against_rest(area, logits, targets, weight)


@built_in("classification", higher_is_better=True)
def average_precision(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean, over the positives, of the precision with the threshold at that row's score.

    >>> round(float(average_precision([-1, 1, 2], [0, 0, 1])), 3)
    1.0
    """

    def area(score: Array, positive: Array, negative: Array) -> Scalar:
        _, hits = parts.mass_below(-score, positive)
        _, false_alarms = parts.mass_below(-score, negative)
        return divide(matmul(positive, divide(hits, hits + false_alarms)), positive.sum(), jnp.nan)

    return parts.one_against_rest(area, logits, targets, weight)

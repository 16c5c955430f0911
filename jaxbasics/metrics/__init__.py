"""Weighted metrics. Each takes `(logits, targets, weight=None)` and returns one number.

A weight acts as that many copies of its row. A logit of zero predicts class 1. With more than two
classes, precision, recall, F1, ROC AUC and average precision are plain means over the classes,
each against the rest. A metric that the rows leave undefined, such as the AUC of one class, is NaN.

A row of zero weight has no effect, whatever it holds. A soft label counts toward each class by its
share. Labels outside 0 to 1 are refused, or give NaN under `jit`, and so are multi-hot rows, which
`per_label` scores. Half precision is scored in float32.

`_base.py` holds the class `Metric`, and `_parts.py` the counts and ranks that the metrics share.
"""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.metrics import _parts as parts
from jaxbasics.metrics._base import Metric, MetricFunction, Scalar, Weight
from jaxbasics.metrics._base import is_built_in as is_built_in
from jaxbasics.numerics.activations import probabilities, unit_step
from jaxbasics.numerics.arrays import divide, last_axis_sum, matmul, safe_sqrt, weighted_mean
from jaxbasics.numerics.distances import in_blocks, paired, pairwise, sample

__all__ = [
    "Metric",
    "accuracy",
    "average_precision",
    "balanced_accuracy",
    "brier",
    "f1",
    "gamma_deviance",
    "inertia",
    "log_likelihood",
    "log_loss",
    "mae",
    "mse",
    "per_label",
    "pinball",
    "poisson_deviance",
    "precision",
    "r2",
    "recall",
    "reconstruction_error",
    "rmse",
    "roc_auc",
    "silhouette",
    "top_k",
    "tweedie_deviance",
]

SILHOUETTE_PAIRS = 10**8  # distances, beyond which the silhouette is that of a sample
SILHOUETTE_FEWEST_ROWS = 1000  # in that sample


@functools.lru_cache(maxsize=64, typed=True)
def top_k(k: int) -> Metric:
    """The metric "top_k": the share of rows whose class is among the k with the highest logits.

    Ties are broken as `accuracy` breaks them, which `top_k(1)` therefore equals.

    >>> float(top_k(2)([[3, 2, 1], [3, 2, 1]], [1, 2]))
    0.5
    """
    if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
        raise ValueError(f"k is {k!r}. Give a whole number of one or more.")
    function = functools.update_wrapper(functools.partial(_top_k, k=int(k)), _top_k)
    metric = Metric(function, higher_is_better=True, task="classification", name=f"top_{k}")
    vars(metric)["_made_by"] = top_k, (k,)
    return metric


@functools.lru_cache(maxsize=64)
def per_label(metric: Metric) -> Metric:
    """A metric of two classes as one of (rows, labels) arrays: its plain mean over the labels.

    A label for which it is undefined is left out. The verbs do this themselves for a multilabel
    model, so it is needed only to score logits by hand.

    >>> float(per_label(accuracy)([[1, -1], [1, 1]], [[1, 0], [0, 1]]))
    0.75
    """
    if not isinstance(metric, Metric) or not _suits_two_classes(metric):
        raise ValueError(f"per_label takes a metric of two classes, such as f1, not {metric!r}.")
    function = functools.partial(_mean_over_labels, metric)
    functools.update_wrapper(function, metric.function)
    mean = Metric(
        function, higher_is_better=metric.higher_is_better, task="multilabel", name=metric.name
    )
    vars(mean)["_made_by"] = per_label, (metric,)
    return mean


def for_task(metric: Any, task: str) -> Metric | None:
    """The metric as it scores a model of this task, or None if it cannot."""
    if not isinstance(metric, Metric):
        return None
    if metric.task in (None, task):
        return metric
    return per_label(metric) if task == "multilabel" and _suits_two_classes(metric) else None


@functools.lru_cache(maxsize=64)
def with_option(metric: Metric, name: str, value: float) -> Metric:
    """The metric with a keyword fixed. Equal calls give one object, which compiles once."""
    function = functools.update_wrapper(
        functools.partial(metric.function, **{name: value}), metric.function
    )
    fixed = Metric(function, higher_is_better=metric.higher_is_better, task=metric.task)
    vars(fixed)["_made_by"] = with_option, (metric, name, value)
    return fixed


def is_mean_of_rows(metric: Metric) -> bool:
    """Whether the scores of some parts, weighted, average to the score of the whole."""
    means = (mse, mae, pinball, poisson_deviance, gamma_deviance, tweedie_deviance)
    own = _without_options(metric)
    if isinstance(metric.function, functools.partial) and own is _mean_over_labels:
        return is_mean_of_rows(metric.function.args[0])  # the metric that `per_label` was given
    known = (*means, log_loss, brier, accuracy)
    return own is _top_k or any(own is each.function for each in known)


def _without_options(metric: Metric) -> MetricFunction:
    return getattr(metric.function, "func", metric.function)


def _suits_two_classes(metric: Metric) -> bool:
    return metric.task in (None, "classification") and _without_options(metric) is not _top_k


def _metric(task: str, *, higher_is_better: bool) -> Callable[[MetricFunction], Metric]:
    return functools.partial(Metric, task=task, higher_is_better=higher_is_better)


@_metric("regression", higher_is_better=False)
def mse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error, averaged over the targets.

    >>> round(float(mse([1, 2, 4], [1, 2, 2])), 3)
    1.333
    """
    return weighted_mean((logits - targets) ** 2, weight).mean()


@_metric("regression", higher_is_better=False)
def rmse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The square root of `mse`.

    >>> round(float(rmse([1, 2, 4], [1, 2, 2])), 3)
    1.155
    """
    return safe_sqrt(mse(logits, targets, weight))


@_metric("regression", higher_is_better=False)
def mae(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean absolute error.

    >>> round(float(mae([1, 2, 4], [1, 2, 2])), 3)
    0.667
    """
    return weighted_mean(jnp.abs(logits - targets), weight).mean()


@_metric("regression", higher_is_better=True)
def r2(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of the targets' variance that the predictions explain.

    >>> round(float(r2([1, 2, 4], [1, 2, 3])), 3)
    0.5
    """
    shifted = targets - targets[weight.argmax()][None]  # a constant target becomes exact zeros
    variance = weighted_mean((shifted - weighted_mean(shifted, weight)[None]) ** 2, weight)
    return (1 - divide(weighted_mean((logits - targets) ** 2, weight), variance, jnp.nan)).mean()


@_metric("regression", higher_is_better=False)
def pinball(logits: Array, targets: Array, weight: Weight, quantile: float = 0.5) -> Scalar:
    """Mean pinball loss. A verb sets `quantile` to the model's own, whatever the grid holds.

    >>> round(float(pinball([1, 2, 4], [1, 2, 2])), 3)
    0.333
    """
    return parts.mean_loss(losses.pinball(logits, targets, quantile), targets, weight)


@_metric("regression", higher_is_better=False)
def poisson_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Poisson deviance of predicted means, which must be positive.

    >>> round(float(poisson_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.409
    """
    return parts.mean_deviance(losses.poisson, means, targets, weight)


@_metric("regression", higher_is_better=False)
def gamma_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Gamma deviance of predicted means, which must be positive.

    >>> round(float(gamma_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.129
    """
    return parts.mean_deviance(losses.gamma, means, targets, weight)


@_metric("regression", higher_is_better=False)
def tweedie_deviance(means: Array, targets: Array, weight: Weight, power: float = 1.5) -> Scalar:
    """Mean Tweedie deviance. A verb sets `power` to the model's own, whatever the grid holds.

    >>> round(float(tweedie_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.229
    """
    return parts.mean_deviance(
        functools.partial(losses.tweedie, power=power), means, targets, weight
    )


@_metric("classification", higher_is_better=False)
def log_loss(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean cross-entropy.

    >>> round(float(log_loss([-1, 1, 2], [0, 0, 1])), 3)
    0.584
    """
    # The labels are judged once for all metrics, and those of rows without weight not at all.
    each = losses.unchecked_log_loss(logits, targets)
    return weighted_mean(jnp.where(weight == 0, 0, each), weight)


@_metric("classification", higher_is_better=False)
def brier(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error of class 1's probability; with more classes, summed over them.

    >>> round(float(brier([-1, 1, 2], [0, 0, 1])), 3)
    0.207
    """
    p = probabilities(logits)[:, 1:] if logits.ndim == 1 else probabilities(logits)
    return weighted_mean((p - parts.as_columns(targets)) ** 2, weight).sum()


@_metric("classification", higher_is_better=True)
def accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of rows whose class is predicted.

    >>> round(float(accuracy([-1, 1, 2], [0, 0, 1])), 3)
    0.667
    """
    if logits.ndim == 1:
        return weighted_mean(jnp.where(unit_step(logits) == 1, targets, 1 - targets), weight)
    return weighted_mean(jnp.where(parts.decisions(logits) == 1, targets, 0).sum(1), weight)


@_metric("classification", higher_is_better=True)
def balanced_accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean recall of the classes that occur.

    >>> round(float(balanced_accuracy([-1, 1, 2], [0, 0, 1])), 3)
    0.75
    """
    hits, _, actual = parts.confusion_counts(*parts.each_class(logits, targets), weight)
    return divide(hits, actual).mean(where=actual > 0)


@_metric("classification", higher_is_better=True)
def precision(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of predicted positives that are positive; 0 if none is predicted.

    >>> round(float(precision([-1, 1, 2], [0, 0, 1])), 3)
    0.5
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(hits, predicted), predicted + actual)


@_metric("classification", higher_is_better=True)
def recall(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of positives that are found; 0 if there is none.

    >>> round(float(recall([-1, 1, 2], [0, 0, 1])), 3)
    1.0
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(hits, actual), predicted + actual)


@_metric("classification", higher_is_better=True)
def f1(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The harmonic mean of precision and recall.

    >>> round(float(f1([-1, 1, 2], [0, 0, 1])), 3)
    0.667
    """
    hits, predicted, actual = parts.confusion_counts(logits, targets, weight)
    return parts.class_mean(divide(2 * hits, predicted + actual), predicted + actual)


@_metric("classification", higher_is_better=True)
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


@_metric("classification", higher_is_better=True)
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


@_metric("clustering", higher_is_better=False)
def inertia(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The sum of squared distances from each row to the mean of its cluster.

    >>> round(float(inertia([[1, 0], [1, 0], [0, 1]], [0, 2, 9])), 3)
    2.0
    """
    labels, members = parts.clusters(logits, weight)
    x = parts.as_columns(targets)
    # Measuring from a row of each cluster keeps the digits of those far from the origin.
    offsets = jnp.where(weight[:, None] > 0, x - x[members.argmax(0)][labels], 0)
    means = divide(matmul(members.T, offsets), members.sum(0)[:, None])
    return matmul(weight, paired(offsets, means[labels]))


@_metric("clustering", higher_is_better=True)
def silhouette(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean of (b - a) / max(a, b), from -1 to 1; NaN for one cluster.

    a is a row's mean distance to the rest of its cluster, and b to the nearest other cluster. A row
    alone scores 0. Above 10,000 rows the mean is over a fixed random sample of at least 1,000, each
    still measured against all rows, so its standard error is at most 0.032, and seldom over 0.01.

    >>> round(float(silhouette([[1, 0], [1, 0], [0, 1]], [0, 2, 9])), 3)
    0.497
    """
    labels, members = parts.clusters(logits, weight)
    x = parts.as_columns(targets)
    mass = members.sum(0)

    def widths(index: Array) -> Array:
        distances = jnp.where(weight[None] > 0, safe_sqrt(pairwise(x[index], x)), 0)
        totals = matmul(distances, members)
        own = labels[index][:, None] == jnp.arange(len(mass))[None]
        others = mass[labels[index]] - jnp.minimum(weight[index], 1)
        a = divide(totals.sum(1, where=own), others)
        b = jnp.where(own | (mass[None] == 0), jnp.inf, divide(totals, mass[None])).min(1)
        return jnp.where(others > 0, divide(b - a, jnp.maximum(a, b)), 0)

    chosen = sample(weight, max(SILHOUETTE_PAIRS // len(x), SILHOUETTE_FEWEST_ROWS))
    scores = jnp.where(weight[chosen] > 0, in_blocks(widths, chosen, len(x)), 0)
    return jnp.where((mass > 0).sum() > 1, weighted_mean(scores, weight[chosen]), jnp.nan)


@_metric("density", higher_is_better=True)
def log_likelihood(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean log density.

    >>> round(float(log_likelihood([-1, -2, -3], [0, 2, 9])), 3)
    -2.0
    """
    shares = parts.as_columns(logits)
    peak = jax.lax.stop_gradient(jnp.nan_to_num(shares.max(1)))  # so that exp cannot overflow
    density = peak + jnp.log(last_axis_sum(jnp.exp(shares - peak[:, None])))
    return weighted_mean(jnp.where(weight == 0, 0, density), weight)


@_metric("transform", higher_is_better=False)
def reconstruction_error(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared difference between the rows and what a transform's inverse restores.

    >>> round(float(reconstruction_error([1, 2, 4], [1, 2, 2])), 3)
    1.333
    """
    return mse(logits, targets, weight)


def _top_k(logits: Array, targets: Array, weight: Weight, k: int) -> Scalar:
    logits, targets = parts.each_class(logits, targets)
    logits = jnp.where(logits == 0, 0, logits)  # or -0.0 would rank below 0.0
    _, likeliest = jax.lax.top_k(logits, min(k, logits.shape[1]))
    return weighted_mean(jnp.take_along_axis(targets, likeliest, axis=1).sum(1), weight)


def _mean_over_labels(metric: Metric, logits: Array, targets: Array, weight: Weight) -> Scalar:
    each = jax.vmap(metric.__call__, (1, 1, None))(
        parts.as_columns(logits), parts.as_columns(targets), weight
    )
    return jnp.nanmean(each)

"""Metrics that a call makes, such as `top_k(5)` and `per_label(f1)`, and tests of a metric's kind.

A metric is a static argument of compiled programs, so these calls are cached: equal calls give one
object, which compiles once. Each records itself as `_made_by`, which is how its metric is pickled.
"""

import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics.metrics import _parts as parts
from jaxbasics.metrics._base import Metric, MetricFunction, Scalar, Weight, in_public_module
from jaxbasics.metrics._classification import accuracy, brier, log_loss
from jaxbasics.metrics._regression import (
    gamma_deviance,
    mae,
    mse,
    pinball,
    poisson_deviance,
    tweedie_deviance,
)
from jaxbasics.numerics.arrays import weighted_mean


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
    """The metric with a keyword fixed, such as the `quantile` of `pinball`."""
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


# A checkpoint's fingerprint holds the names of the next two functions, so they must not change.
@in_public_module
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

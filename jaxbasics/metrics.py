"""Weighted metrics. Each takes `(logits, targets, weight=None)` and returns one number.

A weight acts as that many copies of its row. A logit of zero predicts class 1. With more than two
classes, precision, recall, F1, ROC AUC and average precision are plain means over the classes,
each against the rest. A metric that the rows leave undefined, such as the AUC of one class, is NaN.

A row of zero weight has no effect, whatever it holds. Labels other than 0 and 1, and multi-hot
rows, are refused, or give NaN under `jit`. Half precision is scored in float32.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxbasics import losses
from jaxbasics.numerics.activations import probabilities, unit_step
from jaxbasics.numerics.arrays import (
    as_float,
    as_weight,
    divide,
    last_axis_sum,
    matmul,
    safe_sqrt,
    tamed,
    weighted_mean,
)
from jaxbasics.numerics.distances import in_blocks, paired, pairwise, sample
from jaxbasics.numerics.labels import labels_are_sound, refuse_bad_labels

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
    "pinball",
    "poisson_deviance",
    "precision",
    "r2",
    "recall",
    "reconstruction_error",
    "rmse",
    "roc_auc",
    "silhouette",
    "tweedie_deviance",
]

Scalar = Float[Array, ""]
Weight = Float[Array, " rows"]
Columns = Float[Array, "rows columns"]
MetricFunction = Callable[..., Scalar]

SILHOUETTE_PAIRS = 10**8
SILHOUETTE_FEWEST_ROWS = 1000


class Metric:
    """A pure `(logits, targets, weight) -> score` function, and which way is better.

    Wrap your own in one to sweep by it. For a model without targets, the targets are the rows.
    """

    def __init__(
        self, function: MetricFunction, *, higher_is_better: bool, task: str | None = None
    ) -> None:
        functools.update_wrapper(self, function)
        self.function, self.higher_is_better, self.task = function, higher_is_better, task
        self.name: str = getattr(function, "__name__", "metric")

    def __call__(
        self, logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None, **options: Any
    ) -> Scalar:
        logits = as_float(logits)
        # A metric of the user's own may be meant for other labels.
        checks_labels = self.task == "classification" and self.__module__ == __name__
        if checks_labels and np.shape(targets) == logits.shape:
            refuse_bad_labels(targets, weight, exclusive=True)
        logits, targets, weight = self._arguments(logits, targets, weight)
        score = self.function(logits, targets, weight, **options)
        if jnp.size(score) != 1:
            raise ValueError(
                f"The metric {self.name} returns shape {jnp.shape(score)}, but a score is one "
                "number. Average over the rows: jnp.average(values, weights=weight)."
            )
        # Counting metrics would otherwise give a plausible score to a fit that blew up.
        failed = jnp.isnan(logits).any()
        if checks_labels:
            failed |= ~labels_are_sound(targets, weight, exclusive=True)
        return jnp.where(failed, jnp.nan, jnp.reshape(score, ()))

    def _arguments(
        self, logits: Array, targets: ArrayLike, weight: ArrayLike | None
    ) -> tuple[Array, Array, Weight]:
        """What the function takes: one dtype, a column for each class, and harmless idle rows."""
        targets = jnp.asarray(targets, logits.dtype)
        if self.task == "classification" and logits.ndim > 1:
            targets = losses.one_hot(logits, targets)
        if self.task in ("classification", "regression"):
            logits, targets = losses.aligned(logits, targets)
        if weight is None:
            return logits, targets, as_weight(None, logits)
        weight = as_weight(weight, logits)
        if targets.shape[:1] == weight.shape:
            targets = tamed(targets, weight)
        return tamed(logits, weight), targets, weight

    def __reduce__(self) -> Any:
        """Pickled by reference, as the function that it stands in for would be."""
        return getattr(self, "_made_by", self.name)

    def __repr__(self) -> str:
        return self.name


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
    own = getattr(metric.function, "func", metric.function)
    return any(own is known.function for known in (*means, log_loss, brier, accuracy))


def _metric(task: str, *, higher_is_better: bool) -> Callable[[MetricFunction], Metric]:
    return functools.partial(Metric, task=task, higher_is_better=higher_is_better)


@_metric("regression", higher_is_better=False)
def mse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error, averaged over the targets."""
    return weighted_mean((logits - targets) ** 2, weight).mean()


@_metric("regression", higher_is_better=False)
def rmse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The square root of `mse`."""
    return safe_sqrt(mse(logits, targets, weight))


@_metric("regression", higher_is_better=False)
def mae(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean absolute error."""
    return weighted_mean(jnp.abs(logits - targets), weight).mean()


@_metric("regression", higher_is_better=True)
def r2(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of the targets' variance that the predictions explain."""
    shifted = targets - targets[weight.argmax()][None]  # a constant target becomes exact zeros
    variance = weighted_mean((shifted - weighted_mean(shifted, weight)[None]) ** 2, weight)
    return (1 - divide(weighted_mean((logits - targets) ** 2, weight), variance, jnp.nan)).mean()


@_metric("regression", higher_is_better=False)
def pinball(logits: Array, targets: Array, weight: Weight, quantile: float = 0.5) -> Scalar:
    """Mean pinball loss. A verb sets `quantile` to the model's own, whatever the grid holds."""
    return _mean_loss(losses.pinball(logits, targets, quantile), targets, weight)


@_metric("regression", higher_is_better=False)
def poisson_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Poisson deviance of predicted means, which must be positive."""
    return _mean_deviance(losses.poisson, means, targets, weight)


@_metric("regression", higher_is_better=False)
def gamma_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Gamma deviance of predicted means, which must be positive."""
    return _mean_deviance(losses.gamma, means, targets, weight)


@_metric("regression", higher_is_better=False)
def tweedie_deviance(means: Array, targets: Array, weight: Weight, power: float = 1.5) -> Scalar:
    """Mean Tweedie deviance. A verb sets `power` to the model's own, whatever the grid holds."""
    return _mean_deviance(functools.partial(losses.tweedie, power=power), means, targets, weight)


@_metric("classification", higher_is_better=False)
def log_loss(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean cross-entropy."""
    # The labels are judged once for all metrics, and those of rows without weight not at all.
    each = losses.unchecked_log_loss(logits, targets)
    return weighted_mean(jnp.where(weight == 0, 0, each), weight)


@_metric("classification", higher_is_better=False)
def brier(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error of class 1's probability; with more classes, summed over them."""
    p = probabilities(logits)[:, 1:] if logits.ndim == 1 else probabilities(logits)
    return weighted_mean((p - _columns(targets)) ** 2, weight).sum()


@_metric("classification", higher_is_better=True)
def accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of rows whose class is predicted."""
    return weighted_mean((_decisions(logits) == _columns(targets)).all(1), weight)


@_metric("classification", higher_is_better=True)
def balanced_accuracy(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean recall of the classes that occur."""
    if logits.ndim == 1:  # as two columns, with a tie going to class 1
        logits, targets = jnp.c_[logits, jnp.zeros_like(logits)], jnp.c_[targets, 1 - targets]
    hits, _, actual = _counts(logits, targets, weight)
    return divide(hits, actual).mean(where=actual > 0)


@_metric("classification", higher_is_better=True)
def precision(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of predicted positives that are positive; 0 if none is predicted."""
    hits, predicted, actual = _counts(logits, targets, weight)
    return _class_mean(divide(hits, predicted), predicted + actual)


@_metric("classification", higher_is_better=True)
def recall(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of positives that are found; 0 if there is none."""
    hits, predicted, actual = _counts(logits, targets, weight)
    return _class_mean(divide(hits, actual), predicted + actual)


@_metric("classification", higher_is_better=True)
def f1(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The harmonic mean of precision and recall."""
    hits, predicted, actual = _counts(logits, targets, weight)
    return _class_mean(divide(2 * hits, predicted + actual), predicted + actual)


@_metric("classification", higher_is_better=True)
def roc_auc(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The chance that a positive outscores a negative; a tie counts half."""

    def area(score: Array, positive: Array, negative: Array) -> Scalar:
        below, up_to = _mass_below(score, negative)
        pairs = positive.sum() * negative.sum()
        return divide(matmul(positive, below + up_to) / 2, pairs, jnp.nan)

    return _one_against_rest(area, logits, targets, weight)


@_metric("classification", higher_is_better=True)
def average_precision(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean, over the positives, of the precision with the threshold at that row's score."""

    def area(score: Array, positive: Array, negative: Array) -> Scalar:
        hits, false_alarms = _mass_below(-score, positive)[1], _mass_below(-score, negative)[1]
        return divide(matmul(positive, divide(hits, hits + false_alarms)), positive.sum(), jnp.nan)

    return _one_against_rest(area, logits, targets, weight)


@_metric("clustering", higher_is_better=False)
def inertia(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The sum of squared distances from each row to the mean of its cluster."""
    labels, members = _clusters(logits, weight)
    x = _columns(targets)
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
    """
    labels, members = _clusters(logits, weight)
    x, mass = _columns(targets), members.sum(0)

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
    """Mean log density."""
    shares = _columns(logits)
    peak = jax.lax.stop_gradient(jnp.nan_to_num(shares.max(1)))  # so that exp cannot overflow
    density = peak + jnp.log(last_axis_sum(jnp.exp(shares - peak[:, None])))
    return weighted_mean(jnp.where(weight == 0, 0, density), weight)


@_metric("transform", higher_is_better=False)
def reconstruction_error(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared difference between the rows and what a transform's inverse restores."""
    return mse(logits, targets, weight)


def _mean_loss(each: Float[Array, " rows"], targets: Array, weight: Weight) -> Scalar:
    return weighted_mean(jnp.where(weight == 0, 0, each), weight) / _columns(targets).shape[1]


def _mean_deviance(loss: Callable, means: Array, targets: Array, weight: Weight) -> Scalar:
    """Twice the mean loss. A row of zero weight must not bring the logarithm of zero or less."""
    means, targets = tamed(means, weight, means > 0), tamed(targets, weight, targets > 0)
    return 2 * _mean_loss(loss(jnp.log(means), targets), targets, weight)


def _columns(values: Array) -> Columns:
    return values.reshape(len(values), -1)


def _decisions(logits: Array) -> Columns:
    if logits.ndim == 1:
        return _columns(unit_step(logits))
    return jax.nn.one_hot(logits.argmax(1), logits.shape[1], dtype=logits.dtype)


def _clusters(scores: Array, weight: Weight) -> tuple[Array, Columns]:
    """Each row's cluster, and its weight in that cluster's column."""
    if scores.ndim != 2:
        raise ValueError(
            "A clustering metric takes a score for each row and cluster, then the rows. "
            "For labels, pass jax.nn.one_hot(labels, k)."
        )
    return scores.argmax(1), _decisions(scores) * weight[:, None]


def _counts(logits: Array, targets: Array, weight: Weight) -> tuple[Array, Array, Array]:
    """For each class, the weight of rows rightly predicted as it, predicted as it, and in it."""
    predicted, actual = _decisions(logits), _columns(targets)
    return matmul(weight, predicted * actual), matmul(weight, predicted), matmul(weight, actual)


def _class_mean(values: Array, seen: Array) -> Scalar:
    return divide(values.sum(), (seen > 0).sum(dtype=values.dtype))


def _mass_below(score: Array, mass: Weight) -> tuple[Array, Array]:
    """For each row, the mass of the rows that score less than it, and that score no more."""
    ordered, mass = jax.lax.sort((score, mass), num_keys=1)
    running = jnp.concatenate([jnp.zeros(1, mass.dtype), mass.cumsum()])
    below, up_to = (running[jnp.searchsorted(ordered, score, side)] for side in ("left", "right"))
    return below, up_to


def _one_against_rest(area: Callable, logits: Array, targets: Array, weight: Weight) -> Scalar:
    scores = _columns(logits if logits.ndim == 1 else jax.nn.log_softmax(logits)).T
    positive = _columns(targets).T * weight[None]
    return jnp.nanmean(jax.vmap(area)(scores, positive, weight[None] - positive))

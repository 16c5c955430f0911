"""`Metric`, which checks the arguments and the result of a scoring function."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxbasics import losses
from jaxbasics.numerics.arrays import as_float, as_weight, tamed
from jaxbasics.numerics.labels import labels_are_sound, refuse_bad_labels

Scalar = Float[Array, ""]
Weight = Float[Array, " rows"]
Columns = Float[Array, "rows columns"]
MetricFunction = Callable[..., Scalar]

PUBLIC_MODULE = "jaxbasics.metrics"


class Metric:
    """A pure `(logits, targets, weight) -> score` function, and which way is better.

    Wrap your own in one to sweep by it. For a model without targets, the targets are the rows.

    Args:
        function: it must ignore the rows of zero weight, which are padding or other folds' rows.
        higher_is_better: whether a sweep chooses the highest score, or the lowest.
        task: that of the models which it can score, such as "regression". None allows any.
        name: labels its scores in results and plots. By default it is the function's.

    >>> def worst(outputs, targets, weight):
    ...     return jnp.where(weight > 0, abs(outputs - targets), 0).max()
    >>> Metric(worst, higher_is_better=False, name="max_error")
    max_error
    """

    def __init__(
        self,
        function: MetricFunction,
        *,
        higher_is_better: bool,
        task: str | None = None,
        name: str | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name):
            raise ValueError(f'name is {name!r}. Give some text, such as "cost".')
        functools.update_wrapper(self, function)
        self.function = function
        self.higher_is_better = higher_is_better
        self.task = task
        self.name: str = name or getattr(function, "__name__", None) or "metric"

    def __call__(
        self, logits: ArrayLike, targets: ArrayLike, weight: ArrayLike | None = None, **options: Any
    ) -> Scalar:
        """The score. It is NaN if a row that has weight has a NaN output."""
        logits = as_float(logits)
        # A metric of the user's own may be meant for other labels.
        checks_labels = self.task in ("classification", "multilabel") and is_built_in(self)
        exclusive = self.task == "classification"
        if checks_labels and np.shape(targets) == logits.shape:
            refuse_bad_labels(targets, weight, exclusive)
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
            failed |= ~labels_are_sound(targets, weight, exclusive)
        return jnp.where(failed, jnp.nan, jnp.reshape(score, ()))

    def _arguments(
        self, logits: Array, targets: ArrayLike, weight: ArrayLike | None
    ) -> tuple[Array, Array, Weight]:
        """The arguments in one dtype, one-hot, and with no NaN in the rows of zero weight."""
        targets = jnp.asarray(targets, logits.dtype)
        if self.task == "classification" and logits.ndim > 1:
            targets = losses.one_hot(logits, targets)
        if self.task in ("classification", "multilabel", "regression"):
            logits, targets = losses.aligned(logits, targets)
        if weight is None:
            return logits, targets, as_weight(None, logits)
        weight = as_weight(weight, logits)
        if targets.shape[:1] == weight.shape:
            targets = tamed(targets, weight)
        return tamed(logits, weight), targets, weight

    def __reduce__(self) -> Any:
        """Pickle by name, as a function is, or else as the call that made this metric."""
        return getattr(self, "_made_by", getattr(self, "__name__", self.name))

    def __repr__(self) -> str:
        return self.name


def built_in(task: str, *, higher_is_better: bool) -> Callable[[MetricFunction], Metric]:
    """A decorator that makes a function into one of the library's own metrics."""

    def as_metric(function: MetricFunction) -> Metric:
        return Metric(in_public_module(function), task=task, higher_is_better=higher_is_better)

    return as_metric


def in_public_module(function: MetricFunction) -> MetricFunction:
    """Make `jaxbasics.metrics` the function's module, whichever file defines it.

    That is how `is_built_in` knows it, and where pickle and doctest look for its metric.
    """
    function.__module__ = PUBLIC_MODULE
    return function


def is_built_in(metric: Metric) -> bool:
    """Whether its function is one of ours. A metric takes over its function's `__module__`."""
    return vars(metric).get("__module__") == PUBLIC_MODULE

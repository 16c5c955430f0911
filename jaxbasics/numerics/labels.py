"""What the pure functions take as a classifier's targets: each class's share of each row."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

# Soft labels that were rounded to bfloat16 miss their bounds, or their sum, by up to this much.
SLACK = 0.01

OUT_OF_RANGE = (
    "The pure functions take two classes as 0 and 1, and more as one-hot rows: "
    "jax.nn.one_hot(codes, classes). jb.fit and jb.sweep take any labels."
)
NOT_ONE_CLASS = (
    "Each row of targets must add up to 1, as a one-hot row does, since a softmax picks one class. "
    "If a row can have several labels or none, set multilabel=True and score by "
    "jb.metrics.per_label, or fit and score one column at a time."
)


def is_share(y: Float[Any, "*shape"]) -> Bool[Any, "*shape"]:
    """Whether each target lies between 0 and 1. NaN does not."""
    return abs(y - 0.5) <= 0.5 + SLACK


def is_multi_hot(y: Float[Array, "*batch classes"]) -> Bool[Array, "*batch 1"]:
    """Whether each row claims several classes outright."""
    return (y == 1).sum(-1, keepdims=True, dtype=y.dtype) > 1


def refuse_bad_labels(y: ArrayLike, weight: ArrayLike | None, exclusive: bool) -> None:
    """Raise if a row that has weight holds no class shares. `exclusive` shares add up to 1.

    Traced values are unknown, so they pass, and `labels_are_sound` must judge them.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((y, weight))):
        return
    shares = np.asarray(y)
    if shares.dtype.kind in "OSUcmM":  # objects, text, complex numbers or times
        raise ValueError(OUT_OF_RANGE)
    if weight is not None:
        if np.shape(weight) != shares.shape[:1]:
            return  # `as_rows` names that fault
        shares = shares[np.asarray(weight) != 0]
    shares = shares.astype(np.float32)
    if not is_share(shares).all():
        raise ValueError(OUT_OF_RANGE)
    if exclusive and not _adds_up(shares).all():
        raise ValueError(NOT_ONE_CLASS)


def labels_are_sound(
    y: Float[Array, "rows ..."], weight: Float[Array, " rows"], exclusive: bool
) -> Bool[Array, ""]:
    """The test of `refuse_bad_labels` as a value, since a compiled program cannot raise."""
    sound = is_share(y).reshape(len(y), -1).all(1)
    if exclusive and y.ndim > 1:
        sound &= _adds_up(y).reshape(len(y), -1).all(1)
    return (sound | (weight == 0)).all()


def _adds_up(y: Any) -> Any:
    """Whether each row's shares add up to 1. A lone column is one of two classes."""
    if y.ndim < 2 or y.shape[-1] == 1:
        return np.ones(y.shape, bool)
    return abs(y.sum(-1) - 1) <= SLACK

"""Targets of special kinds: soft labels, rows of several labels, and skewed amounts."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.data.inputs import as_numbers, check_finite
from jaxbasics.data.labels import SoftLabels
from jaxbasics.numerics.labels import SLACK

SKEWED = 0.5  # where statisticians begin to call a distribution moderately skewed


def soft_labels(shares: Any, classes: Any = None) -> SoftLabels:
    """Mark y as each class's share of each row, for a classifier that would read it as labels.

    Args:
        shares: (rows,), the share of the second of two classes, such as successes / trials; or
            (rows, classes), each row adding up to 1, such as a teacher's probabilities. For a
            multilabel model, (rows, labels), with each label's own share.
        classes: the classes' names, in order. By default 0, 1, 2 and so on.

    Returns:
        An object to pass as y to any verb. With `weight=trials`, proportions give the binomial fit.

    >>> import jaxbasics as jb
    >>> fitted = jb.fit(jb.LogisticRegression(l2=0), [[0], [1]], soft_labels([0.2, 0.9]))
    >>> fitted.predict_proba([[0], [1]]).round(6)
    array([[0.8, 0.2],
           [0.1, 0.9]])
    """
    values = as_numbers(shares, "shares").astype(float)
    if values.ndim not in (1, 2):
        raise ValueError(f"shares has shape {values.shape}. Give (rows,) or (rows, classes).")
    check_finite(values, "shares")
    outside = abs(values - 0.5) > 0.5 + SLACK
    if outside.any():
        raise ValueError(
            f"Shares lie between 0 and 1, but row {np.argwhere(outside)[0, 0]} has "
            f"{values[outside][0]:g}. Divide counts by their totals, or take logits' softmax."
        )
    values = values[:, 0] if values.shape[1:] == (1,) else values
    count = 2 if values.ndim == 1 else values.shape[1]
    names = np.arange(count) if classes is None else np.array(np.asarray(classes).tolist())
    if names.shape != (count,) or len(set(names.tolist())) < count:
        raise ValueError(f"classes is {classes!r}. Give {count} different names.")
    return SoftLabels(values.clip(0, 1), names)


def read_shares(y: SoftLabels, classes: np.ndarray | None = None) -> Float[np.ndarray, "rows ..."]:
    """Soft labels as the core takes them; with a fitted model's `classes`, in their order."""
    shares = y.shares if y.shares.ndim == 2 else np.c_[1 - y.shares, y.shares]
    totals = shares.sum(1)
    wrong = abs(totals - 1) > SLACK
    if wrong.any():
        raise ValueError(
            f"A row's shares must add up to 1, but those of row {wrong.argmax()} add up to "
            f"{totals[wrong][0]:g}. Divide each row by its sum, or if a row can have several "
            "labels, set multilabel=True."
        )
    if classes is not None:
        own, wanted = y.classes.tolist(), classes.tolist()
        if set(own) != set(wanted):
            raise ValueError(
                f"The soft labels have the classes {own[:20]}, but the model has {wanted[:20]}. "
                "Name them as in training: jb.soft_labels(shares, classes)."
            )
        shares = shares[:, [own.index(label) for label in wanted]]
    shares = shares / totals[:, None]
    return shares[:, 1] if shares.shape[1] == 2 else shares


def read_multilabel(y: Any) -> Float[np.ndarray, "rows labels"]:
    """A column for each label, of 0 and 1 unless they are soft labels."""
    remedy = "Give a column for each label, with 1 in the rows that have it and 0 in the others."
    is_soft = isinstance(y, SoftLabels)
    labels = y.shares if is_soft else as_numbers(y, "y", remedy)
    if labels.ndim != 2 or labels.shape[1] < 2:
        raise ValueError(
            f"y has shape {labels.shape}, but a multilabel model takes (rows, labels), with two "
            f"or more. {remedy}"
        )
    if is_soft:
        return labels
    other = (labels != 0) & (labels != 1)
    if other.any():
        row, column = np.argwhere(other)[0]
        raise ValueError(
            f"y has {labels[row, column]:g} at row {row}, column {column}. {remedy} "
            "For shares between them, pass jb.soft_labels(y)."
        )
    return labels.astype(np.float32)


def is_skewed_amount(y: Float[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"]) -> bool:
    """Whether the target is never negative, and skewed to the right, as prices and counts are."""
    centred = (y - np.average(y, weights=weight)) / (np.ptp(y) or 1)
    variance = np.average(centred**2, weights=weight)
    third_moment = np.average(centred**3, weights=weight)
    # The skewness is third_moment / variance**1.5, but the variance may be zero.
    return bool(y.min() >= 0 and third_moment > SKEWED * variance**1.5)

"""Class labels of any type, to the core's targets and back."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.data.memory import require_host_memory

# Beyond this many distinct values, y is taken for an amount if most of them occur only once.
MANY_CLASSES = 1000


def read_labels(
    y: Any, positive: Any = None, all_labels: list[Any] | None = None
) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The classes, sorted but with `positive` last, and each row's index among them.

    `all_labels` includes those that occur only in other hosts' rows.
    """
    classes, codes = distinct_labels(y)
    if all_labels is not None:
        classes, local = distinct_labels(all_labels)[0], classes
        codes = np.searchsorted(classes, local)[codes]
    _check_classes(classes, np.bincount(codes))
    if positive is None:
        return classes, codes
    if len(classes) != 2 or positive not in classes.tolist():
        raise ValueError(
            f"positive is {positive!r}, but it must be one of exactly two classes, "
            f"and y has {classes.tolist()[:20]}."
        )
    return (classes[::-1], 1 - codes) if classes.tolist()[0] == positive else (classes, codes)


def distinct_labels(y: Any) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    # NumPy would turn a list's NaN or 1 into the text "nan" or "1" if there were text beside it.
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(
            f"y has shape {labels.shape}, but a classifier takes one label a row. "
            "For one-hot rows, pass y.argmax(axis=1)."
        )
    try:
        if not (labels == labels).all() or np.ma.is_masked(y):
            raise TypeError
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise ValueError(
            "y has missing (NaN) labels, or mixes text with numbers. "
            "Drop the rows without a label, and give all labels one type."
        ) from None
    return np.array(classes.tolist()) if classes.dtype == object else classes, codes


def as_targets(codes: Int[np.ndarray, " rows"], classes: int) -> Float[np.ndarray, "rows ..."]:
    """0 or 1 for two classes, and one-hot rows for more."""
    if classes == 2:
        return codes.astype(np.float32)
    what = f"A target of {len(codes):,} rows and {classes:,} classes"
    require_host_memory(4 * len(codes) * classes, what, "Merge rare classes, or use fewer rows.")
    targets = np.zeros((len(codes), classes), np.float32)
    targets[np.arange(len(codes)), codes] = 1
    return targets


def _check_classes(classes: np.ndarray, rows: Int[np.ndarray, " seen"]) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class, {classes.tolist()}. A classifier needs rows of two or more."
        )
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError("y has infinite values. Drop those rows.")
    fractional = classes.dtype.kind == "f" and len(classes) > 20 and (classes % 1).any()
    if fractional:
        raise ValueError(
            f"y has {len(classes):,} distinct values with fractions, and looks continuous. "
            "Use a regression model, or if they are labels, give them as text."
        )
    if len(classes) > MANY_CLASSES and 2 * np.count_nonzero(rows == 1) > len(classes):
        raise ValueError(
            f"y has {len(classes):,} distinct values, and most of them have only one row. "
            "Merge the rare ones, or if y is continuous, use a regression model."
        )

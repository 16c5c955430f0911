"""Class labels of any type, to the core's targets and back."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.data.memory import require_host_memory

# Beyond this many distinct values, y is taken for an amount if most of them occur only once.
MANY_CLASSES = 1000
# Beyond this many, it is taken for an amount if any of them has a fraction.
MANY_FRACTIONAL_CLASSES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class SoftLabels:
    """What `soft_labels` returns."""

    shares: Float[np.ndarray, "rows ..."]
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.shares)

    def __getitem__(self, rows: Any) -> "SoftLabels":
        """Some of the rows, as for a split."""
        return SoftLabels(self.shares[np.atleast_1d(np.arange(len(self))[rows])], self.classes)

    def __array__(self, *args: Any, **options: Any) -> np.ndarray:
        """Whatever does not know of soft labels must not take the shares for labels."""
        raise ValueError(
            "Soft labels are for a classifier in jb.fit, jb.sweep and the verbs like them, with "
            "all rows on one host. Here, give one plain label or value for each row."
        )


def read_labels(
    y: Any, positive: Any = None, all_labels: list[Any] | None = None
) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The classes, sorted but with `positive` last, and each row's index among them.

    `all_labels` includes those that occur only in other hosts' rows.
    """
    classes, codes = distinct_labels(y)
    if all_labels is not None:
        local = classes
        classes, _ = distinct_labels(all_labels)
        codes = np.searchsorted(classes, local)[codes]
    _check_classes(classes, np.bincount(codes))
    if positive is None:
        return classes, codes
    if len(classes) != 2 or positive not in classes.tolist():
        raise ValueError(
            f"positive is {positive!r}, but it must be one of exactly two classes, "
            f"and y has {classes.tolist()[:20]}."
        )
    if classes.tolist()[0] == positive:
        return classes[::-1], 1 - codes
    return classes, codes


def distinct_labels(y: Any) -> tuple[np.ndarray, Int[np.ndarray, " rows"]]:
    """The sorted classes, and each row's index among them."""
    # NumPy would turn a list's NaN or 1 into the text "nan" or "1" if there were text beside it.
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.ndim != 1:
        raise ValueError(
            f"y has shape {labels.shape}, but a classifier takes one label a row. "
            "For one-hot rows, pass y.argmax(axis=1), and for shares, jb.soft_labels(y). If a row "
            "can have several labels, use LogisticRegression(multilabel=True)."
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
    if classes.dtype == object:
        classes = np.array(classes.tolist())
    return classes, codes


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
    fractional = classes.dtype.kind == "f" and (classes % 1).any()
    if fractional and len(classes) > MANY_FRACTIONAL_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} distinct values with fractions, and looks continuous. "
            "Use a regression model, or if they are labels, give them as text. For proportions, "
            "pass jb.soft_labels(y)."
        )
    if len(classes) > MANY_CLASSES and 2 * np.count_nonzero(rows == 1) > len(classes):
        raise ValueError(
            f"y has {len(classes):,} distinct values, and most of them have only one row. "
            "Merge the rare ones, or if y is continuous, use a regression model."
        )

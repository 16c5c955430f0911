"""From the `folds` argument to checked weights for each fold."""

import numbers
from typing import Any

import numpy as np

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.data.checks import check_seed
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.memory import require_host_memory
from jaxbasics.runtime.placement import Placement

DEFAULT_FOLDS = 5


def read_folds(folds: Any, dataset: Dataset, task: str, groups: Any = None, seed: int = 0) -> Folds:
    """`folds` is a count, each row's fold, a `Folds`, or a scikit-learn splitter.

    None means five; but clustering has nothing to predict, and is then scored on all its rows.
    """
    rows = len(dataset.x)
    check_seed(seed)
    if isinstance(groups, str):
        raise ValueError(f"groups takes each row's group, not a name. Pass frame[{groups!r}].")
    if groups is not None and len(groups) != rows:
        raise ValueError(f"The lengths differ: X has {rows} rows but groups has {len(groups)}.")
    if folds is None and task == "clustering" and groups is None:
        return Folds(*np.ones((2, 1, rows), np.float32))
    folds = DEFAULT_FOLDS if folds is None else folds

    if isinstance(folds, numbers.Real):
        count: Any = folds
        require_host_memory(32 * min(count, rows) * rows, f"{count} folds", "Ask for fewer.")
        if groups is not None:
            built = splits.grouped(groups, count, seed=seed)
        elif dataset.codes is not None:
            built = splits.stratified(dataset.codes, count, seed=seed)
        else:
            built = splits.kfold(rows, count, seed=seed)
    elif hasattr(folds, "get_n_splits"):
        target = dataset.y if dataset.codes is None else dataset.codes
        pairs = list(folds.split(dataset.x, target, groups))
        counts = [[np.bincount(part, minlength=rows) for part in pair] for pair in pairs]
        built = Folds(*np.array(counts, np.float32).swapaxes(0, 1))
    elif isinstance(folds, Folds):
        built = _checked(Folds(*(np.array(part) for part in folds)), rows)
    elif np.ndim(folds) == 1 and len(folds) == rows:
        built = splits.from_assignment(folds)
    else:
        raise ValueError(
            f"folds must be a count, an array with the fold of each of the {rows} rows, "
            "a jb.Folds, or a scikit-learn splitter."
        )

    if groups is not None:
        _check_groups_apart(built, splits.codes(groups))
    counted = dataset.weight > 0
    for part, weights in zip(("training", "held-out"), built, strict=True):
        if not (filled := np.logical_and(weights, counted).any(1)).all():
            raise ValueError(
                f"Fold {filled.argmin()} has no {part} rows with any weight. "
                "Use fewer folds (but two or more), or drop the rows of zero weight."
            )
    return built


def missing_classes(
    folds: Folds, dataset: Dataset, placement: Placement | None = None
) -> list[str]:
    """A warning if some fold must predict a class that it never trained on."""
    if dataset.classes is None or dataset.codes is None:
        return []
    count = len(dataset.classes)
    mass = [np.bincount(dataset.codes, dataset.weight * w, count) for w in np.asarray(folds.train)]
    absent = (placement or Placement()).pool(mass).sum(0) == 0
    if not absent.any():
        return []
    return [
        f"The classes {dataset.classes[absent.any(0)].tolist()} are missing from the training rows "
        f"of {absent.any(1).sum()} of {len(absent)} folds, which give them no probability. "
        "Merge or drop the rarest classes."
    ]


def _checked(folds: Folds, rows: int) -> Folds:
    train, test = map(np.asarray, folds)
    if train.shape != test.shape or train.shape[1:] != (rows,) or not len(train):
        raise ValueError(
            f"The Folds have shapes {train.shape} and {test.shape}. Give (folds, {rows}) for both."
        )
    if not all((np.isfinite(part) & (part >= 0)).all() for part in (train, test)):
        raise ValueError("The Folds have negative or NaN weights. Give zero or more.")
    return folds


def _check_groups_apart(folds: Folds, group: np.ndarray) -> None:
    for index, (train, test) in enumerate(zip(*map(np.asarray, folds), strict=True)):
        if np.logical_and(np.bincount(group, train), np.bincount(group, test)).any():
            raise ValueError(
                f"Fold {index} has rows of one group on both sides. Pass a count as folds to have "
                "them built from the groups, or leave out groups."
            )

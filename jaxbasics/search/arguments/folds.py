"""From the arguments `folds` and `groups` to checked weights for each fold."""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any, Final, Literal

import numpy as np

from jaxbasics import splits
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.folds import Folds, Split, train_and_held_out
from jaxbasics.data.checks import check_seed, warn
from jaxbasics.data.dataset import Dataset, shared_index
from jaxbasics.data.memory import require_host_memory
from jaxbasics.data.sampling import ErrorKind, read_sampling
from jaxbasics.runtime.placement import Placement

DEFAULT_FOLDS = 5
LEAVE_ONE_OUT: Final = "loo"

SweepFolds = Folds | Literal["loo"]


def read_sweep_folds(
    folds: Any, dataset: Dataset, task: str, groups: Any = None, seed: int = 0
) -> SweepFolds:
    """As `read_folds`, but a sweep also takes "loo", for which no folds are built."""
    if not (isinstance(folds, str) and folds == LEAVE_ONE_OUT):
        return read_folds(folds, dataset, task, groups, seed)
    check_seed(seed)
    if groups is not None:
        raise ValueError(
            'folds="loo" leaves out one row at a time, so it cannot keep groups together. Give a '
            "number of folds, or pass folds=groups to leave out one group at a time."
        )
    return LEAVE_ONE_OUT


def read_folds(folds: Any, dataset: Dataset, task: str, groups: Any = None, seed: int = 0) -> Folds:
    """Build the folds from a count, each row's fold, `Folds`, a `Split`, a splitter or its pairs.

    None means five folds. Clustering has nothing to predict, so there it means one fold that trains
    and scores on all the rows.
    """
    rows = dataset.x.shape[0]
    check_seed(seed)
    if isinstance(folds, str):
        raise ValueError(_about_text(folds))
    _check_groups(groups, rows)
    shared_index(dataset.index, groups=groups, folds=folds)
    folds = list(folds) if isinstance(folds, Iterator) else folds
    if folds is None and task == "clustering" and groups is None:
        return Folds(*np.ones((2, 1, rows), np.float32))
    folds = DEFAULT_FOLDS if folds is None else folds

    if isinstance(folds, numbers.Real):
        count: Any = folds
        require_host_memory(32 * min(count, rows) * rows, f"{count} folds", _fewer(count, rows))
        if groups is not None:
            built = splits.grouped(groups, count, seed=seed)
        elif dataset.codes is not None:
            built = splits.stratified(dataset.codes, count, seed=seed)
        else:
            built = splits.kfold(rows, count, seed=seed)
    elif hasattr(folds, "get_n_splits"):
        target = dataset.y if dataset.codes is None else dataset.codes
        built = _from_pairs(list(folds.split(dataset.x, target, groups)), rows)
    elif isinstance(folds, Split):
        built = _from_pairs([train_and_held_out(folds, rows)], rows)
    elif isinstance(folds, Folds):
        built = _checked(Folds(*(np.array(part) for part in folds)), rows)
    elif isinstance(folds, list | tuple) and folds and isinstance(folds[0], list | tuple):
        built = _from_pairs(folds, rows)
    elif isinstance(folds, list | tuple) and folds and np.ndim(folds[0]):
        raise ValueError("folds holds arrays. Give a list of pairs, [(train, test)], or jb.Folds.")
    elif np.ndim(folds) == 1 and len(folds) == rows:
        built = splits.from_assignment(folds)
        _warn_of_other_conventions(np.asarray(folds))
    else:
        raise ValueError(
            f"folds must be a count, an array with the fold of each of the {rows} rows, "
            "a jb.Folds, a split from jb.splits.train_test, a scikit-learn splitter, or a list of "
            "(train, test) row numbers."
        )

    if groups is not None:
        _check_groups_apart(built, splits.codes(groups))
    counted = dataset.weight > 0
    for part, weights in zip(("training", "held-out"), built, strict=True):
        filled = np.logical_and(weights, counted).any(1)
        if not filled.all():
            raise ValueError(
                f"Fold {filled.argmin()} has no {part} rows with any weight. "
                "Use fewer folds (but two or more), or drop the rows of zero weight."
            )
    return built


def with_sampling(model: Estimator, dataset: Dataset, errors: ErrorKind, groups: Any) -> Dataset:
    """The dataset, with the `errors` and `groups` that decide a refit's standard errors."""
    _check_groups(groups, dataset.x.shape[0])
    codes = None if groups is None else splits.codes(groups)
    return dataclasses.replace(dataset, sampling=read_sampling(model, errors, codes))


def _check_groups(groups: Any, rows: int) -> None:
    if isinstance(groups, str):
        raise ValueError(f"groups takes each row's group, not a name. Pass frame[{groups!r}].")
    if groups is not None and len(groups) != rows:
        raise ValueError(f"The lengths differ: X has {rows} rows but groups has {len(groups)}.")


def without_test_rows(dataset: Dataset, folds: Any) -> Dataset:
    """A split into three keeps its test rows for the user, so not even the refit may see them."""
    if not isinstance(folds, Split):
        return dataset
    used = np.zeros(len(dataset.weight), bool)
    used[np.concatenate(train_and_held_out(folds, len(used)))] = True
    return dataclasses.replace(dataset, weight=dataset.weight * used)


def refit_warnings(folds: SweepFolds) -> list[str]:
    """With one fixed split, a user may well go on to score the refit on its held-out rows."""
    if not isinstance(folds, Folds):
        return []
    train, test = (np.asarray(part) > 0 for part in folds)
    if len(train) > 1 or (train & test).any():
        return []
    return ["fitted has trained on the split's held-out rows too, so a score on them flatters it."]


def times_held_out(folds: SweepFolds) -> int:
    """The number of repeats, if the folds hold out all their rows equally often. Otherwise 1."""
    if not isinstance(folds, Folds):
        return 1
    counts = np.count_nonzero(folds.test, axis=0)
    distinct = np.unique(counts[counts > 0])
    return int(distinct[0]) if len(distinct) == 1 else 1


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


def _about_text(folds: str) -> str:
    if folds == LEAVE_ONE_OUT:
        return (
            'Only jb.sweep takes folds="loo", since this needs a fit of its own for each fold. '
            "Give a number of folds; folds=len(y) leaves out one row at a time, and refits."
        )
    return f'folds is {folds!r}. Give a number, each row\'s fold, or in jb.sweep "loo".'


def _fewer(count: int, rows: int) -> str:
    if count < rows:
        return "Ask for fewer."
    return 'Ask for fewer, or sweep a linear model with folds="loo", which needs only one fit.'


def _warn_of_other_conventions(fold_of_row: np.ndarray) -> None:
    """A mask, or PredefinedSplit's -1, usually means rows that are never to be held out."""
    if fold_of_row.dtype == bool:
        warn(
            "folds is a boolean mask, which is read as two folds: the True rows are held out once, "
            "and the False rows once. To hold out only the True rows, pass folds=[(~mask, mask)]."
        )
    elif fold_of_row.dtype.kind in "ifO" and (fold_of_row == -1).any():
        warn(
            "The fold number -1 is read as a fold like any other, so its rows are held out once. "
            "To keep them in training always, pass scikit-learn's PredefinedSplit(folds)."
        )


def _from_pairs(pairs: Any, rows: int) -> Folds:
    """Each part is row numbers, which count as often as they occur, or a mask."""
    require_host_memory(8 * len(pairs) * rows, f"{len(pairs)} folds", _fewer(len(pairs), rows))
    weights = np.zeros((2, len(pairs), rows), np.float32)
    for fold, pair in enumerate(pairs):
        try:
            for weight, part in zip(weights[:, fold], map(np.asarray, pair), strict=True):
                weight[:] = np.bincount(np.arange(rows)[part] if len(part) else [], minlength=rows)
        except (IndexError, TypeError, ValueError):
            raise ValueError(
                f"Fold {fold} is not a pair (train, test) of row numbers below {rows}, or of masks."
            ) from None
    return Folds(*weights)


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

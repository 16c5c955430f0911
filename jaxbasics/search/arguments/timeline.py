"""Folds that respect the order of time, for the verbs that divide a fold's rows further."""

from typing import Any

import numpy as np
from jaxtyping import Int

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset, shared_index
from jaxbasics.search.arguments.folds import DEFAULT_FOLDS, read_folds

Moments = Int[np.ndarray, " rows"]  # each row's rank in time


def read_timed_folds(
    folds: Any, dataset: Dataset, task: str, groups: Any, times: Any, seed: int
) -> tuple[Folds, Moments | None]:
    """As `read_folds`, but with `times` a count means forward folds.

    Without `times`, folds that all test on later rows than they train on show the rows to be
    in order.
    """
    rows = dataset.x.shape[0]
    if times is None:
        built = read_folds(folds, dataset, task, groups, seed)
        return built, np.arange(rows) if _look_forward(built, np.arange(rows)) else None
    if isinstance(times, str):
        raise ValueError(f"times takes each row's time, not a name. Pass frame[{times!r}].")
    if np.shape(times) != (rows,):
        raise ValueError(f"times has shape {np.shape(times)}. Give one for each of {rows} rows.")
    shared_index(dataset.index, times=times)
    if folds is None or isinstance(folds, int | np.integer):
        folds = splits.forward(times, DEFAULT_FOLDS if folds is None else int(folds))
    built, moments = read_folds(folds, dataset, task, groups, seed), splits.time_ranks(times)
    if not _look_forward(built, moments):
        raise ValueError(
            "A fold trains on rows that are no earlier than those it holds out. "
            "Pass a count as folds to have them built from times, or leave out times."
        )
    return built, moments


def grow(folds: Folds) -> bool:
    """Whether each fold trains on all the rows that the one before used, as forward folds do."""
    train, test = (np.asarray(part) > 0 for part in folds)
    nested = (train[1:] >= (train | test)[:-1]).all()
    return bool(len(train) > 1 and nested and not (train & test).any())


def _look_forward(folds: Folds, moments: Moments) -> bool:
    pairs = zip(*map(np.asarray, folds), strict=True)
    return all(moments[train > 0].max() < moments[test > 0].min() for train, test in pairs)

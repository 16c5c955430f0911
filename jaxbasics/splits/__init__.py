"""Ways to divide rows. They are built in NumPy, so a seed means the same on every device."""

import heapq
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.core.crossval import Folds
from jaxbasics.splits._times import refuse_packed_dates, time_keys

__all__ = ["Split", "forward", "grouped", "kfold", "stratified", "train_test"]

Indices = Int[np.ndarray, " rows"]


class Split(NamedTuple):
    """Row numbers, each part in ascending order."""

    train: Indices
    validation: Indices
    test: Indices


def kfold(rows: int, folds: int = 5, *, seed: int = 0) -> Folds:
    """Shuffled folds, whose sizes differ by one row at most."""
    return stratified(np.zeros(rows, np.int8), folds, seed=seed)


def stratified(labels: Any, folds: int = 5, *, seed: int = 0) -> Folds:
    """Shuffled folds that each get their share of every class."""
    order = _shuffled_by_class(labels, seed)
    _check_count(folds, len(order), "rows")
    fold_of_row = np.empty(len(order), int)
    fold_of_row[order] = np.arange(len(order)) % folds
    return from_assignment(fold_of_row)


def grouped(groups: Any, folds: int = 5, *, seed: int = 0) -> Folds:
    """Folds of similar size that keep each group's rows together."""
    group_of_row = codes(groups)
    sizes = np.bincount(group_of_row)
    _check_count(folds, len(sizes), "groups")
    order = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group, loads = np.empty(len(sizes), int), [(0, fold) for fold in range(folds)]
    # The largest group goes to the lightest fold, so the seed changes no size, and so no shape.
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        load, fold_of_group[group] = loads[0]
        heapq.heapreplace(loads, (load + sizes[group], fold_of_group[group]))
    return from_assignment(fold_of_group[group_of_row])


def forward(times: Any, folds: int = 5) -> Folds:
    """Folds that train on the past and test on the period after it.

    `times` is each row's time, or the number of rows if they are already in order.
    Rows with the same time stay together. A date written as text must begin with its year.
    """
    moment = time_ranks(np.arange(times) if np.ndim(times) == 0 else times)
    moments = moment.max() + 1
    _check_count(folds, moments - 1, "distinct times after the first")
    period = moments // (folds + 1)
    starts = moments - period * np.arange(folds, 0, -1)[:, None]
    train, test = moment < starts, (moment >= starts) & (moment < starts + period)
    return Folds(train.astype(np.float32), test.astype(np.float32))


def train_test(
    rows: int,
    *,
    test: float = 0.2,
    validation: float = 0.0,
    stratify: Any = None,
    groups: Any = None,
    times: Any = None,
    seed: int = 0,
) -> Split:
    """Set aside these shares of the rows, at random.

    With `stratify`, each class is divided alike. With `groups`, each group stays together.
    With `times`, the test rows are the latest, and the validation rows come just before them.
    """
    if not (test >= 0 and validation >= 0 and test + validation < 1):
        raise ValueError(
            f"The test and validation shares are {test} and {validation}. "
            "Give fractions that add up to less than 1."
        )
    given = [keys for keys in (stratify, groups, times) if keys is not None]
    if len(given) > 1 or any(len(keys) != rows for keys in given):
        raise ValueError(f"Give only one of stratify, groups and times, with {rows} values.")

    if times is not None:
        position = 1 - _midpoints(time_ranks(times))
    elif groups is not None:
        group = codes(groups)
        position = _midpoints(np.random.default_rng(seed).permutation(group.max() + 1)[group])
    else:
        label = codes(np.zeros(rows, np.int8) if stratify is None else stratify)
        order, sizes = _shuffled_by_class(label, seed), np.bincount(label)
        rank = np.argsort(order) - (sizes.cumsum() - sizes)[label]
        position = (rank + 0.5) / sizes[label]
        position[rank == sizes[label] - 1] = 1  # every class keeps a row to train on

    part = np.digitize(position, [test, test + validation])
    split = Split(*(np.flatnonzero(part == index) for index in (2, 1, 0)))
    for name, share, chosen in zip(Split._fields, (1, validation, test), split, strict=True):
        if share and not len(chosen):
            raise ValueError(f"These shares of {rows} rows leave the {name} part empty. Raise it.")
    return split


def from_assignment(fold_of_row: Any) -> Folds:
    """One fold for each distinct value: its rows are held out, and the others train."""
    fold = codes(fold_of_row)
    test = fold == np.arange(fold.max() + 1)[:, None]
    return Folds((~test).astype(np.float32), test.astype(np.float32))


def codes(values: Any) -> Indices:
    """Each value's rank among the distinct ones."""
    values = np.asarray(values)
    if values.ndim != 1:
        raise ValueError(f"Expected one value for each row, but got shape {values.shape}.")
    try:
        if (values == values).all():
            return np.unique(values, return_inverse=True)[1]
    except TypeError:
        pass
    raise ValueError("The labels, groups or times have missing or mixed values. Fill or drop them.")


def time_ranks(times: Any) -> Indices:
    """Each time's rank among the distinct ones. Text goes by what it means, not by the alphabet."""
    ranks, times = codes(times), np.asarray(times)
    distinct = times[np.unique(ranks, return_index=True)[1]]
    if not len(times) or not isinstance(times[0], str | bytes):
        refuse_packed_dates(np.array(distinct.tolist()) if times.dtype == object else distinct)
        return ranks
    texts = distinct.tolist()
    keys = time_keys([(t.decode() if isinstance(t, bytes) else t).strip() for t in texts])
    rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return np.array([rank_of[key] for key in keys])[ranks]


def _shuffled_by_class(labels: Any, seed: int) -> Indices:
    label = codes(labels)
    order = np.random.default_rng(seed).permutation(len(label))
    return order[np.argsort(label[order].astype(np.min_scalar_type(label.max())), kind="stable")]


def _midpoints(block: Indices) -> np.ndarray:
    """With the blocks laid end to end from 0 to 1, the middle of each row's block."""
    sizes = np.bincount(block)
    return (sizes.cumsum() - sizes / 2)[block] / len(block)


def _check_count(folds: int, available: int, what: str) -> None:
    if not isinstance(folds, int | np.integer) or folds < 2:
        raise ValueError(f"Cross-validation needs a whole number of folds, 2 or more, not {folds}.")
    if folds > available:
        raise ValueError(
            f"There are more folds ({folds}) than {what} ({available}) to divide among them. "
            "Ask for fewer folds, or set fewer rows aside for a test."
        )

"""Ways to divide rows. They are built in NumPy, so a seed means the same on every device.

`kfold`, `stratified`, `grouped`, `repeated` and `forward` return `Folds`, and `train_test` returns
a `Split`. The verbs and `cv_scores` take either as `folds=`.
"""

import heapq
from typing import Any

import numpy as np

from jaxbasics.core.folds import Folds, Indices, Split
from jaxbasics.splits._times import refuse_packed_dates, time_keys

__all__ = ["Split", "forward", "grouped", "kfold", "repeated", "stratified", "train_test"]


def kfold(rows: int, folds: int = 5, *, seed: int = 0) -> Folds:
    """Shuffled folds, whose sizes differ by one row at most.

    Args:
        rows: the number of rows.
        folds: how many folds to make.
        seed: of the shuffle.

    Returns:
        `Folds`, whose `train` and `test` are weights of shape (folds, rows).

    >>> kfold(10, folds=3).test.sum(1).tolist()
    [4.0, 3.0, 3.0]
    """
    return stratified(np.zeros(rows, np.int8), folds, seed=seed)


def stratified(labels: Any, folds: int = 5, *, seed: int = 0) -> Folds:
    """Shuffled folds that each get their share of every class.

    Args:
        labels: each row's class.
        folds: how many folds to make.
        seed: of the shuffle.

    Returns:
        `Folds`, whose `train` and `test` are weights of shape (folds, rows).

    >>> is_rare = np.array([0, 0, 0, 0, 1, 1])
    >>> (stratified(is_rare, folds=2).test @ is_rare).tolist()
    [1.0, 1.0]
    """
    order = _shuffled_by_class(labels, seed)
    _check_count(folds, len(order), "rows")
    fold_of_row = np.empty(len(order), int)
    fold_of_row[order] = np.arange(len(order)) % folds
    return from_assignment(fold_of_row)


def grouped(groups: Any, folds: int = 5, *, seed: int = 0) -> Folds:
    """Folds of similar size that keep each group's rows together.

    Args:
        groups: each row's group, such as its patient or its customer.
        folds: how many folds to make.
        seed: of the shuffle.

    Returns:
        `Folds`, whose `train` and `test` are weights of shape (folds, rows).

    >>> grouped(["ann", "bob", "ann", "cat"], folds=2).test[0].tolist()
    [1.0, 0.0, 1.0, 0.0]
    """
    group_of_row = codes(groups)
    sizes = np.bincount(group_of_row)
    _check_count(folds, len(sizes), "groups")
    order = np.random.default_rng(seed).permutation(len(sizes))
    fold_of_group = np.empty(len(sizes), int)
    loads = [(0, fold) for fold in range(folds)]  # a heap, with the fold of fewest rows first
    # The largest group goes to the lightest fold, so the seed changes no size, and so no shape.
    for group in order[np.argsort(-sizes[order], kind="stable")]:
        load, lightest = loads[0]
        fold_of_group[group] = lightest
        heapq.heapreplace(loads, (load + sizes[group], lightest))
    return from_assignment(fold_of_group[group_of_row])


def repeated(
    rows: int,
    folds: int = 5,
    repeats: int = 10,
    *,
    stratify: Any = None,
    groups: Any = None,
    seed: int = 0,
) -> Folds:
    """Repeated k-fold, whose mean score depends less on the luck of one shuffle.

    The first repeat is what `kfold`, `stratified` or `grouped` gives for this seed.

    Args:
        rows: the number of rows.
        folds: how many folds to make of each shuffle.
        repeats: how many times to shuffle.
        stratify: each row's class, so that every class is divided alike.
        groups: each row's group, so that every group stays together.
        seed: of the shuffles.

    Returns:
        `Folds`, with `folds * repeats` folds.

    >>> repeated(100, folds=5, repeats=3).test.shape
    (15, 100)
    """
    if not isinstance(rows, int | np.integer):
        raise ValueError("rows is the number of rows. Pass len(y), and any labels as stratify=y.")
    if not isinstance(repeats, int | np.integer) or repeats < 1:
        raise ValueError(f"repeats is {repeats!r}. Give a whole number of one or more.")
    given = [keys for keys in (stratify, groups) if keys is not None]
    if len(given) > 1 or any(len(keys) != rows for keys in given):
        raise ValueError(f"Give only one of stratify and groups, with {rows} values.")

    divide = stratified if groups is None else grouped
    keys = given[0] if given else np.zeros(rows, np.int8)
    seeds = [seed, *np.random.SeedSequence(seed).generate_state(repeats - 1).tolist()]
    each = [divide(keys, folds, seed=own) for own in seeds]
    trains, tests = zip(*each, strict=True)
    return Folds(np.concatenate(trains), np.concatenate(tests))


def forward(times: Any, folds: int = 5) -> Folds:
    """Folds that train on the past and test on the period after it.

    Args:
        times: each row's time, or the number of rows if they are already in order. Rows with the
            same time stay together. A date written as text must begin with its year.
        folds: how many periods to test on.

    Returns:
        `Folds`, whose `train` and `test` are weights of shape (folds, rows).

    >>> folds = forward(6, folds=2)
    >>> folds.train[0].tolist(), folds.test[0].tolist()
    ([1.0, 1.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.0, 0.0, 0.0])
    """
    moment = time_ranks(np.arange(times) if np.ndim(times) == 0 else times)
    moments = moment.max() + 1
    _check_count(folds, moments - 1, "distinct times after the first")
    period = moments // (folds + 1)
    starts = moments - period * np.arange(folds, 0, -1)[:, None]
    train = moment < starts
    test = (moment >= starts) & (moment < starts + period)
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
    """Set aside some of the rows, at random unless `times` is given.

    Args:
        rows: the number of rows.
        test: the share of them for the test.
        validation: the share of them for validation.
        stratify: each row's class, so that every class is divided alike.
        groups: each row's group, so that every group stays together.
        times: each row's time. The test rows are then the latest, and the validation rows come
            just before them. Give at most one of these three.
        seed: of the shuffle.

    Returns:
        A `Split` of row numbers, which the verbs take as `folds=`.

    >>> [len(part) for part in train_test(10, test=0.2, validation=0.1)]
    [7, 1, 2]
    """
    if not (test >= 0 and validation >= 0 and test + validation < 1):
        raise ValueError(
            f"The test and validation shares are {test} and {validation}. "
            "Give fractions that add up to less than 1."
        )
    given = [keys for keys in (stratify, groups, times) if keys is not None]
    if len(given) > 1 or any(len(keys) != rows for keys in given):
        raise ValueError(f"Give only one of stratify, groups and times, with {rows} values.")

    # Each row gets a position from 0 to 1. The test takes the lowest, and validation the next.
    if times is not None:
        position = 1 - _midpoints(time_ranks(times))
    elif groups is not None:
        group = codes(groups)
        position = _midpoints(np.random.default_rng(seed).permutation(group.max() + 1)[group])
    else:
        label = codes(np.zeros(rows, np.int8) if stratify is None else stratify)
        order = _shuffled_by_class(label, seed)
        sizes = np.bincount(label)
        rank = np.argsort(order) - (sizes.cumsum() - sizes)[label]
        position = (rank + 0.5) / sizes[label]
        position[rank == sizes[label] - 1] = 1  # every class keeps a row to train on

    part = np.digitize(position, [test, test + validation])
    split = Split(
        train=np.flatnonzero(part == 2),
        validation=np.flatnonzero(part == 1),
        test=np.flatnonzero(part == 0),
    )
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
    ranks = codes(times)
    times = np.asarray(times)
    distinct = times[np.unique(ranks, return_index=True)[1]]
    if not len(times) or not isinstance(times[0], str | bytes):
        refuse_packed_dates(np.array(distinct.tolist()) if times.dtype == object else distinct)
        return ranks
    texts = distinct.tolist()
    keys = time_keys([(t.decode() if isinstance(t, bytes) else t).strip() for t in texts])
    rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)))}
    return np.array([rank_of[key] for key in keys])[ranks]


def _shuffled_by_class(labels: Any, seed: int) -> Indices:
    """The row numbers, class after class, and in a random order within each."""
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

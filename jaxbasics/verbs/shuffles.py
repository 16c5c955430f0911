"""How a permutation test moves the targets: among all rows, within groups, or between groups."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset
from jaxbasics.search.pooling import FEWEST_ROWS

Codes = Int[np.ndarray, " rows"]

# Shuffles within blocks hardly move the targets if, beside shuffles of all rows,
FEWEST_CHANGES = 0.25  # they change less than this share as many targets,
SHORTEST_MOVE = 0.02  # or change them by less than this share of the distance.
RANK_SCATTER = 0.25  # with less of the ranks' variance within them, the blocks order the targets
FEWEST_GROUPS = 4  # in a fold, for its groups to have arrangements enough among themselves


class Shuffle(NamedTuple):
    """For each row, the row whose target it takes, and the row whose weight."""

    targets: Codes
    weights: Codes


def plan_shuffles(
    data: Dataset, folds: Folds, groups: Any, rng: np.random.Generator
) -> tuple[str, Iterator[Shuffle]]:
    """What is shuffled, in words, and an endless supply of shuffles. A weightless row stays out."""
    counted = data.weight > 0
    y = np.asarray(data.y).reshape(len(counted), -1)[counted]
    if not np.ptp(y, axis=0).any():
        raise ValueError("The target is the same in every row, so shuffling changes nothing.")
    test = np.asarray(folds.test) > 0
    fold = np.where(test.any(0), test.argmax(0), -1)
    has_classes = data.codes is not None
    if groups is not None:
        block = splits.codes(groups)
    elif has_classes and test.sum(1).min() >= FEWEST_ROWS:
        block = fold  # each fold keeps its classes
    else:
        block = np.zeros(len(counted), int)
    if _can_move(y, block[counted]):
        strata = np.unique([counted, block], axis=1, return_inverse=True)[1].ravel()
        orders = _permutations(strata, rng)
        what = "rows" if groups is None else "rows within groups"
        return what, (Shuffle(order, order) for order in orders)

    # The targets belong to the blocks. Folds that do this are groups in all but name.
    rows = np.flatnonzero(counted)
    _, first, sizes = np.unique(block[rows], return_index=True, return_counts=True)
    members = np.split(rows[np.argsort(block[rows], kind="stable")], sizes.cumsum()[:-1])
    home = np.unique(fold[rows[first]], return_inverse=True)[1]
    by_fold = has_classes and np.bincount(home).min() >= FEWEST_GROUPS and _can_move(y[first], home)
    strata = home if by_fold else np.zeros_like(home)
    orders = _permutations(strata, rng)
    return "whole groups", (_exchange(members, order, len(counted), rng) for order in orders)


def _can_move(y: Float[np.ndarray, "rows targets"], block: Codes) -> bool:
    """Whether shuffles within the blocks move the targets, compared with free shuffles."""
    block = np.unique(block, return_inverse=True)[1]
    value = np.unique(y, axis=0, return_inverse=True)[1].ravel()
    free = np.zeros_like(block)
    if _changes(value, block) <= FEWEST_CHANGES * _changes(value, free):
        return False
    # One group of huge targets shortens every other move, so the ranks must agree.
    ranks = value[:, None].astype(float)
    short = _scatter(y, block) < SHORTEST_MOVE**2 * _scatter(y, free)
    sorted_by_block = _scatter(ranks, block) < RANK_SCATTER * _scatter(ranks, free)
    return not (short and sorted_by_block)


def _changes(value: Codes, block: Codes) -> float:
    """The expected number of rows whose value a shuffle within the blocks changes."""
    (owner, _), alike = np.unique([block, value], axis=1, return_counts=True)
    return float(len(value) - (alike**2 / np.bincount(block)[owner]).sum())


def _scatter(y: Float[np.ndarray, "rows targets"], block: Codes) -> float:
    """The sum of squares about each block's mean: half the expected squared move of a shuffle."""
    sums = np.column_stack([np.bincount(block, column) for column in y.T])
    means = sums / np.bincount(block)[:, None]
    return float(((y - means[block]) ** 2).sum())


def _permutations(strata: Codes, rng: np.random.Generator) -> Iterator[Codes]:
    """Orders in which an item changes places only with those that share its number."""
    place = np.argsort(strata, kind="stable").argsort()
    while True:
        yield np.argsort(strata + rng.random(len(strata)))[place]


def _exchange(members: list[Codes], donors: Codes, rows: int, rng: np.random.Generator) -> Shuffle:
    """Each group takes its donor's targets, evenly stretched or thinned to its own size.

    The weights come along only from a donor of the same size, since they may depend on the size.
    """
    targets, weights = np.arange(rows), np.arange(rows)
    for own, donor in zip(members, donors, strict=True):
        theirs = members[donor]
        steps = np.arange(len(own)) * len(theirs) + rng.integers(len(theirs))
        targets[own] = theirs[steps // len(own)]
        if len(own) == len(theirs):
            weights[own] = theirs
    return Shuffle(targets, weights)

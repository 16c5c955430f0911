"""Warnings for data leakage, by which held-out rows give their answers away and a score flatters.

There are two checks: for duplicate rows on both sides of a fold, and for a column that restates
the target. Both read a random sample of the rows, and so cost little beside any sweep.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt64

from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset

Indices = Int[np.ndarray, " sample"]
Mask = Bool[np.ndarray, " sample"]
Hashes = UInt64[np.ndarray, " sample"]
Columns = Float[np.ndarray, "columns sample"]
Matrix = Any  # dense or sparse

# The check for duplicate rows.
SAMPLE_PER_ROOT = 20  # among 20 √rows random rows, a table that was given twice shows 200 pairs
MOST_CELLS = 2**21  # in the sample, so a wide table gives fewer rows
FEWEST_WIDE_ROWS = 200  # in the sample, however wide the table is
COLUMN_BLOCKS = 4  # rows that differ in just one of these blocks of columns are near duplicates
FEWEST_COPIES = 10  # a warning needs this many leaked rows,
FEWEST_ORIGINALS = 5  # copies of this many different rows,
LEAKED_SHARE = 0.05  # and this share of the rows to have leaked

# The check for a column that restates the target.
FEWEST_ROWS = 30  # with fewer, a column may match the target by chance
SCREENED_ROWS = 400
SCREENED_FEATURES = 1000
SCREENED_TARGETS = 4
CLASS_POOL_ROWS = 50 * SCREENED_ROWS  # from these, each class's rows are picked
FEWEST_CLASS_ROWS = 4  # are picked of each class, however many classes there are
ROWS_PER_LEVEL = 10  # a category with fewer would match any target
RANK_CORRELATION = 0.9995  # above this, a column is a monotonic function of the target
STRAY_CHANGES = 0.05  # of the changes of class in a random order; see `_encodes_classes`
TIGHT_SPREAD = 0.05  # of a column's spread, that may lie within the classes if it is their code
MOST_NAMED = 5  # columns in the warning


def leaks(dataset: Dataset, folds: Folds) -> list[str]:
    """A warning for each kind of leak that the data shows. Rows of zero weight do not count."""
    rng = np.random.default_rng(0)
    counted = np.flatnonzero(dataset.weight)
    return _duplicate_rows(dataset, folds, counted, rng) + _restated_target(dataset, counted, rng)


def _duplicate_rows(
    dataset: Dataset, folds: Folds, counted: Indices, rng: np.random.Generator
) -> list[str]:
    """A warning if many held-out rows, targets included, are copies of their fold's training rows.

    In a table of a few discrete columns, rows are often equal by chance, and that is no leak. But
    such rows have near duplicates too, so only a duplicate without any is taken for a copy.
    """
    rows = np.sort(_draw(counted, _sample_size(dataset.x, len(counted)), rng))
    block_hashes = _hash_blocks(_as_matrix(dataset.x, rows), COLUMN_BLOCKS, rng)
    target = dataset.y if dataset.codes is None else dataset.codes
    if target is not None:
        block_hashes += _hash_blocks(_as_matrix(target, rows), 1, rng)
    row_hashes = np.sum(block_hashes, axis=0)

    occurrences = _occurrences(row_hashes)
    is_duplicate = occurrences > 1
    if is_duplicate.sum() < FEWEST_COPIES:
        return []
    is_copy = is_duplicate.copy()
    for block in block_hashes:
        has_near_duplicate = _occurrences(row_hashes - block) != occurrences
        is_copy &= ~has_near_duplicate
    if len(np.unique(row_hashes[is_copy])) < FEWEST_ORIGINALS:
        return []

    leaked = _is_leaked(rows[is_copy], row_hashes[is_copy], folds).sum()
    sampled_share = len(rows) / len(counted)
    enough = LEAKED_SHARE * len(rows)
    # A copy shows only if its original was sampled too, so fewer are enough. But where most
    # duplicates arose by chance, so may these, and it takes the full number to be sure.
    if is_copy.sum() >= is_duplicate.sum() / 2:
        enough *= sampled_share
    if leaked < max(FEWEST_COPIES, enough):
        return []
    how_many = f"At least {leaked:,}" if sampled_share < 1 else f"{leaked:,}"
    return [
        f"{how_many} held-out rows are repeated among their fold's training rows, so the scores "
        "may flatter a model that memorises. Drop the duplicates, or give them one group to keep "
        "them in one fold."
    ]


def _sample_size(x: Matrix, counted_rows: int) -> int:
    cells_per_row = max(x.size // x.shape[0], 1)  # a sparse matrix's size counts its stored cells
    wanted = int(SAMPLE_PER_ROOT * math.sqrt(counted_rows))
    affordable = max(MOST_CELLS // cells_per_row, FEWEST_WIDE_ROWS)
    return min(wanted, affordable)


def _hash_blocks(x: Matrix, blocks: int, rng: np.random.Generator) -> list[Hashes]:
    """For each block of columns, a hash of each row.

    It is the sum of each cell's bits times a random odd number, modulo 2⁶⁴, which is exact in any
    order. So the blocks' hashes add up to the whole row's, and subtracting one of them gives the
    hash of the other columns.
    """
    bits = x.astype(np.float64)
    if isinstance(bits, np.ndarray):
        bits = _mixed_bits(bits)
    else:
        bits.data = _mixed_bits(bits.data)
    columns = x.shape[1]
    odd_factors = rng.integers(2**64, size=columns, dtype=np.uint64) | 1
    edges = np.unique(np.linspace(0, columns, blocks + 1).astype(int))
    return [bits[:, start:end] @ odd_factors[start:end] for start, end in itertools.pairwise(edges)]


def _mixed_bits(values: Float[np.ndarray, "*cells"]) -> UInt64[np.ndarray, "*cells"]:
    """A round number has only high bits, which a product would lose, so they are copied down."""
    bits = values.view(np.uint64)
    return bits ^ (bits >> 32)


def _is_leaked(rows: Indices, hashes: Hashes, folds: Folds) -> Mask:
    """For each of these rows, whether some fold holds it out and trains on an equal one."""
    trains = np.asarray(folds.train)[:, rows] > 0
    tests = np.asarray(folds.test)[:, rows] > 0
    leaked = np.zeros(len(rows), bool)
    for train, test in zip(trains, tests, strict=True):
        leaked |= test & ~train & np.isin(hashes, hashes[train])
    return leaked


def _restated_target(dataset: Dataset, counted: Indices, rng: np.random.Generator) -> list[str]:
    """A warning if the target can be read from a single column."""
    if dataset.y is None or dataset.x.ndim != 2 or len(counted) < FEWEST_ROWS:
        return []
    restates: Callable[[Columns, np.ndarray], Bool[np.ndarray, " columns"]]
    if dataset.codes is None:
        rows = _draw(counted, SCREENED_ROWS, rng)
        targets = _as_matrix(dataset.y, rows).T
        restates = _is_monotonic_in
    else:
        rows = _draw_from_each_class(counted, dataset.codes, rng)
        targets = dataset.codes[rows][None]
        restates = _encodes_classes

    suspects: list[str] = []
    for target in targets[:SCREENED_TARGETS]:
        names, columns = _columns_as_numbers(dataset, rows, target)
        if len(names) > 1:  # of a lone column, a perfect fit is no surprise
            suspects += itertools.compress(names, restates(columns, target))
    if not suspects:
        return []
    listed = ", ".join(list(dict.fromkeys(suspects))[:MOST_NAMED])
    return [
        f"The target can be read from column {listed} alone, so the scores may flatter. If that "
        "restates the target, or is not known at the time of prediction, drop it."
    ]


def _draw_from_each_class(
    rows: Indices, codes: Int[np.ndarray, " rows"], rng: np.random.Generator
) -> Indices:
    """As many rows of each class as of any other, if it has them, so that a rare class is seen."""
    pool = _draw(rows, CLASS_POOL_ROWS, rng)
    pool_codes = codes[pool]
    classes = pool_codes.max() + 1
    per_class = max(SCREENED_ROWS // classes, FEWEST_CLASS_ROWS)
    picked = [pool[pool_codes == code][:per_class] for code in range(classes)]
    return rng.permutation(np.concatenate(picked))


def _columns_as_numbers(
    dataset: Dataset, rows: Indices, target: Shaped[np.ndarray, " sample"]
) -> tuple[list[str], Columns]:
    """The names of the user's columns, and each one as a number for each of these rows.

    A category is target-encoded: a row gets the mean target of its level. A column that is neither
    a number nor a category of few levels gets zeros, which match no target.
    """
    if dataset.schema is None:
        x = _dense(dataset.x[rows, :SCREENED_FEATURES])
        return [str(j) for j in range(x.shape[1])], np.ascontiguousarray(x.T, float)

    x = dataset.x[rows]
    names = []
    columns = []
    start = 0  # of this column's features in x
    for column in dataset.schema.columns[:SCREENED_FEATURES]:
        width = len(column.feature_names)
        if column.kind == "number":
            values = _dense(x[:, start : start + 1])[:, 0]
        elif column.kind == "category" and 0 < width <= len(rows) // ROWS_PER_LEVEL:
            values = _target_encoded(x[:, start : start + width], target)
        else:
            values = np.zeros(len(rows))
        names.append(repr(column.name))
        columns.append(values)
        start += width
    return names, np.array(columns, float)


def _target_encoded(
    dummies: Matrix, target: Shaped[np.ndarray, " sample"]
) -> Float[np.ndarray, " sample"]:
    which_dummy = dummies @ np.arange(1, dummies.shape[1] + 1)  # 0 for a row with none
    _, level = np.unique(which_dummy, return_inverse=True)
    level_means = np.bincount(level, weights=target) / np.bincount(level)
    return level_means[level]


def _is_monotonic_in(
    columns: Columns, target: Float[np.ndarray, " sample"]
) -> Bool[np.ndarray, " columns"]:
    """Whether each column rises or falls with the target, as the target in other units would.

    The test is a rank correlation, like Spearman's: the target's ranks are put in the column's
    order, and correlated with the same ranks in ascending order.
    """
    ascending = np.sort(target)
    median = ascending[len(target) // 2]
    if (target != median).sum() < FEWEST_ROWS // 2:  # a nearly constant target proves nothing
        return np.zeros(len(columns), bool)
    # This is twice the rank, with equal targets sharing their mean rank.
    rank = np.searchsorted(ascending, target, "left") + np.searchsorted(ascending, target, "right")
    rank = rank - rank.mean()
    covariance = rank[columns.argsort(axis=1)] @ np.sort(rank)
    variance = rank @ rank
    return np.abs(covariance) > RANK_CORRELATION * variance


def _encodes_classes(columns: Columns, codes: Indices) -> Bool[np.ndarray, " columns"]:
    """Whether each column is a code for the class, and not just a measure that separates them.

    First comes a runs test. With the rows sorted by such a column, each class makes one run, so the
    class changes between neighbours far less often than in a random order. A good measure does
    that too. So the column must also be nearly constant within each class, or have one value that
    marks a class, as a refund of zero would.
    """
    sizes = np.bincount(codes)
    classes = np.count_nonzero(sizes)
    random_changes = len(codes) - (sizes**2).sum() / len(codes)  # expected in a random order
    is_code = np.zeros(len(columns), bool)
    if random_changes < FEWEST_ROWS / 2:  # nearly all the rows are of one class
        return is_code

    changes = np.count_nonzero(np.diff(codes[columns.argsort(axis=1)]), axis=1)
    separates = changes < classes + STRAY_CHANGES * random_changes
    smallest_class = sizes[sizes > 0].min()
    for index in np.flatnonzero(separates):
        column = np.nan_to_num(columns[index])
        class_means = np.bincount(codes, weights=column) / np.maximum(sizes, 1)
        spread_within = np.abs(column - class_means[codes]).mean()
        spread_overall = np.abs(column - column.mean()).mean()
        is_tight = spread_within < TIGHT_SPREAD * spread_overall
        # A marker must separate the classes exactly. An image's pixel does so only nearly.
        separates_exactly = changes[index] < classes
        has_marker = _occurrences(column).max() >= smallest_class / 2
        is_code[index] = is_tight or (separates_exactly and has_marker)
    return is_code


def _occurrences(values: Shaped[np.ndarray, " sample"]) -> Int[np.ndarray, " sample"]:
    """For each entry, how many entries have its value, itself included."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[which]


def _draw(rows: Indices, most: int, rng: np.random.Generator) -> Indices:
    """At most so many of the rows, in a random order."""
    return rng.choice(rows, min(most, len(rows)), replace=False)


def _as_matrix(values: Any, rows: Indices) -> Matrix:
    """These rows of the values, with two axes."""
    taken = values[rows]
    return np.asarray(taken).reshape(len(rows), -1) if isinstance(taken, np.ndarray) else taken


def _dense(values: Matrix) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()

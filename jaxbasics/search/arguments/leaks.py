"""Ways in which held-out rows give their answers away, so that a score flatters.

Both checks read a sample of the rows, and so cost little beside any sweep.
"""

import itertools
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset

# Among 20 √rows random rows, a table that was given twice shows about 200 pairs.
SAMPLE_PER_ROOT = 20
MOST_CELLS = 2**21
FEWEST_COPIES, COPIED_SHARE = 10, 0.05
BLOCKS = 4

FEWEST_ROWS, SCREENED_ROWS, SCREENED_FEATURES = 30, 400, 1000
RANK_CORRELATION = 0.9995

Indices = Int[np.ndarray, " sample"]


def leaks(dataset: Dataset, folds: Folds) -> list[str]:
    """A warning for each kind of leak that the data shows."""
    rng = np.random.default_rng(0)
    counted = np.flatnonzero(dataset.weight)
    return _repeated_rows(dataset, folds, counted, rng) + _restated_target(dataset, counted, rng)


def _repeated_rows(
    dataset: Dataset, folds: Folds, counted: Indices, rng: np.random.Generator
) -> list[str]:
    """Rows that are equal by chance have near misses too, which copies do not."""
    width = max(dataset.x.size // dataset.x.shape[0], 1)  # a sparse size counts the stored cells
    most = min(int(SAMPLE_PER_ROOT * math.sqrt(len(counted))), max(MOST_CELLS // width, 200))
    rows = np.sort(_some(counted, most, rng))
    target = dataset.y if dataset.codes is None else dataset.codes
    parts = _hashes(_table(dataset.x, rows), BLOCKS, rng)
    parts += [] if target is None else _hashes(_table(target, rows), 1, rng)
    whole = np.sum(parts, axis=0)
    kind, twins = _kinds(whole)
    repeated = twins > 1
    if repeated.sum() < FEWEST_COPIES:
        return []
    copied = repeated & np.all([_kinds(whole - part)[1] == twins for part in parts], axis=0)
    if len(set(kind[copied])) < FEWEST_COPIES // 2:
        return []

    leaked = np.zeros(copied.sum(), bool)
    for train, test in zip(*(np.asarray(part)[:, rows[copied]] > 0 for part in folds), strict=True):
        leaked |= test & ~train & np.isin(kind[copied], kind[copied][train])
    sampled = len(rows) / len(counted)  # the chance that a given copy is in the sample too
    by_chance = copied.sum() < repeated.sum() / 2  # some are, so it takes more to be sure
    if leaked.sum() < max(FEWEST_COPIES, COPIED_SHARE * len(rows) * (1 if by_chance else sampled)):
        return []
    return [
        f"{'At least ' * (sampled < 1)}{leaked.sum():,} held-out rows are repeated among their "
        "fold's training rows, so the scores may flatter a model that memorises. Drop the "
        "duplicates, or give them one group to keep them in one fold."
    ]


def _hashes(table: Any, blocks: int, rng: np.random.Generator) -> list[UInt64[np.ndarray, " n"]]:
    """Each row's hash in each block of columns. Integers add up alike in any order."""
    bits = table.astype(np.float64)
    cells = (bits if isinstance(bits, np.ndarray) else bits.data).view(np.uint64)
    cells ^= cells >> 32  # a round number has only high bits, which a product would lose
    if isinstance(bits, np.ndarray):
        bits = cells
    else:
        bits.data = cells
    factors = rng.integers(2**64, size=table.shape[1], dtype=np.uint64) | 1
    ends = np.unique(np.linspace(0, table.shape[1], blocks + 1).astype(int))
    return [bits[:, start:stop] @ factors[start:stop] for start, stop in itertools.pairwise(ends)]


def _kinds(hashes: np.ndarray) -> tuple[Indices, Indices]:
    """Each row's index among the distinct ones, and how many rows share it."""
    _, kind, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return kind, counts[kind]


def _restated_target(dataset: Dataset, counted: Indices, rng: np.random.Generator) -> list[str]:
    if dataset.y is None or dataset.x.ndim != 2 or len(counted) < FEWEST_ROWS:
        return []
    if dataset.codes is None:
        rows = _some(counted, SCREENED_ROWS, rng)
        targets, restates = _table(dataset.y, rows).T, _ranks_alike
    else:  # as many of each class, so that a rare one is seen
        pool = _some(counted, 50 * SCREENED_ROWS, rng)
        codes = dataset.codes[pool]
        most = max(SCREENED_ROWS // (codes.max() + 1), 4)
        rows = np.concatenate([pool[codes == code][:most] for code in range(codes.max() + 1)])
        rows = rng.permutation(rows)
        targets, restates = dataset.codes[rows][None], _sorts_classes
    found: list[str] = []
    for target in targets[:BLOCKS]:
        names, columns = _columns(dataset, rows, target)
        if len(names) > 1:  # of a lone column, a perfect fit is no surprise
            found += itertools.compress(names, restates(columns, target))
    if not found:
        return []
    listed = ", ".join(list(dict.fromkeys(found))[:5])
    return [
        f"The target can be read from column {listed} alone, so the scores may flatter. If that "
        "restates the target, or is not known at the time of prediction, drop it."
    ]


def _columns(
    dataset: Dataset, rows: Indices, target: np.ndarray
) -> tuple[list[str], Float[np.ndarray, "columns sample"]]:
    """The table's own columns. A category stands as the mean target of each of its levels."""
    if dataset.schema is None:
        x = _dense(dataset.x[rows, :SCREENED_FEATURES])
        return list(map(str, range(x.shape[1]))), np.ascontiguousarray(x.T, float)
    x, names, columns, stop = dataset.x[rows], [], [], 0
    for column in dataset.schema.columns[:SCREENED_FEATURES]:
        start, stop = stop, stop + len(column.feature_names)
        values = np.zeros(len(rows))
        if column.kind == "number":
            values = _dense(x[:, start : start + 1])[:, 0]
        elif column.kind == "category" and 0 < stop - start <= len(rows) // 10:
            level = _kinds(x[:, start:stop] @ np.arange(1, stop - start + 1))[0]
            values = (np.bincount(level, target) / np.bincount(level))[level]
        names.append(repr(column.name))
        columns.append(values)
    return names, np.array(columns, float)


def _ranks_alike(columns: np.ndarray, target: np.ndarray) -> Bool[np.ndarray, " columns"]:
    """Whether a column rises or falls with the target, as the target in other units would."""
    ordered = np.sort(target)
    rank = np.searchsorted(ordered, target) + np.searchsorted(ordered, target, "right")
    rank = rank - rank.mean()
    agreement = rank[columns.argsort(1)] @ np.sort(rank)
    varied = (target != ordered[len(target) // 2]).sum() >= FEWEST_ROWS // 2
    return varied & (np.abs(agreement) > RANK_CORRELATION * (rank @ rank))


def _sorts_classes(columns: np.ndarray, target: Indices) -> Bool[np.ndarray, " columns"]:
    """Whether a column is a code for the class, and not just a measure that separates them."""
    sizes = np.bincount(target)
    by_chance = len(target) - (sizes**2).sum() / len(target)
    changes = np.count_nonzero(np.diff(target[columns.argsort(1)]), axis=1)
    found = changes < np.count_nonzero(sizes) + 0.05 * by_chance
    found &= by_chance >= FEWEST_ROWS / 2
    for index in np.flatnonzero(found):
        column = np.nan_to_num(columns[index])
        means = np.bincount(target, column) / np.maximum(sizes, 1)
        tight = np.abs(column - means[target]).mean() < 0.05 * np.abs(column - column.mean()).mean()
        # Or one value marks a class, as a refund of zero would. A pixel does so only nearly.
        exact = changes[index] < np.count_nonzero(sizes)
        found[index] = tight or (exact and _kinds(column)[1].max() >= sizes[sizes > 0].min() / 2)
    return found


def _some(rows: Indices, most: int, rng: np.random.Generator) -> Indices:
    return rng.choice(rows, min(most, len(rows)), replace=False)


def _table(values: Any, rows: Indices) -> Any:
    taken = values[rows]
    return np.asarray(taken).reshape(len(rows), -1) if isinstance(taken, np.ndarray) else taken


def _dense(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()

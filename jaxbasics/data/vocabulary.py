"""The word features of a table, as they would be had only some of its rows been read.

A word's feature is its count times its rarity (its idf), in rows of length one. So dividing by the
table's idf gives back the counts, up to each row's length, and no text need be read again.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.tables.words import rarity

ROUNDING = 1e-12  # a row's squares that fall this far short of 1 leave nothing to unknown words


class _Cells(NamedTuple):
    """The word features of one column that are not zero."""

    values: Float[np.ndarray, " cells"]
    row: Int[np.ndarray, " cells"]
    word: Int[np.ndarray, " cells"]


def has_words(dataset: Dataset) -> bool:
    return dataset.schema is not None and bool(dataset.schema.word_spans)


def each_vocabulary(dataset: Dataset, folds: Folds) -> Iterator[tuple[Dataset, np.ndarray]]:
    """Each version of the table, with the folds that use it. Without words, one serves all."""
    train = np.asarray(folds.train)
    if not has_words(dataset):
        yield dataset, np.arange(len(train))
        return
    for fold, share in enumerate(train):
        yield for_fold(dataset, share), np.array([fold])


def for_fold(dataset: Dataset, train: Float[np.ndarray, " rows"]) -> Dataset:
    """With the vocabulary of a fold's training rows. Other words keep their features, as zeros."""
    if (schema := dataset.schema) is None or not has_words(dataset):
        return dataset
    training = train * dataset.weight > 0
    x = sparse.csr_array(dataset.x, copy=True)
    row = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    columns = []
    for column, (start, _) in zip(schema.columns, schema.spans.values(), strict=True):
        if column.kind == "text":
            word = x.indices - start
            own = (word >= 0) & (word < len(column.levels)) & (x.data != 0)
            cells = _Cells(x.data[own], row[own], word[own])
            x.data[own], idf = _relearned(cells, np.array(column.idf), training)
            column = dataclasses.replace(column, idf=tuple(idf.tolist()))
        columns.append(column)
    return dataclasses.replace(
        dataset,
        x=x if sparse.issparse(dataset.x) else x.toarray(),
        schema=dataclasses.replace(schema, columns=tuple(columns)),
        checksum=None,
    )


def _relearned(
    cells: _Cells, idf: Float[np.ndarray, " words"], training: Bool[np.ndarray, " rows"]
) -> tuple[Float[np.ndarray, " cells"], Float[np.ndarray, " words"]]:
    """The cells' new values, and the new idf. An unknown word counts as the rarest known one."""
    values, row, word = cells
    rows_with_word = np.bincount(word[training[row]], minlength=len(idf))
    is_known = rows_with_word > 0
    if not is_known.any():
        return np.zeros_like(values), idf
    new_idf = rarity(rows_with_word, int(training.sum()))
    rarest = new_idf[is_known].max()
    new_idf[~is_known] = rarest
    new_values = values / idf[word] * new_idf[word]

    # Words that the table's own vocabulary lacks are what keeps a row's squares short of 1.
    shortfall = 1 - np.bincount(row, values**2)
    unlisted = np.where(shortfall > ROUNDING, shortfall, 0) * (rarest / idf.max()) ** 2
    length = np.sqrt(np.bincount(row, new_values**2) + unlisted)
    return np.where(is_known[word], new_values / length[row], 0), new_idf

"""Free text as TF-IDF: each word's count times its rarity, in rows of length one."""

from __future__ import annotations

import numpy as np

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.limits import MAX_SPARSE_LEVELS
from jaxbasics.data.tables.matrix import Entries

# Letters and digits of any script, with their marks; or one currency sign or emoji.
# Saved models rely on this pattern.
_WORD = r"[\p{L}\p{N}]\w*|[\p{Sc}\p{So}]"


def learn_words(name: str, cells: pl.Series) -> Column:
    """The vocabulary of these cells. If it is too large, the rarest words go."""
    found = _count_words(cells).group_by("word").len("rows")
    kept = found.sort("rows", "word", descending=[True, False]).head(MAX_SPARSE_LEVELS).sort("word")
    idf = 1 + np.log((1 + len(cells)) / (1 + kept["rows"].to_numpy()))
    return Column(name, "text", tuple(kept["word"]), idf=tuple(idf.tolist()))


def word_block(column: Column, cells: pl.Series) -> Entries:
    found = _count_words(cells)
    index = found["word"].cast(pl.Enum(column.levels), strict=False).to_physical()
    features, rows = index.cast(pl.Int32).fill_null(-1).to_numpy(), found["row"].to_numpy()
    # An unknown word has no feature, but adds to its row's length as the rarest word would.
    # So a new row is scaled as a fold's held-out row is, whose own words the fit never saw.
    idf = np.array([*column.idf, max(column.idf, default=1)])
    values = found["count"].to_numpy() * idf[features]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    known = features >= 0
    return Entries(rows[known], features[known], values[known], len(column.levels))


def _count_words(cells: pl.Series) -> pl.DataFrame:
    """How often each row has each word."""
    words = cells.str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
    pairs = words.to_frame("word").with_row_index("row").explode("word").drop_nulls()
    return pairs.group_by("row", "word", maintain_order=True).len("count").cast({"row": pl.Int64})

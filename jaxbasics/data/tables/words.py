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
# A run of letters in the scripts that put no spaces between words. Saved models rely on it too.
_UNSPACED = r"[\w&&[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]+"
# In Chinese that someone has already cut into words, the average letter is in a run of two.
_UNCUT_RUN_LETTERS = 3
_UNSPACED_ROW_SHARE = 0.01  # fewer such rows are strays in text of another script


def learn_words(name: str, cells: pl.Series) -> Column:
    """The vocabulary of these cells. If it is too large, the rarest words go."""
    pairs = lacks_spaces(cells)
    found = _count_words(cells, pairs).group_by("word").len("rows")
    kept = found.sort("rows", "word", descending=[True, False]).head(MAX_SPARSE_LEVELS).sort("word")
    idf = rarity(kept["rows"].to_numpy(), len(cells))
    return Column(name, "text", tuple(kept["word"]), idf=tuple(idf.tolist()), pairs=pairs)


def rarity(rows_with_word: np.ndarray, rows: int) -> np.ndarray:
    """Each word's inverse document frequency, smoothed as if one more row had every word."""
    return 1 + np.log((1 + rows) / (1 + rows_with_word))


def lacks_spaces(cells: pl.Series) -> bool:
    """Whether these cells have phrases in a script such as Chinese, not cut into words."""
    if cells.str.contains(_UNSPACED).sum() <= _UNSPACED_ROW_SHARE * cells.count():
        return False
    letters = _matches(cells, _UNSPACED)["word"].str.len_chars().to_numpy().astype(float)
    return bool(np.average(letters, weights=letters) >= _UNCUT_RUN_LETTERS)


def word_block(column: Column, cells: pl.Series) -> Entries:
    """The TF-IDF features of these cells, by the vocabulary that the column has learned."""
    found = _count_words(cells, column.pairs)
    index = found["word"].cast(pl.Enum(column.levels), strict=False).to_physical()
    features, rows = index.cast(pl.Int32).fill_null(-1).to_numpy(), found["row"].to_numpy()
    # An unknown word has no feature, but adds to its row's length as the rarest word would.
    # So a new row is scaled as a fold's held-out row is, whose own words the fit never saw.
    idf = np.array([*column.idf, max(column.idf, default=1)])
    values = found["count"].to_numpy() * idf[features]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    known = features >= 0
    return Entries(rows[known], features[known], values[known], len(column.levels))


def _count_words(cells: pl.Series, pairs: bool) -> pl.DataFrame:
    """How often each row has each word. With `pairs`, neighbouring unspaced letters are a word."""
    cells = cells.str.normalize("NFKC").str.to_lowercase()
    if pairs:
        spaced = _matches(cells.str.replace_all(_UNSPACED, " "), _WORD)
        words = pl.concat([spaced, _letter_pairs(_matches(cells, _UNSPACED))])
    else:
        words = _matches(cells, _WORD)
    return words.group_by("row", "word", maintain_order=True).len("count").cast({"row": pl.Int64})


def _matches(cells: pl.Series, pattern: str) -> pl.DataFrame:
    """Each match as a `word`, beside its `row`."""
    found = cells.str.extract_all(pattern)
    return found.to_frame("word").with_row_index("row").explode("word").drop_nulls()


def _letter_pairs(runs: pl.DataFrame) -> pl.DataFrame:
    """ABCD gives AB, BC and CD. A lone letter stays as it is."""
    letters = runs.with_row_index("run").with_columns(pl.col("word").str.split("")).explode("word")
    run, letter = pl.col("run"), pl.col("word")
    has_next = run == run.shift(-1)
    word = pl.when(has_next).then(letter + letter.shift(-1)).when(run.is_unique()).then(letter)
    return letters.select("row", word=word).drop_nulls()

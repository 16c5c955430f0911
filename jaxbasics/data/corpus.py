"""From text to the stream of word numbers that `Word2Vec` trains on."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.data.tables._polars import pl
from jaxbasics.models.networks.word2vec import BREAK

WORD = r"\w+(?:['’]\w+)*"  # letters and digits of any script, with apostrophes inside
LONGEST_WORD = 100  # anything longer is data, not a word


class Corpus(NamedTuple):
    vocabulary: np.ndarray  # most frequent first
    counts: Int[np.ndarray, " words"]
    stream: Int[np.ndarray, " tokens"]


def read_corpus(source: Any, min_count: int, max_words: int) -> Corpus:
    """Read a UTF-8 file with a sentence on each line, or take lists of words as they are."""
    sentences = _from_file(source) if isinstance(source, str | os.PathLike) else _from_lists(source)
    ended = pl.select(pl.lit(sentences).list.concat(pl.lit(None, pl.String))).to_series()
    tokens = ended.explode(empty_as_null=True)
    words = tokens.filter(tokens.str.len_chars().is_between(1, LONGEST_WORD))
    table = words.value_counts().filter(pl.col("count") >= min_count)
    table = table.sort("count", "word", descending=[True, False]).head(max_words)
    if len(table) < 2:
        raise ValueError(
            f"Word2Vec needs two words that occur at least min_count={min_count} times, and this "
            f"text of {len(words):,} words has {len(table)}. Give more text, or lower min_count."
        )
    tokens = tokens.filter(tokens.is_null() | tokens.is_in(table["word"].implode()))
    numbers = tokens.cast(pl.Enum(table["word"])).to_physical().cast(pl.Int32)
    stream = numbers.fill_null(BREAK).to_numpy()
    if not ((stream[1:] != BREAK) & (stream[:-1] != BREAK)).any():
        raise ValueError(
            "No sentence has two words of the vocabulary, so no word has a neighbour to learn "
            "from. Put a whole sentence on each line, or lower min_count."
        )
    return Corpus(table["word"].to_numpy().astype(str), table["count"].to_numpy(), stream)


def _from_file(path: str | os.PathLike[str]) -> "pl.Series":
    if not os.path.exists(path):
        raise FileNotFoundError(
            f"There is no file {str(path)!r:.80}. Word2Vec takes the path of a text file, or "
            "sentences as lists of words."
        )
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from None
    return pl.Series("word", text.lower().split("\n")).str.extract_all(WORD)


def _from_lists(source: Any) -> "pl.Series":
    sentences = list(source) if np.iterable(source) else [source]
    for sentence in sentences:
        if not isinstance(sentence, list | tuple | np.ndarray) or not all(
            isinstance(word, str) for word in sentence
        ):
            raise ValueError(
                "Word2Vec takes the path of a text file, or sentences as lists of words, such as "
                f"[['to', 'be'], ['or', 'not']]. One sentence here is {sentence!r:.60}."
            )
    return pl.Series("word", [list(map(str, s)) for s in sentences], pl.List(pl.String))

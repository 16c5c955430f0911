"""A fitted `Word2Vec`: nearest words, analogies, and the word2vec text format."""

import dataclasses
import difflib
import io
import os
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from jaxtyping import Float

from jaxbasics.results.fitted import Fitted
from jaxbasics.storage.atomic import write_atomically

SUGGESTED_FROM = 20_000  # only the most frequent words are searched for a likely misspelling

Neighbours = list[tuple[str, float]]  # words and their cosine similarities, nearest first


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WordVectors(Fitted):
    """A vector for each word, as `jb.fit(jb.Word2Vec(), text)` returns it.

    Attributes:
        vectors: an array with a row for each of `words`.
        counts: how often each of `words` occurs in the text.

    >>> import jaxbasics as jb
    >>> model = jb.Word2Vec(dimensions=2, epochs=1, min_count=1, subsample=0)
    >>> fitted = jb.fit(model, [["the", "cat", "sat"], ["the", "dog", "sat"], ["the", "end"]])
    >>> fitted.words[:2], fitted.transform("cat").shape
    (['the', 'sat'], (2,))
    >>> len(fitted.nearest("cat", count=3))
    3
    """

    @cached_property
    def words(self) -> list[str]:
        """The vocabulary, most frequent first."""
        return np.asarray(self.classes).tolist()

    def transform(self, X: str | Iterable[str]) -> Float[np.ndarray, "*words dimensions"]:
        """The vector of one word, or a row for each of several."""
        self._require_finite()
        return self.vectors[self._number(X) if isinstance(X, str) else list(map(self._number, X))]

    def nearest(self, word: str, *, count: int = 10) -> Neighbours:
        """The `count` words nearest to `word`, as (word, cosine similarity), the nearest first."""
        return self._around({word: 1}, count)

    def analogy(self, a: str, b: str, c: str, *, count: int = 10) -> Neighbours:
        """Answer "a is to b as c is to what?".

        Returns:
            The `count` other words nearest to b - a + c, as (word, cosine similarity).
        """
        signs = dict.fromkeys((a, b, c), 0)
        for word, sign in ((a, -1), (b, 1), (c, 1)):
            signs[word] += sign
        return self._around(signs, count)

    def write_text(self, path: str | os.PathLike[str]) -> None:
        """Write the word2vec text format, which gensim and most other tools read."""
        self._require_finite()
        if spaced := [word for word in self.words if word.split() != [word]]:
            raise ValueError(
                f"The word2vec text format cannot hold words with spaces, such as {spaced[0]!r}. "
                "Join them with _ before fitting, or use save."
            )
        text = io.StringIO()
        print(*self.vectors.shape, file=text)
        for word, vector in zip(self.words, self.vectors, strict=True):
            print(word, *vector, file=text)  # NumPy prints the fewest digits that read back exactly
        write_atomically(path, text.getvalue().encode())

    def _around(self, signs: dict[str, int], count: int) -> Neighbours:
        """The words nearest to a signed sum of some words' unit vectors, apart from those words."""
        self._require_finite()
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"count is {count!r}. Give a whole number, at least 1.")
        given = list(map(self._number, signs))
        target = np.array(list(signs.values()), self.dtype) @ self._directions[given]
        similarity = self._directions @ (target / np.linalg.norm(target))
        order = np.argsort(-similarity, kind="stable")[: count + len(given)]
        return [(self.words[i], float(similarity[i])) for i in order if i not in given][:count]

    def _number(self, word: str) -> int:
        if word in self._numbers:
            return self._numbers[word]
        close = difflib.get_close_matches(str(word).lower(), self.words[:SUGGESTED_FROM], 1)
        raise ValueError(
            f"{word!r} is not in the vocabulary, which has only words that occur at least "
            "min_count times, in lower case if they came from a file."
            + "".join(f" Did you mean {guess!r}?" for guess in close)
        )

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def _directions(self) -> Float[np.ndarray, "words dimensions"]:
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True)

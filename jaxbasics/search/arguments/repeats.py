"""Fits that repeat one candidate: with other seeds, or on other shuffles of the rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from jaxbasics.search.arguments.folds import SweepFolds, times_held_out
from jaxbasics.search.arguments.grid import Candidate, as_key, expand
from jaxbasics.search.arguments.scoring import Summary, summarise


class Repeats(NamedTuple):
    """What each repeat sets, as in {"seed": 0} and {"seed": 1}."""

    settings: tuple[Candidate, ...]

    @property
    def size(self) -> int:
        return len(self.settings)

    def crossed(self, candidates: list[Candidate]) -> list[Candidate]:
        """What is fitted: all the repeats of one candidate after another."""
        return [candidate | repeat for candidate in candidates for repeat in self.settings]

    def apart(
        self, values: Shaped[np.ndarray, "crossed folds *rest"]
    ) -> Shaped[np.ndarray, "candidates folds repeats *rest"]:
        candidates = len(values) // self.size
        return values.reshape(candidates, self.size, *values.shape[1:]).swapaxes(1, 2)

    def mean(
        self, values: Float[np.ndarray, "crossed folds *rest"]
    ) -> Float[np.ndarray, "candidates folds *rest"]:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.apart(values).mean(2)


ONCE = Repeats(({},))


def read_grid(
    grid: Any, average: Any, samples: int | None, seed: int
) -> tuple[list[Candidate], Repeats]:
    """The candidates, which are the grid without the key `average`; and that key's values."""
    if average is None:
        return expand(grid, samples, seed), ONCE
    parts = grid if isinstance(grid, list | tuple) else [grid]
    if not isinstance(average, str) or not all(
        isinstance(part, Mapping) and average in part for part in parts
    ):
        raise ValueError(
            f"average is {average!r}, which is not a key of the grid. Give the values to repeat "
            "with, as in jb.sweep(model, {'l2': [1, 10], 'seed': [0, 1, 2]}, ..., average='seed')."
        )
    values: Any = [{average: part[average]} for part in parts]
    others: Any = [{key: part[key] for key in part if key != average} for part in parts]
    if isinstance(grid, Mapping):
        (values,), (others,) = values, others
    return _distinct(expand(others, samples, seed)), Repeats(tuple(_distinct(expand(values))))


def summarise_folds(scores: Float[np.ndarray, "candidates folds"], folds: SweepFolds) -> Summary:
    """Repeated k-fold sees no new rows, so its standard error is that of one of its repeats."""
    mean, standard_error = summarise(scores)
    return Summary(mean, standard_error * np.sqrt(times_held_out(folds)))


def summarise_repeats(
    scores: Float[np.ndarray, "candidates folds repeats"], folds: SweepFolds
) -> Summary:
    """Over the folds, of the repeats' means. One fold has no spread, so there the repeats do."""
    with np.errstate(invalid="ignore", over="ignore"):
        summary = summarise_folds(scores.mean(2), folds)
    if scores.shape[1] > 1:
        return summary
    return summary._replace(standard_error=summarise(scores[:, 0]).standard_error)


def _distinct(candidates: list[Candidate]) -> list[Candidate]:
    return list({as_key(candidate): candidate for candidate in candidates}.values())

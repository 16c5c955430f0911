"""A sweep's scores and its winner, from which its tables and plots are made."""

import dataclasses
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Status
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.search.grid import Candidate
from jaxbasics.search.scoring import summarise
from jaxbasics.search.search import Search

Scores = Float[np.ndarray, "candidates folds"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepScores:
    candidates: list[Candidate]
    folds: Folds
    all_scores: dict[str, Scores]  # by metric; the first chose the winner
    best_index: int
    warnings: list[str]
    _status: Int[np.ndarray, "candidates folds"]
    _metrics: tuple[Metric, ...]
    _search: Search

    @property
    def metric(self) -> str:
        return self._metrics[0].name

    @property
    def scores(self) -> Scores:
        """In the metric's own sign. A fit that was not finite, or was dropped, scores NaN."""
        return self.all_scores[self.metric]

    @property
    def status(self) -> Shaped[np.ndarray, "candidates folds"]:
        """One of "converged", "finished", "degenerate", "step limit", "not finite" or "dropped"."""
        return np.array([status.label for status in Status])[self._status]

    @property
    def mean(self) -> Float[np.ndarray, " candidates"]:
        return summarise(self.scores).mean

    @property
    def standard_error(self) -> Float[np.ndarray, " candidates"]:
        return summarise(self.scores).standard_error

    @property
    def best(self) -> Candidate:
        return dict(self.candidates[self.best_index])

    @property
    def best_score(self) -> float:
        return float(self.mean[self.best_index])

    @cached_property
    def fitted(self) -> Fitted:
        """The winner, refitted on all rows."""
        return Fitted(**vars(self._search.fit(self.best)))

    @cached_property
    def train_scores(self) -> Scores:
        """Each fit's score on its own training rows. This takes a second sweep."""
        in_sample = Folds(self.folds.train, self.folds.train)
        kept = np.flatnonzero((self._status != Status.DROPPED).all(1))
        finalists = [self.candidates[index] for index in kept]
        scores = np.full(self.scores.shape, np.nan)
        scores[kept] = self._search.score(finalists, in_sample, self._metrics[:1])[0][..., 0]
        return scores

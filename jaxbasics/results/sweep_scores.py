"""A sweep's scores and its winner, from which its tables and plots are made."""

import dataclasses
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Status
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.search.folds import SweepFolds
from jaxbasics.search.grid import Candidate
from jaxbasics.search.leave_one_out import every_row
from jaxbasics.search.scoring import summarise
from jaxbasics.search.search import Search

Scores = Float[np.ndarray, "candidates folds"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepScores:
    candidates: list[Candidate]
    folds: SweepFolds  # under "loo", each row that has any weight is a fold
    all_scores: dict[str, Scores]  # by metric; the first chose the winner
    best_index: int
    warnings: list[str]
    _status: Int[np.ndarray, "candidates #folds"]  # under "loo", one fit serves all folds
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
        labels = np.array([status.label for status in Status])[self._status]
        return self._for_each_fold(labels)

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
        folds = self.folds if isinstance(self.folds, Folds) else every_row(self._search.dataset)
        in_sample = Folds(folds.train, folds.train)
        kept = np.flatnonzero((self._status != Status.DROPPED).all(1))
        finalists = [self.candidates[index] for index in kept]
        scores = np.full(self._status.shape, np.nan)
        scores[kept] = self._search.score(finalists, in_sample, self._metrics[:1])[0][..., 0]
        return self._for_each_fold(scores)

    @property
    def _folds_in_words(self) -> str:
        count = self.scores.shape[1]
        return (
            f"{count} folds" if isinstance(self.folds, Folds) else f"{count} rows left out in turn"
        )

    def _for_each_fold(self, each_fit: np.ndarray) -> Shaped[np.ndarray, "candidates folds"]:
        if isinstance(self.folds, Folds):
            return each_fit
        return np.broadcast_to(each_fit, self.scores.shape)

"""What a sweep found."""

import dataclasses
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics.crossval import Folds
from jaxbasics.estimator import Status
from jaxbasics.fitting.fitted import Fitted
from jaxbasics.metrics import Metric
from jaxbasics.selection.grid import Candidate
from jaxbasics.selection.scoring import summarise
from jaxbasics.selection.search import Search

Scores = Float[np.ndarray, "candidates folds"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepResult:
    """Every candidate's score on every fold, and the winner.

    It keeps its own copy of the data, so that `fitted` and `train_scores` are computed only if
    they are asked for.
    """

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
        """In the metric's own sign. A fit that was not finite scores NaN."""
        return self.all_scores[self.metric]

    @property
    def status(self) -> Shaped[np.ndarray, "candidates folds"]:
        """Each is "converged", "finished", "degenerate", "step limit" or "not finite"."""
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
        return self._search.fit(self.best)

    @cached_property
    def train_scores(self) -> Scores:
        """Each fit's score on its own training rows. This takes a second sweep."""
        in_sample = Folds(self.folds.train, self.folds.train)
        return self._search.score(self.candidates, in_sample, self._metrics[:1])[0][..., 0]

    def __repr__(self) -> str:
        return (
            f"SweepResult(best={self.best}, {self.metric}={self.best_score:.4g} "
            f"± {self.standard_error[self.best_index]:.2g}, "
            f"{len(self.candidates)} candidates × {self.scores.shape[1]} folds)"
        )

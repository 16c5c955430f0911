"""What a sweep found."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics.crossval import Folds
from jaxbasics.estimator import Status
from jaxbasics.fitting.fitted import Fitted
from jaxbasics.metrics import Metric
from jaxbasics.selection import overview, threshold
from jaxbasics.selection.coefficient_path import CoefficientPath, coefficient_path
from jaxbasics.selection.grid import Candidate
from jaxbasics.selection.scoring import read_metrics, summarise
from jaxbasics.selection.search import Search
from jaxbasics.tables._polars import pl

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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

    def table(self) -> pl.DataFrame:
        """A row a candidate: settings, each metric's mean and standard error, the worst status."""
        return overview.table(self)

    def plot(self, *, training: bool = True, ax: Any = None) -> Figure:
        """A validation curve for one setting, a heat map for two, and a panel each for more.

        The curve's `training` scores take a second sweep. The k of a clustering gets an elbow plot.
        """
        return overview.plot(self, training, ax)

    def coefficient_path(self, setting: str | None = None) -> CoefficientPath:
        """Refit a linear model on all rows for each value of one setting, the rest as in `best`."""
        return coefficient_path(self, setting)

    def out_of_fold(self) -> threshold.OutOfFold:
        """The winner's predictions for the held-out rows of every fold."""
        return self._out_of_fold

    def tune_threshold(self, metric: Any = "f1") -> Fitted:
        """`fitted`, with the threshold at which the out-of-fold predictions score best."""
        classes = self._search.dataset.classes
        if classes is None or len(classes) != 2:
            raise ValueError("A threshold needs a classifier with exactly two classes.")
        chosen = read_metrics(metric, self._search.model)[0]
        threshold.check_metric_of_decisions(chosen)
        return self.fitted.with_threshold(threshold.best_threshold(self.out_of_fold(), chosen))

    @cached_property
    def _out_of_fold(self) -> threshold.OutOfFold:
        return threshold.out_of_fold(self._search, self.best, self.folds)

    def _repr_html_(self) -> str:
        return overview.as_html(self)

    def __repr__(self) -> str:
        return (
            f"SweepResult(best={self.best}, {self.metric}={self.best_score:.4g} "
            f"± {self.standard_error[self.best_index]:.2g}, "
            f"{len(self.candidates)} candidates × {self.scores.shape[1]} folds)"
        )

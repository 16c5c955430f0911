"""What a sweep found."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.data.tables._polars import pl
from jaxbasics.results import overview, threshold
from jaxbasics.results.coefficient_path import CoefficientPath, coefficient_path
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweep_scores import SweepScores
from jaxbasics.search.leave_one_out import LeaveOneOut, every_row
from jaxbasics.search.scoring import read_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepResult(SweepScores):
    """Every candidate's score on every fold, and the winner.

    It keeps its own copy of the data, so that `fitted` and `train_scores` are computed only if
    they are asked for.
    """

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
        if isinstance(self.folds, Folds):
            return threshold.out_of_fold(self._search, self.best, self.folds)
        search = LeaveOneOut.of(self._search)
        found = threshold.out_of_fold(search, self.best, every_row(search.dataset))
        return found._replace(fold=np.arange(len(found.rows)))

    def _repr_html_(self) -> str:
        return overview.as_html(self)

    def __repr__(self) -> str:
        return (
            f"SweepResult(best={self.best}, {self.metric}={self.best_score:.4g} "
            f"± {self.standard_error[self.best_index]:.2g}, "
            f"{len(self.candidates)} candidates × {self._folds_in_words})"
        )

"""What a sweep found."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Params
from jaxbasics.data.tables._polars import pl
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.prediction.intervals import residual_facts
from jaxbasics.results.sweeps import overview, threshold
from jaxbasics.results.sweeps.coefficient_path import CoefficientPath, coefficient_path
from jaxbasics.results.sweeps.history import History, history
from jaxbasics.results.sweeps.sweep_scores import SweepScores
from jaxbasics.search.arguments.repeats import ONCE
from jaxbasics.search.arguments.scoring import read_metrics
from jaxbasics.search.leave_one_out.scores import LeaveOneOut, every_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepResult(SweepScores):
    """What `jb.sweep` returns: every candidate's score on every fold, and the winner.

    Start with `best`, `best_score`, `fitted`, `table()` and `plot()`. The result keeps the data, so
    that `fitted` and `train_scores` are computed only if they are asked for.

    Attributes:
        candidates: each candidate's settings, as a dict.
        folds: the folds that were used.
        all_scores: by metric, an array of scores with the axes (candidates, folds).
        best_index: the winner's position among the candidates.
        warnings: the text of the warnings that were shown.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> result = jb.sweep(jb.LinearRegression(), {"l2": [0, 1e6]}, X, y)
    >>> result.best, result.best_score < result.baseline
    ({'l2': 0}, True)
    >>> result.table().columns[:3]
    ['l2', 'mse_mean', 'mse_se']
    """

    _reporter: Callable[[SweepResult, Any], None] | None = None  # from the verb

    @property
    def params(self) -> Params:
        """Every fit's params, as one pytree whose arrays have the leading axes (candidates, folds).

        The sweep needs `keep="params"`. With `average`, a third axis holds the repeats.

        >>> import jaxbasics as jb
        >>> X, y = jb.load_example("diabetes")
        >>> jb.sweep(jb.LinearRegression(), {"l2": [0, 1]}, X, y, keep="params").params.coef.shape
        (2, 5, 10)
        """
        if self._records.params is None:
            raise AttributeError(
                'This sweep kept no params. Pass keep="params" for those of every fit, or take the '
                "winner's from result.fitted.params."
            )
        if self._repeats == ONCE:
            return self._records.params
        return jax.tree.map(self._repeats.apart, self._records.params)

    @cached_property
    def history(self) -> History:
        """Every fit's `training`, `held_out` and `gradient_norm` after each epoch, and a `plot()`.

        The sweep needs `keep="history"`. Each array is (candidates, folds, epochs).

        >>> import jaxbasics as jb
        >>> X, y = jb.load_example("iris")
        >>> model = jb.LogisticRegression(solver=jb.GradientDescent(0.01, steps=20))
        >>> jb.sweep(model, {"l2": [0, 1]}, X, y, keep="history").history
        History(log_loss, 2 candidates × 5 folds × 20 epochs)
        """
        if self._records.curves is None:
            raise AttributeError('This sweep kept no history. Pass keep="history".')
        return history(self, self._records.curves)

    def table(self) -> pl.DataFrame:
        """A frame with a row for each candidate.

        It has the settings, each metric's mean and standard error, and the folds' worst status.
        """
        return overview.table(self)

    def plot(self, *, training: bool = True, ax: Any = None) -> Figure:
        """Plot the scores: a curve for one setting, a heat map for two, and a panel each for more.

        The k of a clustering gets an elbow plot.

        Args:
            training: whether a curve also shows the training scores, which take a second sweep.
            ax: Matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The Matplotlib figure.
        """
        return overview.plot(self, training, ax)

    def coefficient_path(self, setting: str | None = None) -> CoefficientPath:
        """Refit a linear model on all the rows for each value of one setting.

        Args:
            setting: the key of the grid to follow, by default the one with the most values. The
                other settings are those of `best`.

        Returns:
            A `CoefficientPath`, with `coef` at each of the `values`, a `table()` and a `plot()`.
        """
        return coefficient_path(self, setting)

    def out_of_fold(self) -> threshold.OutOfFold:
        """The winner's prediction for each held-out row, from the fold that did not train on it.

        Returns:
            An `OutOfFold`, with the arrays `rows`, `actual`, `predicted` and `probabilities`.
        """
        return self._out_of_fold

    def tune_threshold(self, metric: Any = "f1") -> Fitted:
        """Choose a two-class threshold by the out-of-fold predictions.

        Args:
            metric: a metric of decisions from `jb.metrics`, such as "f1" or "accuracy".

        Returns:
            A copy of `fitted` that predicts at the threshold that scores best.
        """
        classes = self._search.dataset.classes
        if classes is None or len(classes) != 2:
            raise ValueError("A threshold needs a classifier with exactly two classes.")
        chosen = read_metrics(metric, self._search.model)[0]
        threshold.check_metric_of_decisions(chosen)
        return self.fitted.with_threshold(threshold.best_threshold(self.out_of_fold(), chosen))

    def with_intervals(self) -> Fitted:
        """A copy of a regressor's `fitted` that has `predict_interval`, and keeps it when saved.

        It holds quantiles of the out-of-fold residuals, so it assumes that new rows are like those.

        >>> import jaxbasics as jb
        >>> X, y = jb.load_example("diabetes")
        >>> fitted = jb.sweep(jb.LinearRegression(), {"l2": [0]}, X[:300], y[:300]).with_intervals()
        >>> low, high = fitted.predict_interval(X[300:], level=0.9)
        >>> round(float(((low <= y[300:]) & (y[300:] <= high)).mean()), 1)
        0.9
        """
        if self._search.model.task != "regression":
            raise ValueError(
                f"Prediction intervals are for regression, not {self._search.model!r}. "
                "A classifier's uncertainty is in predict_proba."
            )
        fitted, held_out = self.fitted, self.out_of_fold()
        facts = residual_facts(
            fitted.model, held_out.actual, held_out.predicted, held_out.weight, held_out.rows
        )
        return dataclasses.replace(
            fitted, facts=fitted.facts | facts, metadata=dict(fitted.metadata)
        )

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the scores, the columns that matter, and plots.

        Its learning curve and training scores take further fits.
        """
        assert self._reporter is not None
        self._reporter(self, path)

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
        error = self.standard_error[self.best_index]
        spread = "" if np.isnan(error) else f" ± {error:.2g}"  # one split has none
        return (
            f"SweepResult(best={self.best}, {self.metric}={self.best_score:.4g}{spread}, "
            f"{len(self.candidates)} candidates × {self._folds_in_words})"
        )

"""A sweep's scores and its winner, from which its tables and plots are made."""

import dataclasses
import numbers
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Status
from jaxbasics.data.checks import warn
from jaxbasics.data.vocabulary import for_fold
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps.baseline import cross_validate
from jaxbasics.results.sweeps.scores import Estimate
from jaxbasics.search.arguments.folds import DEFAULT_FOLDS, SweepFolds, refit_warnings
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.arguments.repeats import ONCE, Repeats, summarise_repeats
from jaxbasics.search.arguments.scoring import Summary
from jaxbasics.search.compiled.keeping import NO_RECORDS, Records
from jaxbasics.search.leave_one_out.scores import every_row
from jaxbasics.search.linear.kept import Kept
from jaxbasics.search.search import Search

Scores = Float[np.ndarray, "candidates folds"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SweepScores:
    """The part of `SweepResult` that holds the scores, without its tables and plots."""

    candidates: list[Candidate]
    folds: SweepFolds  # under "loo", each row that has any weight is a fold
    all_scores: dict[str, Scores]  # by metric; the first chose the winner
    best_index: int
    warnings: list[str]
    _status: Int[np.ndarray, "candidates #folds"]  # under "loo", one fit serves all folds
    _metrics: tuple[Metric, ...]
    _search: Search
    _repeats: Repeats = ONCE
    _repeat_scores: dict[str, Float[np.ndarray, "candidates folds repeats"]] | None = None
    _records: Records = NO_RECORDS  # with a row for each repeat of each candidate

    @property
    def metric(self) -> str:
        """The name of the metric that chose the winner."""
        return self._metrics[0].name

    @property
    def scores(self) -> Scores:
        """Each candidate's score on each fold. An error is not negated, as scikit-learn's are.

        A fit that was not finite, or that halving dropped, scores NaN.
        """
        return self.all_scores[self.metric]

    @property
    def repeat_scores(self) -> Float[np.ndarray, "candidates folds repeats"]:
        """With `average`, the score for each of that key's values. `scores` are their means."""
        return self._each_repeat(self.metric)

    @property
    def status(self) -> Shaped[np.ndarray, "candidates folds"]:
        """How each candidate's fit on each fold ended.

        It is "converged", "finished", "degenerate", "step limit", "not finite" or "dropped".
        """
        labels = np.array([status.label for status in Status])[self._status]
        return self._for_each_fold(labels)

    @property
    def mean(self) -> Float[np.ndarray, " candidates"]:
        """Each candidate's mean score over the folds."""
        return self._summaries[self.metric].mean.copy()

    @property
    def standard_error(self) -> Float[np.ndarray, " candidates"]:
        """The standard error of each candidate's `mean`."""
        return self._summaries[self.metric].standard_error.copy()

    @property
    def best(self) -> Candidate:
        """The winner's settings, as a dict."""
        return dict(self.candidates[self.best_index])

    @property
    def best_score(self) -> float:
        """The winner's mean score. It is a little optimistic, since the same folds chose it."""
        return float(self.mean[self.best_index])

    @property
    def baseline(self) -> float:
        """The score, on the same folds, of a prediction that ignores the features.

        That prediction is the training rows' mean, their quantile, or their classes' shares.
        """
        return self._baselines[self.metric].mean

    @cached_property
    def fitted(self) -> Fitted:
        """The winner, refitted on all the rows except any that a split set aside for testing."""
        for message in refit_warnings(self.folds):
            warn(f"{message} result.fitted_on_fold() is the model that has not.")
        return self._refit

    def fitted_on_fold(self, fold: int = 0) -> Fitted:
        """The winner, fitted on the training rows of one fold, and so not on its held-out rows.

        >>> import jaxbasics as jb
        >>> X, y = jb.load_example("diabetes")
        >>> split = jb.splits.train_test(len(y), validation=0.2)
        >>> result = jb.sweep(jb.LinearRegression(), {"l2": [0, 1]}, X, y, folds=split)
        >>> result.fitted_on_fold().predict(X[split.validation]).shape
        (89,)
        """
        if not isinstance(self.folds, Folds):
            raise ValueError('folds="loo" fits no fold by itself. Use jb.fit without that row.')
        train = np.asarray(self.folds.train)
        if not isinstance(fold, numbers.Integral) or not 0 <= fold < len(train):
            raise ValueError(f"fold is {fold!r}. Give a whole number from 0 to {len(train) - 1}.")
        data = for_fold(self._search.dataset, train[fold])
        data = dataclasses.replace(data, weight=data.weight * train[fold])
        search = dataclasses.replace(self._search, dataset=data, kept=Kept())
        return Fitted(**vars(search.fit(self.best)))

    @cached_property
    def train_scores(self) -> Scores:
        """Each fit's score on its own training rows. This takes a second sweep."""
        folds = self.folds if isinstance(self.folds, Folds) else every_row(self._search.dataset)
        in_sample = Folds(folds.train, folds.train)
        kept = np.flatnonzero((self._status != Status.DROPPED).all(1))
        finalists = self._repeats.crossed([self.candidates[index] for index in kept])
        found, _ = self._search.score(finalists, in_sample, self._metrics[:1])
        scores = np.full(self._status.shape, np.nan)
        scores[kept] = self._repeats.mean(found[..., 0])
        return self._for_each_fold(scores)

    @cached_property
    def _refit(self) -> Fitted:
        return Fitted(**vars(self._search.fit(self.best)))

    @cached_property
    def _baselines(self) -> dict[str, Estimate]:
        self._search.require_all_rows()
        winner = self._search.model.replace(**self.best)
        return cross_validate(winner, self._search.dataset, self.folds, self._metrics)

    @cached_property
    def _refitted_folds(self) -> Folds:
        """For whatever needs a fit of its own on each fold, which leave-one-out does not have."""
        if isinstance(self.folds, Folds):
            return self.folds
        data = self._search.dataset
        strata = np.zeros(len(data.weight)) if data.codes is None else data.codes
        return splits.stratified(strata, min(DEFAULT_FOLDS, len(strata)), seed=self._search.seed)

    @cached_property
    def _summaries(self) -> dict[str, Summary]:
        """Each metric's means and standard errors."""
        return {
            name: summarise_repeats(self._each_repeat(name), self.folds) for name in self.all_scores
        }

    def _each_repeat(self, metric: str) -> Float[np.ndarray, "candidates folds repeats"]:
        if self._repeat_scores is None:
            return self.all_scores[metric][..., None]
        return self._repeat_scores[metric]

    @property
    def _folds_in_words(self) -> str:
        count = self.scores.shape[1]
        if not isinstance(self.folds, Folds):
            return f"{count} rows left out in turn"
        folds = "1 fold" if count == 1 else f"{count} folds"
        if self._repeats == ONCE:
            return folds
        return f"{folds} × {self._repeats.size} repeats"

    def _for_each_fold(self, each_fit: np.ndarray) -> Shaped[np.ndarray, "candidates folds"]:
        if isinstance(self.folds, Folds):
            return each_fit
        return np.broadcast_to(each_fit, self.scores.shape)

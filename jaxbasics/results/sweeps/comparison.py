"""What `compare` and `auto` found."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import Tabular, as_text
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps.scores import Estimate, Labelled, Scores
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.results.sweeps.threshold import OutOfFold
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.arguments.repeats import summarise_repeats
from jaxbasics.search.arguments.scoring import Summary


class Entry(NamedTuple):
    """One model's sweep."""

    name: str
    result: SweepResult
    fixed: Candidate = {}  # the settings that were given one value
    description: str | None = None  # only of a model that `auto` chose to try

    @property
    def best(self) -> Candidate:
        return self.fixed | self.result.best

    @property
    def estimates(self) -> dict[str, Estimate]:
        index = self.result.best_index
        return {name: _estimate(each, index) for name, each in self.result._summaries.items()}

    def difference(self, other: Entry) -> Estimate:
        """This score less the other's, paired by fold so that a hard fold adds no error."""
        ours = self.result.scores[self.result.best_index]
        theirs = other.result.scores[other.result.best_index]
        with np.errstate(invalid="ignore"):
            differences = (ours - theirs)[None, :, None]
        return _estimate(summarise_repeats(differences, self.result.folds), 0)


def of_interest(entries: list[Entry]) -> list[Entry]:
    """The winner, which is first, and the models that were asked for."""
    return [entries[0], *(entry for entry in entries[1:] if entry.description is None)]


class HeldBack(NamedTuple):
    """The rows that were held back, and the scores on them."""

    rows: Labelled
    scores: Scores
    baseline: Scores


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Tabular):
    """Several models' scores on the same folds, and the winner, from `jb.compare` or `jb.auto`.

    It prints as a table. Start with `winner`, `best_score`, `fitted` and `report(path)`.

    Attributes:
        fitted: the winner, refitted on all the rows except those that `test_size` held back.
        warnings: the text of the warnings that were shown.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> result = jb.compare({"ridge": (jb.LinearRegression(), {"l2": [0]})}, X, y, metric="r2")
    >>> result.winner, round(result.best_score, 1)
    ('ridge', 0.5)
    """

    fitted: Fitted
    warnings: list[str]
    _entries: list[Entry]  # the winner first
    _reporter: Callable[[Comparison, Any], None]
    _nested: dict[str, Estimate] = dataclasses.field(default_factory=dict)
    _test: HeldBack | None = None

    @property
    def winner(self) -> str:
        """The name of the model that won."""
        return self._entries[0].name

    @property
    def best(self) -> Candidate:
        """The winner's settings."""
        return self._entries[0].best

    @property
    def description(self) -> str:
        """The winner in words."""
        words = self._entries[0].description
        if words is not None:
            return words
        return f"{self.winner} with {_settings(self.best)}" if self.best else self.winner

    @property
    def metric(self) -> str:
        """The metric that chose the winner. The scores below are in its units."""
        return self._winning.metric

    @property
    def best_score(self) -> float:
        """The winner's mean score. It is a little optimistic, since the same folds chose it."""
        return self._winning.best_score

    @property
    def baseline(self) -> float:
        """The score, on the same folds, of a prediction that ignores the features."""
        return self._winning.baseline

    @property
    def test_score(self) -> float | None:
        """The score of `fitted` on the rows that `test_size` held back, if there are any."""
        return None if self._test is None else self._test.scores[self.metric]

    @property
    def nested_score(self) -> float | None:
        """With `nested=True`, the cross-validated score of the whole search."""
        return self._nested[self.metric].mean if self._nested else None

    @property
    def sweeps(self) -> dict[str, SweepResult]:
        """The sweep of each model that was given, by name. Those of `auto` are not among them."""
        return {each.name: each.result for each in self._entries if each.description is None}

    def table(self) -> pl.DataFrame:
        """A frame with a row for each model, the winner first.

        It has each model's best settings, and each metric's mean and standard error. `difference`
        is the model's score less the winner's, and `difference_se` is its standard error, from
        their differences fold by fold.
        """
        rows = []
        for entry in self._entries:
            row: dict[str, Any] = {"model": entry.name, "best": _settings(entry.best)}
            for name, (mean, standard_error) in entry.estimates.items():
                row |= {f"{name}_mean": mean, f"{name}_se": standard_error}
            mean, standard_error = entry.difference(self._entries[0])
            rows.append(row | {"difference": mean, "difference_se": standard_error})
        return pl.DataFrame(rows)

    def out_of_fold(self) -> OutOfFold:
        """The winner's predictions for the held-out rows of every fold."""
        found = self._winning.out_of_fold()
        if self._test is None:
            return found
        everything = np.arange(len(self._winning._search.dataset.weight) + len(self._test.rows.y))
        training = np.delete(everything, np.asarray(self._test.rows.positions))
        return found._replace(rows=training[found.rows])

    def tune_threshold(self, metric: Any = "f1") -> Fitted:
        """A copy of `fitted` with the threshold that scores best by `metric`, as in a sweep."""
        return self.fitted.with_threshold(self._winning.tune_threshold(metric).threshold)

    def with_intervals(self) -> Fitted:
        """A copy of a regressor's `fitted` that has `predict_interval`, as a sweep gives one."""
        facts = self._winning.with_intervals().facts
        return dataclasses.replace(self.fitted, facts=facts, metadata=dict(self.fitted.metadata))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page: the scores, the columns that matter, and plots.

        Its learning curve and training scores take further fits.
        """
        self._reporter(self, path)

    @property
    def _winning(self) -> SweepResult:
        return self._entries[0].result

    @property
    def _title(self) -> str:
        return (
            f"Best: {self.description}. Its {self.metric} is {as_text(self.best_score)} over "
            f"{self._winning._folds_in_words}, and the baseline's is {as_text(self.baseline)}."
        )

    def _parts(self) -> tuple[str, list[str], list[list[Any]]]:
        """Only the metric that chose, so that a row fits on a line."""
        scores = [f"{self.metric}_mean", f"{self.metric}_se", "difference", "difference_se"]
        table = self.table()[["model", "best", *scores]]
        return self._title, table.columns, [list(row) for row in table.rows()]


def _estimate(summary: Summary, index: int) -> Estimate:
    return Estimate(float(summary.mean[index]), float(summary.standard_error[index]))


def _settings(candidate: Candidate) -> str:
    return ", ".join(f"{key}={as_text(value)}" for key, value in candidate.items())

"""Sweep each model on the same folds, and let cross-validation alone pick the winner.

`jb.compare` and the command each build a `Contest`, encode the data for its models with `entrants`,
and then call `run`.
"""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.data.checks import warn
from jaxbasics.data.dataset import Dataset
from jaxbasics.metrics import Metric
from jaxbasics.report.setup import Setup
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps import baseline, scores
from jaxbasics.results.sweeps.comparison import Comparison, Entry, HeldBack
from jaxbasics.results.sweeps.scores import Estimate
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.arguments.folds import LEAVE_ONE_OUT, SweepFolds
from jaxbasics.search.arguments.grid import Grid, expand
from jaxbasics.search.arguments.scoring import edge_warnings
from jaxbasics.search.arguments.timeline import read_timed_folds
from jaxbasics.search.leave_one_out.checks import why_not
from jaxbasics.search.ledger import EarlierReleaseError
from jaxbasics.search.search import Search
from jaxbasics.verbs.contest import variants
from jaxbasics.verbs.contest.entrants import Entrant, make_entrants
from jaxbasics.verbs.contest.families import Custom, Family
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample
from jaxbasics.verbs.contest.winner import rank, winner_warnings
from jaxbasics.verbs.default_grid import sweep_default_grid
from jaxbasics.verbs.leave_one_out import quicker_way
from jaxbasics.verbs.report import report_comparison, report_sweep
from jaxbasics.verbs.sweep import run_sweep


@dataclasses.dataclass(frozen=True)
class Contest:
    """The models to compare, and how. The first of the `metrics` chooses the winner."""

    families: list[Family | Custom]
    metrics: tuple[Metric, ...]
    options: Options

    def entrants(self, sample: Sample) -> list[Entrant]:
        """Each model to be swept, with its features encoded as the sample's rows teach."""
        return make_entrants(self.families, sample, self.options)

    def run(
        self, entrants: list[Entrant], train: Sample, test: Sample, setup: Setup, notes: list[str]
    ) -> Comparison:
        """Choose on the training rows, and score the winner once on any test rows.

        `setup` describes the call for a report. `notes` are the warnings from reading the table,
        which are shown before the wait begins.
        """
        first = entrants[0]
        folds = self._folds(entrants, train)
        if isinstance(folds, Folds):
            spelling = self.options.wording.leave_one_out
            notes = notes + quicker_way(first.family.model, first.dataset, folds, spelling)
        for note in notes:
            warn(note)

        ranked, winner = self._sweep_all(entrants, folds, setup)
        fitted = self.fit(ranked[0].result)
        messages = winner_warnings(ranked, setup.target, test_rows=len(test.y))
        for message in messages:
            warn(message)
        return Comparison(
            fitted=fitted,
            warnings=notes + messages,
            _entries=ranked,
            _reporter=functools.partial(report_comparison, setup),
            _nested=self._nested_scores(first.dataset, train, setup) if self.options.nested else {},
            _test=self._test_scores(fitted, winner, test) if len(test.y) else None,
        )

    def fit(self, winner: SweepResult) -> Fitted:
        """The winner refitted on all its rows, with any decision threshold that was asked for."""
        threshold = self.options.threshold
        if threshold is None:
            return winner.fitted
        if isinstance(threshold, str):  # the name of a metric
            return winner.tune_threshold(threshold)
        return winner.fitted.with_threshold(threshold)

    def _sweep_all(
        self, entrants: list[Entrant], folds: SweepFolds, setup: Setup
    ) -> tuple[list[Entry], Entrant]:
        """Every model's sweep, the best first, and the winner. A tie goes to the first named."""
        entries = [self._sweep(entrant, folds, setup) for entrant in entrants]
        ranked = rank(entries, self.metrics[0])
        winner = next(each for each in entrants if each.family.name == ranked[0].name)
        return ranked, winner

    def _sweep(self, entrant: Entrant, folds: SweepFolds, setup: Setup) -> Entry:
        family = entrant.family
        search = Search(
            family.model,
            entrant.dataset,
            seed=self.options.seed,
            dtype=self.options.dtype,
            max_memory=self.options.max_memory,
            progress=self.options.progress,
            checkpoint=self.options.checkpoint(family.name),
            label=f"Trying {family.name}",
        )
        try:
            result = self._sweep_grid(search, family, folds)
        except EarlierReleaseError:  # such as one that treated an exposure as a weight
            assert search.checkpoint is not None
            warn(
                f"The scores in {search.checkpoint} are from an earlier release, and do not "
                f"compare with this one's. The sweep of {family.name} starts afresh."
            )
            os.remove(search.checkpoint)
            result = self._sweep_grid(search, family, folds)
        result = dataclasses.replace(result, _reporter=functools.partial(report_sweep, setup))

        if isinstance(family, Custom):
            return Entry(family.name, result)
        if family.automatic and not family.grid:  # the user has no grid to widen
            result = _without_edge_warnings(result, family)
        description = variants.in_words(family) if family.automatic else None
        return Entry(family.name, result, fixed=family.fixed, description=description)

    def _sweep_grid(
        self, search: Search, family: Family | Custom, folds: SweepFolds
    ) -> SweepResult:
        """Sweep the grid that came with an estimator, or else one based on the model's default."""

        def sweep(grid: Any) -> SweepResult:
            if isinstance(family, Family):
                grid = _family_grid(family, grid, folds)
            return run_sweep(search, expand(grid), folds, self.metrics, self.options.select)

        if isinstance(family, Custom) and family.grid is not None:
            return sweep(family.grid)
        return sweep_default_grid(search, sweep)

    def _folds(self, entrants: list[Entrant], sample: Sample) -> SweepFolds:
        """The folds that all the entrants share, or "loo" if all of them can leave one out."""
        if not self.options.leaves_one_out:
            return self._explicit_folds(entrants[0].dataset, sample)
        wording = self.options.wording
        for entrant in entrants:  # refuse now, and not after the others' sweeps
            if reason := why_not(entrant.family.model, entrant.dataset):
                raise ValueError(
                    f"{wording.leave_one_out} {reason}. Give a number of folds, or leave out "
                    f"{wording.model.format(wording.quote(entrant.family.name))}."
                )
        return LEAVE_ONE_OUT

    def _explicit_folds(self, dataset: Dataset, sample: Sample) -> Folds:
        """Folds that each get a fit of their own. In place of "loo", they are the default ones."""
        given = None if self.options.leaves_one_out else self.options.folds
        folds, _ = read_timed_folds(
            given, dataset, sample.task, sample.groups, sample.times, self.options.seed
        )
        return folds

    def _nested_scores(self, dataset: Dataset, sample: Sample, setup: Setup) -> dict[str, Estimate]:
        """Nested cross-validation: repeat the whole contest within each fold's training rows.

        So the held-out rows have no part in the encoding, the winner or its threshold.
        """
        without_checkpoints = dataclasses.replace(self.options, checkpoints=None)
        inner = dataclasses.replace(self, options=without_checkpoints)
        folds = self._explicit_folds(dataset, sample)
        predictions = []
        for train, test in zip(np.asarray(folds.train), np.asarray(folds.test), strict=True):
            training = sample.take(train > 0)
            entrants = inner.entrants(training)
            ranked, winner = inner._sweep_all(entrants, inner._folds(entrants, training), setup)
            fitted = inner.fit(ranked[0].result)
            held_out = sample.take(test > 0).labelled(fitted, winner.features)
            predictions.append(scores.predicted(fitted, held_out))
        return scores.estimates(scores.score_folds(self.metrics, predictions))

    def _test_scores(self, fitted: Fitted, winner: Entrant, test: Sample) -> HeldBack:
        """The scores of the winner and of the baseline on the test rows."""
        rows = test.labelled(fitted, winner.features)
        predicted = scores.predicted(fitted, rows)
        guess = baseline.guess_from(fitted.model, winner.dataset)
        baseline_outputs = baseline.with_offset(fitted.model, guess, rows.offset)
        return HeldBack(
            rows=rows,
            scores=scores.score(self.metrics, *predicted),
            baseline=scores.score(self.metrics, baseline_outputs, predicted.targets, rows.weight),
        )


def _family_grid(family: Family, default: Grid, folds: SweepFolds) -> Grid:
    """The model's `default` grid, as changed by the settings that the user gave."""
    grid = {key: values for key, values in default.items() if key not in family.fixed}
    if family.grid:
        # It replaces the default, but for single values such as a network's epochs, which were
        # chosen for these rows and suit any grid.
        grid = {key: values for key, values in grid.items() if len(values) == 1}
    if "k" in grid and isinstance(folds, Folds):
        # A fold in time may train on far fewer rows than there are, and so has fewer neighbours.
        fewest_rows = np.count_nonzero(folds.train, axis=1).min()
        grid["k"] = [k for k in grid["k"] if k <= fewest_rows]
    grid |= family.grid
    if family.degrees:
        return {"degree": family.degrees} | grid
    return grid


def _without_edge_warnings(result: SweepResult, family: Family) -> SweepResult:
    """The result, without its warnings that the best value lies at the edge of the grid."""
    about_edges = edge_warnings(family.model, result.candidates, result.best)
    others = [message for message in result.warnings if message not in about_edges]
    return dataclasses.replace(result, warnings=others)

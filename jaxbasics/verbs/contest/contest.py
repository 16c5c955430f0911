"""Sweep each model on the same folds, and let cross-validation alone pick the winner."""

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
from jaxbasics.results.sweeps.scores import Estimate, Labelled
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.arguments.folds import LEAVE_ONE_OUT, SweepFolds
from jaxbasics.search.arguments.grid import Candidate, expand
from jaxbasics.search.arguments.scoring import TIE, edge_warnings
from jaxbasics.search.arguments.timeline import read_timed_folds
from jaxbasics.search.leave_one_out.checks import why_not
from jaxbasics.search.ledger import EarlierReleaseError
from jaxbasics.search.search import Search
from jaxbasics.verbs.contest import doubts, variants
from jaxbasics.verbs.contest.entrants import Entrant, enter
from jaxbasics.verbs.contest.families import Custom, Family
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample
from jaxbasics.verbs.default_grid import sweep_default_grid
from jaxbasics.verbs.leave_one_out import quicker_way
from jaxbasics.verbs.report import report_comparison, report_sweep
from jaxbasics.verbs.sweep import run_sweep


@dataclasses.dataclass(frozen=True)
class Contest:
    families: list[Family | Custom]
    metrics: tuple[Metric, ...]
    options: Options

    def entrants(self, sample: Sample) -> list[Entrant]:
        return enter(self.families, sample, self.options)

    def hold(
        self, entrants: list[Entrant], train: Sample, test: Sample, setup: Setup, notes: list[str]
    ) -> Comparison:
        """Choose on the training rows, and score the winner once on any test rows.

        `notes` are what reading the table brought up. They are shown before the wait begins.
        """
        first = entrants[0]
        folds = self._folds(entrants, train)
        if isinstance(folds, Folds):
            spelling = self.options.wording.leave_one_out
            notes = notes + quicker_way(first.family.model, first.dataset, folds, spelling)
        for note in notes:
            warn(note)

        entries, winner = self._run(entrants, folds, setup)
        fitted = self.fit(entries[0].result)
        messages = doubts.about(entries, setup.target, len(test.y))
        for message in messages:
            warn(message)
        return Comparison(
            fitted=fitted,
            warnings=notes + messages,
            _entries=entries,
            _reporter=functools.partial(report_comparison, setup),
            _nested=self._nested(first.dataset, train, setup) if self.options.nested else {},
            _test=self._test(fitted, winner, test) if len(test.y) else None,
        )

    def fit(self, winner: SweepResult) -> Fitted:
        if isinstance(threshold := self.options.threshold, str):
            return winner.tune_threshold(threshold)
        return winner.fitted if threshold is None else winner.fitted.with_threshold(threshold)

    def _run(
        self, entrants: list[Entrant], folds: SweepFolds, setup: Setup
    ) -> tuple[list[Entry], Entrant]:
        """Every model's sweep, the best first, and the winner. A tie goes to the first named."""
        entries = [self._sweep(entrant, folds, setup) for entrant in entrants]
        sign = -1 if self.metrics[0].higher_is_better else 1
        losses = sign * np.array([entry.result.best_score for entry in entries])
        beaten_by = (losses[None] < (losses - TIE * np.abs(losses))[:, None]).sum(1)
        ranked = variants.positive_first([entries[i] for i in beaten_by.argsort(kind="stable")])
        return ranked, next(each for each in entrants if each.family.name == ranked[0].name)

    def _sweep(self, entrant: Entrant, folds: SweepFolds, setup: Setup) -> Entry:
        family, options = entrant.family, self.options
        search = Search(
            family.model,
            entrant.dataset,
            seed=options.seed,
            dtype=options.dtype,
            max_memory=options.max_memory,
            progress=options.progress,
            checkpoint=options.checkpoint(family.name),
            label=f"Trying {family.name}",
        )
        try:
            result = self._search(search, family, folds)
        except EarlierReleaseError:  # it posed the same request otherwise: an exposure as a weight
            assert search.checkpoint is not None
            warn(
                f"The scores in {search.checkpoint} are from an earlier release, and do not "
                f"compare with this one's. The sweep of {family.name} starts afresh."
            )
            os.remove(search.checkpoint)
            result = self._search(search, family, folds)
        result = dataclasses.replace(result, _reporter=functools.partial(report_sweep, setup))
        if isinstance(family, Custom):
            return Entry(family.name, result)
        if family.automatic and not family.grid:  # the user has no grid to widen
            edges = edge_warnings(family.model, result.candidates, result.best)
            kept = [message for message in result.warnings if message not in edges]
            result = dataclasses.replace(result, warnings=kept)
        description = variants.in_words(family) if family.automatic else None
        return Entry(family.name, result, family.fixed, description)

    def _search(self, search: Search, family: Family | Custom, folds: SweepFolds) -> SweepResult:
        def run(grid: Any) -> SweepResult:
            candidates = _candidates(family, grid, folds)
            return run_sweep(search, candidates, folds, self.metrics, self.options.select)

        if isinstance(family, Custom) and family.grid is not None:
            return run(family.grid)
        return sweep_default_grid(search, run)

    def _folds(self, entrants: list[Entrant], sample: Sample) -> SweepFolds:
        if not self.options.leaves_one_out:
            return self._refitted_folds(entrants[0].dataset, sample)
        wording = self.options.wording
        for family, dataset, _ in entrants:  # now, and not after the others' sweeps
            if reason := why_not(family.model, dataset):
                raise ValueError(
                    f"{wording.leave_one_out} {reason}. Give a number of folds, or leave out "
                    f"{wording.model.format(wording.quote(family.name))}."
                )
        return LEAVE_ONE_OUT

    def _refitted_folds(self, dataset: Dataset, sample: Sample) -> Folds:
        """For whatever needs a fit of its own on each fold."""
        given = None if self.options.leaves_one_out else self.options.folds
        division = (sample.task, sample.groups, sample.times, self.options.seed)
        return read_timed_folds(given, dataset, *division)[0]

    def _nested(self, dataset: Dataset, sample: Sample, setup: Setup) -> dict[str, Estimate]:
        """Hold out each fold from the whole contest: its features, winner and threshold."""
        unsaved = dataclasses.replace(self.options, checkpoints=None)
        contest, found = dataclasses.replace(self, options=unsaved), []
        folds = self._refitted_folds(dataset, sample)
        for train, test in zip(np.asarray(folds.train), np.asarray(folds.test), strict=True):
            inside, outside = sample.take(train > 0), sample.take(test > 0)
            entrants = contest.entrants(inside)
            entries, winner = contest._run(entrants, contest._folds(entrants, inside), setup)
            fitted = contest.fit(entries[0].result)
            found.append(scores.predicted(fitted, outside.labelled(fitted, winner.features)))
        return scores.estimates(scores.score_folds(self.metrics, found))

    def _test(self, fitted: Fitted, winner: Entrant, sample: Sample) -> HeldBack:
        rows: Labelled = sample.labelled(fitted, winner.features)
        predicted, model = scores.predicted(fitted, rows), fitted.model
        guess = baseline.with_offset(model, baseline.guess_from(model, winner.dataset), rows.offset)
        return HeldBack(
            rows,
            scores.score(self.metrics, *predicted),
            scores.score(self.metrics, guess, predicted.targets, rows.weight),
        )


def _candidates(family: Family | Custom, whole: Any, folds: SweepFolds) -> list[Candidate]:
    """From the model's `whole` grid, of which a named family may replace some settings or all."""
    if isinstance(family, Custom):
        return expand(whole)
    # A default grid's single values, such as a network's epochs, suit any grid on these rows.
    grid = {
        key: values
        for key, values in whole.items()
        if key not in family.fixed and (len(values) == 1 or not family.grid)
    }
    # A fold in time may train on far fewer rows than there are.
    if "k" in grid and isinstance(folds, Folds):
        fewest = np.count_nonzero(folds.train, axis=1).min()
        grid["k"] = [k for k in grid["k"] if k <= fewest]
    grid |= family.grid
    return expand({"degree": family.degrees} | grid if family.degrees else grid)

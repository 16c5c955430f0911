"""Sweep each family on the same folds, and let cross-validation alone pick the winner."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxbasics.cli import auto, scores
from jaxbasics.cli.families import Family, in_units_of
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.sample import Sample
from jaxbasics.cli.values import parse_size
from jaxbasics.core.crossval import Folds
from jaxbasics.data.checks import warn
from jaxbasics.data.dataset import Dataset, read_dataset
from jaxbasics.data.tables import Schema
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweep import SweepResult
from jaxbasics.search.folds import DEFAULT_FOLDS, LEAVE_ONE_OUT, SweepFolds, read_folds
from jaxbasics.search.grid import Candidate, expand
from jaxbasics.search.leave_one_out_checks import why_not
from jaxbasics.search.scoring import TIE, summarise
from jaxbasics.search.search import Search
from jaxbasics.verbs.learning_curve import LearningCurve, learning_curve
from jaxbasics.verbs.leave_one_out import quicker_way
from jaxbasics.verbs.sweep import default_grid, run_sweep

CURVE_SIZES = (0.1, 0.25, 0.5, 1.0)
CURVE_FOLDS, CURVE_ROWS = 3, 2000  # at most; and the held-out rows that make a steady curve


class Estimate(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def over(cls, folds: Any) -> "Estimate":
        return cls(*(float(each[0]) for each in summarise(np.array([folds], float))))


class Entry(NamedTuple):
    """One family's sweep."""

    family: Family
    result: SweepResult

    @property
    def best(self) -> Candidate:
        return self.family.fixed | self.result.best

    @property
    def estimates(self) -> dict[str, Estimate]:
        index = self.result.best_index
        return {name: Estimate.over(each[index]) for name, each in self.result.all_scores.items()}


@dataclasses.dataclass(frozen=True)
class Contest:
    options: Sweep
    families: list[Family]
    metrics: tuple[Metric, ...]
    schema: Schema
    positive: Any

    def __post_init__(self) -> None:
        """Refuse now what would otherwise fail only after the sweep."""
        threshold = self._threshold
        if isinstance(threshold, str) and threshold not in scores.DECISION_METRICS:
            raise ValueError(
                f"--threshold is {threshold!r}. Give a probability, or a metric to tune it by: "
                f"{', '.join(scores.DECISION_METRICS)}."
            )
        if isinstance(threshold, float) and not 0 < threshold < 1:
            raise ValueError(f"--threshold is {threshold:g}. Give a probability between 0 and 1.")

    def run(self, sample: Sample, folder: Path | None = None) -> list[Entry]:
        """Every family's sweep, the best first. A tie goes to the one named first."""
        _, dataset = read_dataset(
            self.families[0].model, sample.x, sample.y, weight=sample.weight, **self._classes
        )
        dataset = dataclasses.replace(dataset, schema=self.schema)
        folds = self._sweep_folds(sample, dataset)
        entries = [self._sweep(family, dataset, folds, folder) for family in self.entrants(sample)]
        sign = -1 if self.metrics[0].higher_is_better else 1
        losses = sign * np.array([entry.result.best_score for entry in entries])
        beaten_by = (losses[None] < (losses - TIE * np.abs(losses))[:, None]).sum(1)
        return _positive_first([entries[i] for i in beaten_by.argsort(kind="stable")], sample)

    def entrants(self, sample: Sample) -> list[Family]:
        families = [in_units_of(family, sample) for family in self.families]
        # Products are chosen by the target, which leave-one-out cannot allow.
        products = not self.options.leaves_one_out
        return auto.with_variants(families, sample, self.schema, products=products)

    def fit(self, winner: Entry) -> Fitted:
        if isinstance(threshold := self._threshold, str):
            return winner.result.tune_threshold(metric=threshold)
        fitted = winner.result.fitted
        return fitted if threshold is None else fitted.with_threshold(threshold)

    def nested(self, sample: Sample) -> dict[str, Estimate]:
        """Hold out each fold from the whole contest: its family, settings and threshold."""
        found = []
        for inside, outside in _masks(self._refitted_folds(sample)):
            fitted = self.fit(self.run(sample.take(inside))[0])
            found.append(_predicted(fitted, sample.take(outside)))
        return _estimates(scores.score_folds(self.metrics, found))

    def learning_curve(self, fitted: Fitted, sample: Sample) -> LearningCurve:
        """On the last few folds, so that the picture costs less than the sweep did."""
        train, test = map(np.asarray, self._refitted_folds(sample))
        last = min(math.ceil(CURVE_ROWS / np.count_nonzero(test[-1])), CURVE_FOLDS)
        return learning_curve(
            fitted.model,
            sample.x,
            sample.y,
            sizes=CURVE_SIZES,
            folds=Folds(train[-last:], test[-last:]),
            metric=self.metrics[0],
            groups=sample.groups,
            times=sample.times,
            weight=sample.weight,
            **self._classes,
            **self._resources,
        )

    def score(self, fitted: Fitted, sample: Sample) -> scores.Scores:
        return scores.score(self.metrics, *_predicted(fitted, sample))

    def baseline(self, fitted: Fitted, sample: Sample, folds: SweepFolds) -> dict[str, Estimate]:
        targets, weight = scores.targets_of(fitted, sample.y), sample.weight
        if not isinstance(folds, Folds):
            found = scores.leave_one_out_baseline(self.metrics, fitted, targets, weight)
            return {name: Estimate(score, math.nan) for name, score in found.items()}
        guesses = [
            scores.Predicted(
                scores.best_guess(fitted, targets, weight * train), targets[test], weight[test]
            )
            for train, test in _masks(folds)
        ]
        overall = scores.best_guess(fitted, targets, weight)
        return _estimates(scores.score_folds(self.metrics, guesses, ranking=overall))

    def _sweep_folds(self, sample: Sample, dataset: Dataset) -> SweepFolds:
        if self.options.leaves_one_out:
            for family in self.families:  # now, and not after the others' sweeps
                if reason := why_not(family.model, dataset):
                    raise ValueError(
                        f"--folds loo {reason}. Give a number of folds, or leave out "
                        f"--model {family.name}."
                    )
            return LEAVE_ONE_OUT
        folds = read_folds(self._refitted_folds(sample), dataset, sample.task)
        for message in quicker_way(self.families[0].model, dataset, folds, "--folds loo"):
            warn(message)
        return folds

    def _refitted_folds(self, sample: Sample) -> Folds:
        """For whatever needs a fit of its own on each fold."""
        count = DEFAULT_FOLDS if self.options.leaves_one_out else self.options.folds
        return sample.folds(count, self.options.seed)

    def _sweep(
        self, family: Family, dataset: Dataset, folds: SweepFolds, folder: Path | None
    ) -> Entry:
        # A default grid's single values, such as a network's epochs, suit any grid on these rows.
        grid = {
            key: values
            for key, values in default_grid(family.model, dataset).items()
            if key not in family.fixed and (len(values) == 1 or not family.grid)
        }
        # A fold in time may train on far fewer rows than there are.
        if "k" in grid and isinstance(folds, Folds):
            fewest = _masks(folds)[:, 0].sum(1).min()
            grid["k"] = [k for k in grid["k"] if k <= fewest]
        grid |= family.grid
        kept = folder and checkpoint(folder, family)
        search = Search(family.model, dataset, checkpoint=kept, **self._resources)
        candidates = expand({"degree": family.degrees} | grid if family.degrees else grid)
        result = run_sweep(search, candidates, folds, self.metrics, self.options.select)
        return Entry(family, result)

    @property
    def _classes(self) -> dict[str, Any]:
        weights = "balanced" if self.options.balanced else None
        return {"class_weight": weights, "positive": self.positive}

    @property
    def _resources(self) -> dict[str, Any]:
        return {"seed": self.options.seed, "max_memory": parse_size(self.options.max_memory)}

    @property
    def _threshold(self) -> float | str | None:
        try:
            return float(self.options.threshold or "")
        except ValueError:
            return self.options.threshold


def checkpoint(folder: Path, family: Family) -> Path:
    return folder / f"{family.name}.checkpoint"


def _positive_first(ranked: list[Entry], sample: Sample) -> list[Entry]:
    """`auto` gives up a standard error rather than predict below zero what never is."""
    best = ranked[0]
    logs = [e for e in ranked if e.family.automatic and e.family.model._traits.log_link]
    if not (best.family.automatic and logs and logs[0] is not best):
        return ranked
    mean, standard_error = best.estimates[best.result.metric]
    close = abs(logs[0].result.best_score - mean) <= standard_error
    if close and best.result.fitted.predict(sample.x).min() < 0:
        return [logs[0], *(entry for entry in ranked if entry is not logs[0])]
    return ranked


def _masks(folds: Folds) -> np.ndarray:
    """For each fold, which rows train and which are held out."""
    return np.stack([folds.train, folds.test], axis=1) > 0


def _predicted(fitted: Fitted, sample: Sample) -> scores.Predicted:
    outputs, targets = scores.outputs_of(fitted, sample.x), scores.targets_of(fitted, sample.y)
    return scores.Predicted(outputs, targets, sample.weight, fitted.threshold)


def _estimates(found: dict[str, np.ndarray]) -> dict[str, Estimate]:
    return {name: Estimate.over(folds) for name, folds in found.items()}

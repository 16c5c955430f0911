"""What the verbs hand to a result, so that its `report` can make the further fits that it needs."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.features.pipeline import steps_of
from jaxbasics.report.setup import Setup
from jaxbasics.results.sweeps.comparison import Comparison, Entry
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.search import Search
from jaxbasics.verbs.learning_curve import LearningCurve, measure_curve

CURVE_SIZES = (0.1, 0.25, 0.5, 1.0)
CURVE_FOLDS = 3  # the most folds that the learning curve uses
CURVE_ROWS = 2000  # this many held-out rows make a steady curve, so further folds are left out


def report_sweep(setup: Setup, result: SweepResult, path: Any) -> None:
    """A sweep is reported as a comparison of one model."""
    comparison = Comparison(
        fitted=result.fitted,
        warnings=result.warnings,
        _entries=[Entry(type(steps_of(result._search.model)[-1]).__name__, result)],
        _reporter=functools.partial(report_comparison, setup),
    )
    comparison.report(path)


def report_comparison(setup: Setup, comparison: Comparison, path: Any) -> None:
    from jaxbasics.report.document import write_report  # matplotlib is slow to import

    curve = functools.partial(_learning_curve, setup, comparison._winning)
    write_report(Path(path), comparison, setup, curve)


def _learning_curve(setup: Setup, result: SweepResult) -> LearningCurve:
    """On the last few folds, so that the picture costs less than the sweep did."""
    train, test = map(np.asarray, result._refitted_folds)
    last = min(math.ceil(CURVE_ROWS / np.count_nonzero(test[-1])), CURVE_FOLDS)
    swept = result._search
    search = Search(
        swept.model.replace(**result.best),
        swept.dataset,
        seed=swept.seed,
        dtype=swept.dtype,
        max_memory=swept.max_memory,
        progress=swept.progress,
    )
    moments = None if setup.times is None else splits.time_ranks(setup.times)
    folds = Folds(train[-last:], test[-last:])
    return measure_curve(search, folds, result._metrics[:1], CURVE_SIZES, setup.groups, moments)

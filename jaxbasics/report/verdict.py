"""A report's first sentences: how good the model is, by the metric that chose it and plainly."""

import numpy as np

from jaxbasics.data.tables.table import count
from jaxbasics.report.summary import estimate, number
from jaxbasics.report.supervised import HeldOut
from jaxbasics.results.fitted import Fitted, decide
from jaxbasics.results.prediction.outputs import quantile_of
from jaxbasics.results.sweeps.comparison import Comparison

# What the plain sentence of each task says, so that it need not be said twice.
TOLD_PLAINLY = ("accuracy", "rmse")


def verdict(comparison: Comparison, held_out: HeldOut, target: str, is_amount: bool) -> str:
    lead = _by_the_choosing_metric(comparison)
    rows = count(len(held_out.actual), "test row" if comparison._test else "out-of-fold row")
    if is_amount:
        return f"{lead} On {rows}, {_totals(held_out, target)}."
    if comparison.metric in TOLD_PLAINLY:
        return lead
    return f"{lead} On {rows}, {_plainly(comparison.fitted, held_out, target)}."


def _by_the_choosing_metric(comparison: Comparison) -> str:
    name, test = comparison.metric, comparison._test
    better = "higher" if comparison._winning._metrics[0].higher_is_better else "lower"
    if test is None:
        own = f"{estimate(*comparison._entries[0].estimates[name])} in cross-validation"
        baseline = comparison.baseline
    else:
        own = f"{number(test.scores[name])} on the test rows"
        baseline = test.baseline[name]
    return (
        f"The model's {name} is {own}, against {number(baseline)} for a baseline that ignores "
        f"the columns ({better} is better)."
    )


def _totals(held_out: HeldOut, target: str) -> str:
    expected, actual = held_out.weight @ held_out.outputs, held_out.weight @ held_out.actual
    return (
        f"it expects {target} to total {number(expected)}, and the actual total is {number(actual)}"
    )


def _plainly(fitted: Fitted, held_out: HeldOut, target: str) -> str:
    y = held_out.actual
    outputs = held_out.outputs
    weight = held_out.weight
    if (share := quantile_of(fitted.model)) is not None:
        below = np.average(y <= outputs, weights=weight)
        return (
            f"{target} is at or below the model's prediction {below:.1%} of the time, "
            f"where it aims at {100 * share:g}%"
        )
    if fitted.classes is None:
        mean = np.average(y, weights=weight)
        error = np.average((outputs - y) ** 2, weights=weight) ** 0.5
        spread = np.average((mean - y) ** 2, weights=weight) ** 0.5
        return (
            f"the model predicts {target} with a typical error (RMSE) of {number(error)}, "
            f"where guessing their mean would give {number(spread)}"
        )
    right = np.average(fitted.classes[decide(outputs, fitted.threshold)] == y, weights=weight)
    _, codes = np.unique(y, return_inverse=True)
    commonest = np.bincount(codes, weight).max() / weight.sum()
    return (
        f"the model gets {target} right {right:.1%} of the time, where guessing their commonest "
        f"class would give {commonest:.1%}"
    )

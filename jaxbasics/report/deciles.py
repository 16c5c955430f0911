"""Actual against expected by decile: whether a model of counts or costs gets the totals right."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.data.targets import is_skewed_amount
from jaxbasics.plots.predictions import actual_against_expected
from jaxbasics.report.page import Deciles, Picture
from jaxbasics.report.summary import number
from jaxbasics.report.supervised import HeldOut
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.prediction.offsets import quantity
from jaxbasics.results.prediction.outputs import quantile_of

Values = Float[np.ndarray, " rows"]
GROUPS = 10


class Totals(NamedTuple):
    """Weighted sums over each group of rows, from the lowest predictions to the highest."""

    rows: Int[np.ndarray, " groups"]
    size: Float[np.ndarray, " groups"]  # the exposure, or else the weight
    actual: Float[np.ndarray, " groups"]
    expected: Float[np.ndarray, " groups"]


def suits(fitted: Fitted, metric: str, y: np.ndarray, weight: Values) -> bool:
    """Whether the target is a count or a cost, of which the model predicts the mean."""
    if fitted.classes is not None or quantile_of(fitted.model) is not None:
        return False
    is_declared = fitted.model._traits.log_link or metric.endswith("_deviance")
    return is_declared or is_skewed_amount(y, weight)


def by_decile(actual: Values, expected: Values, weight: Values, exposure: Values) -> Totals:
    """Ten groups of about equal exposure, by predicted rate. Rows that tie stay together."""
    counted = weight > 0
    actual, expected, weight, exposure = (a[counted] for a in (actual, expected, weight, exposure))
    rate = (expected / exposure).astype(np.float32)  # so that rounding parts no tie
    # Rows of one rate share a rank, which goes to the decile in which its exposure's middle lies.
    _, rank = np.unique(rate, return_inverse=True)
    sizes = np.bincount(rank, weight * exposure)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    decile = (GROUPS * middles).astype(int)
    _, group_of_rank = np.unique(decile, return_inverse=True)  # an empty decile gets no number
    group = group_of_rank[rank]
    return Totals(
        rows=np.bincount(group),
        size=np.bincount(group, weight * exposure),
        actual=np.bincount(group, weight * actual),
        expected=np.bincount(group, weight * expected),
    )


def section(fitted: Fitted, held_out: HeldOut, target: str) -> Deciles:
    has_exposure = "exposure" in fitted.offset_kinds
    exposure = np.ones(len(held_out.weight))
    if has_exposure and held_out.offset is not None:
        exposure = np.exp(held_out.offset)
    totals = by_decile(held_out.actual, held_out.outputs, held_out.weight, exposure)

    rows = [["decile", "rows", "actual", "expected", "actual / expected"]]
    for place, (count, _, actual, expected) in enumerate(zip(*totals, strict=True), 1):
        rows.append(_row(str(place), count, actual, expected))
    rows.append(_row("all", totals.rows.sum(), totals.actual.sum(), totals.expected.sum()))

    equal, order = ("exposure", "predicted rate") if has_exposure else ("size", "prediction")
    caption = (
        f"Of {held_out.what}, in groups of about equal {equal}, from the lowest {order} to the "
        f"highest. The table has each group's total {target}. A steep rise shows that the model "
        "tells low from high, and ratios near 1 show that its amounts can be taken at their word."
    )
    if len(totals.rows) < GROUPS:
        caption += " There are fewer than ten, since neither a row nor a tie is divided."
    means = totals.actual / totals.size, totals.expected / totals.size
    name = quantity(target, fitted) if has_exposure else f"mean {target}"
    figure = actual_against_expected(*means, name)
    return Deciles(Picture("Actual against expected", caption, figure), rows)


def _row(label: str, count: int, actual: float, expected: float) -> list[str]:
    ratio = f"{actual / expected:.2f}" if expected > 0 else "undefined"
    return [label, f"{count:,}", number(actual), number(expected), ratio]

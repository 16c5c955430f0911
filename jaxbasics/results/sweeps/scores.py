"""A fitted model's scores on given rows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.data.labels import as_targets
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted, log_odds
from jaxbasics.results.prediction.outputs import outputs, read_rows
from jaxbasics.runtime.compiler import compiled
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.arguments.scoring import summarise
from jaxbasics.search.pooling import HeldOut, pooled, why_pool

Scores = dict[str, float]  # by metric
Outputs = Float[np.ndarray, "rows ..."]

DECISION_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
RANKING_METRICS = ("roc_auc", "average_precision")


class Estimate(NamedTuple):
    mean: float
    standard_error: float

    @classmethod
    def over(cls, folds: Any) -> "Estimate":
        return cls(*(float(each[0]) for each in summarise(np.array([folds], float))))


class Labelled(NamedTuple):
    """Encoded rows, with their answers."""

    x: Any
    y: np.ndarray  # labels or values
    weight: Float[np.ndarray, " rows"]
    offset: Outputs | None = None  # with any log(exposure)
    positions: Int[np.ndarray, " rows"] | None = None  # in the table that they came from


class Predicted(NamedTuple):
    outputs: Outputs  # or one row's, for all
    targets: Outputs
    weight: Float[np.ndarray, " rows"]
    threshold: float = 0.5


def predicted(fitted: Fitted, rows: Labelled) -> Predicted:
    """The model's predictions or logits, beside what a metric compares them with."""
    fitted._require_finite()
    found = outputs(fitted, read_rows(fitted, rows.x), offset=rows.offset)
    return Predicted(found, targets_of(fitted, rows.y), rows.weight, fitted.threshold)


def targets_of(fitted: Fitted, y: np.ndarray) -> Outputs:
    """y as the metrics take it."""
    if fitted.classes is None:
        return y
    order = fitted.classes.argsort()
    return as_targets(order[np.searchsorted(fitted.classes, y, sorter=order)], len(order))


def estimates(by_fold: dict[str, Float[np.ndarray, " folds"]]) -> dict[str, Estimate]:
    return {name: Estimate.over(folds) for name, folds in by_fold.items()}


def score(
    metrics: tuple[Metric, ...],
    outputs: Outputs,
    targets: Outputs,
    weight: Float[np.ndarray, " rows"],
    threshold: float = 0.5,
) -> Scores:
    """`outputs` may be one row's, for all. A threshold moves decisions, but no probability."""
    dtype = resolve_dtype(None, np.float64)
    # Padded to a power of two, the folds and the test rows mostly share one compiled program.
    rows = np.arange(1 << (len(targets) - 1).bit_length())
    pair = (a.take(rows, 0, mode="clip") for a in np.broadcast_arrays(outputs, targets))
    arrays = (*pair, np.pad(weight, (0, len(rows) - len(weight))), log_odds(threshold))
    with precision_scope(dtype):
        given = tuple(np.asarray(array, dtype) for array in arrays)
        values = compiled(_measure, given, metrics, quickly=True).run(given)
        return {metric.name: float(value) for metric, value in zip(metrics, values, strict=True)}


def score_folds(
    metrics: tuple[Metric, ...], folds: list[Predicted], ranking: Outputs | None = None
) -> dict[str, Float[np.ndarray, " folds"]]:
    """Each fold's scores, pooled where a sweep would pool them.

    `ranking` is one output for a baseline's pooled ranks. Its folds' own guesses differ only by
    what each leaves out, and so would rank the rows backwards.
    """
    each = [score(metrics, *fold) for fold in folds]
    found = {metric.name: np.array([fold[metric.name] for fold in each]) for metric in metrics}
    if len({fold.targets.shape[1:] for fold in folds}) > 1:
        return found  # their models know different classes
    targets = np.concatenate([fold.targets for fold in folds])
    fold_of_row = np.repeat(np.arange(len(folds)), [len(fold.targets) for fold in folds])
    labels = targets.argmax(1) if targets.ndim > 1 else targets > 0
    codes = labels.astype(int) if metrics[0].task == "classification" else None
    held = HeldOut(fold_of_row, targets, np.concatenate([fold.weight for fold in folds]), codes)
    for metric in (m for m in metrics if why_pool(m, held, found[m.name][None])):
        decides = metric.name in DECISION_METRICS
        outputs = np.concatenate(
            [np.broadcast_to(o - log_odds(p) if decides else o, t.shape) for o, t, _, p in folds]
        )
        if ranking is not None and metric.name in RANKING_METRICS:
            outputs = np.broadcast_to(ranking, targets.shape)
        found[metric.name] = pooled(metric, outputs[None], held)[0]
    return found


def _measure(arrays: tuple[Array, ...], metrics: tuple[Metric, ...]) -> list[Array]:
    outputs, targets, weight, cut = arrays
    return [
        metric(outputs - cut if metric.name in DECISION_METRICS else outputs, targets, weight)
        for metric in metrics
    ]

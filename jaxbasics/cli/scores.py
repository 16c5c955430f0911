"""Scores of a fitted model on given rows, and of the baseline that ignores the features."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jaxbasics.data.labels import as_targets
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted, log_odds
from jaxbasics.results.outputs import quantile_of
from jaxbasics.runtime.compiler import compiled
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.pooling import HeldOut, pooled, why_pool

Scores = dict[str, float]  # by metric
Outputs = Float[np.ndarray, "rows ..."]

DECISION_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
RANKING_METRICS = ("roc_auc", "average_precision")


class Predicted(NamedTuple):
    outputs: Outputs  # or one row's, for all
    targets: Outputs
    weight: Float[np.ndarray, " rows"]
    threshold: float = 0.5


def outputs_of(fitted: Fitted, x: np.ndarray) -> Outputs:
    return fitted.predict(x) if fitted.classes is None else fitted.decision_function(x)


def targets_of(fitted: Fitted, y: np.ndarray) -> Outputs:
    """y as the metrics take it."""
    if fitted.classes is None:
        return y
    order = fitted.classes.argsort()
    return as_targets(order[np.searchsorted(fitted.classes, y, sorter=order)], len(order))


def best_guess(fitted: Fitted, targets: Outputs, weight: np.ndarray) -> np.ndarray:
    """The best output without features: the mean or quantile, or the logits of the shares."""
    if (share := quantile_of(fitted.model)) is not None:
        return np.quantile(targets, share, 0, weights=weight, method="inverted_cdf")
    return _as_outputs(fitted, np.average(targets, 0, weight), targets)


def leave_one_out_baseline(
    metrics: tuple[Metric, ...], fitted: Fitted, targets: Outputs, weight: np.ndarray
) -> Scores:
    """The scores of predicting each row by the mean of all the others.

    That mean leans away from the row's own target, so it would rank the rows backwards, and among
    equal classes always decide wrongly. Ranks and decisions come from the mean of all rows.
    """
    own_weight = weight.reshape(-1, *[1] * (targets.ndim - 1))
    others = (weight @ targets - own_weight * targets) / (weight.sum() - own_weight)
    left_out = score(metrics, _as_outputs(fitted, others, targets), targets, weight)
    overall = score(metrics, best_guess(fitted, targets, weight), targets, weight)
    return {
        name: overall[name] if name in DECISION_METRICS + RANKING_METRICS else left_out[name]
        for name in left_out
    }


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


def _as_outputs(fitted: Fitted, mean: np.ndarray, targets: Outputs) -> np.ndarray:
    """A mean of the targets as it is, or for classes as logits."""
    if fitted.classes is None:
        return mean
    logit = np.log(np.maximum(mean, 1e-15))
    return logit if targets.ndim > 1 else logit - np.log(np.maximum(1 - mean, 1e-15))


def _measure(arrays: tuple[Array, ...], metrics: tuple[Metric, ...]) -> list[Array]:
    outputs, targets, weight, cut = arrays
    return [
        metric(outputs - cut if metric.name in DECISION_METRICS else outputs, targets, weight)
        for metric in metrics
    ]

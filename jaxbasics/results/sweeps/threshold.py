"""Predictions for held-out rows, and the decision threshold that scores best on them."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from jaxbasics.core.crossval import Folds
from jaxbasics.core.weight_check import check_weight_is_used
from jaxbasics.data.checks import warn
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import decide, log_odds
from jaxbasics.runtime.compiler import outermost_jit
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.search import Search

# A confusion matrix as four rows: a hit, a false alarm, a miss and a correct rejection.
# With the cells' totals as their weights, any metric of decisions scores them as the whole data.
CELL_LOGITS, CELL_TARGETS = np.array([1.0, 1, -1, -1]), np.array([1.0, 0, 1, 0])


class OutOfFold(NamedTuple):
    """What `SweepResult.out_of_fold` returns: rows predicted by fits that did not train on them.

    The rows are in the data's order. A row that no fold holds out is absent, and one that several
    do appears once for each.

    Attributes:
        rows: each row's position in X.
        fold: the fold that held it out.
        actual: its label or value, as in y.
        predicted: its predicted label or value. Two classes are divided at a probability of 0.5.
        probabilities: a column for each class, or None if the model gives no probabilities.
        logits: the model's raw outputs, as `jb.metrics` take them.
        targets: the targets, as `jb.metrics` take them.
        weight: each row's weight in the score.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> held_out = jb.sweep(jb.LinearRegression(), {"l2": [0]}, X[:300], y[:300]).out_of_fold()
    >>> held_out.rows[:3].tolist(), held_out.predicted.shape
    ([0, 1, 2], (300,))
    """

    rows: Int[np.ndarray, " rows"]
    fold: Int[np.ndarray, " rows"]
    actual: np.ndarray
    predicted: np.ndarray
    probabilities: Float[np.ndarray, "rows classes"] | None
    logits: Float[np.ndarray, "rows ..."]
    targets: Float[np.ndarray, "rows ..."]
    weight: Float[np.ndarray, " rows"]


def out_of_fold(search: Search, candidate: Candidate, folds: Folds) -> OutOfFold:
    data = search.dataset
    if data.y is None:
        raise ValueError(
            f"Out-of-fold predictions are for regression and classification, not {search.model!r}."
        )
    parts = search.outputs(candidate, folds)
    fold = np.repeat(np.arange(len(parts)), [len(rows) for rows, _ in parts])
    rows, logits = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(rows, kind="stable")
    rows, fold, logits = rows[order], fold[order], logits[order].astype(float)

    actual = data.y[rows]
    predicted = logits
    probabilities = None
    if search.model.task == "multilabel":
        predicted, probabilities = (logits >= 0).astype(int), special.expit(logits)
    elif data.classes is not None:
        predicted = data.classes[decide(logits)]
        if data.codes is not None:  # soft labels stay as they are
            actual = data.classes[data.codes[rows]]
        if search.model._traits.has_probabilities and logits.ndim == 1:
            probabilities = special.expit(np.c_[-logits, logits])
        elif search.model._traits.has_probabilities:
            probabilities = special.softmax(logits, axis=1)
    weight = data.weight[rows] * np.asarray(folds.test)[fold, rows]
    return OutOfFold(rows, fold, actual, predicted, probabilities, logits, data.y[rows], weight)


def best_threshold(held_out: OutOfFold, metric: Metric) -> float:
    """Try a threshold in every gap between probabilities. A tie goes to the nearest to 0.5."""
    order = np.argsort(held_out.logits)
    logits = held_out.logits[order]
    targets = held_out.targets[order]
    weight = held_out.weight[order]
    levels = np.unique(np.r_[0, special.expit(logits), 1])
    thresholds = np.r_[0.5, (levels[:-1] + levels[1:]) / 2]
    below = np.searchsorted(logits, log_odds(thresholds))
    positives, negatives = (np.r_[0, (weight * side).cumsum()] for side in (targets, 1 - targets))
    misses, rejections = positives[below], negatives[below]
    # Each threshold's confusion matrix: true and false positives, then false and true negatives.
    cells = np.c_[positives[-1] - misses, negatives[-1] - rejections, misses, rejections]

    with precision_scope(resolve_dtype(None, np.float64)):
        scores = np.asarray(_score_cells(metric, cells))
    gains = np.nan_to_num(scores if metric.higher_is_better else -scores, nan=-np.inf)
    tied = np.flatnonzero(np.isclose(gains, gains.max(), rtol=1e-12, atol=0))
    best = tied[np.abs(thresholds[tied] - 0.5).argmin()]
    if below[best] in (0, len(logits)):
        warn(
            f"The best threshold for {metric.name} predicts one class for every held-out row. "
            "Tune by a metric that counts both kinds of error, or improve the model."
        )
    return float(thresholds[best])


def check_metric_of_decisions(metric: Metric) -> None:
    """Refuse a metric that changes when the logits do, although every decision stays."""
    check_weight_is_used(metric, "classification", ())
    weight = np.arange(1.0, 5)
    with precision_scope(np.dtype(np.float32)):
        plain, scaled = (
            float(metric(CELL_LOGITS * each, CELL_TARGETS, weight)) for each in (1, weight)
        )
    if not np.isclose(plain, scaled):
        raise ValueError(
            f"{metric.name} judges scores, not decisions, so no threshold can improve it. "
            'Choose a metric such as "f1", "balanced_accuracy" or "accuracy".'
        )


@partial(outermost_jit, static_argnums=0)
def _score_cells(metric: Metric, cells: Float[jax.Array, "thresholds 4"]) -> jax.Array:
    return jax.vmap(lambda weight: metric(CELL_LOGITS, CELL_TARGETS, weight))(cells)

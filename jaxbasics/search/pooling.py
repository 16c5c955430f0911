"""Scores of all folds' held-out rows together, for a metric that one fold cannot carry.

RMSE on one row is that row's absolute error, and AUC on one class is nothing at all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.data.dataset import Dataset
from jaxbasics.metrics import Metric, is_mean_of_rows, mse, r2, rmse
from jaxbasics.numerics.arrays import matmul
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.search import Search

FEWEST_ROWS = 10  # a fold that holds out fewer is too small for a score of its own
JACKKNIFE_BLOCKS = 20  # the most blocks of folds that are left out in turn
MOST_OUTPUTS = 2**24  # held at once

Scores = Float[np.ndarray, "candidates folds"]
Outputs = Float[np.ndarray, "candidates held ..."]


class HeldOut(NamedTuple):
    """The held-out rows of one fold after another."""

    fold: Int[np.ndarray, " held"]
    targets: Float[np.ndarray, "held ..."]
    weight: Float[np.ndarray, " held"]
    codes: Int[np.ndarray, " held"] | None

    @property
    def sizes(self) -> Int[np.ndarray, " folds"]:
        return np.bincount(self.fold)

    @property
    def starts(self) -> Int[np.ndarray, " folds"]:
        return self.sizes.cumsum() - self.sizes


def held_out(dataset: Dataset, folds: Folds) -> HeldOut:
    test = np.asarray(folds.test)
    fold, row = np.nonzero(np.logical_and(test, dataset.weight))
    codes = None if dataset.codes is None else dataset.codes[row]
    return HeldOut(fold, np.asarray(dataset.y)[row], dataset.weight[row] * test[fold, row], codes)


def why_pool(metric: Metric, held: HeldOut, scores: Scores | None = None) -> str | None:
    """What is wrong with the mean of this metric's scores on the folds, if anything."""
    sizes = held.sizes
    if is_mean_of_rows(metric) or len(sizes) < 2:
        return None
    if scores is not None and (undefined := np.isnan(scores).all(0).sum()):
        return f"leave out {undefined} folds where it is undefined"
    if small := (sizes < FEWEST_ROWS).sum():
        return f"rest on {small} folds that hold out fewer than {FEWEST_ROWS} rows"
    if held.codes is not None:
        seen = np.zeros((len(sizes), held.codes.max() + 1), bool)
        seen[held.fold, held.codes] = True
        if lacking := (seen != seen.any(0)).any(1).sum():
            return f"rest on {lacking} folds that hold out no row of some class"
    return None


def _message(metric: Metric, reason: str) -> str:
    return (
        f"The mean of {metric.name} over the folds would {reason}, so it is computed from the "
        "pooled predictions of all folds. For a score on each fold, use fewer folds."
    )


def pool_scores(
    search: Search,
    candidates: list[Candidate],
    folds: Folds,
    metrics: tuple[Metric, ...],
    scores: Float[np.ndarray, "candidates folds metrics"],
    winners: list[int] | None = None,
) -> tuple[Float[np.ndarray, "candidates folds metrics"], list[str]]:
    """The scores, pooled for each metric that needs it, and a warning for each of those.

    With `winners`, `scores` has one row, in which each fold is scored by its own candidate.
    """
    data = search.dataset
    if data.y is None or search.placement.rows_elsewhere or all(map(is_mean_of_rows, metrics)):
        return scores, []
    held = held_out(data, folds)
    reasons = {}
    for index, metric in enumerate(metrics):
        if reason := why_pool(metric, held, scores[..., index]):
            reasons[index] = reason
    if not reasons:
        return scores, []

    combined = scores.copy()
    outputs_per_candidate = len(held.sizes) * held.sizes.max() * held.targets[0].size
    step = max(MOST_OUTPUTS // outputs_per_candidate, 1)
    for start in range(0, len(scores), step):
        part = slice(start, start + step)
        if winners is None:
            outputs = _outputs(search, candidates[part], folds, held)
        else:
            distinct, which = np.unique(winners, return_inverse=True)
            outputs = _outputs(search, [candidates[i] for i in distinct], folds, held)
            outputs = outputs[which[held.fold], np.arange(len(held.fold))][None]
        for index in reasons:
            combined[part, :, index] = pooled(metrics[index], outputs, held)

    messages = []
    for index, reason in reasons.items():
        if _is_own_mean_of_rows(metrics[index], scores[..., index], combined[..., index], held):
            combined[..., index] = scores[..., index]
        elif not np.isnan(combined[..., index]).all():
            messages.append(_message(metrics[index], reason))
    return combined, messages


def pooled(metric: Metric, outputs: Outputs, held: HeldOut) -> Scores:
    """The pooled score as one value for each fold, by the delete-a-block jackknife.

    The mean of these pseudo-values is the pooled score, and their standard error is the jackknife's
    estimate for it. So they can be used wherever the folds' own scores would be.
    """
    folds = len(held.sizes)
    blocks = min(folds, JACKKNIFE_BLOCKS)
    block = np.arange(folds) % blocks
    # The first row of weights leaves out nothing, and each later one leaves out one block.
    weights = held.weight * (block[held.fold] != np.arange(-1, blocks)[:, None])
    dtype = resolve_dtype(None, np.float64)
    arguments = tuple(np.asarray(part, dtype) for part in (outputs, held.targets, weights))
    with precision_scope(dtype):
        scores = fetch(compiled(_score_each, arguments, metric).run(arguments)).astype(float)
    whole = scores[:, :1]
    without = scores[:, 1:][:, block]  # for each fold, the score without its block
    with np.errstate(invalid="ignore"):
        influence = np.nan_to_num(whole - without, posinf=0, neginf=0)
    influence -= influence.mean(1, keepdims=True)
    return whole + np.sqrt((blocks - 1) * (folds - 1)) * influence


def in_shares(metric: Metric, dataset: Dataset, folds: Folds) -> tuple[Metric, Callable, list[str]]:
    """Write a pooled RMSE or R² as a function of a mean over the folds.

    `tune` needs this because it takes gradients fold by fold. The result is the metric to average,
    the function from that mean to the pooled score, and any warning.
    """
    if metric not in (rmse, r2):
        return metric, np.asarray, []
    held = held_out(dataset, folds)
    targets = held.targets.reshape(len(held.fold), -1)
    constant = [np.ptp(part, axis=0).min() == 0 for part in np.split(targets, held.starts[1:])]
    scores = np.where(np.array([constant]) & (metric is r2), np.nan, 0)
    if not (reason := why_pool(metric, held, scores)):
        return metric, np.asarray, []
    centred = targets - np.average(targets, axis=0, weights=held.weight)
    total = held.weight @ (centred**2 if metric is r2 else np.ones_like(centred))
    if not total.all():
        raise ValueError("r2 is undefined, since the target has only one value.")
    scale = len(held.sizes) / total

    def squared_error(logits: Array, targets: Array, weight: Array) -> Array:
        squares = matmul(weight, ((logits - targets) ** 2).reshape(len(weight), -1))
        return (squares * scale.astype(squares.dtype)).mean()

    share = Metric(squared_error, higher_is_better=False, task="regression")
    to_pooled_score = np.sqrt if metric is rmse else lambda mean: 1 - mean
    return share, to_pooled_score, [_message(metric, reason)]


def _score_each(arguments: Any, metric: Metric) -> Float[Array, "candidates weights"]:
    outputs, targets, weights = arguments
    # Under `vmap`, what does not depend on the weights is computed once.
    return jax.lax.map(lambda one: jax.vmap(lambda w: metric(one, targets, w))(weights), outputs)


def _outputs(search: Search, candidates: list[Candidate], folds: Folds, held: HeldOut) -> Outputs:
    place = np.arange(len(held.fold)) - held.starts[held.fold]
    return search.score(candidates, folds, None)[0][:, held.fold, place]


def _is_own_mean_of_rows(metric: Metric, plain: Scores, combined: Scores, held: HeldOut) -> bool:
    """Whether pooling a user's metric only reweighted the folds, and so was not needed."""
    if metric.__module__ == mse.__module__ and metric.task is not None:
        return False
    mean = np.average(plain, axis=1, weights=np.bincount(held.fold, held.weight))
    return np.allclose(mean, combined.mean(1), rtol=1e-3, atol=0, equal_nan=True)

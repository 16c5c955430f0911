"""The baseline: the best prediction that ignores the features, and its scores."""

import math

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset
from jaxbasics.metrics import Metric
from jaxbasics.results.prediction.outputs import quantile_of
from jaxbasics.results.sweeps.scores import (
    DECISION_METRICS,
    RANKING_METRICS,
    Estimate,
    Outputs,
    Predicted,
    Scores,
    estimates,
    score,
    score_folds,
)
from jaxbasics.search.arguments.folds import SweepFolds

Weights = Float[np.ndarray, " rows"]

SMALLEST_SHARE = 1e-15  # of a class, so that its logit is finite
MOST_SCALINGS, SCALING_TOLERANCE = 1000, 1e-10


def best_guess(
    model: Estimator, targets: Outputs, weight: Weights, offset: Outputs | None = None
) -> np.ndarray:
    """The mean or quantile, or the logits of the classes' shares, for a row with no offset.

    With an exposure, it is the overall rate.
    """
    if model.task == "classification" and offset is not None:
        return _intercepts(targets, weight, offset)
    amounts, units = _amounts_and_units(model, targets, offset)
    if (share := quantile_of(model)) is not None:
        return np.quantile(amounts, share, 0, weights=weight, method="inverted_cdf")
    return _as_outputs(model, (weight @ amounts) / (weight @ units), targets)


def guess_from(model: Estimator, dataset: Dataset) -> np.ndarray:
    return best_guess(model, np.asarray(dataset.y), dataset.weight, dataset.offset)


def with_offset(model: Estimator, guess: np.ndarray, offset: Outputs | None) -> np.ndarray:
    """The baseline's outputs for rows that have these offsets."""
    if offset is None:
        return guess
    return guess * np.exp(offset) if model._traits.log_link else guess + offset


def guess_in_words(model: Estimator, dataset: Dataset) -> str:
    if dataset.offset_kinds == ("exposure",):
        return "the overall rate times the exposure"
    if dataset.offset_kinds:
        return "from the offset and a constant"
    if (share := quantile_of(model)) is not None:
        return f"the {share:g} quantile"
    return "the mean" if dataset.classes is None else "the shares of the classes"


def cross_validate(
    model: Estimator, dataset: Dataset, folds: SweepFolds, metrics: tuple[Metric, ...]
) -> dict[str, Estimate]:
    """The baseline's scores on a sweep's folds. The model says only what kind of guess suits."""
    if dataset.y is None or model.task not in ("regression", "classification"):
        raise ValueError(f"A baseline is for regression and classification, not {model!r}.")
    targets, weight, offset = dataset.y, dataset.weight, dataset.offset
    if not isinstance(folds, Folds):
        found = _leave_one_out(model, metrics, targets, weight, offset)
        return {name: Estimate(each, math.nan) for name, each in found.items()}

    guesses = []
    for train, test in zip(*map(np.asarray, folds), strict=True):
        rows = np.flatnonzero(test)
        guess = best_guess(model, targets, weight * train, offset)
        outputs = with_offset(model, guess, None if offset is None else offset[rows])
        guesses.append(Predicted(outputs, targets[rows], (weight * test)[rows]))
    ranking = best_guess(model, targets, weight) if offset is None else None
    return estimates(score_folds(metrics, guesses, ranking))


def _leave_one_out(
    model: Estimator,
    metrics: tuple[Metric, ...],
    targets: Outputs,
    weight: Weights,
    offset: Outputs | None,
) -> Scores:
    """The scores of predicting each row by the mean of all the others.

    That mean leans away from the row's own target, so it would rank the rows backwards, and among
    equal classes always decide wrongly. Ranks and decisions come from the mean of all rows.
    """
    guess = best_guess(model, targets, weight, offset)
    overall = score(metrics, with_offset(model, guess, offset), targets, weight)
    if model.task == "classification" and offset is not None:
        return overall  # these intercepts have no closed form to take a row out of

    amounts, units = _amounts_and_units(model, targets, offset)
    own = weight.reshape(-1, *[1] * (targets.ndim - 1))
    others = (weight @ amounts - own * amounts) / (weight @ units - own * units)
    outputs = with_offset(model, _as_outputs(model, others, targets), offset)
    left_out = score(metrics, outputs, targets, weight)
    return {
        name: overall[name] if name in DECISION_METRICS + RANKING_METRICS else left_out[name]
        for name in left_out
    }


def _amounts_and_units(
    model: Estimator, targets: Outputs, offset: Outputs | None
) -> tuple[Outputs, Outputs]:
    """The guess is the ratio of these two's weighted sums."""
    if offset is None:
        return targets, np.ones(targets.shape)
    if model._traits.log_link:
        return targets, np.exp(offset)
    return targets - offset, np.ones(targets.shape)


def _as_outputs(model: Estimator, mean: np.ndarray, targets: Outputs) -> np.ndarray:
    """A mean of the targets as it is, or for classes as logits."""
    if model.task != "classification":
        return mean
    logit = np.log(np.maximum(mean, SMALLEST_SHARE))
    return logit if targets.ndim > 1 else logit - np.log(np.maximum(1 - mean, SMALLEST_SHARE))


def _intercepts(targets: Outputs, weight: Weights, offset: Outputs) -> np.ndarray:
    """The logits that, with the offsets, give each class its share of the rows.

    This is iterative scaling: each class's odds are multiplied by its actual share over its
    predicted one, until the two agree.
    """
    if targets.ndim == 1:
        both = _intercepts(np.c_[1 - targets, targets], weight, np.c_[0 * offset, offset])
        return both[1] - both[0]
    actual = np.maximum(np.average(targets, 0, weight), SMALLEST_SHARE)
    logits = np.zeros(targets.shape[1])
    for _ in range(MOST_SCALINGS):
        predicted = np.average(special.softmax(logits + offset, axis=1), 0, weight)
        step = np.log(actual / np.maximum(predicted, SMALLEST_SHARE**2))
        logits += step
        if np.abs(step).max() < SCALING_TOLERANCE:
            break
    return logits

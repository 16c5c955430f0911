"""The baseline: the best prediction that ignores the features, and its scores.

It is the intercept-only model, or null model, which scikit-learn calls a dummy estimator. Its
*guess* is its output for a row with no offset, and `with_offset` gives its outputs for other rows.
"""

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
MOST_SCALINGS = 1000  # steps of iterative scaling
SCALING_TOLERANCE = 1e-10  # on the change of a logit in one step


def best_guess(
    model: Estimator, targets: Outputs, weight: Weights, offset: Outputs | None = None
) -> np.ndarray:
    """The guess that suits the model: a mean, a quantile, or the logits of the classes' shares.

    With an exposure, the mean is the overall rate.
    """
    if model.task == "classification" and offset is not None:
        return _class_intercepts(targets, weight, offset)
    amounts, exposures = _amounts_and_exposures(model, targets, offset)
    quantile = quantile_of(model)
    if quantile is not None:
        return np.quantile(amounts, quantile, axis=0, weights=weight, method="inverted_cdf")
    mean = (weight @ amounts) / (weight @ exposures)
    return _as_outputs(model, mean, targets)


def guess_from(model: Estimator, dataset: Dataset) -> np.ndarray:
    """The best guess for all of a dataset's rows."""
    return best_guess(model, np.asarray(dataset.y), dataset.weight, dataset.offset)


def with_offset(model: Estimator, guess: np.ndarray, offset: Outputs | None) -> np.ndarray:
    """The baseline's outputs for rows that have these offsets."""
    if offset is None:
        return guess
    return guess * np.exp(offset) if model._traits.log_link else guess + offset


def guess_in_words(model: Estimator, dataset: Dataset) -> str:
    """What the baseline predicts, for a report to say."""
    if dataset.offset_kinds == ("exposure",):
        return "the overall rate times the exposure"
    if dataset.offset_kinds:
        return "from the offset and a constant"
    if (quantile := quantile_of(model)) is not None:
        return f"the {quantile:g} quantile"
    return "the mean" if dataset.classes is None else "the shares of the classes"


def cross_validate(
    model: Estimator, dataset: Dataset, folds: SweepFolds, metrics: tuple[Metric, ...]
) -> dict[str, Estimate]:
    """The baseline's scores on a sweep's folds. The model says only what kind of guess suits."""
    if dataset.y is None or model.task not in ("regression", "classification"):
        raise ValueError(f"A baseline is for regression and classification, not {model!r}.")
    targets = dataset.y
    weight = dataset.weight
    offset = dataset.offset
    if not isinstance(folds, Folds):
        means = _leave_one_out(model, metrics, targets, weight, offset)
        return {name: Estimate(mean, standard_error=math.nan) for name, mean in means.items()}

    predictions = []
    for train, test in zip(np.asarray(folds.train), np.asarray(folds.test), strict=True):
        held_out = np.flatnonzero(test)
        guess = best_guess(model, targets, weight * train, offset)
        outputs = with_offset(model, guess, None if offset is None else offset[held_out])
        predictions.append(Predicted(outputs, targets[held_out], (weight * test)[held_out]))
    # Where the folds are pooled to rank the rows, one guess for all of them makes every pair a tie.
    overall_guess = best_guess(model, targets, weight) if offset is None else None
    return estimates(score_folds(metrics, predictions, ranking=overall_guess))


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

    amounts, exposures = _amounts_and_exposures(model, targets, offset)
    row_weight = weight.reshape(-1, *[1] * (targets.ndim - 1))  # to broadcast over the targets
    amount_of_others = weight @ amounts - row_weight * amounts
    exposure_of_others = weight @ exposures - row_weight * exposures
    guesses = _as_outputs(model, amount_of_others / exposure_of_others, targets)
    left_out = score(metrics, with_offset(model, guesses, offset), targets, weight)
    return {
        name: overall[name] if name in DECISION_METRICS + RANKING_METRICS else left_out[name]
        for name in left_out
    }


def _amounts_and_exposures(
    model: Estimator, targets: Outputs, offset: Outputs | None
) -> tuple[Outputs, Outputs]:
    """Each row's part in the mean, which is the total amount over the total exposure.

    Under a log link, an offset is the logarithm of an exposure. Otherwise every row has an exposure
    of 1, and its offset is taken off its target.
    """
    if offset is None:
        return targets, np.ones(targets.shape)
    if model._traits.log_link:
        return targets, np.exp(offset)
    return targets - offset, np.ones(targets.shape)


def _as_outputs(model: Estimator, mean: np.ndarray, targets: Outputs) -> np.ndarray:
    """A mean of the targets as the model would output it: as it is, or for classes as logits."""
    if model.task != "classification":
        return mean
    log_share = np.log(np.maximum(mean, SMALLEST_SHARE))
    if targets.ndim > 1:  # a softmax's logits
        return log_share
    return log_share - np.log(np.maximum(1 - mean, SMALLEST_SHARE))  # the log-odds of two classes


def _class_intercepts(targets: Outputs, weight: Weights, offset: Outputs) -> np.ndarray:
    """The logits that, with the offsets, give each class its share of the rows.

    These are the maximum-likelihood intercepts, found by iterative scaling: each class's odds are
    multiplied by its actual share over its predicted one. It stops when the two agree.
    """
    if targets.ndim == 1:  # two classes are a softmax in which class 0 has no offset
        one_hot = np.column_stack([1 - targets, targets])
        offsets = np.column_stack([np.zeros_like(offset), offset])
        negative, positive = _class_intercepts(one_hot, weight, offsets)
        return positive - negative

    actual = np.maximum(np.average(targets, axis=0, weights=weight), SMALLEST_SHARE)
    logits = np.zeros(targets.shape[1])
    for _ in range(MOST_SCALINGS):
        probabilities = special.softmax(logits + offset, axis=1)
        predicted = np.average(probabilities, axis=0, weights=weight)
        # This floor is below that of `actual`, so an absent class can reach its share from below.
        step = np.log(actual / np.maximum(predicted, SMALLEST_SHARE**2))
        logits += step
        if np.abs(step).max() < SCALING_TOLERANCE:
            break
    return logits

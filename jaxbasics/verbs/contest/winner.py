"""The ranking of a contest's models, and the warnings about the one that won.

An `Entry` is one model's finished sweep. Only a model that `auto` chose to try has a `description`.
"""

import numpy as np

from jaxbasics.data.tables.table import count
from jaxbasics.metrics import Metric
from jaxbasics.results.prediction.outputs import outputs
from jaxbasics.results.sweeps.comparison import Entry, of_interest
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.arguments.scoring import TIE

FEW_TEST_ROWS = 20  # a score on fewer draws a warning


def rank(entries: list[Entry], metric: Metric) -> list[Entry]:
    """The entries, best first. Those whose scores differ only by rounding keep their order."""
    scores = np.array([entry.result.best_score for entry in entries])
    losses = -scores if metric.higher_is_better else scores
    times_beaten = [np.count_nonzero(losses < loss - TIE * abs(loss)) for loss in losses]
    ranked = [entries[index] for index in np.argsort(times_beaten, kind="stable")]
    return _prefer_positive_predictions(ranked)


def winner_warnings(ranked: list[Entry], target: str, test_rows: int) -> list[str]:
    """The sweeps' own warnings, and then any reasons to doubt the winner or its test score."""
    messages = _sweep_warnings(ranked)
    winner = ranked[0].result

    gain = winner.best_score - winner.baseline
    if not winner._metrics[0].higher_is_better:
        gain = -gain
    if gain <= winner.standard_error[winner.best_index]:
        messages.append(f"The model's {winner.metric} is not clearly better than the baseline's.")

    dataset = winner._search.dataset
    is_never_negative = dataset.classes is None and np.min(np.asarray(dataset.y)) >= 0
    if _is_automatic(ranked[0]) and is_never_negative:
        negative_rows = _count_negative_predictions(winner)
        if negative_rows:
            messages.append(
                f"{target!r} is never negative, but the model predicts it below zero for "
                f"{count(negative_rows, 'training row')}. A Poisson model cannot, but may score "
                "worse."
            )

    if 0 < test_rows < FEW_TEST_ROWS:
        messages.append(
            f"A test score on {count(test_rows, 'row')} is largely luck. Trust it little."
        )
    return messages


def _prefer_positive_predictions(ranked: list[Entry]) -> list[Entry]:
    """If `auto`'s best model predicts below zero, let its best with a log link win instead.

    That model must score within one standard error of the best.
    """
    best = ranked[0]
    if not _is_automatic(best) or _has_log_link(best.result):
        return ranked
    log_linked = [entry for entry in ranked if _is_automatic(entry) and _has_log_link(entry.result)]
    if not log_linked:
        return ranked
    rival = log_linked[0]
    estimate = best.estimates[best.result.metric]
    is_close = abs(rival.result.best_score - estimate.mean) <= estimate.standard_error
    if is_close and _count_negative_predictions(best.result):
        return [rival, *(entry for entry in ranked if entry is not rival)]
    return ranked


def _sweep_warnings(ranked: list[Entry]) -> list[str]:
    """Each warning once. One that is not about all the models says which one it is about."""
    messages = []
    for entry in of_interest(ranked):
        for message in entry.result.warnings:
            is_shared = all(message in other.result.warnings for other in ranked)
            messages.append(message if is_shared else f"{entry.name}: {message}")
    return list(dict.fromkeys(messages))


def _count_negative_predictions(result: SweepResult) -> int:
    """The number of training rows for which a regression's refit predicts a negative value."""
    if _has_log_link(result):
        return 0
    dataset = result._search.dataset
    predictions = outputs(result.fitted, dataset.x, offset=dataset.offset)
    return int((predictions < 0).sum())


def _is_automatic(entry: Entry) -> bool:
    return entry.description is not None


def _has_log_link(result: SweepResult) -> bool:
    return result._search.model._traits.log_link

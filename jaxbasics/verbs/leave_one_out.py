"""What `sweep` has to say about leave-one-out."""

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.metrics import Metric, average_precision, roc_auc
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.leave_one_out.checks import why_not
from jaxbasics.search.leave_one_out.scores import MOST_REFITS, Scored

SLOW_FOLDS = 500  # of one row each, from which a sweep takes many seconds
DOUBTFUL_SHARE = 0.01  # of the rows
REMEDY = "Raise the smallest penalty, or give a number of folds."


def quicker_way(model: Estimator, dataset: Dataset, folds: Folds, spelling: str) -> list[str]:
    """A warning if these folds refit for every row, and one fit could do."""
    count, rows = np.shape(folds.test)
    if count < max(rows, SLOW_FOLDS) or (np.count_nonzero(folds.test, axis=1) != 1).any():
        return []
    if why_not(model, dataset):
        return []
    return [
        f"These folds refit each candidate {count:,} times, once for each row. {spelling} finds "
        "the leave-one-out scores from one fit: exactly for ridge, and closely for other losses."
    ]


def check_some_score(scored: Scored) -> None:
    has_failed = scored.status[:, 0] >= Status.NOT_FINITE
    is_unscored = scored.lone_rows > MOST_REFITS
    if is_unscored.any() and (is_unscored | has_failed).all():
        raise ValueError(
            "Under every candidate, many rows have a leverage of 1, so one fit cannot tell how "
            f"they would be predicted if they were left out. {REMEDY} A StandardScaler helps if "
            "the columns are large beside the penalty."
        )


def leave_one_out_warnings(dataset: Dataset, scored: Scored, winners: np.ndarray) -> list[str]:
    """`winners` has the number of the chosen candidate, or of each target's."""
    every_pair = _parting_every_pair(len(dataset.weight))
    return _lone_classes(dataset) + leaks(dataset, every_pair) + _high_leverage(scored, winners)


def ranking_warnings(metric: Metric) -> list[str]:
    """`metric` is the one that chooses the winner."""
    if metric not in (roc_auc, average_precision):
        return []
    return [
        f"Under leave-one-out, {metric.name} can run far too low, especially under a large l2. "
        "Leaving a row out moves the intercept against that row's class, which upsets the ranking "
        "of rows that a weak model hardly tells apart. Give a number of folds, or use log_loss."
    ]


def _high_leverage(scored: Scored, winners: np.ndarray) -> list[str]:
    count = len(scored.doubt)
    is_unscored = scored.lone_rows > MOST_REFITS
    is_refitted = (scored.lone_rows > 0) & ~is_unscored
    is_doubtful = (scored.doubt > DOUBTFUL_SHARE) & ~is_unscored
    messages = []
    if is_unscored.any():
        messages.append(
            f"{is_unscored.sum()} of {count} candidates have no leave-one-out score, and cannot "
            "win. Many rows have a leverage of 1 under them, as when a fit passes through every "
            f"row. {REMEDY}"
        )
    if is_refitted.any():
        messages.append(
            f"Under {is_refitted.sum()} of {count} candidates, a few rows have a leverage of 1, as "
            "the only row of a category can. Each such row took a fit of its own to leave out. "
            "Merge rare categories, or raise the smallest l2."
        )
    if is_doubtful.any():
        winner = "the winner among them" if is_doubtful[winners].any() else "but not the winner"
        messages.append(
            f"Leave-one-out may be a poor approximation for {is_doubtful.sum()} of {count} "
            f"candidates, {winner}. Some rows have a leverage near 1: the fit leans on them too "
            f"much for one Newton step to undo. {REMEDY}"
        )
    return messages


def _lone_classes(dataset: Dataset) -> list[str]:
    if dataset.classes is None or dataset.codes is None:
        return []
    sizes = np.bincount(dataset.codes[dataset.weight > 0], minlength=len(dataset.classes))
    if not (sizes == 1).any():
        return []
    return [
        f"The classes {dataset.classes[sizes == 1].tolist()} have one row each. A fit without "
        "that row would give its class no probability, so the leave-one-out scores flatter. "
        "Merge or drop the rarest classes."
    ]


def _parting_every_pair(rows: int) -> Folds:
    """A few folds in which, as in leave-one-out, each row is held out while any other trains.

    Two rows' numbers differ in some binary digit, so two folds for each digit are enough.
    """
    numbers = np.arange(rows)
    has_digit = np.array([numbers & (1 << digit) > 0 for digit in range(rows.bit_length())])
    test = np.concatenate([has_digit, ~has_digit])
    return Folds(~test, test)

"""The warnings that a contest ends with."""

import numpy as np

from jaxbasics.data.tables.table import count
from jaxbasics.results.sweeps.comparison import Entry, of_interest
from jaxbasics.verbs.contest.variants import rows_below_zero

FEW_TEST_ROWS = 20


def about(entries: list[Entry], target: str, test_rows: int) -> list[str]:
    """`entries` has the winner first."""
    messages = _from_the_sweeps(entries)
    winner = entries[0].result
    gain = winner.best_score - winner.baseline
    noise = winner.standard_error[winner.best_index]
    if (gain if winner._metrics[0].higher_is_better else -gain) <= noise:
        messages.append(f"The model's {winner.metric} is not clearly better than the baseline's.")

    data = winner._search.dataset
    is_amount = data.classes is None and np.min(np.asarray(data.y)) >= 0
    if entries[0].description and is_amount and (below := rows_below_zero(winner)):
        messages.append(
            f"{target!r} is never negative, but the model predicts it below zero for "
            f"{count(below, 'training row')}. A Poisson model cannot, but may score worse."
        )
    if 0 < test_rows < FEW_TEST_ROWS:
        messages.append(
            f"A test score on {count(test_rows, 'row')} is largely luck. Trust it little."
        )
    return messages


def _from_the_sweeps(entries: list[Entry]) -> list[str]:
    """A message that is not about all the models says which one it is about."""
    messages = []
    for entry in of_interest(entries):
        for message in entry.result.warnings:
            is_shared = all(message in other.result.warnings for other in entries)
            messages.append(message if is_shared else f"{entry.name}: {message}")
    return list(dict.fromkeys(messages))

"""What a report tells of how a search was set up, which its scores alone do not."""

import numbers
from typing import Any, NamedTuple

from jaxbasics.data.tables.wording import IN_PYTHON, Wording


class Setup(NamedTuple):
    target: str = "y"
    source: str = ""  # the file
    reason: str = ""  # why it is that task
    select: str = "best"
    threshold: float | str | None = None
    has_own_folds: bool = False  # whether the user built them
    # The names of what was given for each row.
    group_name: str | None = None
    time_name: str | None = None
    weight_name: str | None = None
    # Each training row's own, for the learning curve.
    groups: Any = None
    times: Any = None
    without_target: int = 0  # rows that were left out
    next_step: str = ""  # what else there is to try
    wording: Wording = IN_PYTHON


def describe(
    y: Any, folds: Any, select: str, *, groups: Any = None, times: Any = None, weight: Any = None
) -> Setup:
    """From a verb's arguments, under their own names if they are columns of a frame."""
    return Setup(
        target=_name(y, "y") or "y",
        select=select,
        has_own_folds=not (folds is None or isinstance(folds, numbers.Real | str)),
        group_name=_name(groups, "group"),
        time_name=_name(times, "time"),
        weight_name=_name(weight, "its weight"),
        groups=groups,
        times=times,
    )


def _name(values: Any, otherwise: str) -> str | None:
    if values is None:
        return None
    name = getattr(values, "name", None)
    return name if isinstance(name, str) and name else otherwise

"""A date as features: a trend, and each cycle that the training rows go through."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Shaped

from jaxbasics.data.tables.matrix import Block, OneHot

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_YEAR_DAYS = 365.2425
# Saved models rely on these features and their order.
PART_NAMES = {
    "trend": [" trend"],
    "season": [f" season {wave} {cycles}" for cycles in (1, 2) for wave in ("sin", "cos")],
    "weekday": [f" weekday={day}" for day in _WEEKDAYS],
    "hour": [f" hour={hour}" for hour in range(24)],
}

Times = Shaped[np.ndarray, " rows"]  # datetime64, with NaT where one is missing


def spanned_parts(times: Times) -> tuple[str, ...]:
    """The parts of a date that these times can teach, as keys of `PART_NAMES`.

    A cycle counts if the times go round it, and lie close enough together to show its shape.
    """
    known = times[~np.isnat(times)]
    days = np.unique(_days(known))
    if len(days) < 2:
        return ()
    span = np.ptp(days)
    shortest_step = np.diff(np.unique(np.floor(days))).min(initial=_YEAR_DAYS)
    parts = ["trend"]
    if span + shortest_step >= 360 and shortest_step < 180:  # a year, seen more than twice
        parts.append("season")
    if span >= 13 and shortest_step < 7:  # two weeks, seen more than weekly
        parts.append("weekday")
    if span >= 1.9 and len(np.unique(_hours(known))) > 1:  # two days, seen at several hours
        parts.append("hour")
    return tuple(parts)


def date_blocks(times: Times, parts: tuple[str, ...]) -> Iterator[Block]:
    """The features of these parts, in the order of `PART_NAMES`. A season is Fourier terms."""
    years, missing = in_years(times), np.isnat(times)
    for part in parts:
        if part == "trend":
            yield years
        elif part == "season":
            for cycles in (1, 2):
                yield from (wave(2 * np.pi * cycles * (years % 1)) for wave in (np.sin, np.cos))
        else:
            codes = _weekdays(times) if part == "weekday" else _hours(times)
            yield OneHot(np.where(missing, -1, codes), len(PART_NAMES[part]))


def in_years(times: Times) -> Float[np.ndarray, " rows"]:
    return 1970 + _days(times) / _YEAR_DAYS


def _days(times: Times) -> Float[np.ndarray, " rows"]:
    return (times - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")


def _weekdays(times: Times) -> np.ndarray:
    return (times.astype("M8[D]").astype(np.int64) + 3) % 7  # 1970 began on a Thursday


def _hours(times: Times) -> np.ndarray:
    return times.astype("M8[h]").astype(np.int64) % 24

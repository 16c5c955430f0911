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
    """A cycle counts if the times go round it, and lie close enough to show its shape."""
    days = np.unique(_days(times[~np.isnat(times)]))
    if len(days) < 2:
        return ()
    span, step = np.ptp(days), np.diff(np.unique(np.floor(days))).min(initial=_YEAR_DAYS)
    spanned = {
        "trend": True,
        "season": span + step >= 360 and step < 180,
        "weekday": span >= 13 and step < 7,
        "hour": span >= 1.9 and len(np.unique(_hours(times[~np.isnat(times)]))) > 1,
    }
    return tuple(part for part, found in spanned.items() if found)


def date_blocks(times: Times, parts: tuple[str, ...]) -> Iterator[Block]:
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

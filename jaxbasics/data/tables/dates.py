"""Recognise dates and read them. The order of day and month is never guessed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.levels import read_levels
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.table import Table

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d) ?([ap]m)? ?(z|utc|[+-]\d\d:?(\d\d)?)?"
_COMPACT_TIME = r"[t _]?([01]\d|2[0-3])([0-5]\d){1,2}z?"
_COMPACT = rf"(19|20)\d\d(0[1-9]|1[012])((0[1-9]|[12]\d|3[01])({_COMPACT_TIME})?)?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d)|(19|20)\d\d[-/](0\d|1[012])"
    rf"|\d\d?\.?[- ]{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}年\d\d?月\d\d?日|{_COMPACT}"
)
_CALENDAR = {
    "dates": re.compile(rf"([a-z]+,? )?({_DATE})(,?[ t]{_TIME})?", re.IGNORECASE),
    "times": re.compile(_TIME, re.IGNORECASE),
}

_CALENDAR_SHARE = 0.8  # of a column's values; the rest may be slips, or marks for a missing one

_ISO = "ISO 8601"
# With the separators of the date turned into spaces.
_FORMATS = (
    *(_ISO, "%Y %m %d", "%Y %m", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y"),
    "%m %Y",
)
# The formats that can be taken for one another, with the order of their parts.
_ORDERS = {
    "%d %m %Y": "day/month/year",
    "%d %m %y": "day/month/year",
    "%m %d %Y": "month/day/year",
    "%m %d %y": "month/day/year",
    "%y %m %d": "year/month/day",
}
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p")
_REMEDY = "Write the dates as year-month-day, such as 2024-03-31."


class Dates(NamedTuple):
    times: Shaped[np.ndarray, " rows"]  # datetime64, with NaT where one is missing
    format: str | None  # None for a typed column


def calendar_kind(values: Sequence[str]) -> str | None:
    """'dates' or 'times', if most of these values are written as such."""
    for kind, pattern in _CALENDAR.items():
        if sum(bool(pattern.fullmatch(value)) for value in values) >= _CALENDAR_SHARE * len(values):
            return kind
    return None


def are_compact_dates(distinct: np.ndarray) -> bool:
    """Whether whole numbers are all like 20240331 or 202403, and too many to be so by chance."""
    sample = distinct[:: len(distinct) // 200 + 1]
    return len(sample) > 2 and all(re.fullmatch(_COMPACT, f"{value:.0f}") for value in sample)


def read_dates(
    table: Table,
    name: str,
    missing: Sequence[str] = (),
    trained_format: str | None = None,
    *,
    utc: bool = False,
) -> Dates:
    """Read a column as the local clock showed its times, or with `utc` in their true order.

    Every known format is tried on the column's distinct values. If several formats read them all
    but give different days, the column is refused, unless one of them is the `trained_format`.
    Dates that fit only another order of day and month than that format's are read with a note.
    """
    column = table.columns[name]
    if column.dtype in (pl.Date, pl.Datetime):
        if not utc and column.dtype == pl.Datetime:
            column = column.dt.replace_time_zone(None)
        return Dates(column.to_numpy().astype("M8[us]"), None)
    levels = read_levels(table, name)
    levels = levels.without(missing_levels(levels.values, missing))

    def quote(code: int) -> str:
        return table.quote(name, int(np.argmax(levels.codes == code)))

    def dates(format: str) -> Dates:
        return Dates(np.array([*attempts[format], "NaT"], "M8[us]")[levels.codes], format)

    attempts = {format: _parse_all(levels.values, format, utc) for format in _FORMATS}
    fitting = [format for format, times in attempts.items() if len(times) == len(levels.values)]
    if not fitting:
        stuck = max(map(len, attempts.values()))
        raise ValueError(f"{quote(stuck)}, which is not a date like the others. {_REMEDY}")
    if trained_format in fitting:
        return dates(trained_format)
    for other in fitting[1:]:
        pairs = zip(attempts[fitting[0]], attempts[other], strict=True)
        for code, (first, second) in enumerate(pairs):
            if first.date() != second.date():
                raise ValueError(
                    f"{quote(code)}, which could be {first:%d %B %Y} or {second:%d %B %Y}, "
                    f"and no other cell settles it. {_REMEDY}"
                )
    if trained_format in _ORDERS and fitting[0] in _ORDERS:
        trained_order = _ORDERS[trained_format]
        in_trained_order = [format for format, order in _ORDERS.items() if order == trained_order]
        stuck = max(len(attempts[format]) for format in in_trained_order)
        if stuck < len(levels.values):
            table.note(
                f"{quote(stuck)}, so all its dates are read as {_ORDERS[fitting[0]]}, though in "
                f"training they were {trained_order}. If that is wrong, correct the cell."
            )
    return dates(fitting[0])


def _parse_all(values: list[str], format: str, utc: bool) -> list[datetime]:
    """The dates up to the first value that is not one."""
    times = []
    for value in values:
        try:
            time = _parse_iso(value) if format == _ISO else _parse(value, format)
        except ValueError:
            break
        times.append((time.astimezone(UTC) if utc and time.tzinfo else time).replace(tzinfo=None))
    return times


def _parse_iso(text: str) -> datetime:
    if text.isdigit() and len(text) == 6:  # a month without its day, as in 202403
        text += "01"
    elif text.isdigit() and len(text) != 8:  # a time without its T, as in 202403311530
        text = f"{text[:8]}T{text[8:]}"
    return datetime.fromisoformat(text.replace(" UTC", "Z"))


def _parse(text: str, format: str) -> datetime:
    text = re.sub(r"[-/.,\s年月日]+", " ", text).strip()
    for clock in _CLOCKS:
        if clock.count(":") == text.count(":"):
            try:
                return datetime.strptime(text, format + clock)
            except ValueError:
                continue
    raise ValueError(text)

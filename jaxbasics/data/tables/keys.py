"""Columns that say how to split the rows: into groups, or in order of time."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
from jaxtyping import Shaped

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.levels import read_levels
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.numbers import numbers_unless_text, refuse_words
from jaxbasics.data.tables.table import Table

# With the separators of the date turned into spaces.
_DATES = (
    *("%Y %m %d", "%Y %m", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %Y", "%B %Y"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p")


def read_keys(table: Table, name: str) -> Shaped[np.ndarray, " rows"]:
    """Each row's group, as text."""
    name = table.find(name)
    levels = read_levels(table, name)
    levels = levels.without(missing_levels(levels.values, (), usual=not table.typed))
    _refuse_gaps(table, name, levels.codes < 0, "group")
    return np.array(levels.values, dtype=str)[levels.codes]


def read_times(table: Table, name: str) -> Shaped[np.ndarray, " rows"]:
    """Each row's time, as numbers or `datetime64`. The order of day and month is never guessed."""
    name = table.find(name)
    column = table.columns[name]
    if column.dtype.is_temporal() or column.dtype.is_integer():
        _refuse_gaps(table, name, column.is_null().to_numpy(), "time")
        return (column.to_physical() if column.dtype == pl.Time else column).to_numpy()
    if (numbers := numbers_unless_text(table, name)) is not None:
        refuse_words(table, name, numbers)
        _refuse_gaps(table, name, np.isnan(numbers.values), "time")
        return numbers.values.copy()
    levels = read_levels(table, name)
    levels = levels.without(missing_levels(levels.values, ()))
    _refuse_gaps(table, name, levels.codes < 0, "time")

    def quote(code: int) -> str:
        return table.quote(name, int(np.argmax(levels.codes == code)))

    remedy = "Write the dates as year-month-day, such as 2024-03-31."
    attempts = [_parse_all(levels.values, parse) for parse in (_parse_iso, *map(_parser, _DATES))]
    readings = [times for times in attempts if len(times) == len(levels.values)]
    if not readings:
        stuck = max(map(len, attempts))
        raise ValueError(f"{quote(stuck)}, which is not a date like the others. {remedy}")
    first, *others = (np.array(times, dtype="datetime64[us]") for times in readings)
    for other in others:
        if len(differ := np.flatnonzero(first != other)):
            code = differ[0]
            raise ValueError(
                f"{quote(code)}, which could be {first[code].item():%d %B %Y} or "
                f"{other[code].item():%d %B %Y}, and no other cell settles it. {remedy}"
            )
    return first[levels.codes]


def _refuse_gaps(table: Table, name: str, absent: np.ndarray, what: str) -> None:
    if absent.any():
        raise ValueError(
            f"{table.quote(name, int(np.argmax(absent)))}, but every row needs a {what}. "
            "Fill it in, or remove the row."
        )


def _parse_all(values: list[str], parse: Callable[[str], datetime]) -> list[datetime]:
    """The dates up to the first value that is not one."""
    times = []
    for value in values:
        try:
            times.append(parse(value))
        except ValueError:
            break
    return times


def _parse_iso(text: str) -> datetime:
    time = datetime.fromisoformat(text.replace(" UTC", "Z"))
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def _parser(date: str) -> Callable[[str], datetime]:
    def parse(text: str) -> datetime:
        text = re.sub(r"[-/.,\s年月日]+", " ", text).strip()
        for clock in _CLOCKS:
            if clock.count(":") == text.count(":"):
                try:
                    return datetime.strptime(text, date + clock)
                except ValueError:
                    continue
        raise ValueError(text)

    return parse

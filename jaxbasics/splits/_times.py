"""Times whose order as text, or as numbers, is not their order in the calendar."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Real

REMEDY = "Give dates, as from pandas.to_datetime(times, format=...), or write them as 2024-03-31."

Digits = Int[np.ndarray, " distinct"]


class Field(NamedTuple):
    """One part of a date, such as its month."""

    digits: int
    lowest: int
    highest: int


DAY = Field(2, 1, 31)
MONTH = Field(2, 1, 12)
PERIOD = Field(2, 1, 53)  # a month, a quarter or a week
YEAR = Field(4, 1900, 2099)
SHORT_YEAR = Field(2, 0, 99)
UNPADDED = Field(2, 10, 90)  # a period after a point, where .9 is the ninth and .11 the eleventh
MOST_SHORT_YEARS = 25  # more would be as likely days, or hundredths


class Layout(NamedTuple):
    """A way to pack a date into a number that does not sort by time."""

    name: str
    fields: tuple[Field, ...]  # as they are written
    decimals: int = 0  # how many of the digits follow the point


LAYOUTS = (
    Layout("month.year", (PERIOD, YEAR), decimals=4),
    Layout("month.year", (MONTH, SHORT_YEAR), decimals=2),
    Layout("day.month", (DAY, MONTH), decimals=2),
    Layout("month and year", (PERIOD, YEAR)),
    Layout("month and year", (MONTH, SHORT_YEAR)),
    Layout("day, month and year", (DAY, MONTH, YEAR)),
    Layout("month, day and year", (MONTH, DAY, YEAR)),
    Layout("day, month and year", (DAY, MONTH, SHORT_YEAR)),
    Layout("month, day and year", (MONTH, DAY, SHORT_YEAR)),
)
SLOWEST_FIRST = (YEAR, SHORT_YEAR, PERIOD, MONTH, DAY)


def time_keys(texts: list[str]) -> list[Any]:
    """For each text, a value that sorts as its time does."""
    with contextlib.suppress(ValueError):
        moments = map(datetime.fromisoformat, texts)
        return [moment.replace(tzinfo=moment.tzinfo or UTC) for moment in moments]
    if _are_decimal_years(texts):
        return list(map(float, texts))
    # Otherwise all must be worded alike around one counter (week 9), or a year first (2024Q1).
    numbers = [re.findall("[0-9]+", text) for text in texts]
    alike = len({re.sub("[0-9]+", "0", text) for text in texts}) == 1
    if not alike or not all(map(_is_counter_or_year_first, numbers)):
        raise ValueError(
            f"The times are text such as {texts[0]!r}, whose order is not certain. {REMEDY}"
        )
    keys = [tuple(map(int, run)) for run in numbers]
    if len(keys[0]) == 1:
        refuse_packed_dates(np.unique(keys))
    return keys


def refuse_packed_dates(distinct: Real[np.ndarray, " distinct"]) -> None:
    """Refuse ascending numbers that all spell dates, such as 1.2015 or 31012015, out of order."""
    if distinct.dtype.kind not in "iuf" or len(distinct) < 3:
        return
    if distinct[0] <= 0 or distinct[-1] >= 10**8:
        return
    found = next((layout.name for layout in LAYOUTS if _is_out_of_order(distinct, layout)), None)
    if found is None and _has_unpadded_months(distinct):
        found = "year.month"
    if found is not None:
        raise ValueError(
            f"The times are numbers such as {distinct[-1]:.10g}, which look like {found}, and as "
            f"numbers are not in order of time. {REMEDY} If they are no dates, give their ranks."
        )


def _is_counter_or_year_first(run: list[str]) -> bool:
    return bool(run) and (len(run[0]) == 4 or (len(run) == 1 and len(run[0]) < 8))


def _are_decimal_years(texts: list[str]) -> bool:
    """No month, week or day of the year is 0, or has four digits."""
    if not all(re.fullmatch(r"[0-9]{4}[.][0-9]+", text) for text in texts):
        return False
    return any(re.search("[.](0+|[0-9]{4,})$", text) for text in texts)


def _is_out_of_order(distinct: np.ndarray, layout: Layout) -> bool:
    """Whether the numbers are dates in this layout, and sort differently as dates."""
    parts = _unpack(distinct, layout)
    if parts is None:
        return False
    if YEAR not in parts:
        year_first = _unpack(distinct, Layout("year and month", (YEAR, MONTH)))
        if year_first is not None or not _fills_a_calendar(parts):
            return False
    if SHORT_YEAR in parts:
        parts[SHORT_YEAR] = _full_years(parts[SHORT_YEAR])
    order = np.lexsort([parts[field] for field in reversed(SLOWEST_FIRST) if field in parts])
    return bool((np.diff(order) < 0).any())


def _unpack(distinct: np.ndarray, layout: Layout) -> dict[Field, Digits] | None:
    """Each field's values, or None unless every number fits the layout."""
    scaled = distinct.astype(float) * 10**layout.decimals
    rounding = np.finfo(distinct.dtype).eps if distinct.dtype.kind == "f" else 0
    if not np.allclose(scaled, scaled.round(), rtol=2 * rounding, atol=0):
        return None
    rest = scaled.round().astype(np.int64)
    parts = {}
    for field in reversed(layout.fields):
        rest, parts[field] = np.divmod(rest, 10**field.digits)
        if parts[field].min() < field.lowest or parts[field].max() > field.highest:
            return None
    return None if rest.any() else parts


def _fills_a_calendar(parts: dict[Field, Digits]) -> bool:
    """Pairs of digits fit by chance, so they must also run through a month or through a year."""
    months = np.unique(parts[MONTH])
    through_year = len(months) >= 4 and np.ptp(months) >= 9  # quarters do
    through_month = DAY in parts and np.ptp(parts[DAY]) >= 27
    if SHORT_YEAR not in parts:
        return bool(through_month)
    years = np.unique(_full_years(parts[SHORT_YEAR]))
    if len(years) > MOST_SHORT_YEARS or (np.diff(years) > 1).any():
        return False
    return bool(through_month or (through_year and len(years) > 1))


def _full_years(short_years: Digits) -> Digits:
    """As strptime reads them: 69 is 1969, and 68 is 2068."""
    return short_years + np.where(short_years < 69, 2000, 1900)


def _has_unpadded_months(distinct: np.ndarray) -> bool:
    """Whether 2015.11 stands for November beside 2015.2 for February, or the same of weeks."""
    parts = _unpack(distinct, Layout("year.month", (YEAR, UNPADDED), decimals=2))
    if parts is None:
        return False
    hundredths = set(parts[UNPADDED].tolist())
    two_digits = {value for value in hundredths if value % 10}
    if 11 not in two_digits or max(two_digits) > PERIOD.highest:
        return False
    last_period = MONTH.highest if max(two_digits) <= MONTH.highest else PERIOD.highest
    return max(hundredths) > last_period

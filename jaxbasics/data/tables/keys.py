"""Columns that are no features, and that every row needs: groups, times, weights, offsets."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Shaped

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.dates import read_dates
from jaxbasics.data.tables.levels import read_levels
from jaxbasics.data.tables.missing import as_markers, missing_levels
from jaxbasics.data.tables.numbers import numbers_unless_text, parse_numbers, refuse_words
from jaxbasics.data.tables.table import Table

_MONTH = "(0?[1-9]|1[012])"
_YEAR = "(19|20)[0-9]{2}"


def read_keys(table: Table, name: str) -> Shaped[np.ndarray, " rows"]:
    """Each row's group, as text."""
    name = table.find(name)
    levels = read_levels(table, name)
    levels = levels.without(missing_levels(levels.values, (), usual=not table.typed))
    _refuse_gaps(table, name, levels.codes < 0, "a group")
    return np.array(levels.values, dtype=str)[levels.codes]


def read_times(table: Table, name: str) -> Shaped[np.ndarray, " rows"]:
    """Each row's time, as numbers or `datetime64`. The order of day and month is never guessed."""
    name = table.find(name)
    column = table.columns[name]
    if column.dtype.is_temporal() or column.dtype.is_integer():
        _refuse_gaps(table, name, column.is_null().to_numpy(), "a time")
        return (column.to_physical() if column.dtype == pl.Time else column).to_numpy()
    if not _holds_months(table, name) and (numbers := numbers_unless_text(table, name)) is not None:
        refuse_words(table, name, numbers)
        _refuse_gaps(table, name, np.isnan(numbers.values), "a time")
        return numbers.values.copy()
    times = read_dates(table, name, utc=True).times
    _refuse_gaps(table, name, np.isnat(times), "a time")
    return times


def read_amounts(
    table: Table,
    name: str,
    what: str,
    missing: Iterable[str] = (),
    decimal: str | None = None,
    *,
    zero: bool = False,
) -> Float[np.ndarray, " rows"]:
    """Each row's weight or exposure, which must be above zero, or with `zero` at least zero."""
    name = table.find(name)
    numbers = parse_numbers(table, name, as_markers(missing), decimal)
    refuse_words(table, name, numbers)
    allowed = numbers.values >= 0 if zero else numbers.values > 0
    _refuse_gaps(table, name, ~allowed, f"its {what}, {'zero or more' if zero else 'above zero'}")
    return numbers.values.copy()


def read_offsets(
    table: Table, name: str, missing: Iterable[str] = (), decimal: str | None = None
) -> Float[np.ndarray, " rows"]:
    """Each row's offset, which may have either sign."""
    name = table.find(name)
    numbers = parse_numbers(table, name, as_markers(missing), decimal)
    refuse_words(table, name, numbers)
    _refuse_gaps(table, name, ~np.isfinite(numbers.values), "its offset")
    return numbers.values.copy()


def _holds_months(table: Table, name: str) -> bool:
    """Whether every cell is like 01.2015 or 2015.1, which as decimals would be out of order."""
    if table.columns[name].dtype != pl.String:
        return False
    cells = table.cells(name)
    if cells.str.contains(f"^{_MONTH}[.]{_YEAR}$").all():
        return True
    # 2015.1 may also be a tenth of a year, but then no cell has two digits after the point.
    two_digits = cells.str.contains("[.]1[012]$").any() and cells.str.contains("[.][1-9]$").any()
    padded = cells.str.contains("[.]0").any()  # then 2015.1 is an October that lost its zero
    return two_digits and not padded and cells.str.contains(f"^{_YEAR}[.]{_MONTH}$").all()


def _refuse_gaps(table: Table, name: str, absent: np.ndarray, what: str) -> None:
    if absent.any():
        raise ValueError(
            f"{table.quote(name, int(np.argmax(absent)))}, but every row needs {what}. "
            "Correct it, or remove the row."
        )

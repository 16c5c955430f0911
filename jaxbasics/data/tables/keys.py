"""Columns that say how to split the rows: into groups, or in order of time."""

from __future__ import annotations

import numpy as np
from jaxtyping import Shaped

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.dates import read_dates
from jaxbasics.data.tables.levels import read_levels
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.numbers import numbers_unless_text, refuse_words
from jaxbasics.data.tables.table import Table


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
    times = read_dates(table, name, utc=True).times
    _refuse_gaps(table, name, np.isnat(times), "time")
    return times


def _refuse_gaps(table: Table, name: str, absent: np.ndarray, what: str) -> None:
    if absent.any():
        raise ValueError(
            f"{table.quote(name, int(np.argmax(absent)))}, but every row needs a {what}. "
            "Fill it in, or remove the row."
        )

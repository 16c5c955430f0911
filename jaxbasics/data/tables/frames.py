"""Data frames of pandas, Polars or any other library that narwhals knows."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import numpy as np

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.numbers import decimal_mark
from jaxbasics.data.tables.table import Table, distinct_names


def is_frame(obj: object) -> bool:
    """Whether this is a data frame. Arrays and lists are turned away without any import."""
    if isinstance(obj, np.ndarray | list | tuple) or not hasattr(type(obj), "columns"):
        return False
    import narwhals.stable.v2 as nw

    return nw.dependencies.is_into_dataframe(obj) or nw.dependencies.is_polars_lazyframe(obj)


def from_frame(frame: Any) -> Table:
    """A frame's columns, with their types. A pandas index is not a column."""
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_polars_lazyframe(frame):
        frame = frame.collect()
    try:
        frame = nw.from_native(frame, eager_only=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"The data frame repeats a column's name. Rename one. {error}") from None
    check_size(len(frame), len(frame.columns), "The data frame")
    given = [str(name) for name in frame.columns]
    notes: list[str] = []
    names = distinct_names(given, notes)
    native = frame.to_native()
    # Without their names, since Polars takes one such as ^a$ for a pattern.
    series = (
        [column.alias("") for column in native.get_columns()]
        if frame.implementation.is_polars()
        else list(map(_to_polars, frame.iter_columns()))
    )
    periods = [name for name, column in zip(names, series, strict=True) if _is_period(column)]
    columns = dict(zip(names, map(_plain_type, series), strict=True))
    return Table(
        columns,
        np.arange(len(frame)),
        typed=True,
        decimal=decimal_mark(columns.values()),
        unnamed=frozenset(name for name, own in zip(names, given, strict=True) if not own),
        aside=dict.fromkeys(periods, "dates"),
        notes=notes,
    )


def _is_period(column: pl.Series) -> bool:
    """pandas stores a period as its number, which still serves to put rows in order."""
    return isinstance(column.dtype, pl.BaseExtension) and column.dtype.ext_name() == "pandas.period"


def _plain_type(column: pl.Series) -> pl.Series:
    """The column in a type that Polars can compute with."""
    if isinstance(column.dtype, pl.BaseExtension):
        return column.ext.storage()
    zone = getattr(column.dtype, "time_zone", None) or ""
    if isinstance(column.dtype, pl.Datetime) and zone.startswith(("+", "-")):
        offset = datetime.strptime(zone, "%z").utcoffset()
        return column.to_physical().cast(pl.Datetime(column.dtype.time_unit)) + offset
    return column


def _to_polars(column: Any) -> pl.Series:
    """Convert through NumPy or Python values: `to_polars` would need pyarrow for pandas."""
    import narwhals.stable.v2 as nw

    dtype, absent = column.dtype, column.is_null().to_numpy()
    if dtype.is_numeric() and dtype != nw.Decimal and not absent.any():
        return pl.Series(column.to_numpy())
    if dtype.is_float():
        return pl.Series(column.to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:
        column = column.dt.replace_time_zone(None)  # the local clock, where NumPy would give UTC
    if dtype in (nw.Datetime, nw.Duration):  # Polars has no unit of seconds
        return pl.Series(column.to_numpy().astype("M8[us]" if dtype == nw.Datetime else "m8[us]"))
    values = [None if gone else value for value, gone in zip(column.to_list(), absent, strict=True)]
    if dtype.is_integer():
        return pl.Series(values, dtype=pl.UInt64 if dtype.is_unsigned_integer() else pl.Int64)
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if dtype not in (nw.Categorical, nw.Enum):
        return text
    if not column.implementation.is_pandas_like():  # Arrow lists levels as they happen to occur
        return text.cast(pl.Categorical)
    declared = map(str, column.cat.get_categories().to_list())
    # A gap turns whole numbers into floats, so a cell may be spelled unlike its category.
    levels = dict.fromkeys([*declared, *text.drop_nulls().unique(maintain_order=True)])
    return text.cast(pl.Enum(list(levels)))

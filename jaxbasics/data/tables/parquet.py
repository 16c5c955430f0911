"""Read Parquet. A column that Polars can't decode is named, and the others are still read."""

from __future__ import annotations

import dataclasses
import json
import threading

from jaxbasics.data.environment import default_variables
from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.frames import from_frame
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.table import Table

# Polars would panic at a time zone such as +05:30, and has no argument to allow one.
_ANY_TIME_ZONE = {"POLARS_IGNORE_TIMEZONE_PARSE_ERROR": "1"}
_reading = threading.Lock()  # or one thread would remove the variable while another needs it


def read_parquet(data: bytes, path: str) -> Table:
    with _reading, default_variables(_ANY_TIME_ZONE):
        return _read_or_explain(data, path)


def _read_or_explain(data: bytes, path: str) -> Table:
    try:
        try:
            table = _read(data, path)
        except pl.exceptions.PanicException:
            # Arrow's types are only hints, stored under this key beside Parquet's own.
            table = _read(b"ARROW:unused".join(data.rsplit(b"ARROW:schema", 1)), path)
            table.note(
                f"{path} has an Arrow type that Polars lacks, so every column is read by its "
                "plain Parquet type. Durations and periods then count as numbers."
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file ({error}). Export it again.") from None
    if not len(table):
        raise ValueError(f"{path} has no rows.")
    return table


def _read(data: bytes, path: str) -> Table:
    scan = pl.scan_parquet(data)
    types = scan.collect_schema()
    rows = scan.select(pl.len()).collect().item()
    check_size(rows, len(types), path)
    readable = {name: dtype for name, dtype in types.items() if not _is_too_wide(dtype)}
    if len(readable) < len(types):
        scan = pl.scan_parquet(data, schema=readable, extra_columns="ignore")
    found = scan.collect().to_dict()
    blank = pl.Series(dtype=pl.String).extend_constant(None, rows)
    table = from_frame(pl.DataFrame({name: found.get(name, blank) for name in types}))

    aside = dict(table.aside)
    for name in _index_columns(data):
        aside[name] = "a pandas index"
        if not name.startswith("__index_level_"):
            table.note(
                f"Column {name!r} is a pandas index, and so not a feature. "
                "To make it one, call reset_index() before saving."
            )
    for name in (name for name in types if name not in readable):
        aside[name] = "decimals of more than 38 digits"
        table.note(f"Column {name!r} has {aside[name]}, which can't be read. Save it as floats.")
    return dataclasses.replace(table, path=path, positions=table.positions + 1, aside=aside)


def _is_too_wide(dtype: object) -> bool:
    """Whether this type is, or holds, a decimal of more digits than Polars can store."""
    if isinstance(dtype, pl.Decimal):
        return (dtype.precision or 0) > 38
    inner = [getattr(dtype, part, None) for part in ("inner", "key", "value")]
    inner += [field.dtype for field in getattr(dtype, "fields", ())]
    return any(_is_too_wide(each) for each in inner if each is not None)


def _index_columns(data: bytes) -> list[str]:
    """pandas lists them in the metadata. A plain range is described there, and not stored."""
    described = json.loads(pl.read_parquet_metadata(data).get("pandas", "{}"))
    return [name for name in described.get("index_columns", ()) if isinstance(name, str)]

"""Open a file of any supported format as a table."""

from __future__ import annotations

import codecs
import dataclasses
import gzip
import io
import os
import zlib
from pathlib import Path

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.delimited import read_delimited
from jaxbasics.data.tables.frames import from_frame
from jaxbasics.data.tables.layout import Layout, Row
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.numbers import decimal_mark
from jaxbasics.data.tables.table import Table, listing

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    path: str | os.PathLike[str], *, encoding: str = "utf-8", header: bool = True, skip: int = 0
) -> Table:
    """Read delimited text (gzipped too), Parquet or a workbook, whatever its extension.

    `skip` counts the lines above the table. Without a header, the columns are named
    `column_1`, `column_2` and so on.
    """
    path = os.fspath(path)
    if skip < 0:
        raise ValueError(f"--skip counts the lines above the table, so it can't be {skip}.")
    try:
        data = Path(path).read_bytes()
        if data.startswith(_GZIP):
            data = gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise ValueError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if data.startswith(_PARQUET) and b"\0" in data[:4096]:
        return _read_parquet(data, path)
    if data.startswith(_WORKBOOKS):
        return _read_workbook(data, path, header, skip)
    return read_delimited(_to_utf8(data, path, encoding), path, header, skip)


def _to_utf8(data: bytes, path: str, encoding: str) -> bytes:
    remedy = (
        "Name its encoding, such as --encoding cp1252 (Western Europe), --encoding gbk (Chinese) "
        "or --encoding utf-16 (Excel's Unicode text)."
    )
    try:
        if codecs.lookup(encoding).name != "utf-8" or not data.isascii():
            data = data.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f"{encoding!r} is not a text encoding that Python knows.") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"{path} is not {encoding} text (see line {line}). {remedy}") from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(
            f"{path} has a NUL character in line {line}. Remove it; or if the file is "
            "UTF-16, pass --encoding utf-16-le or --encoding utf-16-be."
        )
    return data


def _read_parquet(data: bytes, path: str) -> Table:
    try:
        scan = pl.scan_parquet(data)
        rows = scan.select(pl.len()).collect().item()
        check_size(rows, len(scan.collect_schema()), path)
        table = from_frame(scan.collect())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"{path} is a damaged Parquet file ({error}). Export it again.") from None
    if not len(table):
        raise ValueError(f"{path} has no rows.")
    return dataclasses.replace(table, path=path, positions=table.positions + 1)


def _read_workbook(data: bytes, path: str, header: bool, skip: int) -> Table:
    import python_calamine as calamine

    try:
        book = calamine.load_workbook(io.BytesIO(data))
        sheets = [
            book.get_sheet_by_name(sheet.name)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    except calamine.CalamineError as error:
        raise ValueError(
            f"{path} is not a workbook that can be read ({error}). "
            "If it is a zip archive, unpack it; otherwise save it as CSV."
        ) from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise ValueError(f"{path} has no rows.")
    # The first sheet, unless it is a cover that is tiny beside another.
    largest = max(sheet.height * sheet.width for sheet in sheets)
    sheet = next(sheet for sheet in sheets if 10 * sheet.height * sheet.width >= largest)
    check_size(sheet.total_height, sheet.total_width, path)
    grid = sheet.to_python(skip_empty_area=False)[skip:]
    # Numbers are written with the same mark as any that the sheet holds as text.
    texts = [value for values in grid[:1000] for value in values if isinstance(value, str)]
    mark = decimal_mark([pl.Series(texts, dtype=pl.String)]) or "."
    rows = [
        Row(line, [_cell_text(value, mark) for value in values])
        for line, values in enumerate(grid, skip + 1)
    ]
    table = Layout.of(rows, path, header).from_rows(rows)
    if others := [other.name for other in sheets if other is not sheet]:
        table.note(f"Read the sheet {sheet.name!r}, and not {listing(others)}.")
    return dataclasses.replace(table, decimal=mark)


def _cell_text(value: object, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return str(value)

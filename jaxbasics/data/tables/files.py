"""Open a file of any supported format as a table."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from typing import IO

from jaxbasics.data.tables.delimited import read_delimited
from jaxbasics.data.tables.foreign import refuse_binary_formats, refuse_text_formats
from jaxbasics.data.tables.limits import check_bytes, check_text
from jaxbasics.data.tables.parquet import read_parquet
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.workbook import read_workbook

_GZIP, _PARQUET, _WORKBOOKS = b"\x1f\x8b", b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_HEAD_BYTES = 4096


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
        with open(path, "rb") as file:
            data = _read_within_limits(file if file.seekable() else io.BytesIO(file.read()), path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise ValueError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if _is_parquet(data):
        return read_parquet(data, path)
    if data.startswith(_WORKBOOKS):
        return read_workbook(data, path, header, skip)
    text = _to_utf8(data, path, encoding)
    refuse_text_formats(text, path, skip)
    return read_delimited(text, path, header, skip)


def _read_within_limits(stream: IO[bytes], path: str) -> bytes:
    """Go through the file twice: once to measure it, and only then to keep it."""
    if _head(stream).startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=stream)  # type: ignore[assignment]
    head = _head(stream)
    refuse_binary_formats(head, path)
    if _is_parquet(head) or head.startswith(_WORKBOOKS):
        check_bytes(stream.seek(0, io.SEEK_END), path)
    else:
        check_text(stream, path)
    stream.seek(0)
    return stream.read()


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def _is_parquet(data: bytes) -> bool:
    return data.startswith(_PARQUET) and b"\0" in data[:_HEAD_BYTES]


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

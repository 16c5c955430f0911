"""Open a file of any supported format as a table."""

from __future__ import annotations

import codecs
import dataclasses
import gzip
import io
import os
import re
import zlib
from typing import IO

from jaxbasics.data.tables.delimited import read_delimited
from jaxbasics.data.tables.limits import check_bytes, check_text
from jaxbasics.data.tables.parquet import read_parquet
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.wording import Wording
from jaxbasics.data.tables.workbook import read_workbook

# The bytes with which each format begins.
_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods, which are zip archives; and xls

_HEAD_BYTES = 4096  # enough to recognise a binary format
_TEXT_HEAD_BYTES = 2**20  # a text format may begin with long comments
_LIBSVM_LINES = 20  # that are checked
_Stream = IO[bytes] | gzip.GzipFile
# Formats that people bring and we do not read. Each is named, since as text it makes no sense.
_SIGNATURES = {
    rb"BZh[1-9]1AY": "compressed with bzip2. Unpack it",
    rb"\xfd7zXZ": "compressed with xz. Unpack it",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it",
    rb"7z\xbc\xaf": "a 7-Zip archive. Unpack it",
    rb"ARROW1\0": "an Arrow or Feather file. Save the table as Parquet",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV",
    rb"\x93NUMPY": "a NumPy array. Pass it to jb.sweep in Python",
    rb"\x89HDF": "an HDF5 file. Save the table as Parquet",
}
_ARFF = re.compile(rb"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_LIBSVM_LINE = re.compile(rb"[-+.,\de]*+(\s++(qid|0|[1-9]\d*+):[-+.\de]++)*+\s*+(#.*)?", re.I)


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    header: bool = True,
    skip: int = 0,
    wording: Wording | None = None,
) -> Table:
    """Read delimited text (gzipped too), Parquet or a workbook, whatever its extension.

    `skip` counts the lines above the table. Without a header, the columns are named
    `column_1`, `column_2` and so on.
    """
    path = os.fspath(path)
    wording = wording or Wording()
    if skip < 0:
        raise ValueError(f"The number of lines to skip above the table can't be {skip}.")
    try:
        with open(path, "rb") as file:
            data = _read_within_limits(file if file.seekable() else io.BytesIO(file.read()), path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise ValueError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    if _is_parquet(data):
        table = read_parquet(data, path)
    elif data.startswith(_WORKBOOKS):
        table = read_workbook(data, path, header, skip, wording)
    else:
        text = _to_utf8(data, path, encoding, wording)
        _refuse_text_formats(text, path, skip)
        table = read_delimited(text, path, header, skip, wording)
    return dataclasses.replace(table, wording=wording)


def _read_within_limits(stream: _Stream, path: str) -> bytes:
    """Go through the file twice: once to measure it, and only then to keep it."""
    if _head(stream).startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=stream)
    head = _head(stream)
    _refuse_binary_formats(head, path)
    if _is_parquet(head) or head.startswith(_WORKBOOKS):
        check_bytes(stream.seek(0, io.SEEK_END), path)
    else:
        check_text(stream, path)
    stream.seek(0)
    return stream.read()


def _head(stream: _Stream) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def _is_parquet(data: bytes) -> bool:
    """A CSV's header could begin with PAR1 too, but text has no NUL character."""
    return data.startswith(_PARQUET) and b"\0" in data[:_HEAD_BYTES]


def _to_utf8(data: bytes, path: str, encoding: str, wording: Wording) -> bytes:
    """The text in UTF-8, without a byte-order mark, and with a line feed ending each line."""

    def option(name: str) -> str:
        return wording.encoding.format(wording.quote(name))

    remedy = (
        f"Name its encoding, such as {option('cp1252')} (Western Europe), {option('gbk')} "
        f"(Chinese) or {option('utf-16')} (Excel's Unicode text)."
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
            f"UTF-16, pass {option('utf-16-le')} or {option('utf-16-be')}."
        )
    return data


def _refuse_binary_formats(data: bytes, path: str) -> None:
    for signature, description in _SIGNATURES.items():
        if re.match(signature, data):
            raise ValueError(f"{path} is {description}.")


def _refuse_text_formats(text: bytes, path: str, skip: int) -> None:
    head = text[:_TEXT_HEAD_BYTES]
    if not skip and _ARFF.match(head):
        raise ValueError(
            f"{path} is an ARFF file. Convert it to CSV, as with Weka's CSVSaver or "
            "pandas.DataFrame(scipy.io.arff.loadarff(path)[0])."
        )
    lines = head.splitlines()[:_LIBSVM_LINES]
    has_pairs = any(line.partition(b"#")[0].count(b":") > 1 for line in lines)  # index:value
    whole_lines = lines[:-1] if len(lines) > 1 else lines  # the last may have been cut short
    if has_pairs and all(_LIBSVM_LINE.fullmatch(line) for line in whole_lines):
        raise ValueError(
            f"{path} is in the libsvm (svmlight) format. Read it with scikit-learn's "
            "load_svmlight_file and pass the matrix to jb.sweep, or convert it to CSV."
        )

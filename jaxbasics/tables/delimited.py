"""Split delimited text into cells, all as text.

Python's `csv` module says what a file means, and on which line it goes wrong. Polars is much
faster, but pads short rows and can merge rows at a stray quote, so it gets only regular files.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from jaxbasics.tables._polars import pl
from jaxbasics.tables.layout import HEAD_ROWS, Layout, Row
from jaxbasics.tables.limits import check_size
from jaxbasics.tables.table import Table

_DELIMITERS = "\t;|, "  # ties go to the first: commas and spaces also occur inside cells
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def read_delimited(text: str, path: str, header: bool, skip: int) -> Table:
    text = _after_lines(text, skip)
    if declared := re.match(r"sep=([^\n\"])\n", text):  # Excel's way to name the delimiter
        delimiter, text, skip = declared[1], text[declared.end() :], skip + 1
    else:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))
    if delimiter == " ":
        text = re.sub(r" +$", "", text, flags=re.MULTILINE)

    def rows() -> Iterator[Row]:
        return _split(text, delimiter, path, skip)

    layout = Layout.of(rows(), path, header)
    check_size(text.count("\n"), layout.width, path, "Use fewer rows or columns.")
    cells = _split_regular(_after_lines(text, layout.start - 1 - skip), delimiter, layout.width)
    if cells is None:
        table = layout.from_rows(rows())
    else:
        table = layout.from_cells(cells, layout.start + np.arange(len(cells)))
    return dataclasses.replace(table, delimiter=delimiter)


def _after_lines(text: str, lines: int) -> str:
    ends = [line.end() for line in islice(_LINE.finditer(text), lines)]
    return text[ends[-1] :] if ends else text


def _reader(text: str, delimiter: str) -> Iterator[list[str]]:
    lines = (line[0] for line in _LINE.finditer(text))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _regularity(text: str, delimiter: str) -> float:
    """How much the first rows look like a table when they are split at this delimiter."""
    widths: list[int] = []
    with contextlib.suppress(csv.Error):
        for cells in islice(filter(None, _reader(text, delimiter)), HEAD_ROWS):
            widths.append(len(cells) - (delimiter == " " and not cells[-1]))
    rows = max(Counter(width for width in widths if width > 1).values(), default=0)
    if delimiter == " ":  # the last resort: every row must agree
        return 0.1 if rows and rows == len(widths) else 0
    if not rows:
        return 0.05 if delimiter == "," else 0
    return rows / len(widths) + 0.5 * (widths[0] > 1)


def _split(text: str, delimiter: str, path: str, skip: int) -> Iterator[Row]:
    """Each row with its first line. A quote that swallows other rows is refused."""
    line, width = skip + 1, 0
    stray = (
        "{}: a quote in line {} is not closed in its cell, and swallows the lines below. "
        'Remove it, or write the cell in quotes with its own quote doubled ("5"" disk").'
    )
    try:
        # The added line comes out as a row of its own unless a quote is still open at the end.
        for cells in _reader(text + "\n\0", delimiter):
            if cells == ["\0"]:
                return
            joined = "".join(cells)
            breaks = joined.count("\n")
            if breaks and (joined.endswith("\0") or _holds_rows(cells, delimiter, width)):
                raise ValueError(stray.format(path, line))
            yield Row(line, cells)
            line, width = line + 1 + breaks, len(cells) or width
    except csv.Error:
        raise ValueError(
            f"{path}: a cell in line {line} is longer than {csv.field_size_limit():,} characters. "
            "Close its quote if that is missing, or shorten it."
        ) from None


def _holds_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines of a row that spans several would each be a whole row without quotes."""
    lines = delimiter.join(cells).split("\n")
    return width > 1 and all(line.count(delimiter) >= width - 1 for line in lines if line)


def _split_regular(body: str, delimiter: str, width: int) -> pl.DataFrame | None:
    """The cells, if each line is one row of `width` cells in standard quoting; otherwise None."""
    if delimiter not in "\t;|,":
        return None
    body = body.rstrip("\n") + "\n"
    quoted = '"' in body
    cell = rf'"(?:[^"\n]|"")*"|[^"\n{delimiter}]*'
    if quoted and not pl.Series([body]).str.contains(rf"\A(?:(?:{cell})[{delimiter}\n])*\z")[0]:
        return None
    try:
        cells = pl.read_csv(
            body.encode(), has_header=False, separator=delimiter, infer_schema=False
        )
    except pl.exceptions.PolarsError:  # such as a row that is too long
        return None
    delimiters = body.count(delimiter)
    if quoted:
        inside = cells.select(pl.all().str.count_matches(delimiter, literal=True).sum())
        delimiters -= sum(inside.row(0))
    regular = cells.shape == (body.count("\n"), width) and delimiters == len(cells) * (width - 1)
    return cells if regular else None

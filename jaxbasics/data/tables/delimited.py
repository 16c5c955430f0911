"""Split delimited text into cells, all as text.

Python's `csv` module says what a file means, and on which line it goes wrong. Polars is much
faster, but pads short rows and can merge rows at a stray quote, so it gets only regular files.
The text stays in UTF-8 bytes: on a big file, each copy of it takes as long as the parsing.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.layout import HEAD_ROWS, Layout, Row
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.numbers import looks_numeric
from jaxbasics.data.tables.table import Table, count
from jaxbasics.data.tables.wording import Wording

_DELIMITERS = "\t;|, "  # ties go to the first: commas and spaces also occur inside cells
_BLOCK_BYTES = 2**18
_OPEN_QUOTE = re.compile(rb'(?:^|\t) *+"(?:[^"\n]++|"")*+$', re.MULTILINE)
_END = "\0"  # a line that is added after the last; the text itself has no NUL character

# A delimiter's score is the share of rows that it splits to one width, with these exceptions.
_HEADER_BONUS = 0.5  # for splitting the first row too
_SPACE_SCORE = 0.1  # spaces are a last resort, for numbers in rows that nearly all agree
_SPACE_AGREEMENT = 0.9
_ONE_COLUMN_SCORE = 0.001  # for the comma, so that a file of one column counts as CSV


class _Regularity(NamedTuple):
    """How much some lines look like a table under one delimiter. The greatest wins."""

    score: float
    numbers: int = 0  # the cells in the first rows that are numbers, which break a tie


def read_delimited(data: bytes, path: str, header: bool, skip: int, wording: Wording) -> Table:
    """Read UTF-8 text whose lines end in a line feed."""
    if declared := re.fullmatch(r"sep=([\t;|,:])\n", next(_lines(data, skip), "")):
        delimiter = declared[1]  # Excel's way to name the delimiter
        skip += 1
    else:
        lines = filter(str.strip, _lines(data, skip))
        delimiter = _find_delimiter(list(islice(lines, HEAD_ROWS)), header)

    unquoted = delimiter == "\t" and _is_unquoted(data, skip)

    def rows() -> Iterator[Row]:
        if unquoted:
            lines = enumerate(_lines(data, skip), skip + 1)
            return (
                Row(n, text.removesuffix("\n").split("\t")) for n, text in lines if text != "\n"
            )
        return _split(_lines(data, skip), delimiter, path, skip + 1)

    layout = Layout.of(rows(), path, header, wording)
    regular = None if unquoted else _split_regular(data, delimiter, layout)
    if regular is None:
        table = layout.from_rows(rows())
        _note_long_rows(table)
    else:
        table = layout.from_cells(*regular)
    return dataclasses.replace(table, delimiter=delimiter)


def _is_unquoted(data: bytes, skip: int) -> bool:
    """Whether a quote is left open, though every line is a whole row. TSV needs no quoting."""
    if b'"' not in data or not _OPEN_QUOTE.search(data):
        return False
    return len({line.count("\t") for line in _lines(data, skip) if line.strip()}) == 1


def _note_long_rows(table: Table) -> None:
    broken = [column.str.contains("\n", literal=True) for column in table.columns.values()]
    rows = np.flatnonzero(np.any([each.fill_null(False) for each in broken], axis=0))
    if len(rows):
        table.note(
            f"A quoted cell spans several lines in {count(len(rows), 'row')}, "
            f"first at {table.where(int(rows[0]))}."
        )


def _lines(data: bytes, skip: int) -> Iterator[str]:
    return map(bytes.decode, islice(io.BytesIO(data), skip, None))


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = (line.rstrip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_delimiter(lines: list[str], header: bool) -> str:
    """The delimiter with which the first lines look most like a table."""
    one_name = header and not any(each in "".join(lines[:1]) for each in "\t;|,")
    if one_name and any("," in line for line in lines) and all(map(looks_numeric, lines[1:])):
        return ";"  # one column of numbers with decimal commas
    return max(_DELIMITERS, key=lambda delimiter: _regularity(lines, delimiter))


def _regularity(lines: list[str], delimiter: str) -> _Regularity:
    rows: list[list[str]] = []
    with contextlib.suppress(csv.Error):
        rows.extend(filter(None, _reader(lines, delimiter)))
    rows_by_width = Counter(len(row) for row in rows if len(row) > 1)
    agreeing = max(rows_by_width.values(), default=0)
    if not agreeing:
        return _Regularity(_ONE_COLUMN_SCORE if delimiter == "," else 0)

    numbers = sum(looks_numeric(cell) for row in rows[:5] for cell in row[:1000])
    splits_header = len(rows[0]) > 1
    if delimiter == " ":
        is_table = numbers and splits_header and agreeing > _SPACE_AGREEMENT * len(rows)
        return _Regularity(_SPACE_SCORE if is_table else 0)
    bonus = _HEADER_BONUS if splits_header else 0
    return _Regularity(agreeing / len(rows) + bonus, numbers)


def _split(lines: Iterable[str], delimiter: str, path: str, line: int) -> Iterator[Row]:
    """Each row with its first line. A quote that swallows other rows is refused."""
    above: list[str] = []
    try:
        # The added line comes out as a row of its own unless a quote is still open at the end.
        for cells in _reader(chain(lines, [_END]), delimiter):
            if cells == [_END]:
                return
            joined = delimiter.join(cells)
            parts = joined.split("\n")
            if _END in joined or (len(parts) > 1 and _are_rows(parts, delimiter, above)):
                raise ValueError(
                    f"{path}: a quote in line {line} is not closed in its cell, and swallows the "
                    "lines below. Remove it, or write the cell in quotes with its own quote "
                    'doubled, as in "5"" disk".'
                )
            yield Row(line, cells)
            line += len(parts)
            above = cells or above
    except csv.Error:
        raise ValueError(
            f"{path}: a cell in line {line} is longer than {csv.field_size_limit():,} characters. "
            "Close its quote if that is missing, or shorten it."
        ) from None


def _are_rows(lines: list[str], delimiter: str, above: list[str]) -> bool:
    """Whether a row that spans lines would, without its quotes, be rows like the one above it."""
    rows = [line.split(delimiter) for line in lines]
    rows = [row for row in rows if len(row) == len(above)]
    if 2 * len(rows) <= len(lines):
        return False
    # Prose with a comma in each line is like two or three columns of text, but has no numbers.
    numeric = [index for index, cell in enumerate(above) if looks_numeric(cell)]
    same = all(looks_numeric(row[index]) for row in rows for index in numeric)
    return len(above) > 3 or (bool(numeric) and same)


def _split_regular(
    data: bytes, delimiter: str, layout: Layout
) -> tuple[pl.DataFrame, Int[np.ndarray, " rows"]] | None:
    """Split the text with Polars, into the cells and the line of each row.

    The result is None unless every line is regular: blank, or one whole row in standard quoting.
    """
    if delimiter == " ":
        return None
    stream = io.BytesIO(data)
    for _ in range(layout.start - 1):
        stream.readline()
    blocks = []
    rows = 0
    while block := stream.read(_BLOCK_BYTES) + stream.readline():
        filled = _regular_lines(block.removesuffix(b"\n") + b"\n", delimiter, layout.width)
        if filled is None:
            return None
        blocks.append(filled)
        rows += int(filled.sum())
        check_size(rows, layout.width, layout.path)
    filled = np.concatenate(blocks)
    try:
        cells = pl.read_csv(
            data,
            has_header=False,
            separator=delimiter,
            skip_lines=layout.start - 1,
            schema=dict.fromkeys(map(str, range(layout.width)), pl.String),
        )
    except pl.exceptions.PolarsError:
        return None
    if len(cells) != len(filled):
        return None
    if not filled.all():
        cells = cells.filter(filled)
    return cells, layout.start + np.flatnonzero(filled)


def _regular_lines(block: bytes, delimiter: str, width: int) -> Bool[np.ndarray, " lines"] | None:
    """Which lines aren't blank; None unless those are all `width` cells in standard quoting."""
    chars = np.frombuffer(block, np.uint8)
    ends = np.flatnonzero(chars == ord("\n"))
    filled = np.diff(ends, prepend=-1) > 1
    is_delimiter = chars == ord(delimiter)
    if b'"' in block:
        quotes = np.flatnonzero(chars == ord('"'))
        if (np.searchsorted(quotes, ends) % 2).any():  # a line ends inside quotes
            return None
        # Just outside a pair of quotes lies the end of the cell, or the rest of a doubled quote.
        outside = np.concatenate([chars[quotes[::2] - 1], chars[quotes[1::2] + 1]])
        if outside.tobytes().translate(None, f'"\n{delimiter}'.encode()):
            return None
        # The runs between quotes lie outside and inside a pair by turns. Only those outside count.
        spans = np.diff(quotes, prepend=0, append=len(chars))
        is_delimiter &= np.repeat(np.arange(len(spans)) % 2 == 0, spans)
    # Polars refuses a row that is too long, so with the right total none is too short.
    return filled if np.count_nonzero(is_delimiter) == filled.sum() * (width - 1) else None

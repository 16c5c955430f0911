"""Find the header and the data in rows of text, from a text file or a sheet alike."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.numbers import decimal_mark, looks_numeric, parse_numbers
from jaxbasics.data.tables.table import Table, count, distinct_names, fold, listing
from jaxbasics.data.tables.wording import Wording

HEAD_ROWS = 100  # the first rows, from which the delimiter and the layout are judged
_BATCH_CELLS = 1_000_000  # Python strings are large, so they go to Polars a batch at a time
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "合计", "总计"}


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where a file's header and data lie. `Layout.of` finds that, and `from_rows` reads by it."""

    path: str
    header: list[str] | None
    start: int  # the line of the first row of data
    width: int  # cells in each row of data
    hint: str  # advice, if the header looks like data

    @classmethod
    def of(cls, rows: Iterable[Row], path: str, header: bool, wording: Wording) -> Layout:
        """Judge by the first rows. A title above the table is refused, with the lines to skip."""
        head = list(islice((row for row in rows if row.filled), HEAD_ROWS))
        header_rows = 1 if header else 0
        if len(head) <= header_rows:
            raise ValueError(
                f"{path} has no rows of data."
                + (f" If its one line is data, pass {wording.no_header}." if head else "")
            )
        _refuse_title(head, path, header, wording)
        check_size(1, len(head[-1].cells), path)
        first = head[0]
        data = head[header_rows:]
        # The commonest width wins, and in a tie that of the first row.
        widths = Counter(len(row.cells) for row in data)
        width = max(widths, key=lambda width: (widths[width], width == len(first.cells)))
        if not header:
            return cls(path, header=None, start=first.line, width=width, hint="")
        names = [cell.strip() for cell in first.cells]
        # A trailing delimiter may end the header and not the rows, or the rows and not the header.
        # If the extra cells are not empty, the header decides, and other rows are then refused.
        has_extra_names = any(names[width:])
        has_extra_cells = any("".join(row.cells[len(names) : width]).strip() for row in data)
        if has_extra_names or has_extra_cells:
            width = len(names)
        hint = (
            f"Line {first.line} looks like data: "
            f"if the file has no header, pass {wording.no_header}."
        )
        return cls(path, names, data[0].line, width, hint if _is_data(first, data) else "")

    def from_rows(self, rows: Iterable[Row]) -> Table:
        """The table, if every row has the same number of cells."""
        blank = [""] * self.width
        schema = dict.fromkeys(map(str, range(self.width)), pl.String)
        data = (row for row in rows if row.line >= self.start)
        parts, lines = [], []
        while batch := list(islice(data, _BATCH_CELLS // self.width + 1)):
            for row in batch:
                if len(row.cells) != self.width and row.filled:
                    raise self._ragged(row)
            batch = [row for row in batch if row.cells]
            cells = [row.cells if len(row.cells) == self.width else blank for row in batch]
            parts.append(pl.DataFrame(cells, schema=schema, orient="row"))
            lines += [row.line for row in batch]
            check_size(len(lines), self.width, self.path)
        return self.from_cells(pl.concat(parts), np.array(lines))

    def from_cells(self, cells: pl.DataFrame, lines: Int[np.ndarray, " rows"]) -> Table:
        """Name the columns, and leave out empty rows and columns that have no name or content."""
        notes = [self.hint] if self.hint else []
        given = [*(self.header or []), *[""] * self.width][: self.width]  # padded or cut to fit
        cells, lines = self._rows_of_data(cells, lines, given, notes)

        columns = {}
        unnamed = set()
        names = distinct_names(given, notes)
        for index, (name, column) in enumerate(zip(names, cells.iter_columns(), strict=True)):
            if self.header and not given[index]:
                filled = np.flatnonzero(~_equals(column, ""))
                if not len(filled):
                    continue
                if index >= len(self.header):  # a row has content beyond the header's end
                    row = int(filled[0])
                    cut = dataclasses.replace(self, width=len(self.header))
                    raise cut._ragged(Row(lines[row], [cell or "" for cell in cells.row(row)]))
                unnamed.add(name)
            columns[name] = column
        table = Table(
            columns,
            lines,
            self.path,
            decimal=decimal_mark(columns.values()),
            unnamed=frozenset(unnamed),
            hint=self.hint,
            notes=notes,
        )
        return _without_total(table)

    def _rows_of_data(
        self,
        cells: pl.DataFrame,
        lines: Int[np.ndarray, " rows"],
        names: list[str],
        notes: list[str],
    ) -> tuple[pl.DataFrame, Int[np.ndarray, " kept"]]:
        """Leave out empty rows and repeated headers, and say so in `notes`."""
        empty = _rows_equal_to([""] * self.width, cells)
        # Joining two exports repeats the header. With one column, that could be a real value.
        named = self.header is not None and self.width > 1 and not self.hint
        headers = _rows_equal_to(names, cells) if named else empty[:0]
        for rows, kind in [(empty, "empty row"), (headers, "repeated header")]:
            if len(rows):
                notes.append(f"Skipped {count(len(rows), kind)}, from line {lines[rows[0]]}.")
        if len(empty) or len(headers):
            kept = np.delete(np.arange(len(cells)), np.r_[empty, headers])
            cells, lines = cells[kept], lines[kept]
        if self.width == 1 and lines[-1] - lines[0] >= len(lines) and not len(empty):
            notes.append("Skipped blank lines. In a file of one column, write NA for a gap.")
        return cells, lines

    def _ragged(self, row: Row) -> ValueError:
        remedy = (
            "Put quotes around a cell that holds the delimiter, or name every column."
            if len(row.cells) > self.width
            else "Complete the line, or delete it if it is not data."
        )
        return ValueError(
            f"{self.path}: line {row.line} has {count(len(row.cells), 'cell')} where "
            f"{self.width} are expected ({listing(row.cells, 3)}). {remedy}"
        )


def _without_total(table: Table) -> Table:
    """Leave out a last row that says "Total", if one of its numbers is its column's sum."""
    last = {name: (column[-1] or "").strip() for name, column in table.columns.items()}
    label = next((cell for cell in last.values() if cell and not looks_numeric(cell)), "")
    if fold(label).rstrip(":") not in _TOTALS:
        return table
    for name in (name for name, cell in last.items() if looks_numeric(cell)):
        *values, total = parse_numbers(table, name).values
        if total and len(values) > 2 and np.isclose(np.nansum(values), total, rtol=1e-3):
            table.note(f"Skipped line {table.positions[-1]}, which holds totals.")
            return table.take(np.arange(len(table) - 1))
    table.note(f"Line {table.positions[-1]} starts with {label!r}. If it is not data, delete it.")
    return table


def _rows_equal_to(row: list[str], cells: pl.DataFrame) -> Int[np.ndarray, " found"]:
    found = np.flatnonzero(_equals(cells.to_series(), row[0]))
    for text, column in zip(row, cells.iter_columns(), strict=True):
        if len(found):
            found = found[_equals(column.gather(found), text)]
    return found


def _equals(column: pl.Series, text: str) -> np.ndarray:
    return (column.str.strip_chars() == text).fill_null(not text).to_numpy()


def _is_data(row: Row, below: list[Row]) -> bool:
    """Whether a row has numbers in most places where the rows below it do, as no header has."""
    if [cell.strip() for cell in row.cells[:3]] in (["0", "1", "2"], ["", "0", "1"]):
        return False  # how pandas names an array's columns

    def has_number_below(index: int) -> bool:
        long_enough = (other for other in below[:5] if index < len(other.cells))
        return any(looks_numeric(other.cells[index]) for other in long_enough)

    numeric = [
        looks_numeric(cell)
        for index, cell in enumerate(row.cells)
        if cell.strip() and has_number_below(index)
    ]
    return 2 * sum(numeric) > len(numeric)


def _refuse_title(head: list[Row], path: str, header: bool, wording: Wording) -> None:
    """Refuse a file whose first rows are much narrower or emptier than its usual row."""
    width = Counter(len(row.cells) for row in reversed(head)).most_common(1)[0][0]
    filled = sorted(row.filled for row in head)[len(head) // 2]

    def is_title(row: Row) -> bool:
        # A spreadsheet pads a title with empty cells to the width of the table.
        padded = header and row.filled <= 2 and 2 * row.filled < filled
        is_narrow = 2 * len(row.cells) <= width
        return padded or (is_narrow and not all(map(looks_numeric, row.cells)))

    titles = next((index for index, row in enumerate(head) if not is_title(row)), 0)
    if titles:
        top, below = head[titles], head[titles + 1 :]
        options = wording.skip.format(top.line - 1)
        if _is_data(top, below):
            options += wording.separator + wording.no_header
        title = " ".join(cell.strip() for cell in head[0].cells if cell.strip())
        raise ValueError(
            f"{path}: line {head[0].line} ({listing([title])}) looks like a title, and the table "
            f"seems to start in line {top.line}. Pass {options}."
        )

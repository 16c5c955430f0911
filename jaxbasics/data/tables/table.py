"""Named columns that remember where they came from, so that an error can point at a cell."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.wording import Wording

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADED_ROWS = 50_000  # a shorter table does not repay the threads
_MOST_THREADS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """Columns of text from a text file or a workbook, or typed ones from Parquet or a frame."""

    columns: dict[str, pl.Series]
    positions: Int[np.ndarray, " rows"]  # each row's line in the file, or its index in the frame
    path: str | None = None  # None for a frame
    typed: bool = False  # whether the columns came with types, as from Parquet or a frame
    delimiter: str | None = None
    decimal: str | None = None  # the decimal mark, where the cells prove one
    unnamed: frozenset[str] = frozenset()  # columns whose header cell is blank
    # Columns that the file itself rules out as features, such as a pandas index, with the reason.
    aside: dict[str, str] = dataclasses.field(default_factory=dict)
    hint: str = ""  # advice, if the header looks like data
    wording: Wording = Wording()  # of the remedies that its messages name
    # What the user should be told. Typing and encoding add to it, so show it after those.
    notes: list[str] = dataclasses.field(default_factory=list)
    # Columns already read as numbers or levels, because typing and encoding both need them.
    parsed: dict[Hashable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    def __len__(self) -> int:
        return len(self.positions)

    def find(self, name: str) -> str:
        """The table's spelling of a column's name: exact, or but for case and spaces."""
        name = str(name)
        if name in self.columns:
            return name
        matches = [own for own in self.columns if fold(own) == fold(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"{name!r} could be {listing(matches)}. Give the exact name.")
        raise ValueError(
            f"{self.path or 'The data frame'} has no column {name!r}. "
            f"Its columns are {listing(self.names, 30)}. {self._advice(name)}".strip()
        )

    def take(self, rows: ArrayLike) -> Table:
        """The rows with these indices, or where this mask is true. The notes stay shared."""
        indices = np.arange(len(self))[np.asarray(rows) if np.size(rows) else slice(0)]
        columns = {name: column.gather(indices) for name, column in self.columns.items()}
        return dataclasses.replace(self, columns=columns, positions=self.positions[indices])

    def text(self, name: str) -> list[str]:
        """A column's cells as they were written, less surrounding spaces."""
        return self.cells(self.find(name)).fill_null("").to_list()

    def cells(self, name: str) -> pl.Series:
        """Any column as text without surrounding spaces; an empty cell is null."""
        return as_text(self.columns[name])

    def sample(self, name: str, rows: int = 5000) -> Table:
        """One column at evenly spaced rows: enough to rule a type out, at little cost."""
        step = len(self) // rows + 1
        column = {name: self.columns[name].gather_every(step)}
        return dataclasses.replace(self, columns=column, positions=self.positions[::step], notes=[])

    def glance(self, name: str, rows: int = 1000) -> list[str]:
        """A text column's filled cells at evenly spaced rows, as written. Other types give none."""
        column = self.columns[name]
        if column.dtype != pl.String:
            return []
        cells = column if len(self) <= rows else column.gather_every(len(self) // rows + 1)
        return [cell.strip() for cell in cells.to_list() if cell]

    def where(self, row: int) -> str:
        return f"{'row' if self.typed else 'line'} {self.positions[row]}"

    def quote(self, name: str, row: int) -> str:
        """The start of a message about one cell."""
        cell = self.cells(name)[int(row)]
        return f"Column {name!r} has {listing([cell]) if cell else 'no value'} in {self.where(row)}"

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Do work on this table, in threads if it is long: Polars and NumPy release the GIL."""
        earlier = len(self.notes)
        if len(self) < _THREADED_ROWS:
            results = list(map(function, items))
        else:
            with ThreadPoolExecutor(min(_MOST_THREADS, pl.thread_pool_size())) as pool:
                results = list(pool.map(function, items))
        self.notes[earlier:] = sorted(self.notes[earlier:])  # not in the order that threads finish
        return results

    def _advice(self, name: str) -> str:
        """What to suggest when the table has no column of this name."""
        if self.hint:
            return self.hint
        if not self.typed:
            for column in self.columns.values():
                for row, cell in enumerate(column.head(20)):
                    if cell and fold(cell) == fold(name):
                        line = self.positions[row]
                        skip = self.wording.skip.format(line - 1)
                        return f"If the header is line {line}, pass {skip}."
            if name.startswith("column_") and "column_1" not in self.columns:
                return f"If the file has no header, pass {self.wording.no_header}."
        folded = {fold(own): own for own in self.columns}
        close = difflib.get_close_matches(fold(name), folded, n=1)
        return f"Did you mean {folded[close[0]]!r}?" if close else ""


def as_text(column: pl.Series) -> pl.Series:
    """A column of any type as text without surrounding spaces. An empty cell is null."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
        values = [None if value is None else str(value) for value in column.to_list()]
        column = pl.Series(values, dtype=pl.String)
    elif column.dtype.is_float():
        column = column.fill_nan(None)
    return column.cast(pl.String).str.strip_chars().replace("", None)


def fold(text: str) -> str:
    """Text without differences of case, spacing, width or the encoding of accents."""
    form: Literal["NFC", "NFKC"] = "NFC" if _has_number_symbol(text) else "NFKC"
    return " ".join(unicodedata.normalize(form, text).casefold().split())


def _has_number_symbol(text: str) -> bool:
    """Whether NFKC would make a false number, as 102 of 10². After a letter it is safe: m², CO₂."""
    return not text.isascii() and any(
        unicodedata.category(character) == "No" and not before.isalpha()
        for before, character in itertools.pairwise(" " + text)
    )


def listing(values: Sequence[object], most: int = 5) -> str:
    """A few values for a message, quoted and cut short."""
    shown = ", ".join(
        repr(value[:57] + "..." if isinstance(value, str) and len(value) > 60 else value)
        for value in values[:most]
    )
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 row" or "2,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def distinct_names(names: Iterable[str], notes: list[str]) -> list[str]:
    """Name blank columns by their position, and number repeated names as pandas does."""
    given = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    taken = set(given)
    result: dict[str, None] = {}  # a set that keeps its order
    for name in given:
        new, copy = name, 0
        while new in result or (copy and new in taken):
            copy += 1
            new = f"{name}.{copy}"
        if copy:
            notes.append(f"More than one column is named {name!r}; a later one is now {new!r}.")
        result[new] = None
    return list(result)

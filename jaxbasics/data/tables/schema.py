"""What each column of a table is, and how to turn any table with those columns into a matrix."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from jaxbasics.data.memory import require_host_memory
from jaxbasics.data.tables.calendar import date_blocks
from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.dates import read_dates
from jaxbasics.data.tables.levels import match_levels, read_levels
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.matrix import Block, OneHot, dense_matrix, sparse_matrix
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.numbers import parse_numbers, refuse_words
from jaxbasics.data.tables.scales import note_changed_unit, note_far_values
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.words import word_block

_VERSION = 2  # of the JSON, which model files hold: every earlier version must still load
# A sparse matrix pays once a column has this many categories, and so many for each column there is.
_SPARSE_FROM = 200
_SPARSE_LEVELS_PER_COLUMN = 4


class Encoded(NamedTuple):
    """A missing number is NaN. A missing or unseen category is 0 in all of its columns."""

    x: Any  # (rows, features) of float64: a NumPy array, or a SciPy CSR array if that was asked for
    unseen: dict[str, dict[str, int]]  # column to level to rows


class _Cells(NamedTuple):
    """One column, encoded: its features, its blank rows, and the rows of each unseen level."""

    blocks: list[Block]
    blank: Bool[np.ndarray, " rows"]
    unseen: dict[str, int] = {}


@dataclasses.dataclass(frozen=True)
class Schema:
    """What was learned of a training table's columns, and is saved with the model."""

    columns: tuple[Column, ...]
    dropped: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)  # to the reason
    missing: tuple[str, ...] = ()  # the user's own markers
    decimal: str | None = None  # settles 1,234 in a later table too small to prove its own mark
    # The columns that were written with % or a currency. Version 1 kept no record, and has None.
    units: dict[str, str] | None = dataclasses.field(default=None, compare=False)
    exposure: str | None = None  # the column that the model's output is a rate of
    offset: str | None = None  # the column that is added to the model's logits

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    @property
    def spans(self) -> dict[str, tuple[int, int]]:
        """Each column's features, as (start, stop)."""
        widths = (len(column.feature_names) for column in self.columns)
        pairs = itertools.pairwise(itertools.accumulate(widths, initial=0))
        return dict(zip((column.name for column in self.columns), pairs, strict=True))

    @property
    def word_spans(self) -> tuple[tuple[int, int], ...]:
        """The features that are words. They share a scale, which a scaler should skip."""
        spans = self.spans
        return tuple(spans[column.name] for column in self.columns if column.kind == "text")

    @property
    def offset_columns(self) -> dict[str, str]:
        """The names of the exposure's column and of the offset's, if there are any."""
        both = {"exposure": self.exposure, "offset": self.offset}
        return {kind: name for kind, name in both.items() if name is not None}

    def with_offset_columns(self, columns: dict[str, str]) -> Schema:
        """Record the exposure's and the offset's columns, and list them as dropped."""
        dropped = {name: f"the {kind}" for kind, name in columns.items()} | self.dropped
        return dataclasses.replace(
            self, dropped=dropped, exposure=columns.get("exposure"), offset=columns.get("offset")
        )

    @property
    def is_sparse(self) -> bool:
        """Whether so few features of a row are filled that a sparse matrix pays."""
        most = max((len(column.levels) for column in self.columns), default=0)
        return bool(self.word_spans) or most >= max(
            _SPARSE_FROM, _SPARSE_LEVELS_PER_COLUMN * len(self.columns)
        )

    def encode(self, table: Table, *, sparse: bool = False, check_range: bool = False) -> Encoded:
        """The table's matrix, with columns matched by name and read by their training types.

        With `check_range`, values far outside their training range are added to `table.notes`.
        """
        names = self._find(table)
        if not sparse:
            self.check_dense(table)
        read = table.map(
            lambda pair: self._read(table, *pair), zip(names, self.columns, strict=True)
        )
        blocks: list[Block] = []
        unseen = {}
        for name, column, cells in zip(names, self.columns, read, strict=True):
            blocks += cells.blocks
            if column.blank:
                blocks.append(cells.blank)
            if cells.unseen:
                unseen[column.name] = cells.unseen
            if check_range and isinstance(cells.blocks[0], np.ndarray):  # a number, or a trend
                note_far_values(table, name, column, cells.blocks[0])
            # A few gaps are usual, but a whole column of them is a faulty export.
            if len(table) > 1 and cells.blank.all():
                table.note(f"Column {name!r} has no value in any row, though the model uses it.")
        x = sparse_matrix(table, blocks) if sparse else dense_matrix(table, blocks)
        return Encoded(x, unseen)

    def check_dense(self, table: Table) -> None:
        """Refuse a dense matrix that would be too large, and name the column that makes it so."""
        width = len(self.feature_names)
        remedy = "Use fewer rows or columns."
        widest = max(self.columns, key=lambda column: len(column.levels))
        if widest.levels:
            drop = table.wording.drop
            what = "words" if widest.kind == "text" else "categories"
            remedy = f"Column {widest.name!r} has {len(widest.levels):,} {what}: {drop}"
            remedy += ", or use a linear model, which keeps it sparse." if self.is_sparse else "."
        size = 8 * len(table) * width
        check_size(
            len(table), width, f"As a dense matrix of {size / 1e9:.2g} GB, the table", remedy
        )
        require_host_memory(size, "As a dense matrix, the table", remedy)

    def check_unit(self, table: Table, name: str, trained_name: str) -> None:
        if self.units is not None:
            note_changed_unit(table, name, self.units.get(trained_name, ""))

    def to_json(self) -> dict[str, Any]:
        """The schema in the oldest version that holds it all, so that old releases can load it."""
        plain = all(c.kind in ("number", "category") and not c.blank for c in self.columns)
        data = {
            "version": 1,
            "columns": [column.to_json() for column in self.columns],
            "dropped": dict(self.dropped),
            "missing": list(self.missing),
            "decimal": self.decimal,
        }
        if plain and self.units is None and not self.offset_columns:
            return data
        added = {"version": _VERSION, "units": self.units, "exposure": self.exposure}
        return data | added | self.offset_columns

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Schema:
        try:
            if data["version"] > _VERSION:
                raise ValueError("A newer jaxbasics saved these columns. Upgrade to load them.")
            return cls(
                columns=tuple(map(Column.from_json, data["columns"])),
                dropped=dict(data["dropped"]),
                missing=tuple(data["missing"]),
                decimal=data["decimal"],
                # Version 1 lacks these.
                units=data.get("units"),
                exposure=data.get("exposure"),
                offset=data.get("offset"),
            )
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"The saved list of columns is damaged ({error!r}). Save the model again."
            ) from None

    def _find(self, table: Table) -> list[str]:
        """The table's own name for each of the schema's columns."""
        found: dict[str, str] = {}
        for column in self.columns:
            name = table.find(column.name)
            if name in found:
                raise ValueError(
                    f"The model needs both {found[name]!r} and {column.name!r}, but the table has "
                    f"only {name!r}. Add the other column."
                )
            found[name] = column.name
        return list(found)

    def _read(self, table: Table, name: str, column: Column) -> _Cells:
        if column.kind == "number":
            numbers = parse_numbers(table, name, self.missing, self.decimal)
            refuse_words(table, name, numbers)
            self.check_unit(table, name, column.name)
            return _Cells([numbers.values], np.isnan(numbers.values))
        if column.kind == "date":
            times = read_dates(table, name, self.missing, column.date_format).times
            return _Cells(list(date_blocks(times, column.levels)), np.isnat(times))
        if column.kind == "text":
            cells = table.cells(name)
            return _Cells([word_block(column, cells)], cells.is_null().to_numpy())
        levels = read_levels(table, name)
        matches = match_levels(levels.values, column.levels)
        absent = missing_levels(levels.values, self.missing)
        unseen = {
            value: int(rows)
            for value, match, rows in zip(levels.values, matches, levels.counts, strict=True)
            if match < 0 and value not in absent
        }
        codes = levels.recode(matches)
        new = levels.recode([value in unseen for value in levels.values]) > 0
        return _Cells([OneHot(codes, len(column.levels))], (codes < 0) & ~new, unseen)

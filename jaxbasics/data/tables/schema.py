"""What each column of a table is, and how to turn any table with those columns into a matrix."""

from __future__ import annotations

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxbasics.data.tables.levels import match_levels, read_levels
from jaxbasics.data.tables.limits import check_size
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.numbers import parse_numbers, refuse_words
from jaxbasics.data.tables.table import Table

_BLOCK_ROWS = 4096
_VERSION = 1  # of the JSON, which model files hold: every earlier version must still load


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    kind: Literal["number", "category"]
    levels: tuple[str, ...] = ()

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "number":
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels]


class Encoded(NamedTuple):
    """A missing number is NaN. A missing or unseen category is 0 in all of its columns."""

    x: Float[np.ndarray, "rows features"]
    unseen: dict[str, dict[str, int]]  # column to level to rows


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    dropped: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)  # to the reason
    missing: tuple[str, ...] = ()  # the user's own markers
    decimal: str | None = None  # settles 1,234 in a later table too small to prove its own mark

    @property
    def feature_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]

    def encode(self, table: Table) -> Encoded:
        """The table's matrix, with columns matched by name and read by their training types."""
        names = self._find(table)
        width = len(self.feature_names)
        check_size(len(table), width, "The encoded table", "Split it into smaller tables.")
        read = table.map(
            lambda pair: self._read(table, *pair), zip(names, self.columns, strict=True)
        )
        starts = np.cumsum([0, *(len(column.feature_names) for column in self.columns[:-1])])
        x = np.zeros((len(table), width))

        def fill(top: int) -> None:
            # A block of rows stays in the cache while its columns are written one by one.
            block = slice(top, top + _BLOCK_ROWS)
            for column, start, (values, _) in zip(self.columns, starts, read, strict=False):
                if column.kind == "number":
                    x[block, start] = values[block]
                else:
                    rows = top + np.flatnonzero(values[block] >= 0)
                    x[rows, start + values[rows]] = 1

        table.map(fill, range(0, len(table), _BLOCK_ROWS))
        unseen = zip(self.columns, read, strict=True)
        return Encoded(x, {column.name: counts for column, (_, counts) in unseen if counts})

    def to_json(self) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "columns": [
                {"name": column.name, "kind": column.kind, "levels": list(column.levels)}
                for column in self.columns
            ],
            "dropped": dict(self.dropped),
            "missing": list(self.missing),
            "decimal": self.decimal,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Schema:
        try:
            if data["version"] > _VERSION:
                raise ValueError("A newer jaxbasics saved these columns. Upgrade to load them.")
            columns = tuple(
                Column(column["name"], column["kind"], tuple(column["levels"]))
                for column in data["columns"]
            )
            if unknown := {column.kind for column in columns} - {"number", "category"}:
                raise KeyError(*unknown)
            return cls(columns, dict(data["dropped"]), tuple(data["missing"]), data["decimal"])
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"The saved list of columns is damaged ({error!r}). Save the model again."
            ) from None

    def _find(self, table: Table) -> list[str]:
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

    def _read(self, table: Table, name: str, column: Column) -> tuple[np.ndarray, dict[str, int]]:
        """Each row's number or level (-1 for none), and counts of the levels that are new."""
        if column.kind == "number":
            numbers = parse_numbers(table, name, self.missing, self.decimal)
            refuse_words(table, name, numbers)
            _note_if_blank(table, name, np.isnan(numbers.values))
            return numbers.values, {}
        levels = read_levels(table, name)
        matches = match_levels(levels.values, column.levels)
        absent = missing_levels(levels.values, self.missing)
        unseen = {
            value: int(rows)
            for value, match, rows in zip(levels.values, matches, levels.counts, strict=True)
            if match < 0 and value not in absent
        }
        codes = levels.recode(matches)
        if not unseen:
            _note_if_blank(table, name, codes < 0)
        return codes, unseen


def _note_if_blank(table: Table, name: str, blank: Bool[np.ndarray, " rows"]) -> None:
    """A few gaps are usual, but a whole column of them is a faulty export."""
    if len(blank) > 1 and blank.all():
        table.note(f"Column {name!r} has no value in any row, though the model uses it.")

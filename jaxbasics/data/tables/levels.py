"""Read a column as categories, and recognise them when another file spells them differently."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.table import Table, as_text, fold, listing

_DECIMAL = re.compile(r"[+-]?[0-9]+([.,][0-9]+)?(e[+-]?[0-9]{1,3})?")


class Levels(NamedTuple):
    """A column's distinct values, and each row's index into them: -1 where it is empty."""

    values: list[str]
    codes: Int[np.ndarray, " rows"]

    @property
    def counts(self) -> Int[np.ndarray, " levels"]:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def recode(self, new: Sequence[int]) -> Int[np.ndarray, " rows"]:
        """Each row's new code, given that of each value."""
        return np.array([*new, -1], np.int32)[self.codes]

    def without(self, unwanted: set[str]) -> Levels:
        if not unwanted:
            return self
        kept = [value for value in self.values if value not in unwanted]
        index = {value: code for code, value in enumerate(kept)}
        return Levels(kept, self.recode([index.get(value, -1) for value in self.values]))


def read_levels(table: Table, name: str) -> Levels:
    """A column as categories. The table keeps the result, since it is asked for often."""
    if name not in table.parsed:
        table.parsed[name] = _levels(table.columns[name])
    return table.parsed[name]


def _levels(column: pl.Series) -> Levels:
    cells = column if column.dtype == pl.String else as_text(column)
    distinct = cells.unique().drop_nulls()
    # 1.0 is 1: pandas writes whole numbers that way in any column with a gap.
    tidy = as_text(distinct).str.replace(r"^(-?[0-9]+)\.0$", "${1}").str.normalize("NFC")
    values = tidy.drop_nulls().unique().sort()
    if not len(values):
        return Levels([], np.full(len(column), -1))
    ranks = tidy.rank("dense").cast(pl.Int32).fill_null(0) - 1
    spellings = cells.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1)
    # Each row has a spelling, and each spelling a level. An empty cell's -1 picks the added -1.
    level_of_spelling = np.append(ranks.to_numpy(), np.int32(-1))
    return Levels(values.to_list(), level_of_spelling[spellings.to_numpy()])


def match_levels(values: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each value's index in `known`, or -1 if it has none.

    A value matches a level with the same text, or else the only level with the same `meaning`.
    """
    exact = {level: index for index, level in enumerate(known)}
    loose: dict[object, int] = {}
    for level, index in exact.items():
        loose[meaning(level)] = -1 if meaning(level) in loose else index
    return [exact[value] if value in exact else loose.get(meaning(value), -1) for value in values]


def meaning(text: str) -> Decimal | str:
    """What is left of a value without its spelling: 1, 01, '1', 1,0 and TRUE are all one."""
    text = fold(text)
    number = {"true": "1", "false": "0"}.get(text, text.strip("'"))
    if _DECIMAL.fullmatch(number) and not re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", number):
        return Decimal(number.replace(",", "."))
    return text


def in_order(values: Iterable[str]) -> tuple[str, ...]:
    """The values sorted: numbers first, by size, and then text."""

    def order(text: str) -> tuple[bool, Decimal | str, str]:
        meant = meaning(text)
        return isinstance(meant, str), meant, text

    return tuple(sorted(values, key=order))


def first_declared(table: Table, name: str, known: Sequence[str]) -> str | None:
    """The first of these levels in the order of the column's type, if that type has one."""
    dtype = table.columns[name].dtype
    if not isinstance(dtype, pl.Enum):
        return None
    matches = match_levels(dtype.categories, known)
    return next((known[match] for match in matches if match >= 0), None)


def case_notes(name: str, values: Iterable[str]) -> tuple[str, ...]:
    """Values that differ only in case stay apart, as Aa and AA must, but they may be a slip."""
    spellings: dict[str, list[str]] = {}
    for value in values:
        spellings.setdefault(fold(value).removesuffix("."), []).append(value)
    alike = [group for group in spellings.values() if len(group) > 1]
    return tuple(
        f"In column {name!r}, {listing(group)} count as different values. "
        "If they are the same, spell them alike."
        for group in alike[:1]
    )

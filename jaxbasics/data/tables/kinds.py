"""Decide what one column is: numbers, categories, or something to set aside."""

from __future__ import annotations

import dataclasses
import statistics
from typing import Any, Literal

import numpy as np

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.codes import is_id_name, kind_of_code, note_possible_codes
from jaxbasics.data.tables.dates import calendar_kind
from jaxbasics.data.tables.levels import Levels, read_levels
from jaxbasics.data.tables.missing import missing_levels
from jaxbasics.data.tables.numbers import numbers_unless_text, refuse_words
from jaxbasics.data.tables.scales import note_amounts_as_text
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.words import lacks_spaces

Verdict = Literal["number", "category"] | str  # or the reason to set the column aside
_FEWEST_IDS = 10  # with fewer rows, values may all differ by chance
_FEW_LEVELS = 20  # so few values are categories even if they seldom recur
_PROSE_WORDS = 3  # in the median cell of free text
_PROSE_LETTERS = 8  # without spaces; a Chinese or Japanese name is shorter


@dataclasses.dataclass(frozen=True)
class Judge:
    """Called with a column's name, it returns "number", "category" or why to set it aside."""

    table: Table
    markers: tuple[str, ...]  # the user's own ways to write a missing value
    max_levels: int

    def __call__(self, name: str) -> Verdict:
        dtype = self.table.columns[name].dtype
        if name in self.table.aside:
            return self.table.aside[name]
        if dtype in (pl.Categorical, pl.Enum):
            return self.declared(name)
        if dtype.is_temporal():
            return "dates" if dtype in (pl.Date, pl.Datetime) else "times"
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            return "neither numbers nor text"
        return self._numbers(name) or self._text(name)

    def declared(self, name: str) -> Verdict:
        """The verdict on a column that the user, or its type, says is categorical."""
        return "category" if self.levels(self.table, name).values else "empty"

    def levels(self, table: Table, name: str) -> Levels:
        levels = read_levels(table, name)
        return levels.without(missing_levels(levels.values, self.markers))

    def _numbers(self, name: str) -> Verdict | None:
        """The verdict on a column of numbers, or None if it is one of text."""
        table, dtype = self.table, self.table.columns[name].dtype
        numbers = numbers_unless_text(table, name, self.markers)
        if numbers is None:
            return None
        values = numbers.values[~np.isnan(numbers.values)]
        if code := kind_of_code(table, name, values):
            return code if code in ("an id", "dates") else self._codes(name, code)
        otherwise = (
            f"If the column holds categories, {table.wording.make_categorical}. "
            f"If it is of no use, {table.wording.drop}."
        )
        refuse_words(table, name, numbers, otherwise)
        constant = len(values) and values.min() == values.max()
        if constant and len(values) < len(table):
            return "category"  # a flag that is set or blank: imputing it would erase it
        # Someone who put a typed column of numbers in a frame meant it as a feature.
        if (constant or not len(values)) and not (dtype.is_numeric() or dtype == pl.Boolean):
            return "constant" if constant else "empty"
        note_possible_codes(table, name, values)
        return "number"

    def _codes(self, name: str, why: str) -> Verdict:
        """The verdict on whole numbers that are names. `why` comes from `kind_of_code`."""
        verdict = self._text(name)
        if why == "padded":
            self.table.note(
                f"Column {name!r} has leading zeros, so it counts as codes. "
                "If it holds amounts, remove the zeros."
            )
        elif verdict == "category":
            group = self.table.wording.make_groups
            self.table.note(
                f"Column {name!r} is an id that repeats, so it counts as categories. "
                f"If new rows will have new ids, {group} instead."
            )
        return verdict

    def _text(self, name: str) -> Verdict:
        # If a sample shows that they are not categories, there is no need to sort a million ids.
        table, sample = self.table, self.table.sample(name)
        if len(sample) < len(table):
            verdict = self._of_levels(name, self.levels(sample, name))
            distinct: Any = table.columns[name].approx_n_unique
            if verdict != "category" and 2 * distinct() > len(table):
                return verdict
        return self._of_levels(name, self.levels(table, name))

    def _of_levels(self, name: str, levels: Levels) -> Verdict:
        distinct = len(levels.values)
        present = int(levels.counts.sum())
        if not distinct:
            return "empty"
        sample = levels.values[:: distinct // 200 + 1]
        note_amounts_as_text(self.table, name, sample)
        if kind := calendar_kind(sample):
            return kind
        if distinct == 1 and present == len(levels.codes):
            return "constant"
        # A category is only of use if it recurs.
        unique = distinct == present and (present >= _FEWEST_IDS or is_id_name(name))
        if unique or distinct > max(_FEW_LEVELS, present / 2):
            if _is_prose(sample):
                return "free text"
            return "an id" if unique else "like an id: few values recur"
        if distinct > self.max_levels:
            return f"more than {self.max_levels:,} categories"
        return "category"


def _is_prose(values: list[str]) -> bool:
    if statistics.median(len(value.split()) for value in values) >= _PROSE_WORDS:
        return True
    return statistics.median(map(len, values)) >= _PROSE_LETTERS and lacks_spaces(pl.Series(values))

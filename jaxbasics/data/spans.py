"""Which features of the encoded matrix come from which of the user's columns."""

from typing import NamedTuple

from jaxbasics.additive.modes import Factor
from jaxbasics.data.tables import Column, Schema
from jaxbasics.data.tables.calendar import PART_NAMES

BLANK = "(blank)"
BLANK_LEVEL = -1  # as a place among a category's levels: the rows that have none of them


class Span(NamedTuple):
    """One of the user's columns, and the run of features that it became."""

    name: str
    kind: str  # as in the schema; the columns of an array are numbers
    features: slice
    levels: tuple[str, ...] = ()  # of a category, one for each feature
    first: int = 0  # the place in `levels` of the one that was declared first


class NamedFactor(NamedTuple):
    """A column as `Pairs` takes it: a number, a category, or one part of a date."""

    name: str  # that of its column; for the cycles of a date, as in "day weekday"
    column: Span
    factor: Factor
    part: str = ""  # of a date: "trend", "season", "weekday" or "hour"


def spans(schema: Schema | None, width: int) -> list[Span]:
    """Each column that has features. An array's `width` columns are named x0, x1 and so on."""
    if schema is None:
        return [Span(f"x{j}", "number", slice(j, j + 1)) for j in range(width)]
    return [
        Span(column.name, column.kind, slice(start, stop), _levels(column), _first(column))
        for column, (start, stop) in zip(schema.columns, schema.spans.values(), strict=True)
        if stop > start
    ]


def _first(column: Column) -> int:
    return 0 if column.reference is None else column.levels.index(column.reference)


def _levels(column: Column) -> tuple[str, ...]:
    if column.kind != "category":
        return ()
    return (*column.levels, BLANK) if column.blank else column.levels


def named_factors(schema: Schema | None, width: int) -> list[NamedFactor]:
    """Each column as a factor of `Pairs`, or as several if it is a date.

    A number's mark for blanks belongs to no factor, since `Pairs` sees the blanks itself.
    """
    parts = {} if schema is None else {column.name: column.levels for column in schema.columns}
    found = []
    for span in spans(schema, width):
        start, stop = span.features.start, span.features.stop
        if span.kind == "number":
            found.append(NamedFactor(span.name, span, Factor("number", start, start + 1)))
        elif span.kind == "date":
            found += _parts_of_a_date(span, parts[span.name])
        else:
            found.append(NamedFactor(span.name, span, Factor("levels", start, stop)))
    return found


def _parts_of_a_date(span: Span, parts: tuple[str, ...]) -> list[NamedFactor]:
    found, start = [], span.features.start
    for part in parts:
        stop = start + len(PART_NAMES[part])
        if part == "trend":
            found.append(NamedFactor(span.name, span, Factor("trend", start, stop), part))
        else:
            name = f"{span.name} {part}"
            found.append(NamedFactor(name, span, Factor("levels", start, stop), part))
        start = stop
    return found

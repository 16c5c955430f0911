"""A table's columns as `Pairs` takes them: a number, a category, or one part of a date."""

from typing import NamedTuple

from jaxbasics.additive.modes import Factor
from jaxbasics.data.spans import Span, spans
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.calendar import PART_NAMES


class NamedFactor(NamedTuple):
    name: str  # that of its column; for the cycles of a date, as in "day weekday"
    column: Span
    factor: Factor
    part: str = ""  # of a date: "trend", "season", "weekday" or "hour"


def named_factors(schema: Schema | None, width: int) -> list[NamedFactor]:
    """A number's mark for blanks belongs to no factor, since `Pairs` sees the blanks itself."""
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

"""Which features of the encoded matrix come from which of the user's columns."""

from typing import NamedTuple

from jaxbasics.data.tables import Column, Schema

BLANK = "(blank)"
BLANK_LEVEL = -1  # as a place among a category's levels: the rows that have none of them


class Span(NamedTuple):
    """One of the user's columns, and the run of features that it became."""

    name: str
    kind: str  # as in the schema; the columns of an array are numbers
    features: slice
    levels: tuple[str, ...] = ()  # of a category, one for each feature
    first: int = 0  # the place in `levels` of the one that was declared first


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

"""Which features of the encoded matrix come from which of the user's columns."""

from typing import NamedTuple

from jaxbasics.data.tables import Schema


class Span(NamedTuple):
    name: str
    kind: str  # as in the schema; the columns of an array are numbers
    features: slice
    levels: tuple[str, ...] = ()  # of a category, one for each feature


def spans(schema: Schema | None, width: int) -> list[Span]:
    if schema is None:
        return [Span(f"x{j}", "number", slice(j, j + 1)) for j in range(width)]
    found, start = [], 0
    for column in schema.columns:
        features = slice(start, start := start + len(column.feature_names))
        levels = column.levels if column.kind == "category" else ()
        found += [Span(column.name, column.kind, features, levels)] * (start > features.start)
    return found

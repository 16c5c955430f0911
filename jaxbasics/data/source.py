"""From a table to a model's features. Frames and files both go this way."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.data import tables
from jaxbasics.data.memory import require_memory

LARGE_BYTES = 50_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Encoded rows, which a verb takes in place of a frame."""

    x: Any  # (rows, features): a NumPy array or a CSR array
    schema: tables.Schema | None  # None if the rows were given as an array


class Reading(NamedTuple):
    """What a model wants of a table, beyond its numbers and categories."""

    text: tuple[str, ...] = ()  # columns to read as words, whatever they look like
    dates: tuple[str, ...] = ()  # columns that must be dates
    named: tuple[str, ...] = ()  # columns to use even if they turn out to be dates or free text
    all_dates: bool = False
    all_text: bool = False
    blanks: bool = False  # a column with blanks gets a feature that marks them
    sparse: bool = False  # the model takes a sparse matrix


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A table, with what its owner has said about the columns."""

    table: tables.Table
    aside: dict[str, str] = dataclasses.field(default_factory=dict)  # to the reason
    target: str | None = None  # if it is one of the columns
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    units: dict[str, str] = dataclasses.field(default_factory=dict)  # of columns set aside
    offset_columns: dict[str, str] = dataclasses.field(default_factory=dict)  # by kind

    def schema(
        self, reading: Reading, training: Int[np.ndarray, " training"] | None = None
    ) -> tables.Schema:
        """All rows decide what kind a column is. The `training` rows give its levels and words."""
        targets = [] if self.target is None else [self.target]
        schema = tables.infer_schema(
            self.table,
            exclude=[*self.aside, *targets, *self.offset_columns.values()],
            categorical=self.categorical,
            text=reading.text,
            missing=self.missing,
            training=training,
            wanted=reading.dates + reading.named,
            dates=reading.all_dates,
            prose=reading.all_text,
            blanks=reading.blanks,
            sparse=reading.sparse,
        )
        self._check_dates(reading.dates, schema)
        units = (schema.units or {}) | self.units
        schema = dataclasses.replace(schema, dropped=self.aside | schema.dropped, units=units)
        return schema.with_offset_columns(self.offset_columns)

    def encode(self, schema: tables.Schema, reading: Reading) -> Features:
        """All rows: as a sparse matrix where that pays, if the model takes one."""
        keeps_sparse = reading.sparse and schema.is_sparse
        return Features(schema.encode(self.table, sparse=keeps_sparse).x, schema)

    def note_dense_size(self, schema: tables.Schema, max_memory: int | None) -> None:
        """For a model that needs a dense matrix, of a table that is better kept sparse."""
        if not schema.is_sparse:
            return
        size = 8 * len(self.table) * len(schema.feature_names)
        why = "Only a linear model keeps words and many categories sparse."
        if max_memory:
            require_memory(size, max_memory, "As a dense matrix, the table", "is allowed", why)
        if schema.word_spans or size > LARGE_BYTES:
            self.table.note(f"{why} As a dense matrix, this table takes {size / 1e6:,.1f} MB.")

    def _check_dates(self, names: tuple[str, ...], schema: tables.Schema) -> None:
        kinds = {column.name: f"a {column.kind}" for column in schema.columns} | schema.dropped
        for name in map(self.table.find, names):
            if kinds.get(name) in ("a number", "a category", "a text", "free text", "an id"):
                raise ValueError(
                    f"Column {name!r} was named as dates, but it reads as {kinds[name]}. "
                    "Give it a date type, or write its cells like 2024-03-31."
                )

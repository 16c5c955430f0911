"""Make a table's schema: judge each column on all rows, and learn the rest from training rows."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from jaxbasics.data.tables.calendar import in_years, spanned_parts
from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.dates import read_dates
from jaxbasics.data.tables.kinds import Judge
from jaxbasics.data.tables.levels import Levels, case_notes, first_declared, in_order
from jaxbasics.data.tables.limits import MAX_LEVELS, MAX_SPARSE_LEVELS
from jaxbasics.data.tables.missing import as_markers, find_sentinel, sentinel_note
from jaxbasics.data.tables.numbers import parse_numbers
from jaxbasics.data.tables.scales import extent_of, read_unit
from jaxbasics.data.tables.schema import Schema
from jaxbasics.data.tables.table import Table
from jaxbasics.data.tables.words import learn_words

Rows = Int[np.ndarray, " training"] | slice


def infer_schema(
    table: Table,
    *,
    exclude: Iterable[str] = (),
    categorical: Iterable[str] = (),
    text: Iterable[str] = (),
    missing: Iterable[str] = (),
    training: Int[np.ndarray, " training"] | None = None,
    wanted: Iterable[str] = (),
    dates: bool = False,
    prose: bool = False,
    blanks: bool = False,
    sparse: bool = False,
) -> Schema:
    """Type every column but those in `exclude`. Suspicions are added to `table.notes`.

    Args:
        text: columns of free text, which become word features.
        training: the rows that give the categories, words, cycles and blanks; by default all.
        wanted: columns to use even if they turn out to be dates or free text.
        dates: make features of all dates, instead of setting them aside.
        prose: likewise of all free text.
        blanks: give a column with missing cells one more feature, which marks them.
        sparse: the model takes a sparse matrix, so a column may have many more categories.
    """
    if not len(table):
        raise ValueError("The table has no rows.")
    excluded, declared, texts, asked = (
        set(map(table.find, each)) for each in (exclude, categorical, text, wanted)
    )
    if clash := sorted(texts & (excluded | declared)):
        raise ValueError(f"Column {clash[0]!r} is named as text, but also has another use.")
    judge = Judge(table, as_markers(missing), MAX_SPARSE_LEVELS if sparse else MAX_LEVELS)
    rows = slice(None) if training is None else training

    def learn(name: str) -> Column | str:
        """The column, or the reason to set it aside."""
        if name in texts:
            return _learn_text(table, name, rows)
        verdict = judge.declared(name) if name in declared else judge(name)
        if verdict == "number":
            values = parse_numbers(table, name, judge.markers).values[rows]
            gaps = bool(blanks and np.isnan(values).any())
            return Column(name, "number", blank=gaps, extent=extent_of(values))
        if verdict == "category":
            return _learn_categories(table, name, judge.levels(table, name), rows, blanks)
        if verdict == "dates" and (dates or name in asked) and name not in table.aside:
            return _learn_date(table, name, judge.markers, rows, blanks)
        if verdict == "free text" and (prose or name in asked):
            return _learn_text(table, name, rows)
        return verdict

    names = [name for name in table.names if name not in excluded]
    verdicts = dict(zip(names, table.map(learn, names), strict=True))
    columns = [column for column in verdicts.values() if isinstance(column, Column)]
    dropped = {name: reason for name, reason in verdicts.items() if isinstance(reason, str)}
    numbers = [column.name for column in columns if column.kind == "number"]
    _note_sentinels(table, numbers, judge.markers)
    if not columns:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(dropped.items())[:10])
        raise ValueError(
            f"No column is left to learn from{f' ({reasons})' if reasons else ''}. "
            + (
                offer_words(table, dropped)
                or "The table needs a column of numbers or categories besides the target."
            )
        )
    units = {name: unit for name in numbers if (unit := read_unit(table, name))}
    schema = Schema(tuple(columns), dropped, judge.markers, table.decimal, units)
    if not (sparse and schema.is_sparse):
        schema.check_dense(table)
    return schema


def _learn_categories(table: Table, name: str, levels: Levels, rows: Rows, blanks: bool) -> Column:
    """A category that only other rows have is as new as next month's will be."""
    seen = levels._replace(codes=levels.codes[rows])
    known = in_order(itertools.compress(levels.values, seen.counts))
    for note in case_notes(name, levels.values):
        table.note(note)
    # Beside a single category, a blank is already told apart.
    gaps = bool(blanks and len(known) > 1 and seen.codes.min() < 0)
    return Column(name, "category", known, gaps, reference=first_declared(table, name, known))


def _learn_text(table: Table, name: str, rows: Rows) -> Column | str:
    column = learn_words(name, table.cells(name)[rows])
    return column if column.levels else "no words"


def _learn_date(
    table: Table, name: str, markers: tuple[str, ...], rows: Rows, blanks: bool
) -> Column | str:
    try:
        times, date_format = read_dates(table, name, markers)
    except ValueError as error:
        table.note(f"{error} Until then it is set aside.")
        return "dates"
    if not (parts := spanned_parts(times[rows])):
        return "constant"
    gaps = bool(blanks and np.isnat(times[rows]).any())
    extent = extent_of(in_years(times[rows]))
    return Column(name, "date", parts, gaps, date_format=date_format, extent=extent)


def offer_words(table: Table, dropped: dict[str, str]) -> str:
    """How to learn from the free text that was set aside, if there is any."""
    wording = table.wording
    names = [wording.quote(name) for name, reason in dropped.items() if reason == "free text"]
    if not names:
        return ""
    options = wording.separator.join(map(wording.text.format, names))
    return f"Free text is set aside. To learn from its words, sweep with {options}."


def _note_sentinels(table: Table, names: list[str], markers: tuple[str, ...]) -> None:
    found = defaultdict(list)
    for name in names:
        if (value := find_sentinel(parse_numbers(table, name, markers).values)) is not None:
            found[value].append(name)
    for value, columns in found.items():
        table.note(sentinel_note(table, value, columns))

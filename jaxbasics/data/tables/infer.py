"""Decide what each column is: numbers, categories, or something to set aside."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.levels import Levels, case_notes, in_order, read_levels
from jaxbasics.data.tables.limits import MAX_LEVELS, check_size
from jaxbasics.data.tables.missing import as_markers, find_sentinel, missing_levels, sentinel_note
from jaxbasics.data.tables.numbers import numbers_unless_text, parse_numbers, refuse_words
from jaxbasics.data.tables.schema import Column, Schema
from jaxbasics.data.tables.table import Table

# Matched against a name's words in lower case. The first kind names an id and nothing else;
# the second may also name a measurement, so it counts only if the column numbers the rows.
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid)|id .*|(customer|user|client|patient|order|row|passenger)id"
    r"|unnamed 0( \d+)?|index level \d+|row ?(names?|number|num|no)|.*(编号|序号)"
)
_COUNTER_NAME = re.compile(r"(.* )?(index|idx|no|nr|num|number|key)|row|record|obs|instant|")
_AMOUNT = re.compile(r"[+-]?\d[\d.,]* ?([^\d\s.,]+)")  # and its unit

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}(:\d\d(:\d\d([.,]\d+)?)?|\.\d\d\.\d\d) ?([ap]m)? ?(z|utc|[+-]\d\d:?(\d\d)?)?"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d)|(19|20)\d\d[-/](0\d|1[012])"
    rf"|\d\d?\.?[- ]{_MONTH}[-, ]+\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}"
    r"|\d{4}年\d\d?月\d\d?日"
)
_CALENDAR = {
    "dates": re.compile(rf"([a-z]+,? )?({_DATE})(,?[ t]{_TIME})?", re.IGNORECASE),
    "times": re.compile(_TIME, re.IGNORECASE),
}


def infer_schema(
    table: Table,
    *,
    exclude: Iterable[str] = (),
    categorical: Iterable[str] = (),
    missing: Iterable[str] = (),
) -> Schema:
    """Type every column but those in `exclude`. Suspicions are added to `table.notes`."""
    if not len(table):
        raise ValueError("The table has no rows.")
    excluded = {table.find(name) for name in exclude}
    declared = {table.find(name) for name in categorical}
    markers = as_markers(missing)

    def judge(name: str) -> Column | str:
        if name in table.aside and name not in declared:
            return table.aside[name]
        if name in declared or table.columns[name].dtype in (pl.Categorical, pl.Enum):
            return _as_category(table, name, markers, declared=True)
        return _infer_column(table, name, markers)

    names = [name for name in table.names if name not in excluded]
    verdicts = dict(zip(names, table.map(judge, names), strict=True))
    columns = [column for column in verdicts.values() if isinstance(column, Column)]
    dropped = {name: reason for name, reason in verdicts.items() if isinstance(reason, str)}
    _note_sentinels(table, [column.name for column in columns if column.kind == "number"], markers)
    if not columns:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(dropped.items())[:10])
        raise ValueError(
            f"No column is left to learn from{f' ({reasons})' if reasons else ''}. "
            "The table needs a column of numbers or categories besides the target."
        )
    schema = Schema(tuple(columns), dropped, markers, table.decimal)
    widest = max(columns, key=lambda column: len(column.levels))
    remedy = "Use fewer rows or columns."
    if widest.levels:
        drop = table.remedy(file="leave it out with --drop", frame="drop it from the frame")
        remedy = f"Column {widest.name!r} has {len(widest.levels):,} categories: {drop}."
    check_size(len(table), len(schema.feature_names), "After encoding, the table", remedy)
    return schema


def _note_sentinels(table: Table, names: list[str], markers: tuple[str, ...]) -> None:
    found = defaultdict(list)
    for name in names:
        if (value := find_sentinel(parse_numbers(table, name, markers).values)) is not None:
            found[value].append(name)
    for value, columns in found.items():
        table.note(sentinel_note(table, value, columns))


def _infer_column(table: Table, name: str, markers: tuple[str, ...]) -> Column | str:
    """The column's type, or the reason to set it aside."""
    dtype = table.columns[name].dtype
    if dtype.is_temporal():
        return "dates" if dtype in (pl.Date, pl.Datetime) else "times"
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        return "neither numbers nor text"
    numbers = numbers_unless_text(table, name, markers)
    if numbers is None:
        return _as_category(table, name, markers, declared=False)

    values = numbers.values[~np.isnan(numbers.values)]
    if not dtype.is_float() and _is_numeric_id(table, name, values):
        return "an id"
    otherwise = table.remedy(
        file="Name it in --categorical if it holds categories, or in --drop to leave it out.",
        frame="If the column holds categories, give it a categorical type.",
    )
    refuse_words(table, name, numbers, otherwise)
    # Someone who put a typed column of numbers in a frame meant it as a feature.
    if not (dtype.is_numeric() or dtype == pl.Boolean):
        if not len(values):
            return "empty"
        if values.min() == values.max():
            return "constant" if len(values) == len(table) else "constant, where it is not missing"
        if len(values) >= 30 and values[0] in (0, 1) and (np.diff(values) == 1).all():
            table.note(f"Column {name!r} counts the rows. If it is an id, leave it out.")
    return Column(name, "number")


def _is_numeric_id(table: Table, name: str, values: np.ndarray) -> bool:
    """Only a name makes whole numbers an id: 1, 2, 3 may as well be a dose or a year."""
    words = _words(name)
    named = bool(_ID_NAME.fullmatch(words))
    if not (named or name in table.unnamed or _COUNTER_NAME.fullmatch(words)):
        return False
    if len(values) < 2 or (values != np.round(values)).any():
        return False
    distinct = len(np.unique(values))
    if named:
        return distinct > 0.9 * len(values) or (not table.typed and distinct > 2)
    if name in table.unnamed:
        return distinct == len(values)
    return distinct == len(values) and np.ptp(values) < 1.1 * len(values)


def _as_category(
    table: Table, name: str, markers: tuple[str, ...], *, declared: bool
) -> Column | str:
    # If a sample already has too many values, there is no need to sort a million ids.
    levels = read_levels(table if declared else table.sample(name), name)
    if len(levels.codes) < len(table) and len(levels.values) <= 2 * MAX_LEVELS:
        levels = read_levels(table, name)
    levels = levels.without(missing_levels(levels.values, markers))
    if not levels.values:
        return "empty"
    if not declared:
        _note_units(table, name, levels)
    if not declared and (reason := _not_categories(name, levels)):
        return reason
    for note in case_notes(name, levels.values):
        table.note(note)
    return Column(name, "category", in_order(levels.values))


def _note_units(table: Table, name: str, levels: Levels) -> None:
    sample = levels.values[:: len(levels.values) // 200 + 1]
    units = Counter(match[1] for value in sample if (match := _AMOUNT.fullmatch(value)))
    for unit, found in units.most_common(1):
        if found > max(10, 0.9 * len(sample)):
            table.note(
                f"Column {name!r} counts as text, since its numbers end in {unit!r}. "
                "To use them as amounts, remove the unit."
            )


def _not_categories(name: str, levels: Levels) -> str | None:
    distinct, present = len(levels.values), int(levels.counts.sum())
    sample = levels.values[:: distinct // 200 + 1]
    for reason, pattern in _CALENDAR.items():
        if sum(bool(pattern.fullmatch(value)) for value in sample) >= 0.8 * len(sample):
            return reason
    if distinct == 1 and present == len(levels.codes):
        return "constant"
    # A category is only of use if it recurs.
    unique = distinct == present and (present >= 10 or _ID_NAME.fullmatch(_words(name)))
    if unique or distinct > max(20, present / 2):
        if np.median([len(value.split()) for value in sample]) >= 3:
            return "free text"
        return "an id" if unique else "like an id: few values recur"
    if distinct > MAX_LEVELS:
        return f"more than {MAX_LEVELS:,} categories"
    return None


def _words(name: str) -> str:
    """'customerID' and 'customer_id' both give 'customer id'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

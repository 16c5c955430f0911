"""Read the column to predict, and tell whether it holds amounts or classes."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Shaped
from numpy.typing import ArrayLike

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.codes import MOST_CODES, look_alikes
from jaxbasics.data.tables.levels import Levels, case_notes, match_levels, read_levels
from jaxbasics.data.tables.limits import MAX_LEVELS
from jaxbasics.data.tables.missing import (
    NUMBER_MARKERS,
    as_markers,
    find_sentinel,
    missing_levels,
    sentinel_note,
)
from jaxbasics.data.tables.numbers import Numbers, numbers_unless_text, parse_numbers, refuse_words
from jaxbasics.data.tables.table import Table, count, listing

REGRESSION, CLASSIFICATION = "regression", "classification"
# Among numeric labels, up to this many words, or this share of the rows, are taken for typing
# mistakes and refused. More make the labels text, as with 1, 2 and "other".
_MOST_TYPOS = 2
_TYPO_SHARE = 0.02


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    values: Shaped[np.ndarray, " present"]
    present: Bool[np.ndarray, " rows"]  # the table's rows that have a target
    task: str
    reason: str  # why it is that task
    notes: tuple[str, ...] = ()


def read_target(
    table: Table,
    name: str,
    *,
    task: str | None = None,
    missing: Iterable[str] = (),
    classes: ArrayLike | None = None,
) -> Target:
    """The targets of the rows that have one. With a model's `classes`, they are those labels."""
    if task not in (None, REGRESSION, CLASSIFICATION):
        raise ValueError(f"The task must be {REGRESSION!r} or {CLASSIFICATION!r}, not {task!r}.")
    name, markers = table.find(name), as_markers(missing)
    dtype = table.columns[name].dtype
    if classes is not None:
        target = _known_labels(table, name, markers, np.asarray(classes))
    elif task != REGRESSION and dtype in (pl.Categorical, pl.Enum):
        target = _text_labels(table, name, markers)
    else:
        read = parse_numbers if task == REGRESSION else numbers_unless_text
        numbers = read(table, name, markers)
        typos = max(_MOST_TYPOS, _TYPO_SHARE * len(table)) if task == CLASSIFICATION else len(table)
        if numbers is not None and len(numbers.words) <= typos:
            target = _numeric_target(table, name, markers, numbers, task)
        else:
            target = _text_labels(table, name, markers)
    if not target.present.any():
        raise ValueError(
            f"Column {name!r} has {table.aside.get(name, 'no values')}. Choose another target."
        )
    if task is not None:
        target = dataclasses.replace(target, reason="as asked")
    if classes is None and target.task == CLASSIFICATION:
        distinct = len(read_levels(table, name).values)
        if distinct > MAX_LEVELS:
            raise ValueError(
                f"Column {name!r} has {distinct:,} different values, and the limit is "
                f"{MAX_LEVELS:,} classes. Choose another target, or regression if it holds amounts."
            )
    return target


def _numeric_target(
    table: Table, name: str, markers: tuple[str, ...], numbers: Numbers, task: str | None
) -> Target:
    """Unless the task is given, two different numbers are classes, and any others are amounts."""
    remedy = table.wording.make_classes
    otherwise = "" if task == CLASSIFICATION else f"If it is a class, {remedy}."
    refuse_words(table, name, numbers, otherwise)
    present = ~np.isnan(numbers.values)
    values = numbers.values[present]
    distinct = len(np.unique(values))
    few = distinct <= (MAX_LEVELS if task == CLASSIFICATION else MOST_CODES)
    pair = look_alikes(set(table.glance(name, len(table)))) if few else []

    notes: tuple[str, ...] = ()
    if task == CLASSIFICATION or (task is None and distinct == 2):
        labels = _numeric_labels(table, name, present, values, has_look_alikes=bool(pair))
        if pair:
            notes += (
                f"{listing(pair)} count as different labels. If they are one, spell them alike.",
            )
        return Target(labels, present, CLASSIFICATION, "two different values", notes)

    sentinel = find_sentinel(values)
    if sentinel is not None:
        notes += (sentinel_note(table, sentinel, [name]),)
    if pair and task is None:
        notes += (f"{listing(pair)} count as one number. If they are classes, {remedy}.",)
    kind = "whole numbers" if _are_whole(values) else "numbers"
    reason = f"{kind} with {count(distinct, 'different value')}"
    return Target(values, present, REGRESSION, reason, notes)


def _numeric_labels(
    table: Table,
    name: str,
    present: Bool[np.ndarray, " rows"],
    values: Shaped[np.ndarray, " present"],
    *,
    has_look_alikes: bool,
) -> Shaped[np.ndarray, " present"]:
    """The labels, in the type that gives them back as they were written."""
    column = table.columns[name]
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        labels = column.filter(present).to_numpy()
        return values if labels.dtype == object else labels
    cells = table.cells(name).filter(present)
    if cells.str.contains("(?i)^(true|false)$").all():
        return values.astype(bool)
    if table.typed or has_look_alikes or _are_codes(cells, values):
        return np.array(cells.to_list(), dtype=str)
    if _are_whole(values) and np.all(np.abs(values) < 2**53):  # float64 holds these exactly
        return values.astype(np.int64)
    return values


def _are_codes(cells: pl.Series, values: np.ndarray) -> bool:
    """Whether a number would lose something of these cells: a leading zero, digits, or a %."""
    if not cells.str.contains(r"^0[0-9]|[0-9]{16}$|%$").any():
        return False
    return cells.n_unique() >= len(np.unique(values)) and not cells.str.contains("[.,]").any()


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _text_labels(table: Table, name: str, markers: tuple[str, ...]) -> Target:
    levels = read_levels(table, name)
    # A typed table has real missing values, so its text is always a label.
    absent = missing_levels(levels.values, markers, usual=not table.typed)
    kept = levels.without(absent)
    present = kept.codes >= 0
    values = np.array(kept.values, dtype=str)[kept.codes[present]]
    notes = _marker_notes(name, levels, absent)
    return Target(
        values, present, CLASSIFICATION, "text labels", notes + case_notes(name, kept.values)
    )


def _known_labels(table: Table, name: str, markers: tuple[str, ...], classes: np.ndarray) -> Target:
    """Match each cell to one of a fitted model's classes, and refuse any that has none."""
    levels = read_levels(table, name)
    known = [str(label).strip() for label in classes.tolist()]
    matches = match_levels(levels.values, known)
    without_stop = match_levels((re.sub(r"\.$", "", value) for value in levels.values), known)
    if classes.dtype.kind in "biuf":
        markers += NUMBER_MARKERS
    unmatched = [value for value, match in zip(levels.values, matches, strict=True) if match < 0]
    absent = missing_levels(unmatched, markers)
    notes = _marker_notes(name, levels, absent)
    for code, value in enumerate(levels.values):
        if matches[code] >= 0 or value in absent:
            continue
        if without_stop[code] < 0:
            raise ValueError(
                f"{table.quote(name, int(np.argmax(levels.codes == code)))}, which is not one of "
                f"the model's labels ({listing(classes.tolist(), 10)}). "
                "Correct it or remove the row."
            )
        matches[code] = without_stop[code]
        notes += (f"Read the label {value!r} as {known[matches[code]]!r}.",)
    codes = levels.recode(matches)
    return Target(classes[codes[codes >= 0]], codes >= 0, CLASSIFICATION, "the model's task", notes)


def _marker_notes(name: str, levels: Levels, absent: set[str]) -> tuple[str, ...]:
    return tuple(
        f"Read {value!r} in column {name!r} as a missing target, in {count(rows, 'row')}."
        for value, rows in zip(levels.values, levels.counts, strict=True)
        if value in absent
    )

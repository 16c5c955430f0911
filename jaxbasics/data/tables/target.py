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
        # Asking for classes admits labels such as 1, 2 and "other", but not a slip of the pen.
        slips = max(2, 0.02 * len(table)) if task == CLASSIFICATION else len(table)
        if numbers is not None and len(numbers.words) <= slips:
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
    flag = table.remedy(file="pass --task classification", frame="give it a categorical type")
    refuse_words(
        table, name, numbers, "" if task == CLASSIFICATION else f"If it is a class, {flag}."
    )
    present = ~np.isnan(numbers.values)
    values = numbers.values[present]
    distinct = len(np.unique(values))
    whole = bool((values == np.round(values)).all())
    few = distinct <= (MAX_LEVELS if task == CLASSIFICATION else MOST_CODES)
    pair = look_alikes(set(table.glance(name, len(table)))) if few else []
    if (task or (CLASSIFICATION if distinct == 2 else REGRESSION)) == REGRESSION:
        sentinel = find_sentinel(values)
        notes: tuple[str, ...] = ()
        if sentinel is not None:
            notes += (sentinel_note(table, sentinel, [name]),)
        if pair and task is None:
            notes += (f"{listing(pair)} count as one number. If they are classes, {flag}.",)
        reason = f"{'whole ' * whole}numbers with {count(distinct, 'different value')}"
        return Target(values, present, REGRESSION, reason, notes)

    column = table.columns[name]
    cells = table.cells(name).filter(present)
    labels: np.ndarray
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        labels = column.filter(present).to_numpy()
        labels = values if labels.dtype == object else labels
    elif cells.str.contains("(?i)^(true|false)$").all():
        labels = values.astype(bool)
    elif (
        table.typed
        or pair
        or cells.str.contains(r"^0[0-9]|[0-9]{16}$|%$").any()
        and (cells.n_unique() >= distinct and not cells.str.contains("[.,]").any())
    ):
        labels = np.array(cells.to_list(), dtype=str)  # codes that a number would not give back
    else:
        labels = values.astype(np.int64) if whole and np.all(np.abs(values) < 2**53) else values
    notes = (f"{listing(pair)} count as different labels. If they are one, spell them alike.",)
    return Target(labels, present, CLASSIFICATION, "two different values", notes if pair else ())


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
            remedy = table.remedy(
                file="Correct it or remove the row.", frame="Correct it or filter the row out."
            )
            raise ValueError(
                f"{table.quote(name, int(np.argmax(levels.codes == code)))}, which is not one of "
                f"the model's labels ({listing(classes.tolist(), 10)}). {remedy}"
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

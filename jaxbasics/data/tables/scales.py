"""The scale of a numeric column: its unit, such as % or $, and its range in training.

A model gives wrong answers, and no error, for a table whose amounts are on another scale. So the
schema keeps both, and the functions here add a note to a table that differs.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.numbers import CURRENCY
from jaxbasics.data.tables.table import Table, count

_AMOUNT = re.compile(r"[+-]?\d[\d.,]* ?([^\d\s.,]+)")  # and its unit
_SIGN = re.compile(f"{CURRENCY}|%")
# Text is taken for amounts if more than this many, and this share, of its values end in one unit.
_FEWEST_AMOUNTS = 10
_AMOUNT_SHARE = 0.9

# How many times the range's own width a value must lie beyond it. New rows from a long tail
# seldom get so far, while a change of unit, such as months for years, does.
FAR_WIDTHS = 3
# A positive amount has less room below its range, so metres for centimetres show by their ratio.
FAR_RATIO = 10

Values = Float[np.ndarray, " rows"]


def read_unit(table: Table, name: str) -> str | None:
    """The commonest sign in a column of numbers, such as "%" or "$", or "" for none.

    The result is None if the cells hold only zeros, which people often write without a sign.
    """
    cells = table.glance(name, 200)
    if not _SIGN.search("".join(cells).replace("％", "%")):
        typed = table.columns[name].dtype.is_numeric()
        return "" if typed or re.search("[1-9]", "".join(cells)) else None
    found = (_SIGN.search(cell.replace("％", "%")) for cell in cells if re.search("[1-9]", cell))
    signs = Counter(sign[0] if sign else "" for sign in found)
    if "%" in signs and "" in signs:
        table.note(
            f"Only some numbers in column {name!r} have a per cent sign. 12% is read as 0.12, "
            "and 12 as 12: write them all one way."
        )
    return signs.most_common(1)[0][0] if signs else None


def note_changed_unit(table: Table, name: str, trained: str) -> None:
    """Add a note if the column's sign differs from `trained`, its sign in training."""
    unit = read_unit(table, name)
    if unit is None or unit == trained:
        return
    if "%" in (unit, trained):
        now, then = ("has", "had none") if unit == "%" else ("has no", "had")
        table.note(
            f"Column {name!r} {now} per cent signs, but in training it {then}. 12% is read as "
            "0.12, and 12 as 12. If that is another scale, write the column as in training."
        )
    elif unit and trained:
        table.note(
            f"Column {name!r} is in {unit}, but in training it was in {trained}. Convert it."
        )


def note_amounts_as_text(table: Table, name: str, values: Sequence[str]) -> None:
    """Add a note if a column is text only because of a unit, as in "12 kg"."""
    units = Counter(match[1] for value in values if (match := _AMOUNT.fullmatch(value)))
    for unit, found in units.most_common(1):
        if found > max(_FEWEST_AMOUNTS, _AMOUNT_SHARE * len(values)):
            table.note(
                f"Column {name!r} counts as text, since its numbers end in {unit!r}. "
                "To use them as amounts, remove the unit."
            )


def extent_of(values: Values) -> tuple[float, float] | None:
    """The least and the greatest value, or None for a column that is constant or empty."""
    low = float(np.fmin.reduce(values, initial=np.inf))
    high = float(np.fmax.reduce(values, initial=-np.inf))
    return (low, high) if low < high else None


def note_far_values(table: Table, name: str, column: Column, values: Values) -> None:
    """Add a note if any value lies far outside the column's range in training."""
    if column.extent is None:
        return
    low, high = column.extent
    with np.errstate(over="ignore"):
        widths_outside = np.maximum(low - values, values - high) / (high - low)
    shrunken = (low > 0) & (values < low / FAR_RATIO) & (widths_outside > 1)
    far = np.flatnonzero((widths_outside > FAR_WIDTHS) | shrunken)
    if not len(far):
        return
    known = f"years {low:.1f} to {high:.1f}" if column.kind == "date" else f"{low:g} to {high:g}"
    table.note(
        f"{table.quote(name, int(far[0]))}, far outside its training range ({known}). "
        f"The model extrapolates for {count(len(far), 'such row')}: check the values and the unit."
    )

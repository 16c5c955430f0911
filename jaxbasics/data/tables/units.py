"""The signs that are written beside numbers, and notes for when they can't be trusted."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from jaxbasics.data.tables.numbers import CURRENCY
from jaxbasics.data.tables.table import Table

_AMOUNT = re.compile(r"[+-]?\d[\d.,]* ?([^\d\s.,]+)")  # and its unit
_SIGN = re.compile(f"{CURRENCY}|%")


def read_unit(table: Table, name: str) -> str | None:
    """The usual sign in a column of numbers, or '' for none. None if only zeros could show it."""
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
    units = Counter(match[1] for value in values if (match := _AMOUNT.fullmatch(value)))
    for unit, found in units.most_common(1):
        if found > max(10, 0.9 * len(values)):
            table.note(
                f"Column {name!r} counts as text, since its numbers end in {unit!r}. "
                "To use them as amounts, remove the unit."
            )

"""Tell numbers that name things from numbers that measure them."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np
from jaxtyping import Float

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.dates import are_compact_dates
from jaxbasics.data.tables.table import Table, listing

# Matched against a name's words in lower case. The last kind may also name a measurement, so it
# counts only if the column numbers the rows.
_INDEX_NAME = re.compile(r"unnamed 0( \d+)?|index level \d+|level 0|row ?(names?|number|num|no)")
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|guid)|id .*|(customer|user|client|patient|order|row|passenger)id"
    rf"|.*(编号|序号)|{_INDEX_NAME.pattern}"
)
_COUNTER_NAME = re.compile(r"(.* )?(index|idx|no|nr|num|number|key)|row|record|obs|instant|")
_PADDED = re.compile(r"""['="]*0[0-9]+['"]*""")
MOST_CODES = 50  # among more values, 1.5 beside 1.50 is only untidy

Values = Float[np.ndarray, " present"]


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(_words(name)))


def kind_of_code(
    table: Table, name: str, values: Values
) -> Literal["an id", "dates", "named", "padded"] | None:
    """Why whole numbers are no amounts. 1, 2, 3 may be a dose, so it takes a name or a form."""
    dtype = table.columns[name].dtype
    if len(values) < 2 or any((part != part.round()).any() for part in (values[:100], values)):
        return None
    if values[0] >= 190_001 and are_compact_dates(np.unique(values)):
        return "dates"
    if dtype.is_float():
        return None
    words = _words(name)
    if is_id_name(name) or name in table.unnamed or _COUNTER_NAME.fullmatch(words):
        distinct, rows = len(np.unique(values)), len(values)
        # An index that pandas wrote has gaps after a filter, and repeats after a join.
        if _INDEX_NAME.fullmatch(words) or (name in table.unnamed and name == "column_1"):
            return "an id"
        if words == "index" and distinct > max(20, rows / 10):
            return "an id"
        if is_id_name(name):
            return "an id" if distinct > 0.9 * rows else "named" if distinct > 2 else None
        if distinct == rows and (name in table.unnamed or np.ptp(values) < 1.1 * rows):
            return "an id"
    return "padded" if dtype == pl.String and _has_leading_zeros(table, name) else None


def note_possible_codes(table: Table, name: str, values: Values) -> None:
    """These could be amounts, and stay so."""
    written = set(table.glance(name))
    if len(written) <= MOST_CODES and (pair := look_alikes(written)):
        remedy = table.remedy(file="name it in --categorical", frame="give it a categorical type")
        table.note(
            f"In column {name!r}, {listing(pair)} count as one number. If they are codes, {remedy}."
        )
    if len(values) < 30 or (values[:100] % 1).any() or table.columns[name].dtype.is_float():
        return
    if values[0] in (0, 1) and not table.typed and (np.diff(values) == 1).all():
        table.note(f"Column {name!r} counts the rows. If it is an id, leave it out.")
    elif values.min() >= 10**6 and not (values % 1).any():
        digits = np.bincount(np.log10(values).astype(int) + 1)
        if digits.max() > 0.9 * len(values) and len(np.unique(values)) > 0.98 * len(values):
            table.note(
                f"Column {name!r} has another {digits.argmax()}-digit number in nearly every row, "
                "and counts as an amount. If it is an id, leave it out."
            )


def look_alikes(written: set[str]) -> list[str]:
    """Two cells such as 1.1 and 1.10, which are one number but may be two versions or sections."""
    padded = sorted(cell for cell in written if cell.endswith("0") and "." in cell)
    pairs = ([cell.rstrip("0"), cell] for cell in padded if re.fullmatch(r"[0-9]+\.[0-9]+", cell))
    return next((pair for pair in pairs if pair[0] in written and pair[0][-1] != "."), [])


def _has_leading_zeros(table: Table, name: str) -> bool:
    """Zeros may be rare, as among postcodes, but quotes or spaces before them are in every cell."""
    column = table.columns[name]
    starts = column.str.starts_with("0") & (column.str.len_bytes() > 1)
    return any(map(_PADDED.fullmatch, {*column.filter(starts).unique(), *table.glance(name)}))


def _words(name: str) -> str:
    """'customerID' and 'customer_id' both give 'customer id'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

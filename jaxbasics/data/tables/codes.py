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
_FIRST_COMPACT_DATE = 190_001  # January 1900
_ID_SHARE = 0.9  # a column named as an id is one if more than this share of its values differ
_COUNTER_RANGE = 1.1  # times the rows: a row number may have a few gaps
_FEWEST_FOR_NOTES = 30  # fewer rows may look like ids by chance

Values = Float[np.ndarray, " present"]


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(_words(name)))


def kind_of_code(
    table: Table, name: str, values: Values
) -> Literal["an id", "dates", "named", "padded"] | None:
    """What kind of code a column of whole numbers is, or None if it holds amounts.

    The values alone do not tell, since 1, 2, 3 may be a dose. It takes a telling name or form:

    - "an id" names or numbers the rows;
    - "dates" are like 20240331;
    - "named" has an id's name, but its values repeat, as a shop's would;
    - "padded" has leading zeros, as postcodes do.
    """
    dtype = table.columns[name].dtype
    # The first hundred values rule out most columns of fractions at little cost.
    if len(values) < 2 or _has_fractions(values[:100]) or _has_fractions(values):
        return None
    if values[0] >= _FIRST_COMPACT_DATE and are_compact_dates(np.unique(values)):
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
            if distinct > _ID_SHARE * rows:
                return "an id"
            return "named" if distinct > 2 else None
        if distinct == rows and (name in table.unnamed or np.ptp(values) < _COUNTER_RANGE * rows):
            return "an id"
    return "padded" if dtype == pl.String and _has_leading_zeros(table, name) else None


def note_possible_codes(table: Table, name: str, values: Values) -> None:
    """Add a note about numbers that look like codes, but are still read as amounts."""
    written = set(table.glance(name))
    if len(written) <= MOST_CODES and (pair := look_alikes(written)):
        remedy = table.wording.make_categorical
        table.note(
            f"In column {name!r}, {listing(pair)} count as one number. If they are codes, {remedy}."
        )
    is_float = table.columns[name].dtype.is_float()
    if len(values) < _FEWEST_FOR_NOTES or (values[:100] % 1).any() or is_float:
        return
    if values[0] in (0, 1) and not table.typed and (np.diff(values) == 1).all():
        table.note(f"Column {name!r} counts the rows. If it is an id, leave it out.")
    elif values.min() >= 10**6 and not (values % 1).any():
        digits = np.bincount(np.log10(values).astype(int) + 1)
        have_one_length = digits.max() > 0.9 * len(values)
        if have_one_length and len(np.unique(values)) > 0.98 * len(values):
            table.note(
                f"Column {name!r} has another {digits.argmax()}-digit number in nearly every row, "
                "and counts as an amount. If it is an id, leave it out."
            )


def look_alikes(written: set[str]) -> list[str]:
    """Two cells such as 1.1 and 1.10, which are one number but may be two versions or sections."""
    for cell in sorted(cell for cell in written if cell.endswith("0") and "." in cell):
        short = cell.rstrip("0")
        if re.fullmatch(r"[0-9]+\.[0-9]+", cell) and short in written and short[-1] != ".":
            return [short, cell]
    return []


def _has_fractions(values: Values) -> bool:
    return bool((values != values.round()).any())


def _has_leading_zeros(table: Table, name: str) -> bool:
    """Zeros may be rare, as among postcodes, but quotes or spaces before them are in every cell."""
    column = table.columns[name]
    starts = column.str.starts_with("0") & (column.str.len_bytes() > 1)
    return any(map(_PADDED.fullmatch, {*column.filter(starts).unique(), *table.glance(name)}))


def _words(name: str) -> str:
    """'customerID' and 'customer_id' both give 'customer id'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))

"""The range of a column in training, and later values that lie far outside it."""

from __future__ import annotations

import numpy as np
from jaxtyping import Float

from jaxbasics.data.tables.column import Column
from jaxbasics.data.tables.table import Table, count

# How many times the range's own width a value must lie beyond it. New rows from a long tail
# seldom get so far, while a change of unit, such as months for years, does.
FAR_WIDTHS = 3
# A positive amount has less room below its range, so metres for centimetres show by their ratio.
FAR_RATIO = 10

Values = Float[np.ndarray, " rows"]


def extent_of(values: Values) -> tuple[float, float] | None:
    """None for a column that is constant or empty, which gives no width to measure by."""
    low = float(np.fmin.reduce(values, initial=np.inf))
    high = float(np.fmax.reduce(values, initial=-np.inf))
    return (low, high) if low < high else None


def note_far_values(table: Table, name: str, column: Column, values: Values) -> None:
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
        f"{table.quote(name, far[0])}, far outside its training range ({known}). "
        f"The model extrapolates for {count(len(far), 'such row')}: check the values and the unit."
    )

"""The ways in which people write that a value is missing."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.table import Table, listing

# In lower case. Saved models rely on these lists: a marker added here can change predictions.
MARKERS = ("", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "\\n")
# Among numbers these mean nothing else, but among categories "None" or "-" may be one.
NUMBER_MARKERS = (
    *("none", "nil", "missing", "-", "--", "---", "–", "—", ".", "..", "-nan"),
    *("#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)

# A sentinel is a number that people type for a missing one: 99, -9, -999, -200 and the like.
_SENTINEL = re.compile(r"-?9{2,}|-9|-[1-9]00+")
_FEWEST_SENTINELS = 3
_FEWEST_OTHER_VALUES = 5  # with fewer, there is no range to be far from


def as_markers(missing: Iterable[object] | str) -> tuple[str, ...]:
    return tuple(
        str(marker).strip() for marker in ([missing] if isinstance(missing, str) else missing)
    )


def is_missing_number(cells: pl.Series, missing: Sequence[str]) -> pl.Series:
    markers = [*MARKERS, *NUMBER_MARKERS, *(marker.lower() for marker in missing)]
    return cells.str.to_lowercase().is_in(markers)


def marker_values(missing: Sequence[str]) -> list[float]:
    """The markers that are numbers, so that -200 also matches -200.0 and -200,0."""
    values = []
    for marker in missing:
        with contextlib.suppress(ValueError):
            values.append(float(marker.replace(",", ".")))
    return values


def missing_levels(
    levels: Sequence[str], missing: Sequence[str], *, usual: bool = True
) -> set[str]:
    """Those of a text column's distinct values that mark a missing one."""
    declared = {marker.lower() for marker in missing}
    found = {level for level in levels if usual and level.lower() in MARKERS}
    others = [level for level in levels if level not in found]
    if len(others) > 1 and all(re.fullmatch("[A-Z]{2}", level) for level in others):
        found.discard("NA")  # among such codes it is North America or Namibia
    return found | {level for level in levels if level.lower() in declared}


def find_sentinel(values: Float[np.ndarray, " rows"]) -> int | None:
    """A value such as -999 that recurs far from the others, and so may mark a missing one."""
    least = np.fmin.reduce(values, initial=np.inf)
    greatest = np.fmax.reduce(values, initial=-np.inf)
    for extreme in (least, greatest):
        if not _SENTINEL.fullmatch(f"{extreme:.15g}"):
            continue
        rest = np.unique(values[~np.isnan(values) & (values != extreme)])
        if len(rest) < _FEWEST_OTHER_VALUES or np.sum(values == extreme) < _FEWEST_SENTINELS:
            continue
        is_far = np.abs(rest - extreme).min() > rest[-1] - rest[0]
        is_only_negative = extreme < 0 <= rest[0]
        if is_far or is_only_negative:
            return int(extreme)
    return None


def sentinel_note(table: Table, value: int, names: list[str]) -> str:
    remedy = table.wording.mark_missing.format(value)
    return (
        f"{value} recurs far from the other values of {listing(names)}. "
        f"If it marks a missing value, {remedy}."
    )

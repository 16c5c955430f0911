"""A linear model as an analyst reads it: a unit of each number, each level against a reference."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.data.spans import BLANK, BLANK_LEVEL, Span, spans
from jaxbasics.data.tables.table import count
from jaxbasics.features.pipeline import steps_of
from jaxbasics.results.coefficients import feature_names, prefixed
from jaxbasics.results.slopes import slopes
from jaxbasics.storage.learned import Learned

Errors = Float[np.ndarray, "outputs features"]


class Contrasts(NamedTuple):
    names: list[str]
    reference: list[str | None]  # None for a number
    difference: Float[np.ndarray, " terms"]
    standard_error: Float[np.ndarray, " terms"]


def contrasts(fitted: Learned, error: Errors, tested: bool) -> Contrasts | None:
    """None if a step mixes or bends the columns, so that none has one slope."""
    if (slope := slopes(fitted)) is None:
        return None
    difference = np.atleast_2d(fitted.coef)[:, : len(slope)] * slope
    reference: list[str | None] = [None] * len(slope)
    kept = ~np.isnan(slope)
    last: Any = steps_of(fitted.model)[-1]
    for (_, _, features, levels, _), _, level in _columns(fitted, error):
        if not (levels and last.intercept):
            continue
        reference[features] = [BLANK if level == BLANK_LEVEL else levels[level]] * len(levels)
        if level != BLANK_LEVEL:
            difference[:, features] -= difference[:, [features.start + level]]
            kept[features.start + level] = False
            error = error.copy()
            error[:, features] = np.nan  # a dummy's own error is not that of its difference
    if "contrast_error" in fitted.facts and tested:
        error = np.atleast_2d(fitted.facts["contrast_error"])[:, 1:]
    names = [name for name, keep in zip(feature_names(fitted)[0], kept, strict=True) if keep]
    return Contrasts(
        prefixed(fitted, names),
        [level for level, keep in zip(reference, kept, strict=True) if keep] * len(difference),
        difference[:, kept].ravel(),
        (error[:, : len(slope)] * slope)[:, kept].ravel(),
    )


def blank_notes(fitted: Learned, error: Errors) -> list[str]:
    """What became of the cells that had no value."""
    blanks = [(span, rows) for span, rows, _ in _columns(fitted, error) if rows]
    references = {span.name for span, _, level in _columns(fitted, error) if level == BLANK_LEVEL}
    counted, notes = "blank_rows" in fitted.facts, []

    def named(kind: str, is_reference: bool = False) -> str:
        each = [
            (span.name, rows)
            for span, rows in blanks
            if span.kind == kind and (span.name in references) == is_reference
        ]
        return ", ".join(name + f" ({count(rows, 'row')})" * counted for name, rows in each)

    if fitted.model._traits.fills_missing and (named("number") or not counted):
        where = f"Missing values of {named('number')}" if counted else "Any missing values"
        notes.append(
            f"{where} were imputed with the training mean."
            + " The standard errors treat them as observed, and so may be too small."
            * bool(np.isfinite(error).any())
        )
    if named("category"):
        notes.append(f"The blank cells of {named('category')} are compared with no level.")
    if against_blanks := named("category", is_reference=True):
        notes.append(
            f"The reference level of {against_blanks} is the blank cell: each "
            "level is compared with the rows that have none. Fill or drop those rows to compare "
            "the levels with each other."
        )
    return notes


def _columns(fitted: Learned, error: Errors) -> list[tuple[Span, int, int]]:
    """Each column with its blank rows, and the place of its reference level."""
    blanks = _blanks(fitted, error)
    if "reference_level" in fitted.facts:
        levels = fitted.facts["reference_level"].tolist()
    else:  # a sparse table's fit, or a file that chose none
        levels = [BLANK_LEVEL if span.levels and rows else span.first for span, rows in blanks]
    return [(span, rows, level) for (span, rows), level in zip(blanks, levels, strict=True)]


def _blanks(fitted: Learned, error: Errors) -> list[tuple[Span, int]]:
    """Each column with its blank rows."""
    columns = spans(fitted.schema, fitted.input_shape[0])
    if "blank_rows" in fitted.facts:
        return list(zip(columns, fitted.facts["blank_rows"].tolist(), strict=True))
    # Where none were counted, a full set of dummies that has standard errors shows some.
    last: Any = steps_of(fitted.model)[-1]
    telling = last.intercept and error.shape[1] == fitted.input_shape[0]
    return [
        (span, int(telling and bool(span.levels) and np.isfinite(error[:, span.features]).all()))
        for span in columns
    ]

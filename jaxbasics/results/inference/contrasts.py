"""A linear model as an analyst reads it: a unit of each number, each level against a reference."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxbasics.core.estimator import Status
from jaxbasics.data.spans import BLANK, BLANK_LEVEL, Span, spans
from jaxbasics.data.tables.table import count
from jaxbasics.features.pipeline import steps_of
from jaxbasics.results.inference.coefficients import feature_names, prefixed
from jaxbasics.results.inference.slopes import slopes
from jaxbasics.results.inference.uncertainty import Uncertainty, terms_of
from jaxbasics.storage.learned import Learned

Errors = Float[np.ndarray, "outputs features"]

NO_FEATURE = -1


class Contrasts(NamedTuple):
    names: list[str]
    reference: list[str | None]  # None for a number
    difference: Float[np.ndarray, " terms"]
    standard_error: Float[np.ndarray, " terms"]
    freedom: float  # of Student's t


def contrasts(fitted: Learned, uncertainty: Uncertainty) -> Contrasts | None:
    """The effect of a unit of each number, and of each level against its reference, with errors.

    It is None if a step mixes the columns or gives them curves, so that none has a single slope.
    """
    slope = slopes(fitted)
    if slope is None:
        return None
    last: Any = steps_of(fitted.model)[-1]
    reference: list[str | None] = [None] * len(slope)
    against = np.full(len(slope), NO_FEATURE)  # the dummy that each feature is compared with
    columns = _columns(fitted, uncertainty.standard_error[:, 1:])
    for span, _, level in columns:
        features, levels = span.features, span.levels
        if levels and last.intercept:
            reference[features] = [BLANK if level == BLANK_LEVEL else levels[level]] * len(levels)
            against[features] = NO_FEATURE if level == BLANK_LEVEL else features.start + level
    kept = np.flatnonzero(~np.isnan(slope) & (against != np.arange(len(slope))))

    theta = terms_of(fitted)
    combinations = _combinations(slope, against, theta.shape[1])[kept]
    is_tested = not uncertainty.objection or _only_blanks_are_separated(fitted)
    freedom = uncertainty.freedom
    if is_tested and uncertainty.covariances:
        error = np.array([each.errors(combinations) for each in uncertainty.covariances])
    elif is_tested and _has_saved_errors(fitted):
        error = np.atleast_2d(fitted.facts["contrast_error"])[:, 1 + kept] * slope[kept]
        if uncertainty.objection and np.isfinite(freedom):
            freedom = float(fitted.facts["contrast_freedom"])
    else:  # a dummy's own error is not that of its difference
        error = uncertainty.standard_error[:, 1 + kept] * slope[kept]
        error[:, against[kept] != NO_FEATURE] = np.nan
    names = feature_names(fitted)[0]
    return Contrasts(
        names=prefixed(fitted, [names[j] for j in kept]),
        reference=[reference[j] for j in kept] * len(theta),
        difference=(theta @ combinations.T).ravel(),
        standard_error=error.ravel(),
        freedom=freedom,
    )


def _has_saved_errors(fitted: Learned) -> bool:
    """Whether an earlier release saved the differences' errors, and they are right.

    It fitted an exposure as the weight exposure^(2 − power), and took that for a count of rows in
    the dispersion that scales these errors.
    """
    if "contrast_error" not in fitted.facts:
        return False
    last: Any = steps_of(fitted.model)[-1]
    if "exposure" not in fitted.offset_kinds or not last._loss.has_dispersion:
        return True
    return bool(last._loss.variance_power == 2)


def _combinations(slope: np.ndarray, against: np.ndarray, terms: int) -> sparse.csr_array:
    """A row for each feature: a unit of it, less one of its reference. Term 0 is the intercept."""
    every, compared = np.arange(len(slope)), np.flatnonzero(against != NO_FEATURE)
    values = np.r_[slope, -slope[against[compared]]]
    cells = np.r_[every, compared], 1 + np.r_[every, against[compared]]
    return sparse.csr_array((values, cells), (len(slope), terms))


def _only_blanks_are_separated(fitted: Learned) -> bool:
    """The likelihood then has no maximum, but the levels' differences still have errors."""
    was_checked = {"only_blanks_separated", "contrast_freedom"} & fitted.facts.keys()
    return bool(was_checked and fitted.info.status == Status.DEGENERATE)


def blank_notes(fitted: Learned, error: Errors) -> list[str]:
    """What became of the cells that had no value."""
    blanks = [(span, rows) for span, rows, _ in _columns(fitted, error) if rows]
    references = {span.name for span, _, level in _columns(fitted, error) if level == BLANK_LEVEL}
    counted = "blank_rows" in fitted.facts
    notes = []

    def named(kind: str, is_reference: bool = False) -> str:
        each = [
            (span.name, rows)
            for span, rows in blanks
            if span.kind == kind and (span.name in references) == is_reference
        ]
        if not counted:
            return ", ".join(name for name, _ in each)
        return ", ".join(f"{name} ({count(rows, 'row')})" for name, rows in each)

    if fitted.model._traits.fills_missing and (named("number") or not counted):
        where = f"Missing values of {named('number')}" if counted else "Any missing values"
        note = f"{where} were imputed with the training mean."
        if np.isfinite(error).any():
            note += " The standard errors treat them as observed, and so may be too small."
        notes.append(note)
    if named("category"):
        last: Any = steps_of(fitted.model)[-1]
        fate = "get a mean of their own" if last.intercept else "get no level's coefficient"
        notes.append(f"The rows that are blank in {named('category')} {fate}.")
    if against_blanks := named("category", is_reference=True):
        notes.append(
            f"The reference level of {against_blanks} is the blank cell: each "
            "level is compared with the rows that have none. Fill or drop those rows to compare "
            "the levels with each other."
        )
    return notes


def _columns(fitted: Learned, error: Errors) -> list[tuple[Span, int, int]]:
    """Each column with its blank rows, and the place of its reference level."""
    blanks = blank_rows(fitted, error)
    if "reference_level" in fitted.facts:
        levels = fitted.facts["reference_level"].tolist()
    else:  # a sparse table's fit, or a file that chose none
        levels = [BLANK_LEVEL if span.levels and rows else span.first for span, rows in blanks]
    return [(span, rows, level) for (span, rows), level in zip(blanks, levels, strict=True)]


def blank_rows(fitted: Learned, error: Errors) -> list[tuple[Span, int]]:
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

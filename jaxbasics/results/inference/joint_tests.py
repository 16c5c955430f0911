"""Wald's test that a whole column has no effect, for each that became several features.

The test is about the column's values, and not about whether it has one. Blank rows get a mean of
their own, either from a feature that marks them or by being 0 in all of a category's dummies. So a
mark is never tested, and dummies are tested only for whether they differ from each other.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from jaxbasics.data.spans import Span, named_factors
from jaxbasics.data.tables.table import listing
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import fitted_steps
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.results.inference.coefficients import prefixed
from jaxbasics.results.inference.contrasts import blank_rows
from jaxbasics.results.inference.slopes import slopes
from jaxbasics.results.inference.uncertainty import Uncertainty, terms_of
from jaxbasics.storage.learned import Learned

Positions = Int[np.ndarray, " positions"]


class JointTest(NamedTuple):
    column: str
    terms: int  # the independent combinations of coefficients that are tested
    wald: float
    p: float


class _Hypothesis(NamedTuple):
    """That these combinations of the coefficients of these features are all zero."""

    column: Span
    features: Positions  # among the last step's
    combinations: Float[np.ndarray, "combinations positions"]


def joint_tests(fitted: Learned, uncertainty: Uncertainty) -> tuple[list[JointTest], list[str]]:
    """The tests, and notes on what they do with blank rows.

    `p` compares wald / terms with the F distribution, or wald with χ² if no variance is free.
    """
    if uncertainty.objection or not uncertainty.covariances:
        return [], []
    hypotheses, notes = _hypotheses(fitted, uncertainty)
    names = iter(prefixed(fitted, [each.column.name for each in hypotheses]))
    tests = []
    for theta, covariance in zip(terms_of(fitted), uncertainty.covariances, strict=True):
        for (column, features, combinations), name in zip(hypotheses, names, strict=False):
            estimates = combinations @ theta[1 + features]
            of_estimates = covariance._replace(axes=combinations @ covariance.axes[1 + features])
            wald, terms = of_estimates.wald(estimates, np.arange(len(estimates)))
            if terms > 1 or (terms == 1 and column.levels):
                tests.append(JointTest(name, terms, wald, _p(wald, terms, uncertainty.freedom)))
    return tests, notes


def _hypotheses(fitted: Learned, uncertainty: Uncertainty) -> tuple[list[_Hypothesis], list[str]]:
    """What to test for each column that has several features, and the notes."""
    sources = _sources(fitted)
    if sources is None:
        return [], []
    slope = slopes(fitted)
    if slope is None:
        slope = np.full(len(sources), np.nan)
    marked = {each.name for each in fitted.schema.columns if each.blank} if fitted.schema else set()
    dummies = _dummies(fitted, marked)

    hypotheses = []
    without_blanks = []
    untested = []
    for column, blanks in blank_rows(fitted, uncertainty.standard_error[:, 1:]):
        features = np.flatnonzero(sources[_inputs(column, marked)].any(0))
        if len(features) == 1:  # the summary's own line tests it
            continue
        sets = dummies.get(column.name, [])
        straight = [levels for levels in sets if np.isfinite(slope[levels]).all()]
        if column.name in marked or (blanks and sets and len(straight) == len(sets)):
            without_blanks.append(column.name)
        elif blanks and sets:  # products of the dummies also set the blank rows apart
            untested.append(column.name)
            continue
        hypotheses.append(_Hypothesis(column, features, _combinations(features, straight, slope)))
    return hypotheses, _notes(without_blanks, untested)


def _inputs(column: Span, marked: set[str]) -> Positions:
    """A column's encoded features, less any mark for blanks."""
    inputs = np.arange(column.features.start, column.features.stop)
    return inputs[:-1] if column.name in marked else inputs


def _dummies(fitted: Learned, marked: set[str]) -> dict[str, list[Positions]]:
    """Each column's sets of several dummies: a category's levels, or a date's days and hours."""
    sets: dict[str, list[Positions]] = {}
    for _, column, factor, part in named_factors(fitted.schema, fitted.input_shape[0]):
        if len(column.levels) > 1:
            sets[column.name] = [_inputs(column, marked)]
        elif part in ("weekday", "hour"):
            sets.setdefault(column.name, []).append(np.arange(factor.start, factor.stop))
    return sets


def _combinations(
    features: Positions, sets: list[Positions], slope: Float[np.ndarray, " inputs"]
) -> Float[np.ndarray, "combinations positions"]:
    """Each feature alone, except that a set of dummies gives each one's effect less the first's."""
    combinations = np.eye(len(features))
    is_kept = np.ones(len(features), bool)
    for levels in sets:
        first, *others = np.searchsorted(features, levels)
        combinations[others, others] = slope[levels[1:]]
        combinations[others, first] = -slope[levels[0]]
        is_kept[first] = False
    return combinations[is_kept]


def _notes(without_blanks: list[str], untested: list[str]) -> list[str]:
    notes = []
    if without_blanks:
        notes.append(
            f"Blank rows are left out of the joint test of {listing(without_blanks, 10)}, which "
            "compares only the values that are filled in."
        )
    if untested:
        notes.append(
            f"There is no joint test of {listing(untested, 10)}, since products mix the effect of "
            "the levels with that of the blank rows. Fill or drop those rows."
        )
    return notes


def _p(wald: float, terms: int, freedom: float) -> float:
    if np.isinf(freedom):
        return float(special.chdtrc(terms, wald))
    return float(special.fdtrc(terms, freedom, wald / terms))


def _sources(fitted: Learned) -> Bool[np.ndarray, "inputs features"] | None:
    """Which inputs each of the last step's features is made from. None if a step mixes them all."""
    sources = np.eye(fitted.input_shape[0], dtype=bool)
    for step, params in fitted_steps(fitted.model, fitted.params)[:-1]:
        width = sources.shape[1]
        if isinstance(step, SplineFeatures):
            sources = sources[:, step._sources(width)]
        elif isinstance(step, PolynomialFeatures):
            sources = np.column_stack([sources[:, term].any(1) for term in step._terms(width)])
        elif isinstance(step, Interactions):
            pairs = itertools.combinations(params.column, 2)
            sources = np.column_stack([sources, *(sources[:, pair].any(1) for pair in pairs)])
        elif not isinstance(step, Scaler | Imputer):
            return None
    return sources

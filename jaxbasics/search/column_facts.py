"""What a summary must know of the training rows to speak of the user's own columns."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxbasics.core.estimator import Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.spans import BLANK_LEVEL, Span, spans
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.learned import Learned

# Blank cells that are rarer than this are never a category's reference level.
FEWEST_BLANKS = 3
LEAST_BLANK_SHARE = 0.05
SAME_LOGIT = 1e-4

Refit = Callable[[Dataset], Learned]


def with_column_facts(fitted: Learned, dataset: Dataset, fit: Refit) -> Learned:
    """Add each column's `blank_rows` and `reference_level`, and the errors of the contrasts."""
    x, facts = dataset.x, dict(fitted.facts)
    has_blanks = dataset.schema is not None or fitted.model._traits.fills_missing
    last = steps_of(fitted.model)[-1]
    if not (isinstance(last, Linear) and has_blanks and isinstance(x, np.ndarray) and x.ndim == 2):
        return fitted
    columns, counted = spans(dataset.schema, x.shape[1]), dataset.weight > 0
    absent = np.isnan(x).sum(0, where=counted[:, None])
    blank_rows = [
        np.sum(_is_blank(x, column) & counted) if column.levels else absent[column.features][0]
        for column in columns
    ]
    fewest = max(FEWEST_BLANKS, LEAST_BLANK_SHARE * counted.sum())
    references = [
        BLANK_LEVEL if column.levels and rows >= fewest and not column.first else column.first
        for column, rows in zip(columns, blank_rows, strict=True)
    ]
    facts |= {"blank_rows": np.array(blank_rows), "reference_level": np.array(references)}

    pairs = zip(columns, references, strict=True)
    compared = [column for column, level in pairs if column.levels and level != BLANK_LEVEL]
    has_errors = facts.get("degrees_of_freedom", 0) > 0
    if compared and has_errors and last.intercept and _keeps_dummies(fitted):
        facts |= _contrast_errors(fitted, dataset, compared, fit)
    return dataclasses.replace(fitted, facts=facts)


def _contrast_errors(
    fitted: Learned, dataset: Dataset, categories: list[Span], fit: Refit
) -> dict[str, np.ndarray]:
    """The standard errors of each level's difference from its reference.

    They are those of the same model, fitted with the reference's dummy marking the blank rows in
    its place. A few blank rows are often separated, which leaves that model no optimum. They then
    have no say in the other coefficients, so they are left out.
    """
    x, is_blank = np.array(dataset.x), np.zeros(len(dataset.x), bool)
    references = [column.features.start + column.first for column in categories]
    for column, reference in zip(categories, references, strict=True):
        x[:, reference] = _is_blank(dataset.x, column)
        is_blank |= x[:, reference] > 0
    reduced = dataclasses.replace(dataset, x=x, schema=None)

    is_separated = fitted.info.status == Status.DEGENERATE and 0 < is_blank.mean() < 1
    if is_separated:
        weight = dataset.training_weight() * ~is_blank
        reduced = dataclasses.replace(reduced, weight=weight, class_weight=None)
    elif fitted.info.status != Status.CONVERGED:
        return {}
    refit = fit(reduced)

    if _factors(refit) != _factors(fitted):  # it is another model
        return {}
    if is_separated and not _agree(fitted, refit, dataset, reduced):
        return {}
    return {
        "contrast_error": refit.facts["standard_error"],
        "contrast_freedom": refit.facts["degrees_of_freedom"],
    }


def _agree(fitted: Learned, refit: Learned, dataset: Dataset, reduced: Dataset) -> bool:
    """Whether the refit has converged to the same logits, on the rows that it kept."""
    if refit.info.status != Status.CONVERGED:
        return False
    kept = reduced.weight > 0
    with precision_scope(np.dtype(np.float64)):
        ours = np.asarray(fitted.model.apply(fitted.params, dataset.x[kept]))
        theirs = np.asarray(refit.model.apply(refit.params, reduced.x[kept]))
    return bool(np.allclose(ours, theirs, rtol=0, atol=SAME_LOGIT))


def _is_blank(x: np.ndarray, category: Span) -> np.ndarray:
    return np.count_nonzero(x[:, category.features], axis=1) == 0


def _keeps_dummies(fitted: Learned) -> bool:
    """Whether every step leaves each dummy in its place, as a feature of its own."""
    steps = steps_of(fitted.model)[:-1]
    return all(isinstance(step, Imputer | Scaler | SplineFeatures | Interactions) for step in steps)


def _factors(fitted: Learned) -> list[list[int]]:
    """The features that each `Interactions` step chose to multiply."""
    steps = fitted_steps(fitted.model, fitted.params)
    return [params.column.tolist() for step, params in steps if isinstance(step, Interactions)]

"""What a summary must know of the training rows to speak of the user's own columns."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxbasics.core.estimator import Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.spans import BLANK_LEVEL, Span, spans
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.learned import Learned

# Blank cells that are rarer than this are never a category's reference level.
FEWEST_BLANKS = 3
LEAST_BLANK_SHARE = 0.05
SAME_LOGIT = 1e-4

Refit = Callable[[Dataset], Learned]


def with_column_facts(fitted: Learned, dataset: Dataset, fit: Refit) -> Learned:
    """Add each column's `blank_rows` and `reference_level`, and maybe `only_blanks_separated`."""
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
    is_separated = fitted.info.status == Status.DEGENERATE and "covariance_axes" in facts
    if is_separated and last.intercept and _blanks_alone_separate(fitted, dataset, compared, fit):
        facts["only_blanks_separated"] = np.array(True)
    return dataclasses.replace(fitted, facts=facts)


def _blanks_alone_separate(
    fitted: Learned, dataset: Dataset, categories: list[Span], fit: Refit
) -> bool:
    """Whether a fit without these categories' blank rows converges, and to the same logits.

    A few blank rows are often separated, which leaves the model no optimum. But they then have no
    say in the differences between the levels, so those keep their standard errors.
    """
    weight = dataset.weight.copy()
    for category in categories:
        weight[_is_blank(dataset.x, category)] = 0
    if not 0 < np.count_nonzero(weight) < np.count_nonzero(dataset.weight):
        return False
    refit = fit(dataclasses.replace(dataset, weight=weight))
    if refit.info.status != Status.CONVERGED:
        return False
    x = dataset.x[weight > 0]
    with precision_scope(np.dtype(np.float64)):
        ours = np.asarray(fitted.model.apply(fitted.params, x))
        theirs = np.asarray(refit.model.apply(refit.params, x))
    return bool(np.allclose(ours, theirs, rtol=0, atol=SAME_LOGIT))


def _is_blank(x: np.ndarray, category: Span) -> np.ndarray:
    return np.count_nonzero(x[:, category.features], axis=1) == 0

"""What a summary must know of the training rows to speak of the user's own columns."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxbasics.core.estimator import Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.spans import spans
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.storage.learned import Learned


def with_column_facts(
    fitted: Learned, dataset: Dataset, fit: Callable[[Dataset], Learned]
) -> Learned:
    """Add `blank_rows`, a count for each column, and for a full set of dummies `contrast_error`.

    Dummies that add up to one have no standard errors, but their differences do: those of the
    same model, `fit` without each category's first level.
    """
    x, facts = dataset.x, dict(fitted.facts)
    has_blanks = dataset.schema is not None or fitted.model._traits.fills_missing
    last = steps_of(fitted.model)[-1]
    if not (isinstance(last, Linear) and has_blanks and isinstance(x, np.ndarray) and x.ndim == 2):
        return fitted
    columns, counted = spans(dataset.schema, x.shape[1]), dataset.weight > 0
    absent = np.isnan(x).sum(0, where=counted[:, None])
    facts["blank_rows"] = np.array(
        [
            np.sum(~x[:, c.features].any(1) & counted) if c.levels else absent[c.features][0]
            for c in columns
        ]
    )
    pairs = zip(columns, facts["blank_rows"], strict=True)
    first = [column.features.start for column, blank in pairs if column.levels and not blank]
    tested = facts.get("degrees_of_freedom", 0) > 0 and fitted.info.status == Status.CONVERGED
    if first and tested and last.intercept and _keeps_dummies(fitted):
        reduced = np.array(x)
        reduced[:, first] = 0
        refit = fit(dataclasses.replace(dataset, x=reduced, schema=None))
        if _factors(refit) == _factors(fitted):  # or it is another model
            facts["contrast_error"] = refit.facts["standard_error"]
    return dataclasses.replace(fitted, facts=facts)


def _keeps_dummies(fitted: Learned) -> bool:
    """Whether every step leaves each dummy in its place, as a feature of its own."""
    steps = steps_of(fitted.model)[:-1]
    return all(isinstance(step, Imputer | Scaler | SplineFeatures | Interactions) for step in steps)


def _factors(fitted: Learned) -> list[list[int]]:
    """The features that each `Interactions` step chose to multiply."""
    steps = fitted_steps(fitted.model, fitted.params)
    return [params.column.tolist() for step, params in steps if isinstance(step, Interactions)]

"""Which of the user's features reach a linear model as straight lines, and at what scale."""

import numpy as np
from jaxtyping import Float

from jaxbasics.data.spans import spans
from jaxbasics.data.tables.table import listing
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import fitted_steps
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.selection import chosen_columns
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.storage.learned import Learned


def slopes(fitted: Learned) -> Float[np.ndarray, " features"] | None:
    """How far one unit of each feature moves the last step's input in the same position.

    It is NaN for a column that has a curve or is in a product. None if no column has one slope.
    """
    (width,) = fitted.input_shape
    slope = np.ones(width)  # the features that a step adds follow the user's, and have none
    for step, params in fitted_steps(fitted.model, fitted.params)[:-1]:
        added = 0
        if isinstance(step, Scaler):
            slope = slope / params.scale
        elif isinstance(step, Imputer):
            slope = slope * params.observed
        elif isinstance(step, SplineFeatures):
            has_curve = params.bends.any((1, 2))
            slope[chosen_columns(step.columns, len(slope))[has_curve]] = np.nan
            basis_size = params.bends.shape[-1]
            added = len(has_curve) * basis_size
        elif isinstance(step, Interactions):
            added = len(params.column) * (len(params.column) - 1) // 2
            if added:
                slope[params.column] = np.nan
        elif not (isinstance(step, PolynomialFeatures) and step.degree == 1):
            return None
        slope = np.append(slope, np.full(added, np.nan))
    slope = slope[:width]
    for span in spans(fitted.schema, width):
        if span.levels and np.isnan(slope[span.features]).any():  # levels are read together
            slope[span.features] = np.nan
    return None if np.isnan(slope).all() else slope


def curve_notes(fitted: Learned) -> list[str]:
    """Which columns the table of slopes leaves out, if it leaves out some."""
    if (slope := slopes(fitted)) is None:
        return []
    columns = spans(fitted.schema, len(slope))
    curved = [span.name for span in columns if np.isnan(slope[span.features]).any()]
    if not curved:
        return []
    return [
        f"A curve or a product leaves no single slope for {listing(curved, 10)}. "
        "Use fitted.effects(X)."
    ]

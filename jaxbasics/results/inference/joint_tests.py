"""Wald's test that a whole column has no effect, for each that became several features."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy import special

from jaxbasics.data.spans import spans
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import fitted_steps
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.results.inference.coefficients import prefixed
from jaxbasics.results.inference.uncertainty import Uncertainty, terms_of
from jaxbasics.storage.learned import Learned


class JointTest(NamedTuple):
    column: str
    terms: int  # the independent coefficients that the model would lose with the column
    wald: float
    p: float


def joint_tests(fitted: Learned, uncertainty: Uncertainty) -> list[JointTest]:
    """`p` compares wald / terms with the F distribution, or wald with χ² if no variance is free."""
    sources = _sources(fitted)
    if uncertainty.objection or sources is None:
        return []
    columns = spans(fitted.schema, fitted.input_shape[0])
    names = iter(prefixed(fitted, [column.name for column in columns]))
    tests = []
    for theta, covariance in zip(terms_of(fitted), uncertainty.covariances, strict=False):
        for column, name in zip(columns, names, strict=False):
            chosen = 1 + np.flatnonzero(sources[column.features].any(0))
            if len(chosen) == 1:  # the summary's own line tests it
                continue
            wald, terms = covariance.wald(theta, chosen)
            if terms > 1 or (terms == 1 and column.levels):
                tests.append(JointTest(name, terms, wald, _p(wald, terms, uncertainty.freedom)))
    return tests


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

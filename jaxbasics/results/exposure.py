"""A model of a rate, such as claims per year insured.

With a log link and a variance of mean^p, the offset log(exposure) gives the same deviance as the
target y / exposure with the weight exposure^(2 - p). So the solvers need know no offset.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.families import GammaRegression, PoissonRegression, TweedieRegression
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.storage.learned import Learned

Values = Float[np.ndarray, " rows"]


def variance_power(model: Estimator) -> float | None:
    """None for a model without a log link."""
    last = steps_of(model)[-1]
    if isinstance(last, TweedieRegression):
        return float(last.power)
    return (
        1
        if isinstance(last, PoissonRegression)
        else 2
        if isinstance(last, GammaRegression)
        else None
    )


def frame_exposures(fitted: Learned, X: Any, *, zero: bool = False) -> Values | None:
    """None unless the model is of a rate and X is a frame. An encoded array has no exposures."""
    if fitted.schema is None or fitted.schema.exposure is None or not tables.is_frame(X):
        return None
    return fitted.schema.exposures(tables.from_frame(X), zero=zero)


def quantity(target: str, schema: tables.Schema | None) -> str:
    """What the model's output is."""
    return f"{target} per {schema.exposure}" if schema and schema.exposure else target


def as_rates(
    model: Estimator, y: Values, weight: Values, exposure: Values
) -> tuple[Values, Values]:
    """The targets and weights on which the model's rates are trained and scored."""
    power = variance_power(model)
    assert power is not None
    return y / exposure, weight * exposure ** (2 - power)


def corrected_facts(fitted: Learned, weight: Values, exposure: Values) -> dict[str, np.ndarray]:
    """A fit takes its weights for counts of rows, but a long exposure is still one observation."""
    if "dispersion" not in fitted.facts:
        return fitted.facts
    factors = as_rates(fitted.model, exposure, np.ones_like(weight), exposure)[1]
    assumed = fitted.facts["degrees_of_freedom"]
    freedom = assumed - weight.sum() + (weight / factors).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = assumed / freedom
        scale = np.sqrt(ratio) if linear_step(fitted.model)._loss.has_dispersion else 1
    return fitted.facts | {
        "degrees_of_freedom": np.asarray(freedom),
        "dispersion": np.asarray(fitted.facts["dispersion"] * ratio),
        "standard_error": fitted.facts["standard_error"] * scale,
    }

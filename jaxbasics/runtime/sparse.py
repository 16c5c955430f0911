"""A fitted linear model's outputs for a SciPy sparse matrix, which stays sparse."""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import fitted_steps


def sparse_outputs(model: Estimator, params: Params, x: Any) -> Float[np.ndarray, "rows ..."]:
    """`scored_output`, with the scalers folded into the coefficients rather than applied to x."""
    *steps, (_, last) = fitted_steps(model, params)
    coef, intercept = (np.asarray(part, float) for part in last)
    for step, learned in reversed(steps):
        if isinstance(step, Imputer):
            coef = coef * learned.observed
        else:
            coef = coef / learned.scale
            intercept = intercept - coef @ learned.offset
    if np.isnan(x.data).any():
        x = x.copy()
        x.data = np.where(np.isnan(x.data), steps[0][1].mean[x.indices], x.data)
    logits = x @ coef.T + intercept
    return np.exp(logits) if model._traits.log_link else logits

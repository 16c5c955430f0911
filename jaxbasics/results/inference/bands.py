"""Confidence bands for a linear model's effects, by the delta method.

An effect is a mean of predictions, Σ share · mean(features · theta). To first order it is a
combination of the coefficients, by its gradient, and so has a standard error. The band is made on
the scale of the link and mapped back, which keeps a probability within 0 and 1, and a mean above 0.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Array, Float
from scipy import sparse, special

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.results.inference.uncertainty import Uncertainty, terms_of
from jaxbasics.results.prediction.outputs import run
from jaxbasics.storage.learned import Learned

LEVEL = 0.95
# For each link: itself, its inverse, and the slope of the inverse as a function of the mean.
LINKS: dict[str, tuple[Any, Any, Any]] = {
    "identity": (np.positive, np.positive, np.ones_like),
    "log": (np.log, np.exp, np.positive),
    "logit": (special.logit, special.expit, lambda mean: mean * (1 - mean)),
}

Band = Float[np.ndarray, "2 values outputs"]  # the lower edge, then the upper


def band(
    fitted: Learned,
    uncertainty: Uncertainty,
    variants: Iterable[Any],
    share: Float[np.ndarray, " rows"],
    offset: np.ndarray | None,
) -> Band:
    """`variants` are the rows with each value in turn. An edge is NaN where it is undetermined."""
    last: Any = steps_of(fitted.model)[-1]
    link, inverse, slope = LINKS[last._loss.link]
    theta = terms_of(fitted)
    centres = []
    gradients = []
    added = 0 if offset is None else offset.reshape(len(share), -1)
    with np.errstate(all="ignore"):  # a mean may round to the end of its range
        for x in variants:
            features = _features(fitted, x)
            each_row = inverse(features @ theta[:, 1:].T + theta[:, 0] + added)
            mean = share @ each_row
            # The derivative of link(mean) in each row's logit, by the chain rule.
            by_logit = (share[:, None] * slope(each_row) / slope(mean)).T
            centres.append(link(mean))
            gradients.append(np.c_[by_logit.sum(1) * last.intercept, by_logit @ features])

        by_target = zip(uncertainty.covariances, np.swapaxes(gradients, 0, 1), strict=True)
        error = np.column_stack([covariance.errors(own) for covariance, own in by_target])
        reach = special.stdtrit(uncertainty.freedom, (1 + LEVEL) / 2) * error
        return inverse(np.array([centres - reach, centres + reach]))


def _features(fitted: Learned, x: Any) -> Any:
    """The rows as the last step sees them."""
    if len(steps_of(fitted.model)) == 1:
        return x
    return run(fitted, _before_last_step, x.toarray() if sparse.issparse(x) else x)


def _before_last_step(model: Estimator, params: Params, x: Array) -> Array:
    for step, learned in fitted_steps(model, params)[:-1]:
        x = step.apply(learned, x)
    return x

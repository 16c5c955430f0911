"""Standard errors of maximum-likelihood linear models, from the information at the optimum.

The coefficients' covariance is the inverse of xᵀ · diag(weight · curvature) · x. Forming that
product would square the condition number, so it is only ever held as a triangular factor.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from jaxbasics.engine.design import Design
from jaxbasics.engine.qr import triangle
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

WIDEST = 2048  # sparse table; its rows are factorised as dense ones


def inference_facts(
    design: Design,
    loss: Loss,
    theta: Float[np.ndarray, "target_sets outputs width"],
    penalised: bool,
) -> dict[str, np.ndarray]:
    """What `Fitted.summary` needs. Weights are frequencies.

    `standard_error` is (*targets, 1 + features), the intercept's first, and is NaN for a term that
    the data does not determine. `dispersion` is Pearson's, for a log link.
    """
    layout, (target_sets, outputs, width) = design.layout, theta.shape
    too_wide = width - 1 > layout.rows or (layout.is_sparse and width > WIDEST)
    if not loss.is_likelihood or outputs > 1 or too_wide or design.rotation is not None:
        return {}
    weight = layout.train[0]
    variance = np.full((target_sets, width), np.nan)
    dispersion = np.full(target_sets, np.nan)
    rank = np.nan
    if not penalised and np.isfinite(theta).all():
        blocks = design.host_rows(0, np.arange(layout.rows))
        logits = np.concatenate([theta[:, 0] @ x.T for _, x in blocks], axis=1)
        information, squares = _per_row(loss, logits, layout.y[:, 0])
        each, ranks = zip(*(_invert(design, weight * own) for own in information), strict=True)
        rank = max(ranks)
        dispersion = squares @ weight / (weight.sum() - rank)
        factor = dispersion if loss.has_dispersion else np.ones(target_sets)
        variance = np.array(each) * factor[:, None]

    facts = {"standard_error": np.sqrt(variance)}
    if loss.link == "log":
        facts["dispersion"] = dispersion
    facts = {name: value[0, ...] if target_sets == 1 else value for name, value in facts.items()}
    return facts | {"degrees_of_freedom": np.array(weight.sum() - rank)}


def _per_row(loss: Loss, logits: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expected curvature, and the squared Pearson residual."""
    if loss.link == "identity":
        return np.ones_like(logits[:1]), (y - logits) ** 2
    if loss.link == "logit":
        return expit(logits) * expit(-logits), np.ones_like(logits)
    power = loss.variance_power
    return np.exp((2 - power) * logits), (y - np.exp(logits)) ** 2 * np.exp(-power * logits)


def _invert(design: Design, weight: np.ndarray) -> tuple[Float[np.ndarray, " 1+features"], int]:
    """The inverse information's diagonal, and its rank."""
    eps, width = float(np.finfo(float).eps), design.width
    factor = triangle(design, 0, weight, np.arange(width), np.empty((0, len(weight))))
    if not np.isfinite(factor).all():
        return np.full(width, np.nan), 0
    _, gain, v, shrink = unit_svd(np, factor, rank_noise(eps, len(weight), width))
    terms = np.roll(design.to_params(0, (shrink[:, None] * v).T).T, 1, axis=0)
    determined = terms**2 @ (gain == 0) <= eps * (terms**2).sum(1)
    return np.where(determined, terms**2 @ gain**2, np.nan), int(np.count_nonzero(gain))

"""Standard errors of maximum-likelihood linear models, from the information at the optimum.

The coefficients' covariance is the inverse of xᵀ · diag(weight · curvature) · x. Forming that
product would square the condition number, so it is only ever held as a triangular factor.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from jaxbasics.engine.fold import Fold
from jaxbasics.engine.ridge import triangle_of
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

WIDEST = 2048


def inference_facts(
    fold: Fold, loss: Loss, theta: Float[np.ndarray, "copies outputs width"], penalised: bool
) -> dict[str, np.ndarray]:
    """What `Fitted.summary` needs. Weights are frequencies.

    `standard_error` is (*targets, 1 + features), the intercept's first, and is NaN for a term that
    the data does not determine. `dispersion` is Pearson's, for a log link.
    """
    part, (copies, outputs, width) = fold.train, theta.shape
    too_wide = (
        fold.basis is not None
        or width - 1 > len(part.weight)
        or (part.is_sparse and width > WIDEST)
    )
    if not loss.is_likelihood or outputs > 1 or too_wide:
        return {}
    variance, dispersion, rank = np.full((copies, width), np.nan), np.full(copies, np.nan), np.nan
    if not penalised and np.isfinite(theta).all():
        information, squares = _per_row(
            loss, part.design(np.float64).times(theta[:, 0]), part.y[:, 0]
        )
        each, ranks = zip(*(_invert(fold, part.weight * own) for own in information), strict=True)
        rank = max(ranks)
        dispersion = squares @ part.weight / (part.mass - rank)
        variance = (
            np.array(each) * (dispersion if loss.has_dispersion else np.ones(copies))[:, None]
        )
    facts = {"standard_error": np.sqrt(variance), "dispersion": dispersion}
    facts = {name: value[0, ...] if copies == 1 else value for name, value in facts.items()}
    if loss.link != "log":
        del facts["dispersion"]
    return facts | {"degrees_of_freedom": np.array(part.mass - rank)}


def _per_row(loss: Loss, logits: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expected curvature, and the squared Pearson residual."""
    if loss.link == "identity":
        return np.ones_like(logits[:1]), (y - logits) ** 2
    if loss.link == "logit":
        return expit(logits) * expit(-logits), np.ones_like(logits)
    power = loss.variance_power
    return np.exp((2 - power) * logits), (y - np.exp(logits)) ** 2 * np.exp(-power * logits)


def _invert(fold: Fold, weight: np.ndarray) -> tuple[Float[np.ndarray, " 1+features"], int]:
    """The inverse information's diagonal, and its rank."""
    design, eps = fold.train.design(np.float64), float(np.finfo(float).eps)
    triangle = triangle_of(design, weight, np.arange(design.width), np.empty((0, len(weight))))
    if not np.isfinite(triangle).all():
        return np.full(design.width, np.nan), 0
    _, gain, v, shrink = unit_svd(np, triangle, rank_noise(eps, *design.shape))
    terms = np.roll(fold.to_params((shrink[:, None] * v).T).T, 1, axis=0)
    determined = terms**2 @ (gain == 0) <= eps * (terms**2).sum(1)
    return np.where(determined, terms**2 @ gain**2, np.nan), int(np.count_nonzero(gain))

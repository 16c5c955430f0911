"""Standard errors of maximum-likelihood linear models, from the information at the optimum.

The classical covariance is the inverse of xᵀ · diag(weight · curvature) · x. Forming that product
would square the condition number, so it is only ever held in factors; see `covariance.py`.
The robust one is in `sandwich.py`.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.data.sampling import Sampling
from jaxbasics.engine.covariance import Covariance
from jaxbasics.engine.design import Design
from jaxbasics.engine.likelihood import aic, measure_likelihood
from jaxbasics.engine.qr import triangle
from jaxbasics.engine.sandwich import sandwich
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

WIDEST = 2048  # sparse table; its rows are factorised as dense ones
FEW_COEFFICIENTS = 256  # up to here a sandwich costs little, and is made even if not asked for
MOST_KEPT_CELLS = 2**23  # in all the targets' matrices of one kind, which a model file then holds

Facts = dict[str, np.ndarray]


class Inverse(NamedTuple):
    """An information matrix's inverse, basis · basisᵀ, and the same in the model's own terms."""

    basis: Float[np.ndarray, "width width"]
    covariance: Covariance


def inference_facts(
    design: Design,
    loss: Loss,
    theta: Float[np.ndarray, "target_sets outputs width"],
    penalised: bool,
    sampling: Sampling,
) -> Facts:
    """What `Fitted.summary` needs. Each fact about a target has a first axis only for several.

    `standard_error` is (*targets, 1 + features), the intercept's first, and is NaN for a term that
    the data does not determine. It is of the kind that `sampling` asks for. `dispersion` is
    Pearson's, for a log link. The facts named `covariance_...` are the parts of a `Covariance`.
    """
    layout = design.layout
    target_sets, outputs, width = theta.shape
    too_wide = width - 1 > layout.rows or (layout.is_sparse and width > WIDEST)
    if not loss.is_likelihood or outputs > 1 or too_wide or design.rotation is not None:
        return {}
    if penalised or not np.isfinite(theta).all():
        unknown = np.full((target_sets, width), np.nan)
        by_target: Facts = {"standard_error": unknown, "dispersion": unknown[:, 0].copy()}
        shared = {"degrees_of_freedom": np.array(np.nan)}
    else:
        by_target, shared = _measured_facts(design, loss, theta, sampling)
    if loss.link != "log":
        del by_target["dispersion"]
    if target_sets == 1:
        by_target = {name: value[0, ...] for name, value in by_target.items()}
    return by_target | shared


def _measured_facts(
    design: Design, loss: Loss, theta: np.ndarray, sampling: Sampling
) -> tuple[Facts, Facts]:
    """Two sets of facts: those with an axis of targets, and those that keep their shape."""
    layout = design.layout
    target_sets, _, width = theta.shape
    weight = layout.train[0]
    found = measure_likelihood(design, loss, theta)
    groups = np.arange(layout.rows) if sampling.groups is None else sampling.groups[layout.order]
    has_sandwich = sampling.is_robust or target_sets * width <= FEW_COEFFICIENTS
    shares_inverse = loss.link == "identity"  # its information is the weights, whatever the target
    matrices = 1 if shares_inverse and not has_sandwich else target_sets
    keeps_matrices = matrices * width**2 <= MOST_KEPT_CELLS

    rank = 0
    errors = []
    inverses = []
    sandwiches = []
    for target in range(target_sets):
        if target == 0 or not shares_inverse:
            basis, unit = _invert(design, found.information[target])
            unit_errors = unit.errors()
            rank = max(rank, int(np.count_nonzero(unit.gain)))
            if keeps_matrices:
                inverses.append(unit)
        if has_sandwich:
            middle = sandwich(design, basis, found.slope[target], found.curvature[target], groups)
            if keeps_matrices:
                sandwiches.append(middle)
        errors.append(unit._replace(middle=middle).errors() if sampling.is_robust else unit_errors)

    freedom = weight.sum() - rank
    dispersion = found.pearson / (freedom if freedom > 0 else np.nan)
    scale = dispersion if loss.has_dispersion else np.ones(target_sets)
    by_target = {
        "standard_error": np.array(errors) * (1 if sampling.is_robust else scale[:, None] ** 0.5),
        "dispersion": dispersion,
        "deviance": found.deviance,
        "aic": aic(loss, found, weight.sum(), rank),
    }
    shared = {
        "degrees_of_freedom": np.array(freedom),
        "residual_rows": np.array(layout.rows - rank),
        "is_robust": np.array(sampling.is_robust),
        "is_weighted": np.array((weight != 1).any()),
    }
    if sampling.groups is not None:
        shared["group_count"] = np.array(len(np.unique(groups)))
    if inverses:
        shared["covariance_axes"] = np.array([each.axes for each in inverses])
        shared["covariance_gain"] = np.array([each.gain for each in inverses])
        shared["covariance_scale"] = scale
    if sandwiches:
        shared["covariance_sandwich"] = np.array(sandwiches)
    return by_target, shared


def _invert(design: Design, information: Float[np.ndarray, " rows"]) -> Inverse:
    eps = float(np.finfo(float).eps)
    rows, width = len(information), design.width
    factor = triangle(design, 0, information, np.arange(width), np.empty((0, rows)))
    if not np.isfinite(factor).all():
        factor = np.zeros_like(factor)  # which determines no term
    _, gain, v, shrink = unit_svd(np, factor, rank_noise(eps, rows, width))
    axes = shrink[:, None] * v
    in_terms = np.roll(design.to_params(0, axes.T).T, 1, axis=0)
    return Inverse(axes * gain, Covariance(in_terms, gain, middle=np.ones(())))

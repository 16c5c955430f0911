"""Where a fit starts, and what becomes of a class that has no training row.

Such a class, or a count that is always zero, has its optimum at a logit of minus infinity. It is
called absent: it gets a fixed, finite logit, and the solver may not move its coefficients.
"""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from jaxbasics.linear.loss import Loss

ABSENT = -36.0  # exp(-36) is lost in float64's rounding of 1

Thetas = Float[Any, "*fits outputs width"]
Present = Bool[Any, "*fits outputs"]
Outputs = Float[Any, "*fits outputs"]


class TargetSums(NamedTuple):
    """Weighted sums over the training rows."""

    total: Outputs
    above_zero: Outputs  # the weight of the rows whose target is above zero
    below_one: Outputs  # and of those whose target is below one
    mass: Outputs
    offset: Outputs
    exposure: Outputs  # of exp(offset)


class NullModel(NamedTuple):
    """The fit with no features."""

    intercept: Outputs
    present: Present


def target_sums(
    xp: Any,
    y: Float[Any, "... outputs rows"],
    weight: Float[Any, " rows"],
    offset: Float[Any, "... outputs rows"] | None,
) -> TargetSums:
    cells = (y, y > 0, y < 1, xp.ones_like(y))
    total, above_zero, below_one, mass = (each.astype(weight.dtype) @ weight for each in cells)
    if offset is None:
        return TargetSums(total, above_zero, below_one, mass, xp.zeros_like(mass), mass)
    counted = xp.where(xp.broadcast_to(weight > 0, offset.shape), offset, 0)
    exposure = xp.exp(counted) @ weight
    return TargetSums(total, above_zero, below_one, mass, counted @ weight, exposure)


def null_model(xp: Any, loss: Loss, sums: TargetSums, has_intercept: bool) -> NullModel:
    """A safe start, and the outputs whose intercept has a finite optimum."""
    outputs = sums.total.shape[-1]
    mean = sums.total / sums.mass
    mean_offset = sums.offset / sums.mass
    every_output = xp.ones(mean.shape, bool)
    if not has_intercept:
        return NullModel(xp.zeros_like(mean), every_output)
    if loss.link == "identity":
        return NullModel(mean - mean_offset, every_output)
    if not (loss.is_likelihood or loss.form == "kinked" or loss.is_of_shares):
        return NullModel(xp.zeros_like(mean), every_output)  # nothing is known of the user's loss

    present = sums.above_zero > 0
    if loss.link == "log":
        start = xp.log(sums.total / sums.exposure)
    else:
        start = xp.log(mean) - mean_offset
        is_softmax = loss.ignores_shift(outputs)
        if not is_softmax:  # each output is a class against the rest
            present = present & (sums.below_one > 0)
            start = start - xp.log1p(-mean)
        start = xp.clip(start, ABSENT, -ABSENT)
        if is_softmax:
            start = without_shift(xp, start[..., None], present)[..., 0]
        if loss.form != "convex":  # of several minima, the one wanted is reached from zero
            start = xp.zeros_like(start)
    fixed = xp.where(sums.above_zero > 0, -ABSENT, ABSENT).astype(mean.dtype)
    return NullModel(xp.where(present, start, fixed), present)


def without_shift(xp: Any, theta: Thetas, present: Present) -> Thetas:
    """Each column less its mean over the present classes, which the softmax cannot see."""
    counted = xp.where(present[..., None], theta, 0)
    count = present.sum(-1).astype(theta.dtype)[..., None, None]
    return xp.where(present[..., None], theta - counted.sum(-2, keepdims=True) / count, 0)


def with_classes_centred(xp: Any, theta: Thetas, l1: Any) -> Thetas:
    """Of a softmax's many optima, the one whose coefficients and intercepts each sum to zero.

    An L1 penalty does see a shift, so the columns that have one are left alone.
    """
    present = theta[..., -1] != ABSENT
    centred = xp.where(present[..., None], without_shift(xp, theta, present), theta)
    return centred if l1 is None else xp.where(l1 == 0, centred, theta)

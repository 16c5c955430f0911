"""The optimum of a smooth loss, by Newton's method, and the status that it has earned."""

from typing import Any, NamedTuple

from jaxtyping import Int

from jaxbasics.core.estimator import Status
from jaxbasics.linear.objective import Objective
from jaxbasics.linear.passes import Thetas
from jaxbasics.linear.separation import is_separated
from jaxbasics.solvers.driver import Mask, Vectors
from jaxbasics.solvers.newton import newton

# Above a power of 2, Tweedie's deviance levels off for a prediction far above its target. A fit may
# give such rows up, or move to meet them, and each choice is a local minimum. No bound rules out a
# lower one, and a few restarts often miss it. So a fit is flagged if the rows that it gave up hold
# this share of the loss, and one of them alone holds the second. Of 700 random problems, 96 had a
# lower minimum, found from 38 starts. These limits flagged 95 of those, and 231 of the other 604.
GIVEN_UP_SHARE = 0.7
WORST_ROW_SHARE = 0.15


class Optimum(NamedTuple):
    theta: Thetas
    status: Int[Any, " fits"]
    steps: Int[Any, " fits"]


def smooth_optimum(
    objective: Objective, start: Vectors, max_steps: int | None, is_plain: bool = True
) -> Optimum:
    """Unless the objective `is_plain`, nothing is known of it but its values and derivatives."""
    xp, loss = objective.driver.xp, objective.passes.loss
    if objective.penalty is not None:
        start = objective.penalty.feasible(start)
    end = newton(objective.driver, objective, start, max_steps)
    point = end.here.point

    status = xp.where(end.converged, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    if is_plain and loss.is_likelihood and loss.link != "identity":
        improper = is_separated(objective, point)
        if loss.link == "log":
            improper = improper | ~objective.present.all(-1)
        if loss.form == "smooth":
            improper = improper | _may_be_only_local(objective, point)
        status = xp.where(improper, Status.DEGENERATE.value, status)
    finite = xp.isfinite(end.here.value) & xp.isfinite(point).all(-1)
    status = xp.where(finite, status, Status.NOT_FINITE.value)
    return Optimum(objective.as_theta(point), status, end.steps)


def _may_be_only_local(objective: Objective, point: Vectors) -> Mask:
    xp, passes = objective.driver.xp, objective.passes

    def rests_on_rows_given_up() -> Mask:
        totals = passes.concavity(objective.fits, objective.as_theta(point))
        whole, given_up = totals.sums.T
        return (given_up > GIVEN_UP_SHARE * whole) & (totals.maxima > WORST_ROW_SHARE * whole)

    not_convex = xp.broadcast_to(passes.loss.variance_power > 2, (len(point),))
    return objective.driver.when(not_convex, rests_on_rows_given_up, xp.zeros_like(not_convex))

"""The optimum of a loss with a kink: the hinge, the pinball loss, or a very narrow Huber loss.

Each fit has one output. With several classes or targets, each is a fit of its own.
"""

import functools
from typing import Any

from jaxtyping import Float

from jaxbasics.core.estimator import Status
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.optimum import Optimum
from jaxbasics.linear.passes import Coefs, Passes, PerRow
from jaxbasics.linear.plan import Method
from jaxbasics.linear.tiles import Fit
from jaxbasics.numerics.arrays import less_offset
from jaxbasics.solvers.driver import Driver, Scalars
from jaxbasics.solvers.interior_point import Kinked, minimise_kinked
from jaxbasics.solvers.multipliers import minimise_by_multipliers

# A `delta` below this share of the targets' spread leaves too few rows on the parabola for Newton's
# method to find its way.
NARROW_HUBER = 0.02


def huber_is_narrow(
    xp: Any, delta: Any, y: Float[Any, "... rows"], weight: Float[Any, " rows"]
) -> Any:
    mean = (y @ weight / weight.sum())[..., None]
    return delta < NARROW_HUBER * (abs(y - mean) @ weight / weight.sum())


def origin_of(
    xp: Any, loss: Loss, y: PerRow, weight: Float[Any, "*fits rows"], has_intercept: bool
) -> Scalars:
    """A quantile is found by its distance from the rows, so it is measured from among them."""
    if loss.link == "identity" and has_intercept:
        return xp.nanmedian(xp.where(weight > 0, y, xp.nan), axis=-1)
    return xp.zeros_like(y[:, 0])


def kinked_problem(
    xp: Any,
    passes: Passes,
    fits: Fit,
    y: PerRow,
    offset: PerRow | None,
    weight: PerRow,
    l2: Coefs,
    origin: Scalars,
) -> Kinked:
    """The fits as the solvers take them, with their intercepts measured from the origin.

    An offset only moves its row's kink, so the solvers never see it.
    """
    loss = passes.loss
    if loss.form == "kinked":
        kink, right_slope = loss.kink(xp, y)
        parabola_width = xp.zeros_like(y)
    else:  # Huber's loss is delta times the absolute error, with its kink rounded off
        kink, right_slope = y, xp.full_like(y, 0.5)
        weight = 2 * loss.setting * weight
        parabola_width = 2 * loss.setting + xp.zeros_like(y)
    kink = xp.where(weight > 0, less_offset(kink, offset) - origin[:, None], 0)

    products = (passes.matvec, passes.rmatvec, passes.gram, passes.gram_diagonal)
    matvec, rmatvec, gram, diagonal = (functools.partial(each, fits) for each in products)
    return Kinked(matvec, rmatvec, gram, diagonal, kink, right_slope, weight, l2, parabola_width)


def kinked_optimum(
    driver: Driver,
    passes: Passes,
    fits: Fit,
    y: PerRow,
    offset: PerRow | None,
    weight: PerRow,
    penalties: tuple[Coefs, Coefs | None],
    null: NullModel,
    *,
    has_intercept: bool,
    method: Method,
    duality_gap: float,
    max_steps: int | None,
) -> Optimum:
    """Solve a batch of fits by the interior-point method, or by the method of multipliers.

    `penalties` are l2 and l1. A fit stops when its duality gap falls to `duality_gap`, which is a
    share of the objective.
    """
    xp = driver.xp
    l2, l1 = penalties
    origin = origin_of(xp, passes.loss, less_offset(y, offset), weight, has_intercept)
    problem = kinked_problem(xp, passes, fits, y, offset, weight, l2, origin)
    if method is Method.MULTIPLIERS:  # each further digit costs it as much as the first
        found = minimise_by_multipliers(driver, problem, l1, duality_gap**0.75, max_steps)
    else:
        found = minimise_kinked(driver, problem, l1, duality_gap, max_steps)

    # With rows on one side only, every intercept beyond the margin is as good.
    coef = xp.where(null.present, found.theta[:, :-1], 0)
    intercept = xp.where(null.present, found.theta[:, -1:] + origin[:, None], null.intercept)
    converged = found.converged | ~null.present[:, 0]
    status = xp.where(converged, Status.CONVERGED.value, Status.STEP_LIMIT.value)
    return Optimum(xp.concatenate([coef, intercept], axis=-1)[:, None], status, found.steps)

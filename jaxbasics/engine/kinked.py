"""The hinge and the pinball loss, each candidate on its own."""

import numpy as np

from jaxbasics import losses
from jaxbasics.core.estimator import Status
from jaxbasics.engine.fold import Part
from jaxbasics.engine.penalties import Penalties, Solved
from jaxbasics.engine.whitening import has_gram
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.interior_point import Kinked, minimise_kinked
from jaxbasics.solvers.multipliers import minimise_by_multipliers


def is_nearly_kinked(part: Part, loss: Loss) -> bool:
    """Under a `delta` far below the target's spread, too few rows bend for Newton's method."""
    if loss.function is not losses.huber or part.resources.is_shared:
        return False
    narrow = loss.setting < 0.02 * np.abs(part.y - part.mean()[..., None]).mean()
    return narrow and has_gram(part.design(np.float64))


def solve_kinked(
    part: Part, loss: Loss, penalties: Penalties, duality_gap: float, max_steps: int | None
) -> Solved:
    design, y, weight, rounding = (
        part.design(np.float64),
        part.y[0, 0].astype(float),
        part.weight,
        0,
    )
    if loss.form == "kinked":
        kink, lean = loss.kink(y)
    else:  # Huber's is the absolute error with its kink rounded off
        kink, lean, weight, rounding = y, 0.5 + 0 * y, 2 * loss.setting * weight, 2 * loss.setting
    minimise = minimise_kinked
    if not has_gram(design):  # each further digit would now cost as much as the first
        minimise, duality_gap = minimise_by_multipliers, duality_gap**0.75
    # A quantile is found by its distance from the rows, so measure from among them.
    origin = np.median(kink) if loss.link == "identity" and part.intercept else 0
    products, found = (design.times, design.pull, design.gram, design.diagonal), []
    for index in range(len(penalties.l2)):
        l2, l1 = penalties.of(index, design.width, np.arange(design.width))
        problem = Kinked(*products, kink - origin, lean, weight, l2, rounding)
        found.append(minimise(part.resources.driver, problem, l1, duality_gap, max_steps))
    theta, steps, converged = (np.array(each)[:, None] for each in zip(*found, strict=True))
    theta[..., -1] += origin
    return Solved(
        theta[:, :, None], np.where(converged, Status.CONVERGED, Status.STEP_LIMIT), steps
    )

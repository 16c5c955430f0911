"""The hinge and the pinball loss, each candidate on its own."""

import numpy as np

from jaxbasics.core.estimator import Status
from jaxbasics.engine.fold import Part
from jaxbasics.engine.penalties import Penalties, Solved
from jaxbasics.engine.whitening import has_gram
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.interior_point import Kinked, minimise_kinked
from jaxbasics.solvers.multipliers import minimise_by_multipliers


def solve_kinked(
    part: Part, loss: Loss, penalties: Penalties, duality_gap: float, max_steps: int | None
) -> Solved:
    design, (kink, lean) = part.design(np.float64), loss.kink(part.y[0, 0].astype(float))
    minimise = minimise_kinked
    if not has_gram(design):  # each further digit would now cost as much as the first
        minimise, duality_gap = minimise_by_multipliers, duality_gap**0.75
    # A quantile is found by its distance from the rows, so measure from among them.
    origin = np.median(kink) if loss.link == "identity" and part.intercept else 0
    products, found = (design.times, design.pull, design.gram, design.diagonal), []
    for index in range(len(penalties.l2)):
        l2, l1 = penalties.of(index, design.width, np.arange(design.width))
        problem = Kinked(*products, kink - origin, lean, part.weight, l2)
        found.append(minimise(part.resources.driver, problem, l1, duality_gap, max_steps))
    theta, steps, converged = (np.array(each)[:, None] for each in zip(*found, strict=True))
    theta[..., -1] += origin
    return Solved(
        theta[:, :, None], np.where(converged, Status.CONVERGED, Status.STEP_LIMIT), steps
    )

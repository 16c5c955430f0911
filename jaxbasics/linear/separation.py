"""The proof that an unpenalised likelihood has no maximum, because its rows can be separated.

They can if some direction of the unpenalised coefficients helps a row and harms none (Albert and
Anderson). A solver follows such a direction until the loss is flat along it. So the direction to
try is theta's part in the Hessian's null space, and one pass over the rows then tests it.
"""

from jaxbasics.linear.objective import Objective
from jaxbasics.solvers.bounds import Bounds
from jaxbasics.solvers.driver import Chosen, Mask, Vectors

CLEAR_HELP = 5  # in logits: the direction has taken a row's probability beyond 99%


def is_separated(objective: Objective, point: Vectors) -> Mask:
    """For each fit, whether the test finds a direction that helps some row and harms none."""
    xp = objective.driver.xp
    free = objective.movable & (objective.l2 == 0)
    if objective.l1 is not None:
        free = free & (objective.l1 == 0)
    if isinstance(bounds := objective.penalty, Bounds):
        bound_ahead = xp.where(point > 0, bounds.upper, bounds.lower)
        free = free & bounds.support(point) & xp.isinf(bound_ahead)
    has_free_feature = objective.as_theta(free)[..., :-1].any((1, 2))
    suspect = has_free_feature & xp.isfinite(point).all(-1)

    def test() -> Mask:
        direction = xp.where(free, point, 0)
        if objective.plan.tests_null_space:
            direction = _flat_part(objective, point, free, suspect)
        theta, present = objective.as_theta(direction), objective.present
        harm, benefit = objective.passes.margins(objective.fits, theta, present, suspect).T
        return (harm <= float(xp.finfo(point.dtype).eps) ** 0.2) & (benefit > CLEAR_HELP)

    return objective.driver.when(suspect, test, xp.zeros_like(suspect))


def _flat_part(objective: Objective, point: Vectors, free: Chosen, wanted: Mask) -> Vectors:
    """The free entries, projected on the Hessian's null space, with all columns of unit length."""
    driver, xp = objective.driver, objective.driver.xp
    squares = objective.passes.column_squares(objective.fits)[:, None]
    squares = xp.broadcast_to(squares, objective.as_theta(point).shape).reshape(point.shape)
    length = xp.sqrt(xp.where(squares > 0, squares, 1))
    shrink = xp.where(free, 1 / length, 0)

    hessian = objective.loss_hessian(point, None, xp.zeros_like(point[:, 0]), wanted)
    scaled = xp.nan_to_num(hessian * shrink[:, :, None] * shrink[:, None, :])
    largest = xp.maximum(xp.diagonal(scaled, axis1=1, axis2=2).max(-1, keepdims=True), 1)
    values, vectors = xp.linalg.eigh(driver.add_diagonal(scaled, xp.where(free, 0, largest)))
    is_flat = values < float(xp.finfo(point.dtype).eps) ** 0.6 * largest

    along = (vectors.mT @ xp.where(free, point * length, 0)[..., None])[..., 0]
    return (vectors @ xp.where(is_flat, along, 0)[..., None])[..., 0] * shrink

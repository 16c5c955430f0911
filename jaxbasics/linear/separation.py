"""The proof that an unpenalised likelihood has no maximum, because its rows can be separated."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Bool, Float

from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.driver import Matrix, Scalar, Vector

Cells = Float[Any, "outputs rows"]


def worst_and_best_margin(xp: Any, loss: Loss, move: Cells, y: Cells, weight: Any) -> Vector:
    """How far a move of the logits goes the wrong way on any row, and the right way on any."""
    if loss.link == "log":  # a count of zero gains from any fall; the others, from no long move
        margin = xp.where(y == 0, -move, -abs(move))
    else:
        if len(y) == 1:
            move, y = xp.concatenate([0 * move, move]), xp.concatenate([1 - y, y])
        margin = xp.where(y > 0, move, xp.inf).min(0, keepdims=True) - move
    margin = xp.where(weight[None] > 0, margin, 0)
    return xp.stack([-margin.min(initial=0), margin.max(initial=0)])


def separates(
    xp: Any,
    theta: Vector,
    free: Bool[Any, " size"],
    hessian: Matrix | None,
    sizes: Vector,
    margins: Callable[[Vector], Vector],
) -> Scalar:
    """Whether some direction of the `free` entries helps a row much, and harms none.

    A solver follows such a direction until the loss is flat along it. So the direction to try is
    theta's part in the Hessian's null space. `sizes` are the columns' sums of squares.
    """
    eps, direction = xp.finfo(theta.dtype).eps, theta * free
    if hessian is not None:
        unit = xp.sqrt(xp.where(sizes > 0, sizes, 1))
        scaled = hessian * xp.outer(free / unit, free / unit) + xp.diag(~free)
        values, vectors = xp.linalg.eigh(xp.nan_to_num(scaled))
        flat = vectors * (values < eps**0.6 * xp.maximum((xp.diag(scaled) * free).max(), 1))[None]
        direction = flat @ (flat.T @ (direction * unit)) / unit
    harm, help_ = margins(direction)
    return (harm <= eps**0.2) & (help_ > 5)

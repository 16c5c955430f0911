"""Linear systems whose matrix is known only by its products."""

from collections.abc import Callable
from typing import Any

from jaxbasics.solvers.driver import Driver, Scalar

Operator = Callable[[Any], Any]

MAX_ITERATIONS = 2000


def conjugate_gradients(
    driver: Driver, matrix: Operator, precondition: Operator, target: Any, tolerance: float
) -> tuple[Any, Scalar]:
    """The x with `matrix(x) = target`, and whether the matrix curved upward all along the way.

    It stops when the squared residual has shrunk by `tolerance`. Residuals are measured through
    the preconditioner, so the features' units do not matter.
    """

    def iterate(state: Any) -> Any:
        count, x, residual, direction, size, upward = state
        image = matrix(direction)
        length = size / (direction * image).sum()
        residual = residual - length * image
        step = precondition(residual)
        new_size = (residual * step).sum()
        turned = step + new_size / size * direction
        return count + 1, x + length * direction, residual, turned, new_size, upward & (length > 0)

    direction = precondition(target)
    start = (target * direction).sum()
    _, x, _, _, _, upward = driver.while_loop(
        lambda state: (state[0] < MAX_ITERATIONS) & (state[4] > tolerance * start) & state[5],
        iterate,
        (driver.xp.int32(0), driver.xp.zeros_like(target), target, direction, start, start >= 0),
    )
    return x, upward

"""Linear systems whose matrix is known only by its products: preconditioned conjugate gradients."""

from typing import Any, NamedTuple

from jaxbasics.solvers.driver import Driver, Mask, Operator, Scalars, Vectors

MAX_ITERATIONS = 2000


class _State(NamedTuple):
    solution: Vectors
    residual: Vectors
    direction: Vectors
    error: Scalars  # the residual's squared length, measured through the preconditioner
    curves_upward: Mask
    iterations: Any


def conjugate_gradients(
    driver: Driver, matrix: Operator, precondition: Operator, target: Vectors, tolerance: Any
) -> tuple[Vectors, Mask]:
    """The x with `matrix(x) = target`, and whether the matrix curved upward all along the way.

    A fit stops when its squared residual has shrunk by the factor `tolerance`. Residuals are
    measured through the preconditioner, so the features' units do not matter.
    """
    xp = driver.xp

    def iterate(state: _State, _: Mask) -> _State:
        image = matrix(state.direction)
        length = state.error / xp.vecdot(state.direction, image)
        residual = state.residual - length[:, None] * image
        descent = precondition(residual)
        error = xp.vecdot(residual, descent)
        return _State(
            solution=state.solution + length[:, None] * state.direction,
            residual=residual,
            direction=descent + (error / state.error)[:, None] * state.direction,
            error=error,
            curves_upward=state.curves_upward & (length > 0),
            iterations=state.iterations + 1,
        )

    def unfinished(state: _State) -> Mask:
        inexact = state.error > tolerance * first_error
        return inexact & state.curves_upward & (state.iterations < MAX_ITERATIONS)

    descent = precondition(target)
    first_error = xp.vecdot(target, descent)
    start = _State(
        solution=xp.zeros_like(target),
        residual=target,
        direction=descent,
        error=first_error,
        curves_upward=first_error >= 0,
        iterations=xp.zeros(len(target), xp.int32),
    )
    end = driver.repeat(iterate, start, unfinished=unfinished)
    return end.solution, end.curves_upward

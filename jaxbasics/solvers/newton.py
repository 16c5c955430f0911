"""Damped proximal Newton: any smooth cost, convex or not, plus an L1 penalty.

Each step minimises the cost's quadratic model with the penalty kept exact. A step counts only if
the true objective falls. Otherwise it is shortened; and where that fails, or the cost curves
downward, the model is stiffened, as in Levenberg and Marquardt's method.

A small gain does not show that the optimum is near: one outlying row can hold the curvature high
while its logit creeps outward, a unit a step. So the test is that a step moves no row's logit.
"""

from typing import Any, NamedTuple, Protocol

from jaxbasics.solvers.active_set import Quadratic, minimise_quadratic
from jaxbasics.solvers.driver import Driver, Scalar, Vector

MAX_STEPS = 300
SHORTEST = 1e-5  # share of a step that the line search tries


class Problem(Protocol):
    @property
    def eps(self) -> float:
        """The precision in which the rows are summed."""

    def objective(self, point: Vector) -> Scalar: ...

    def expand(self, point: Vector, damping: Scalar) -> Quadratic:
        """The quadratic model. At a damping of 1 its curvature is at least doubled."""

    def movement(self, point: Vector, trial: Vector) -> Scalar:
        """The largest change of a row's logit, in units over which the loss bends."""


class Descent(NamedTuple):
    point: Vector
    steps: Any
    converged: Any
    damping: Scalar


def newton(
    driver: Driver, problem: Problem, start: Vector, max_steps: int | None, tolerance: float = 0
) -> Descent:
    """Stop after an undamped step whose movement is within `tolerance`, and leaves its square.

    By default that is the precision of the dtype.
    """
    xp, eps = driver.xp, problem.eps
    least, tolerance = xp.asarray(64 * eps, start.dtype), max(tolerance, eps**0.37)
    # A perfect fit has an objective of zero, which nothing can be small beside.
    floor = eps**0.5 * abs(problem.objective(start))

    def step(state: Descent) -> Descent:
        point, damping = state.point, state.damping
        value, model = problem.objective(point), problem.expand(point, damping)
        end, solved = minimise_quadratic(driver, model)
        promised, size = model.gain(end), abs(value) + floor
        rounding = eps**1.15 * size + 100 * eps**2 * (model.diagonal @ point**2)
        still = problem.movement(point, end.point) <= tolerance  # any NaN fails every test

        def shortened(search: tuple) -> tuple:
            length = search[0] / 4
            trial = driver.cond(length == 1, lambda: end.point, lambda: point + length * move)
            gained = value - problem.objective(trial)
            # Near the end, rounding hides the gain.
            hidden = (abs(promised) <= eps**0.7 * size + rounding) & (gained >= -(eps**0.5) * size)
            return length, trial, hidden | ((promised > 0) & (gained >= 0.01 * length * promised))

        def searching(search: tuple) -> Any:
            return ~search[2] & (search[0] > SHORTEST) & ((search[0] > 1) | (promised > 0))

        move, first = end.point - point, (xp.asarray(4, start.dtype), end.point, still)
        length, trial, accepted = driver.while_loop(searching, shortened, first)
        settled = still | (accepted & (length == 1) & (abs(promised) <= rounding))
        eased = xp.where(settled, least, xp.maximum(damping / 5, least))
        stiffened = xp.where(damping > least, 8 * damping, 0.02)
        return Descent(
            driver.cond(accepted, lambda: trial, lambda: point),
            state.steps + 1,
            settled & solved & (damping <= least),
            xp.where(accepted, eased, stiffened),
        )

    def unfinished(state: Descent) -> Any:
        return ~state.converged & (state.steps < (max_steps or MAX_STEPS)) & (state.damping < 1e30)

    return driver.while_loop(
        unfinished, step, Descent(start, xp.int32(0), xp.asarray(False), least)
    )


def padded_diagonal(driver: Driver, diagonal: Vector) -> Vector:
    """What to add to a Hessian's diagonal, so that dependent and empty columns factorise."""
    eps = driver.xp.finfo(diagonal.dtype).eps
    return 4 * len(diagonal) ** 0.5 * eps * abs(diagonal) + (diagonal == 0)

"""Candidates solved in float64, one copy of the targets at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Status
from jaxbasics.engine import ridge
from jaxbasics.engine.design import Design
from jaxbasics.engine.fold import Part
from jaxbasics.engine.kinked import is_nearly_kinked, solve_kinked
from jaxbasics.engine.newton import Objective
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.path import Lasso, Newton, solve_in_turn
from jaxbasics.engine.penalties import Solved
from jaxbasics.engine.requests import FIT, Request
from jaxbasics.linear.loss import ABSENT, Loss

Starts = Float[np.ndarray, "candidates copies outputs width"] | None

WIDEST_GRAM = {False: 6000, True: 2048}  # by whether the design is sparse


def solve_exactly(
    part: Part, request: Request, starts: Starts, tolerance: float | None = None
) -> Solved:
    loss, width = request.loss, part.design(np.float64).width
    if loss.form == "quadratic" and request.penalties.l1 is None and gram_fits(part, width):
        return ridge.by_qr(part, request.penalties)
    if tolerance is not None:
        request = request._replace(accuracy=request.accuracy._replace(newton=tolerance))
    return _each_copy(part, request, _one_copy, None if loss.form == "smooth" else starts)


def solve_lasso(part: Part, request: Request) -> Solved:
    def one(part: Part, request: Request, _: Any) -> Solved:
        first = first_theta(part, request.loss, part.design(np.float64).width)[0]
        return solve_in_turn(Lasso(part, request.loss), request.penalties, first)

    return _each_copy(part, request, one, None)


def _each_copy(part: Part, request: Request, solver: Callable, starts: Starts) -> Solved:
    each = [
        solver(
            part._replace(y=y[None]),
            request.take(slice(None), [copy]),
            None if starts is None else starts[:, copy],
        )
        for copy, y in enumerate(part.y)
    ]
    return Solved.joined(each, 1)


def _one_copy(part: Part, request: Request, starts: np.ndarray | None) -> Solved:
    (loss, penalties, accuracy, max_steps, held_out), design = request, part.design(np.float64)
    if not (present := present_outputs(part, loss)).all():
        return _with_absent_outputs(part, request, present)
    if loss.form == "kinked":
        return solve_kinked(part, loss, penalties, accuracy.duality_gap, max_steps)

    first, passes = first_theta(part, loss, design.width)[0], part.passes(loss, np.float64)
    if is_nearly_kinked(part, loss):
        starts = solve_kinked(part, loss, penalties, FIT.duality_gap, None).theta[:, 0]
    if starts is not None:
        starts = _better_than(first, starts, request, design, passes)
    solved = solve_in_turn(
        Newton(part, loss, passes, max_steps, accuracy.newton, held_out), penalties, first, starts
    )
    if loss.ignores_shift(len(first)):
        shift = solved.theta.mean(2, keepdims=True)
        if penalties.l1 is not None:  # l1 does see a shift
            shift[..., :-1] *= penalties.l1[:, :, None] == 0
        solved.theta[...] -= shift
    return solved


def _better_than(
    first: np.ndarray, starts: np.ndarray, request: Request, design: Design, passes: Passes
) -> np.ndarray:
    """The starts, with NaN for any that is worse than having none."""
    every, columns = np.ones(first.shape, bool), np.tile(np.arange(design.width), len(first))
    starts = np.array(starts, float)
    for index, start in enumerate(starts):
        penalties = request.penalties.of(index, design.width, columns)
        cost = Objective(design, passes, request.loss, every, *penalties).objective
        if not cost(start.ravel()) < cost(first.ravel()):
            start[...] = np.nan
    return starts


def _with_absent_outputs(part: Part, request: Request, present: np.ndarray) -> Solved:
    """A class without rows, or a count that is always zero, gets a fixed and finite logit."""
    count, outputs = len(request.penalties.l2), len(present)
    theta = np.zeros((count, 1, outputs, part.design(np.float64).width))
    theta[..., -1] = ABSENT if outputs > 1 or part.mean()[0, 0] == 0 else -ABSENT
    if present.sum() < 2:
        theta[:, :, present] = 0
        status = Status.DEGENERATE if request.loss.link == "log" else Status.CONVERGED
        return Solved(theta, np.full((count, 1), status), np.zeros((count, 1), int))
    rest = _one_copy(part._replace(y=part.y[:, present]), request, None)
    theta[:, :, present] = rest.theta
    return rest._replace(theta=theta)


def present_outputs(part: Part, loss: Loss) -> np.ndarray:
    """For each output of the first copy, whether its intercept has a finite optimum."""
    known = loss.is_likelihood or loss.form == "kinked" or loss.ignores_shift(2)
    if not (known and part.intercept) or loss.link == "identity":
        return np.ones(part.y.shape[1], bool)
    some = part.resources.largest([(part.y[0] > 0).any(1)]) > 0
    if loss.link == "log" or len(some) > 1:
        return some
    return some & (part.resources.largest([(part.y[0] < 1).any(1)]) > 0)


def first_theta(part: Part, loss: Loss, width: int) -> Float[np.ndarray, "copies outputs width"]:
    theta = np.zeros((*part.y.shape[:2], width))
    theta[..., -1] = loss.start(np, part.mean()) * part.intercept
    return theta


def gram_fits(part: Part, width: int) -> bool:
    return width <= WIDEST_GRAM[part.is_sparse]

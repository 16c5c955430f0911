"""The choice of solver, from the loss, the penalty and the design's shape.

A quick solver says of each candidate whether it can vouch for it. An exact one redoes the rest.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Status
from jaxbasics.engine import ridge
from jaxbasics.engine.design import Design
from jaxbasics.engine.fold import Fold, Part
from jaxbasics.engine.kinked import solve_kinked
from jaxbasics.engine.newton import Objective
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.path import Lasso, Newton, solve_in_turn
from jaxbasics.engine.penalties import UNSURE, Penalties, Solved
from jaxbasics.engine.smooth import SmoothPath
from jaxbasics.linear.loss import ABSENT, Loss

Starts = Float[np.ndarray, "candidates copies outputs width"] | None
Quick = Callable[[np.ndarray], Solved]

WIDEST_GRAM = {False: 6000, True: 2048}  # by whether the design is sparse


class Accuracy(NamedTuple):
    """Each solver's tolerance, in its own terms."""

    gram: float
    held_out: float | None  # None rules L-BFGS out
    newton: float
    duality_gap: float
    dtype: type = np.float32  # of L-BFGS


FIT = Accuracy(1e-7, None, 0, 1e-10)
SEARCH = Accuracy(1e-5, 4e-4, 3e-2, 1e-8)
FLOAT64_SEARCH = Accuracy(1e-7, 1e-5, 1e-4, 1e-9, np.float64)


class Request(NamedTuple):
    loss: Loss
    penalties: Penalties  # strongest first
    accuracy: Accuracy
    max_steps: int | None
    held_out: Part | None = None

    def take(self, candidates: Any, copies: Any = slice(None)) -> "Request":
        return self._replace(penalties=self.penalties.take(candidates, copies))


def solve(
    fold: Fold, request: Request, starts: Starts = None
) -> Iterator[tuple[np.ndarray, Solved]]:
    """Yield as many candidates at a time as the memory allows, with their numbers."""
    train, resources, count = fold.train, fold.train.resources, len(request.penalties.l2)
    quick, copies_held = _quick_solver(fold, request)
    each = train.y[..., 0].size * (
        fold.width * copies_held + resources.agreed(len(train.weight)) // 8
    )
    groups = -(-count // max(resources.memory // (8 * each), 1))
    for members in np.array_split(np.arange(count), groups):
        own = request.take(members)._replace(held_out=fold.test)
        if quick is None:
            yield members, _exact(train, own, None if starts is None else starts[members])
            continue
        solved = quick(members)
        if (unsure := resources.agreed(solved.status == UNSURE)).any():
            solved = solved.expanded()._replace(exact=True)
            theta = solved.theta.astype(float, copy=False)
            # Candidates that are unsure on the same copies are redone together.
            patterns, which = np.unique(unsure, axis=0, return_inverse=True)
            for index in np.flatnonzero(patterns.any(1)):
                cells = np.ix_(which.ravel() == index, patterns[index])
                redone = _exact(
                    train._replace(y=train.y[patterns[index]]),
                    own.take(cells[0][:, 0], patterns[index]),
                    theta[cells],
                    min(request.accuracy.newton, FLOAT64_SEARCH.newton),
                )
                theta[cells], solved.status[cells], solved.steps[cells] = redone[:3]
            solved = solved._replace(theta=theta)
        yield members, solved


def _quick_solver(fold: Fold, request: Request) -> tuple[Quick | None, int]:
    """The solver, and how many float64 thetas it holds for each candidate."""
    (loss, penalties, accuracy, max_steps, _), (copies, outputs, _) = request, fold.train.y.shape
    part = fold.stand_ins[0] if fold.stand_ins else fold.train
    shared_pattern = penalties.l2.shape[2] == 1 or len(penalties.l2) == 1
    if loss.form == "kinked" or (max_steps or 100) < 100:
        return None, 2
    if penalties.l1 is not None:
        if loss.form != "quadratic" or accuracy is FIT:
            return None, 2
        return lambda members: _lasso(part, request.take(members)), 2
    if not shared_pattern:
        return None, 2
    if loss.form == "quadratic" and _has_gram(fold.train, fold.width):
        return ridge.by_gram(part, penalties, accuracy.gram, accuracy is FIT), 3
    several_minima = loss.form == "smooth" and (loss.link == "logit" or outputs > 1)
    if accuracy.held_out is None or fold.test is None or several_minima:
        return None, 2
    if copies == 1 and not _present(part, loss).all():
        return None, 2

    strengths, pattern = penalties.l2_strengths(fold.width)
    lanes, start = len(strengths) * copies, _first_theta(part, loss, fold.width)
    path = SmoothPath(part, fold.test, loss, pattern, accuracy.dtype, lanes, accuracy.held_out)

    def smooth(members: np.ndarray) -> Solved:
        theta: np.ndarray = np.full((len(members), *start.shape), np.nan, accuracy.dtype)
        sure = np.zeros(theta.shape[:2], bool)
        # Without a penalty there may be no optimum, and only Newton's method looks into that.
        if (penalised := (strengths[members] > 0).all(1) & pattern[:-1].all()).any():
            theta[penalised], sure[penalised] = path.solve(strengths[members][penalised], start)
            if sure[penalised][-1].all():
                start[...] = theta[penalised][-1]
        return Solved.unless(sure, theta)

    return smooth, 12


def _exact(part: Part, request: Request, starts: Starts, tolerance: float | None = None) -> Solved:
    loss, width = request.loss, part.design(np.float64).width
    if loss.form == "quadratic" and request.penalties.l1 is None and _has_gram(part, width):
        return ridge.by_qr(part, request.penalties)
    if tolerance is not None:
        request = request._replace(accuracy=request.accuracy._replace(newton=tolerance))
    return _each_copy(part, request, _one_copy, None if loss.form == "smooth" else starts)


def _lasso(part: Part, request: Request) -> Solved:
    def one(part: Part, request: Request, _: Any) -> Solved:
        first = _first_theta(part, request.loss, part.design(np.float64).width)[0]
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
    if not (present := _present(part, loss)).all():
        return _with_absent_outputs(part, request, present)
    if loss.form == "kinked":
        return solve_kinked(part, loss, penalties, accuracy.duality_gap, max_steps)

    first, passes = _first_theta(part, loss, design.width)[0], part.passes(loss, np.float64)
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


def _present(part: Part, loss: Loss) -> np.ndarray:
    """For each output of the first copy, whether its intercept has a finite optimum."""
    known = loss.is_likelihood or loss.form == "kinked" or loss.ignores_shift(2)
    if not (known and part.intercept) or loss.link == "identity":
        return np.ones(part.y.shape[1], bool)
    some = part.resources.largest([(part.y[0] > 0).any(1)]) > 0
    if loss.link == "log" or len(some) > 1:
        return some
    return some & (part.resources.largest([(part.y[0] < 1).any(1)]) > 0)


def _first_theta(part: Part, loss: Loss, width: int) -> Float[np.ndarray, "copies outputs width"]:
    theta = np.zeros((*part.y.shape[:2], width))
    theta[..., -1] = loss.start(np, part.mean()) * part.intercept
    return theta


def _has_gram(part: Part, width: int) -> bool:
    return width <= WIDEST_GRAM[part.is_sparse]

"""The choice of solver, from the loss, the penalty and the design's shape.

A quick solver says of each candidate whether it can vouch for it. An exact one redoes the rest.
"""

from collections.abc import Callable, Iterator

import numpy as np

from jaxbasics.engine import ridge
from jaxbasics.engine.exact import (
    Starts,
    first_theta,
    gram_fits,
    present_outputs,
    solve_exactly,
    solve_lasso,
)
from jaxbasics.engine.fold import Fold
from jaxbasics.engine.kinked import is_nearly_kinked
from jaxbasics.engine.penalties import UNSURE, Solved
from jaxbasics.engine.requests import FIT, FLOAT64_SEARCH, Request
from jaxbasics.engine.smooth import SmoothPath
from jaxbasics.runtime.precision import needs_float64

Quick = Callable[[np.ndarray], Solved]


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
            yield members, solve_exactly(train, own, None if starts is None else starts[members])
            continue
        solved = quick(members)
        if (unsure := resources.agreed(solved.status == UNSURE)).any():
            solved = solved.expanded()._replace(exact=True)
            theta = solved.theta.astype(float, copy=False)
            # Candidates that are unsure on the same copies are redone together.
            patterns, which = np.unique(unsure, axis=0, return_inverse=True)
            for index in np.flatnonzero(patterns.any(1)):
                cells = np.ix_(which.ravel() == index, patterns[index])
                redone = solve_exactly(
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
        return lambda members: solve_lasso(part, request.take(members)), 2
    if not shared_pattern:
        return None, 2
    if loss.form == "quadratic" and gram_fits(fold.train, fold.width):
        return ridge.by_gram(part, penalties, accuracy.gram, accuracy is FIT), 3
    several_minima = loss.form == "smooth" and (loss.link == "logit" or outputs > 1)
    if accuracy.held_out is None or fold.test is None or several_minima:
        return None, 2
    if is_nearly_kinked(part, loss) or (copies == 1 and not present_outputs(part, loss).all()):
        return None, 2

    strengths, pattern = penalties.l2_strengths(fold.width)
    far = loss.link == "identity" and needs_float64(part.y[:, 0].T)
    dtype = np.float64 if part.resources.largest([far]) else accuracy.dtype
    lanes, start = len(strengths) * copies, first_theta(part, loss, fold.width)
    path = SmoothPath(part, fold.test, loss, pattern, dtype, lanes, accuracy.held_out)

    def smooth(members: np.ndarray) -> Solved:
        theta: np.ndarray = np.full((len(members), *start.shape), np.nan, dtype)
        sure = np.zeros(theta.shape[:2], bool)
        # Without a penalty there may be no optimum, and only Newton's method looks into that.
        if (penalised := (strengths[members] > 0).all(1) & pattern[:-1].all()).any():
            theta[penalised], sure[penalised] = path.solve(strengths[members][penalised], start)
            if sure[penalised][-1].all():
                start[...] = theta[penalised][-1]
        return Solved.unless(sure, theta)

    return smooth, 12

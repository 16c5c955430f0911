"""Fits by the exact methods, in float64: Newton's, and those for kinked losses.

These are the solvers of the pure `solve`, under the host's driver. This file only puts the fits in
batches and chooses their starts.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxbasics import losses
from jaxbasics.core.estimator import Status
from jaxbasics.engine.kinked import solve_kinked
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import FIT, SEARCH, FitIndex, Request, Solved
from jaxbasics.engine.starts import null_theta
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.objective import Objective
from jaxbasics.linear.optimum import Optimum, smooth_optimum
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.stopping import Tolerance
from jaxbasics.solvers.active_set import Piecewise
from jaxbasics.solvers.driver import HOST

MOST_FITS = 60  # in one batch of Newton's method
MOST_HESSIAN_CELLS = 2**22  # of one such batch
LONGEST_STRIDE = 1.5  # that a start is extrapolated, as a multiple of the last step along the path
# The squared loss is its own quadratic model, so a step of any ordinary length is exact.
QUADRATIC_SEARCH = Tolerance(movement=3.0, held_out=0.3)
# If no logit moves by more than m, the log loss's curvature changes by a factor of at most exp(m).
# So a Newton step leaves an error of about m/2 times its own size, and only the product matters.
LOGISTIC_SEARCH = Tolerance(movement=0.5, held_out=3e-2, product=8e-4)

Starts = Float[np.ndarray, "candidates folds target_sets outputs width"]
Chosen = Bool[np.ndarray, "candidates folds target_sets"]


class ExactSolver(NamedTuple):
    passes: CompiledPasses
    request: Request
    plan: Plan
    null: NullModel  # with the axes (folds, target_sets, outputs)

    def solve(self, chosen: Chosen, starts: Starts | None) -> Solved:
        """Solve the chosen fits. Any start that is NaN, or worse than having none, is not used."""
        shape = (*chosen.shape, self.passes.outputs, self.passes.width)
        solved = Solved(np.zeros(shape), np.zeros(chosen.shape, int), np.zeros(chosen.shape, int))
        if self.plan.exact is not Method.NEWTON:
            return solve_kinked(self.passes, self.request, self.plan.exact, self.null)

        if self.plan.huber_start:
            solved = solve_kinked(self.passes, self.request, Method.INTERIOR_POINT, self.null)
            starts = solved.theta.copy()
            if self.request.accuracy != FIT:  # the duality gap is enough for a score
                chosen = chosen & (solved.status != Status.CONVERGED)
        if self._is_convex and starts is None and chosen.all():
            self._along_the_path(solved)
            return solved
        for batch in FitIndex(*chosen.nonzero()).in_batches(self._newton_batch):
            objective = self.objective(batch)
            start = self._null_point(batch)
            if starts is not None and self._is_convex:
                start = _better_of(objective, starts[batch].reshape(start.shape), start)
            _record(solved, batch, smooth_optimum(objective, start, self.request.max_steps))
        return solved

    def objective(self, batch: FitIndex) -> Objective:
        passes, loss = self.passes, self.request.loss
        shape = passes.outputs, passes.width
        l2, l1 = self.request.penalties.of_fits(batch.candidate, batch.target_set, shape)
        return Objective(
            driver=HOST,
            passes=passes,
            fits=batch.fits,
            l2=l2,
            l1=l1,
            present=self.null.present[batch.fits],
            has_intercept=passes.columns.has_intercept,
            ignores_shift=loss.ignores_shift(passes.outputs),
            plan=self.plan,
            tolerance=self._tolerance,
            penalty_or_bounds=self.request.penalty_or_bounds,
        )

    @property
    def _tolerance(self) -> Tolerance:
        loss = self.request.loss
        asked = self.request.accuracy.newton
        if asked != SEARCH.newton:
            return asked
        if loss.form == "quadratic":
            return QUADRATIC_SEARCH
        return LOGISTIC_SEARCH if loss.function is losses.log_loss else asked

    @property
    def _is_convex(self) -> bool:
        """Whether any start will do. If not, the wanted minimum is reached from the null model."""
        loss = self.request.loss
        return loss.form != "smooth" or (loss.is_likelihood and loss.variance_power <= 2)

    @property
    def _newton_batch(self) -> int:
        size = self.passes.outputs * self.passes.width
        return max(min(MOST_FITS, MOST_HESSIAN_CELLS // size**2), self.passes.fits_per_call)

    def _along_the_path(self, solved: Solved) -> None:
        """Solve each candidate in turn, on all folds at once, warm-started from those before it."""
        totals = self.request.penalties.totals()
        problems = FitIndex.every([0], *solved.status.shape[1:])
        for batch in problems.in_batches(self._newton_batch):
            null = self._null_point(batch)
            points: list[np.ndarray] = []
            for candidate in range(len(totals)):
                own = batch._replace(candidate=np.full_like(batch.fold, candidate))
                objective = self.objective(own)
                start = null
                if points:
                    start = self._next_start(objective, points, totals[: candidate + 1])
                found = smooth_optimum(objective, start, self.request.max_steps)
                _record(solved, own, found)
                is_proper = found.status == Status.CONVERGED
                points.append(np.where(is_proper[:, None], found.theta.reshape(null.shape), null))

    def _next_start(
        self, objective: Objective, points: list[np.ndarray], totals: np.ndarray
    ) -> np.ndarray:
        """The next candidate's start: the last optimum, or a straight line through the last two.

        `totals` are the l2 and l1 of the candidates that gave the points, and last of the next one.
        """
        l2, l1 = totals.T
        if l1[-1] > l1[-2]:  # a grid's next row, which is nearest to the first of the last row
            return points[np.flatnonzero(l2 == l2[-2])[0]]
        varies = np.ptp(totals[-3:], axis=0) > 0
        if len(points) < 2 or varies.sum() != 1:
            return points[-1]

        # The lasso's path is straight in l1 between its knots. Others are straighter in the log.
        position = totals[-3:, varies.argmax()]
        position = position if self.request.loss.form == "quadratic" else np.log(position)
        stride = (position[2] - position[1]) / (position[1] - position[0])
        if not 0 < stride < LONGEST_STRIDE:
            return points[-1]
        move = stride * (points[-1] - points[-2])
        guess = points[-1] + move
        # No entry leaves its kink or crosses one.
        if isinstance(penalty := objective.penalty, Piecewise):
            kinks = penalty.kinks(points[-1], np.zeros_like(move), move)
            guess = np.where(kinks.reach <= 1, kinks.place, guess)
            return np.where(penalty.support(points[-1]), guess, points[-1])
        if self.request.penalties.l1 is None:
            return guess
        keeps_its_sign = guess * points[-1] > 0
        return guess * keeps_its_sign

    def _null_point(self, batch: FitIndex) -> np.ndarray:
        theta = null_theta(self.null.intercept[batch.fits], self.passes.width)
        return theta.reshape(len(theta), -1)


def _better_of(objective: Objective, start: np.ndarray, null: np.ndarray) -> np.ndarray:
    """For each fit, whichever of the two points has the lower objective."""
    start = np.where(objective.movable, start, null)
    every_fit = np.ones(len(null), bool)
    no_step = np.zeros_like(null)
    at_start = objective.evaluate(start, no_step, every_fit).value
    at_null = objective.evaluate(null, no_step, every_fit).value
    return np.where((at_start < at_null)[:, None], start, null)


def _record(solved: Solved, batch: FitIndex, found: Optimum) -> None:
    solved.theta[batch], solved.status[batch], solved.steps[batch] = found

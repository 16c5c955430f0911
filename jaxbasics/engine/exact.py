"""Fits by the exact methods, in float64: Newton's, and those for kinked losses.

These are the solvers of the pure `solve`, under the host's driver. This file only puts the fits in
batches and chooses their starts.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics import losses
from jaxbasics.core.estimator import Status
from jaxbasics.engine.kinked import solve_kinked
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import FIT, SEARCH, Request, Solved
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.objective import Objective
from jaxbasics.linear.optimum import Optimum, smooth_optimum
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.stopping import Tolerance
from jaxbasics.linear.tiles import Fit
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


class Cells(NamedTuple):
    """Where some fits lie in a `Solved`."""

    candidate: Int[np.ndarray, " fits"]
    fold: Int[np.ndarray, " fits"]
    target_set: Int[np.ndarray, " fits"]

    @property
    def fits(self) -> Fit:
        return Fit(self.fold, self.target_set)

    def in_batches(self, size: int) -> list["Cells"]:
        firsts = range(0, len(self.fold), size)
        return [Cells(*(each[first : first + size] for each in self)) for first in firsts]


class ExactSolver(NamedTuple):
    passes: CompiledPasses
    request: Request
    plan: Plan
    null: NullModel  # with the axes (folds, target_sets, outputs)

    def solve(self, chosen: Chosen, starts: Starts | None) -> Solved:
        """The chosen fits. Any start that is NaN, or worse than having none, is not used."""
        shape = (*chosen.shape, self.passes.outputs, self.passes.width)
        solved = Solved(np.zeros(shape), np.zeros(chosen.shape, int), np.zeros(chosen.shape, int))
        if self.plan.exact is not Method.NEWTON:
            return solve_kinked(self.passes, self.request, self.plan.exact, self.null)

        if self.plan.huber_start:
            solved = solve_kinked(self.passes, self.request, Method.INTERIOR_POINT, self.null)
            starts = solved.theta.copy()
            if self.request.accuracy != FIT:  # the duality gap is enough for a score
                chosen = chosen & (solved.status != Status.CONVERGED)
        cells = Cells(*chosen.nonzero())
        if self._is_convex and starts is None and chosen.all():
            self._along_the_path(solved)
            return solved
        for batch in cells.in_batches(self._newton_batch):
            objective, start = self.objective(batch), self._null_point(batch)
            if starts is not None and self._is_convex:
                start = _better_of(objective, starts[batch].reshape(start.shape), start)
            _record(solved, batch, smooth_optimum(objective, start, self.request.max_steps))
        return solved

    def objective(self, batch: Cells) -> Objective:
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
        )

    @property
    def _tolerance(self) -> Tolerance:
        loss, asked = self.request.loss, self.request.accuracy.newton
        if asked != SEARCH.newton:
            return asked
        if loss.form == "quadratic":
            return QUADRATIC_SEARCH
        return LOGISTIC_SEARCH if loss.function is losses.log_loss else asked

    @property
    def _is_convex(self) -> bool:
        """If not, the minimum that is wanted is the one reached from the null model."""
        loss = self.request.loss
        return loss.form != "smooth" or (loss.is_likelihood and loss.variance_power <= 2)

    @property
    def _newton_batch(self) -> int:
        size = self.passes.outputs * self.passes.width
        return max(min(MOST_FITS, MOST_HESSIAN_CELLS // size**2), self.passes.block)

    def _along_the_path(self, solved: Solved) -> None:
        """Each candidate in turn, on all folds at once, from where the last ones point."""
        totals, max_steps = self.request.penalties.totals(), self.request.max_steps
        problems = Cells(*np.ones((1, *solved.status.shape[1:]), bool).nonzero())
        for batch in problems.in_batches(self._newton_batch):
            null, points = self._null_point(batch), list[np.ndarray]()
            for candidate in range(len(totals)):
                own = batch._replace(candidate=np.full_like(batch.fold, candidate))
                start = self._next_start(points, totals[: candidate + 1]) if points else null
                found = smooth_optimum(self.objective(own), start, max_steps)
                _record(solved, own, found)
                is_proper = found.status == Status.CONVERGED
                points.append(np.where(is_proper[:, None], found.theta.reshape(null.shape), null))

    def _next_start(self, points: list[np.ndarray], totals: np.ndarray) -> np.ndarray:
        """`totals` are l2 and l1 of the candidates that gave the points, and of the next."""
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
        guess = points[-1] + stride * (points[-1] - points[-2])
        # No entry leaves zero or crosses it.
        return guess if self.request.penalties.l1 is None else guess * (guess * points[-1] > 0)

    def _null_point(self, batch: Cells) -> np.ndarray:
        theta = np.zeros((len(batch.fold), self.passes.outputs, self.passes.width))
        theta[..., -1] = self.null.intercept[batch.fits]
        return theta.reshape(len(theta), -1)


def _better_of(objective: Objective, start: np.ndarray, null: np.ndarray) -> np.ndarray:
    start = np.where(objective.movable, start, null)
    every_fit, no_step = np.ones(len(null), bool), np.zeros_like(null)
    values = [objective.evaluate(point, no_step, every_fit).value for point in (start, null)]
    return np.where((values[0] < values[1])[:, None], start, null)


def _record(solved: Solved, batch: Cells, found: Optimum) -> None:
    solved.theta[batch], solved.status[batch], solved.steps[batch] = found

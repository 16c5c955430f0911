"""One candidate's objective in float64, on some of the columns, for Newton's method."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg.lapack import dpotrf, dpotrs

from jaxbasics.core.estimator import Status
from jaxbasics.engine import passes
from jaxbasics.engine.design import Design
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.whitening import block_grams
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.separation import separates, worst_and_best_margin
from jaxbasics.solvers.active_set import DENSE, Quadratic
from jaxbasics.solvers.driver import HOST, Matrix, Vector
from jaxbasics.solvers.newton import newton, padded_diagonal

Cells = Float[np.ndarray, "outputs rows"]
Theta = Float[np.ndarray, "outputs width"]

MOST_CELLS = 2**24  # of the rows' Hessians, from which a coupled one is made


class Derivatives(NamedTuple):
    point: Vector
    logits: Cells
    value: float
    slope: Cells
    curvature: Cells
    stiffness: Cells


class RunningGram:
    """A Hessian along a path. Only rows whose curvature has changed by a tenth are summed again."""

    def __init__(self, design: Design) -> None:
        self.design, self.rows = design, np.zeros(design.shape[0])
        self.gram, self.peak = np.zeros((design.width, design.width)), np.zeros(design.width)

    def __call__(self, rows: Float[np.ndarray, " rows"]) -> Matrix:
        stale = ~(abs(rows - self.rows) <= 0.1 * abs(rows))
        if updates := self.design.resources.agreed(stale.mean() < 0.4):
            self.gram += self.design.gram(np.where(stale, rows - self.rows, 0))
            self.rows[stale] = rows[stale]
            self.peak = np.maximum(self.peak, self.gram.diagonal())
        # Taking away a row that once outweighed the others would leave only its rounding.
        if not (
            updates
            and self.design.resources.agreed((self.gram.diagonal() >= 1e-3 * self.peak).all())
        ):
            self.gram, self.rows = self.design.gram(rows), rows.copy()
            self.peak = self.gram.diagonal().copy()
        return self.gram.copy()


@dataclasses.dataclass
class Objective:
    """A point holds the `chosen` entries of theta, and the others are zero."""

    design: Design
    passes: Passes
    loss: Loss
    chosen: Bool[np.ndarray, "outputs width"]
    l2: Vector
    l1: Vector | None
    held_out: Design | None = None
    running_gram: RunningGram | None = None
    eps: float = float(np.finfo(float).eps)
    _seen: tuple[Derivatives, ...] = ()

    def minimise(
        self, start: Vector, max_steps: int | None, tolerance: float
    ) -> tuple[Vector, int, int]:
        """The point, its status and the number of steps."""
        resources = self.design.resources
        end = newton(resources.driver, self, start, max_steps, tolerance)
        status = Status.CONVERGED if end.converged else Status.STEP_LIMIT
        if not np.isfinite(self._seen[0].value + self._seen[0].slope.sum()) and not end.converged:
            status = (
                Status.STEP_LIMIT if np.isfinite(self.objective(end.point)) else Status.NOT_FINITE
            )
        if self._separates(end.point):
            status = Status.DEGENERATE
        return end.point, int(resources.agreed(status)), int(end.steps)

    def objective(self, point: Vector) -> float:
        penalty = self.l2 @ point**2 / 2 + (0 if self.l1 is None else self.l1 @ abs(point))
        return self.at(point).value + penalty

    def expand(self, point: Vector, damping: float) -> Quadratic:
        here, design, chosen = self.at(point), self.design, self.chosen
        slope, extra = design.pull(here.slope)[chosen] + self.l2 * point, damping * here.stiffness
        # Under L2 alone, one block a class preconditions well, and is far cheaper than all pairs.
        by_blocks = len(chosen) > 1 and self.l1 is None and len(point) > 256 and self.l2.any()
        if self._is_small and not by_blocks:
            hessian = self._hessian(here, extra)
            diagonal = abs(hessian.diagonal()) + self.l2
            padding = padded_diagonal(HOST, diagonal)
            hessian.flat[:: len(point) + 1] += self.l2 + padding
            return Quadratic(point, slope, hessian, diagonal + padding, self.l1)

        diagonal = design.diagonal(here.stiffness)[chosen] + self.l2
        ridge = self.l2 + padded_diagonal(HOST, diagonal)

        def times(v: Vector) -> Vector:
            move = design.times(self.theta(v))
            return design.pull(self._bend(here, move) + extra * move)[chosen] + ridge * v

        precondition = self._block_inverse(abs(here.curvature) + extra, ridge)
        return Quadratic(point, slope, times, diagonal + (diagonal == 0), self.l1, precondition)

    def movement(self, point: Vector, trial: Vector) -> float:
        here, resources = self.at(point), self.design.resources
        step = self.theta(trial - point)
        if self.loss.ignores_shift(len(step)):
            step -= step.mean(0)
        designs = (self.design,) if self.held_out is None else (self.design, self.held_out)
        furthest = resources.largest(abs(design.times(step)).max() for design in designs)
        if self.loss.link != "identity":
            return furthest
        pull, stiffness = resources.total([[abs(here.slope).sum(), here.stiffness.sum()]])
        return furthest * stiffness / pull

    def theta(self, point: Vector) -> Theta:
        theta = np.zeros(self.chosen.shape)
        theta[self.chosen] = point
        return theta

    def at(self, point: Vector) -> Derivatives:
        for seen in self._seen:
            if seen.point is point:
                return seen
        self._seen = self._seen[:1]
        logits = self.design.times(self.theta(point))
        values, *rest = (each[0] for each in self.passes.over(passes.derivatives, logits[None]))
        found = Derivatives(point, logits, self.design.resources.total([values.sum()])[()], *rest)
        self._seen = (found, *self._seen)
        return found

    @property
    def _is_small(self) -> bool:
        rows = self.design.resources.agreed(self.design.shape[0])
        outputs = len(self.chosen)
        return len(self.l2) <= DENSE and (outputs == 1 or outputs**2 * rows <= MOST_CELLS)

    def _bend(self, here: Derivatives, move: Cells) -> Cells:
        if len(move) == 1:
            return here.curvature * move
        return self.passes.over(passes.bends, np.concatenate([here.logits, move])[None])[0][0]

    def _hessian(self, here: Derivatives, extra: Cells) -> Matrix:
        if len(extra) == 1:
            return (self.running_gram or self.design.gram)((here.curvature + extra)[0])
        rows = self.passes.over(passes.hessians, here.logits[None])[0][0]
        rows, (output, column) = rows + np.eye(len(extra))[..., None] * extra, self.chosen.nonzero()
        ends = output.searchsorted(np.arange(len(extra) + 1))

        def upper(span: slice, block: np.ndarray) -> Matrix:
            picked, found = block.T[column], np.zeros((len(column), len(column)))
            for own, start, end in zip(rows[..., span], ends, ends[1:], strict=False):
                found[start:end, start:] = (
                    picked[start:end] @ (picked[start:] * own[output[start:]]).T
                )
            return found

        found = np.triu(self.design.resources.total(upper(*each) for each in self.design.blocks()))
        return found + np.triu(found, 1).T

    def _block_inverse(self, rows: Cells, ridge: Vector) -> Callable[[Vector], Vector] | None:
        count = self.design.resources.total([self.design.shape[0]])
        if self.l1 is None and not self.l2.any() and self.design.width > count:
            return np.copy  # steps stay in the rows' span, and end at the shortest optimum
        if self.l1 is not None or (grams := block_grams(self.design, rows)) is None:
            return None
        extra = np.diag(ridge.reshape(self.chosen.shape).mean(0))
        factors = [dpotrf(gram + extra + 1e-10 * np.diag(gram.diagonal()))[0] for gram in grams]
        centres = self.loss.ignores_shift(len(rows))

        def inverse(residual: Vector) -> Vector:
            each = residual.reshape(self.chosen.shape)
            each = (each - centres * each.mean(0)).reshape(len(factors), -1, self.design.width)
            step = np.concatenate([dpotrs(a, b.T)[0].T for a, b in zip(factors, each, strict=True)])
            return (step - centres * step.mean(0)).ravel()

        return inverse

    def _separates(self, point: Vector) -> bool:
        if not self.loss.is_likelihood or self.loss.link == "identity":
            return False
        free = (self.l2 if self.l1 is None else self.l2 + self.l1) == 0
        if not self.theta(free)[:, :-1].any():
            return False
        y, weight, design = self.passes.y[0], self.passes.weight, self.design

        def margins(direction: Vector) -> Vector:
            move = design.times(self.theta(direction))
            return design.resources.largest([worst_and_best_margin(np, self.loss, move, y, weight)])

        self.running_gram = None
        hessian = self._hessian(self.at(point), np.zeros(y.shape)) if self._is_small else None
        sizes = np.broadcast_to(design.diagonal(weight), self.chosen.shape)[self.chosen]
        return bool(separates(np, point, free, hessian, sizes, margins))

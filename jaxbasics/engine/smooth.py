"""Many L2 penalties under a smooth loss, by L-BFGS in lanes that share each pass over the rows.

Only a few penalties are solved from scratch, and the rest are interpolated. Then each candidate
must pass `certify` on its own, or descend further.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.polynomial.chebyshev import chebpts2, chebvander

from jaxbasics.engine import passes
from jaxbasics.engine.fold import Part
from jaxbasics.engine.whitening import Lanes, Theta, Whitening, has_gram, whitening
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.lbfgs import lbfgs

Strengths = Float[np.ndarray, "candidates #copies"]
Thetas = Float[np.ndarray, "*candidates copies outputs width"]

ANCHORS_A_DECADE = 2.2
SMALL = 2**18  # rows × coefficients, below which a pass is mostly overhead
LONGEST_MOVE = 0.4  # of a logit in a Newton step; the optimum is then at most 30% further
ROUNDS = (3, 6, 12, 24, 48, 96, 192)  # steps, after each of which the curvature is measured anew
MEMORY = 5  # pairs that L-BFGS keeps


class SmoothPath:
    """`tolerance` is the error allowed in a held-out loss, as a share of it."""

    def __init__(
        self,
        train: Part,
        test: Part,
        loss: Loss,
        pattern: np.ndarray,
        dtype: Any,
        lanes: int,
        tolerance: float,
    ) -> None:
        self.tolerance, self.resources = tolerance, train.resources
        self.design, self.passes = train.design(dtype), train.passes(loss, dtype, max(lanes, 2))
        self.test, self.test_passes = test.design(dtype), test.passes(loss, dtype, max(lanes, 2))
        self.rows, self.pattern = self.resources.total([len(train.weight)]), pattern.astype(dtype)
        self.pattern[-1] = not train.intercept  # an empty column needs some curvature
        self.whitening = functools.partial(whitening, self.design, self.passes, loss, self.pattern)

    def solve(
        self, l2: Strengths, start: Thetas
    ) -> tuple[Thetas, Bool[np.ndarray, "candidates copies"]]:
        """Each candidate's theta for each copy of the targets, and whether it is certified."""
        position, small = np.log(l2[:, 0]), self.rows * start.size < SMALL
        count = 3 + round(np.ptp(position) / np.log(10) * ANCHORS_A_DECADE * (1 + 0.9 * small))
        if l2.shape[1] == 1 and len(np.unique(position)) > count + 2:
            lanes, back = self._lanes(l2, self._interpolated(position, count, start))
        else:
            lanes, back = self._lanes(l2, start)
            self.descend(lanes, 1)

        doubtful = np.flatnonzero(~self.certify(lanes))
        for tightening in (0.1, 1e-3):
            if len(doubtful):
                some = lanes.take(doubtful)
                self.descend(some, tightening)
                lanes.theta[doubtful] = some.theta
                doubtful = doubtful[~self.certify(some)]
        sure = ~np.isin(back, doubtful)
        return lanes.theta[back].reshape(len(l2), *start.shape), sure.reshape(len(l2), -1)

    def descend(self, lanes: Lanes, tightening: float) -> None:
        """Move the lanes' thetas toward their optima, with fresh curvature ever less often."""
        running, width = np.arange(len(lanes.l2)), self.design.width
        # A new Hessian costs about as much as this many passes.
        cost = width * (1 + 60 * width / self.rows) / (4 * len(running))
        patience = int(min(cost, 12)) if has_gram(self.design) else 20
        for limit in ROUNDS:
            some, every = lanes.take(running), np.arange(len(running))
            white = self.whitening(some, cautious=False)
            step, left, _ = lbfgs(
                functools.partial(self._white_gradient, some, white),
                white.whiten(self._gradient(some), every).reshape(len(every), -1),
                0.1 * self.tolerance**2 * tightening * white.size,
                limit + patience,
                MEMORY,
                self.resources.agreed,
            )
            lanes.theta[running] += white.restore(step.reshape(some.theta.shape), every)
            if not len(running := running[left]):
                return

    def certify(self, lanes: Lanes) -> Bool[np.ndarray, " lanes"]:
        """Whether the step that remains is too short to matter.

        It is a Newton step under the least curvature that each row has among similar lanes, less
        all that may be rounding, so it errs on the long side. It must move no training row's logit
        so far that the curvature would change, and it must hardly change the held-out loss.
        """
        white, every = self.whitening(lanes, cautious=True), np.arange(len(lanes.l2))
        step = white.restore(white.whiten(self._gradient(lanes), every), every)
        outputs, rounding = step.shape[1], 4 * np.finfo(step.dtype).eps

        def sums(index: int, both: Any) -> np.ndarray:
            logits, move = both[:, :outputs].copy(), both[:, outputs:].copy()
            (value,) = self.test_passes.call(passes.values, index, logits, lanes.copy)
            (slope,) = self.test_passes.call(passes.slopes, index, logits, lanes.copy)
            change, noise = (slope * move).sum(1), (slope * logits).sum(1) * rounding
            each = (abs(value[:, 0]), change, change**2 + noise**2, abs(change))
            return np.array([part.sum(1) for part in each])

        both = np.concatenate([lanes.theta, step], 1)
        loss, net, squares, gross = self.resources.total(self.test.visit(both, sums))[:, every]
        # The step's direction is rough, so rows must not count on cancelling exactly.
        error = abs(net) + np.sqrt(squares) + 0.1 * gross
        short = self.design.stays_within(step, LONGEST_MOVE * white.unit)
        return self.resources.agreed(short & (error < self.tolerance * loss) & np.isfinite(loss))

    def _interpolated(self, position: np.ndarray, count: int, start: Thetas) -> Thetas:
        """The optimum is smooth in log l2, so a polynomial at Chebyshev's points follows it."""
        nodes, low, span = chebpts2(count), position.min(), np.ptp(position)
        anchors, back = self._lanes(np.exp(low + (nodes[:, None] + 1) / 2 * span), start)
        self.descend(anchors, 1)
        wanted = chebvander(2 * (position - low) / span - 1, count - 1)
        shares = np.linalg.solve(chebvander(nodes, count - 1).T, wanted.T).T
        theta = shares.astype(self.design.dtype) @ anchors.theta[back].reshape(count, -1)
        return theta.reshape(len(position), *start.shape)

    def _lanes(self, l2: Strengths, theta: Thetas) -> tuple[Lanes, np.ndarray]:
        """A lane for each candidate and copy, and the index that puts them back in that order."""
        dtype, (copies, *shape) = self.design.dtype, theta.shape[-3:]
        theta = np.broadcast_to(theta.astype(dtype), (len(l2), copies, *shape)).reshape(-1, *shape)
        each = np.broadcast_to(l2.astype(dtype), (len(l2), copies)).ravel()
        order = self.resources.agreed(np.argsort(-each, kind="stable"))
        return Lanes(theta[order], each[order], order % copies), order.argsort()

    def _white_gradient(
        self, lanes: Lanes, white: Whitening, step: np.ndarray, own: np.ndarray
    ) -> np.ndarray:
        moved = white.restore(step.reshape(len(own), *lanes.theta.shape[1:]), own)
        moved += lanes.theta if len(own) == len(lanes.l2) else lanes.theta[own]
        slope = self._gradient(Lanes(moved, lanes.l2[own], lanes.copy[own]))
        return white.whiten(slope, own).reshape(len(own), -1)

    def _gradient(self, lanes: Lanes) -> Theta:
        def slopes(index: int, logits: Any) -> Any:
            return self.passes.call(passes.slopes, index, logits, lanes.copy)[0]

        gradient = lanes.theta * lanes.l2[:, None, None]
        gradient *= self.pattern
        gradient += self.design.gradient(lanes.theta, slopes)
        return gradient

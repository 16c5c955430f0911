"""Many L2 penalties under a smooth loss, by L-BFGS in lanes that share each pass over the rows.

Only a few penalties are solved from scratch, and the rest are interpolated. Then each candidate
must pass `certify` on its own, or descend further.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.polynomial.chebyshev import chebpts2, chebvander

from jaxbasics.engine import passes
from jaxbasics.engine.design import Design, SparseDesign
from jaxbasics.engine.fold import Part
from jaxbasics.engine.ridge import gram_noise
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.curvature import Curvature, factorise
from jaxbasics.solvers.lbfgs import lbfgs

Theta = Float[np.ndarray, "lanes outputs width"]
PerLane = Float[np.ndarray, " lanes"]

ANCHORS_A_DECADE = 2.5
BAND_DECADES = 2  # of the penalties that may share a Hessian
LONGEST_MOVE = 0.1  # over which the curvature of a row is taken to hold
MEMORY = 5  # pairs that L-BFGS keeps; with its other vectors, a lane holds about 20 thetas


class Lanes(NamedTuple):
    """In order of falling strength."""

    theta: Theta
    l2: PerLane
    copy: Int[np.ndarray, " lanes"]

    def take(self, index: Any) -> "Lanes":
        return Lanes(*(each[index] for each in self))


class Metric(NamedTuple):
    """A change of basis for each lane, after which its Hessian is near the identity."""

    bands: list[tuple[int, Curvature]]  # each with the lane at which it ends
    scale: Theta
    centres: bool  # the softmax ignores a shift of all classes, so no step may have one

    def whiten(self, slope: Theta, lanes: np.ndarray) -> Theta:
        return self._by_band(Curvature.project, self._centred(slope), lanes) * self._scale(lanes)

    def restore(self, step: Theta, lanes: np.ndarray) -> Theta:
        return self._centred(self._by_band(Curvature.combine, step * self._scale(lanes), lanes))

    def _scale(self, lanes: np.ndarray) -> Theta:
        return self.scale if len(lanes) == len(self.scale) else self.scale[lanes]

    def _centred(self, values: Theta) -> Theta:
        return values - values.mean(1, keepdims=True) if self.centres else values

    def _by_band(self, change: Any, values: Theta, lanes: np.ndarray) -> Theta:
        if len(self.bands) == 1 or self.bands[0][1].basis is None:
            return change(self.bands[0][1], values)
        ends = lanes.searchsorted([0, *(end for end, _ in self.bands)]).tolist()
        parts = zip(self.bands, itertools.pairwise(ends), strict=True)
        return np.concatenate([change(band, values[a:b]) for (_, band), (a, b) in parts])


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
        self.loss, self.tolerance, self.resources = loss, tolerance, train.resources
        self.design, self.passes = train.design(dtype), train.passes(loss, dtype, max(lanes, 2))
        self.test, self.test_passes = test.design(dtype), test.passes(loss, dtype, max(lanes, 2))
        self.pattern = pattern.astype(dtype)
        self.pattern[-1] = not train.intercept  # an empty column needs some curvature

    def solve(self, l2: Float[np.ndarray, "candidates copies"], start: Theta) -> tuple[Any, Any]:
        """Each candidate's theta for each copy of the targets, and whether it is certified."""
        dtype, copies, position = self.design.dtype, len(start), np.log(l2[:, 0])
        count = 3 + int(np.ptp(position) / np.log(10) * ANCHORS_A_DECADE + 0.5)

        def lanes_for(l2: np.ndarray, theta: np.ndarray) -> tuple[Lanes, np.ndarray]:
            l2 = np.broadcast_to(l2, (len(l2), copies)).ravel()
            order = np.argsort(-l2, kind="stable")
            theta = np.broadcast_to(theta, (len(l2) // copies, *start.shape)).reshape(
                -1, *start.shape[1:]
            )
            lanes = Lanes(theta[order].astype(dtype), l2[order].astype(dtype), order % copies)
            return lanes, order.argsort()

        if l2.shape[1] == 1 and len(np.unique(position)) > count + 2:
            nodes, (low, span) = chebpts2(count), (position.min(), np.ptp(position))
            anchors, back = lanes_for(np.exp(low + (nodes[:, None] + 1) / 2 * span), start)
            self.descend(anchors, 1)
            wanted = chebvander(2 * (position - low) / span - 1, count - 1)
            shares = np.linalg.solve(chebvander(nodes, count - 1).T, wanted.T).T.astype(dtype)
            theta = shares @ anchors.theta[back].reshape(count, -1)
            lanes, back = lanes_for(l2, theta.reshape(len(l2), *start.shape))
        else:
            lanes, back = lanes_for(l2, start)
            self.descend(lanes, 1)

        doubtful = np.flatnonzero(~self.certify(lanes))
        for tightening in (0.1, 1e-3):
            if len(doubtful):
                some = lanes.take(doubtful)
                self.descend(some, tightening)
                lanes.theta[doubtful] = some.theta
                doubtful = doubtful[~self.certify(some)]
        return lanes.theta[back].reshape(len(l2), *start.shape), ~np.isin(back, doubtful).reshape(
            len(l2), -1
        )

    def descend(self, lanes: Lanes, tightening: float) -> None:
        """Move the lanes' thetas toward their optima, with fresh curvature ever less often."""
        running, patience = np.arange(len(lanes.l2)), _refresh_cost(self.design, lanes.theta)
        for limit in (3, 6, 12, 24, 48, 96, 192):
            some = lanes.take(running)
            metric, unit, pull = self._metric(some, cautious=False)

            def gradient(
                step: np.ndarray, own: np.ndarray, some: Lanes = some, metric: Metric = metric
            ) -> np.ndarray:
                moved = metric.restore(step.reshape(len(own), *some.theta.shape[1:]), own)
                moved += some.theta if len(own) == len(some.l2) else some.theta[own]
                slope = self._gradient(Lanes(moved, some.l2[own], some.copy[own]))
                return metric.whiten(slope, own).reshape(len(own), -1)

            every = np.arange(len(running))
            slope = metric.whiten(self._gradient(some), every).reshape(len(every), -1)
            tolerance = 0.1 * self.tolerance**2 * tightening * unit * pull
            step, left, _ = lbfgs(
                gradient, slope, tolerance, limit + patience, MEMORY, self.resources.agreed
            )
            lanes.theta[running] += metric.restore(step.reshape(some.theta.shape), every)
            if not len(running := running[left]):
                return

    def certify(self, lanes: Lanes) -> Bool[np.ndarray, " lanes"]:
        """Whether the step that remains is too short to matter.

        It is a Newton step under the least curvature that each row has among similar lanes, less
        all that may be rounding, so it errs on the long side. It must move no training row's logit
        so far that the curvature would change, and it must hardly change the held-out loss.
        """
        metric, unit, _ = self._metric(lanes, cautious=True)
        every, total = np.arange(len(lanes.l2)), self.resources.total
        step = metric.restore(metric.whiten(self._gradient(lanes), every), every)
        moves = self.design.visit(step, lambda _, move: np.asarray(abs(move).max((1, 2))))

        def sums(index: int, logits: Any) -> np.ndarray:
            (each,) = self.test_passes.call(passes.loss_changes, index, logits, lanes.copy)
            loss, change, rounding = each[:, 0], each[:, 1], each[:, 2]
            squares = (change**2).sum(1) + (rounding**2).sum(1)
            return np.array([loss.sum(1), change.sum(1), squares, abs(change).sum(1)])

        loss, net, squares, gross = total(
            self.test.visit(np.concatenate([lanes.theta, step], 1), sums)
        )[:, every]
        # The step's direction is rough, so rows must not count on cancelling exactly.
        error = abs(net) + np.sqrt(squares) + 0.1 * gross
        short = self.resources.largest(moves)[every] <= LONGEST_MOVE * unit
        return self.resources.agreed(short & (error <= self.tolerance * loss) & np.isfinite(loss))

    def _gradient(self, lanes: Lanes) -> Theta:
        def slopes(index: int, logits: Any) -> Any:
            return self.passes.call(passes.slopes, index, logits, lanes.copy)[0]

        penalty = lanes.theta * lanes.l2[:, None, None]
        penalty *= self.pattern
        penalty += self.design.gradient(lanes.theta, slopes)
        return penalty

    def _metric(self, lanes: Lanes, cautious: bool) -> tuple[Metric, PerLane, PerLane]:
        """Also each lane's unit, over which its loss bends, and the summed size of its slopes."""
        count, outputs, _ = lanes.theta.shape
        depth = np.log10(lanes.l2[0]) - np.log10(lanes.l2)
        number = np.maximum(np.ceil((depth[-1] - depth) / BAND_DECADES - 1e-3), 1)
        ends = [*(np.flatnonzero(self.resources.agreed(np.diff(number) != 0)) + 1).tolist(), count]

        def measure(index: int, logits: Any) -> tuple:
            each, slopes = self.passes.call(passes.curvatures, index, logits, lanes.copy)
            parts = (each[a:b] for a, b in itertools.pairwise([0, *ends]))
            rows = np.array([part.min(0) if cautious else part.mean(0) for part in parts])
            return rows, np.array([slopes.sum((1, 2)), each.sum((1, 2))])[:, :count]

        tiles, sums = zip(*self.design.visit(lanes.theta, measure), strict=True)
        rows, (pull, bend) = (
            np.concatenate(tiles, -1)[..., : self.design.shape[0]],
            self.resources.total(sums),
        )
        unit = pull / bend if self.loss.link == "identity" else np.ones(count)

        bands, scale, first = [], np.empty_like(lanes.theta), 0
        for end, own in self._merged(ends, rows, cautious):
            # Where the loss is not convex there may be several minima, and no bound holds.
            if cautious and self.resources.largest([-own.min()]) > 0:
                unit[first:end] = np.nan
            band = self._factorised(np.maximum(own, 0), lanes.l2[end - 1], cautious)
            loss = np.maximum(band.loss - 2 * band.noise, 0) if cautious else band.loss
            scale[first:end] = (loss + lanes.l2[first:end, None, None] * band.penalty) ** -0.5
            bands.append((end, band))
            first = end
        return Metric(bands, scale, self.loss.ignores_shift(outputs)), unit, pull

    def _merged(
        self, ends: list[int], rows: np.ndarray, cautious: bool
    ) -> list[tuple[int, np.ndarray]]:
        """Neighbouring bands share a Hessian where their curvatures are alike."""
        merged = [(ends[0], rows[0])]
        for end, own in zip(ends[1:], rows[1:], strict=True):
            common = np.minimum(merged[-1][1], own)
            shared, most = self.resources.total(
                [[common.sum(), np.maximum(merged[-1][1], own).sum()]]
            )
            if self.resources.agreed(shared >= 0.6 * most):
                merged[-1] = end, common if cautious else own
            else:
                merged.append((end, own))
        return merged

    def _factorised(
        self, rows: Float[np.ndarray, "outputs rows"], pivot: float, cautious: bool
    ) -> Curvature:
        design, pattern = self.design, self.pattern
        if (grams := block_grams(design, rows)) is None:
            # A diagonal bounds nothing from below, so a cautious step trusts the penalty alone.
            diagonal = design.diagonal(rows)
            return Curvature(None, diagonal, pattern, diagonal * (pattern > 0))
        share = gram_noise(design.dtype, design.width)
        each = [
            factorise(gram, pattern.astype(float), pivot, share * np.diag(gram)) for gram in grams
        ]
        return Curvature(*(np.array(part, design.dtype) for part in zip(*each, strict=True)))


def block_grams(design: Design, rows: Float[np.ndarray, "outputs rows"]) -> list[np.ndarray] | None:
    """The Hessian's block for each output, or one for all, or None, as the width allows."""
    if not _has_gram(design):
        return None
    apart = len(rows) * design.width**3 <= 2**28
    return [design.gram(own).astype(float) for own in (rows if apart else [rows.mean(0)])]


def _has_gram(design: Design) -> bool:
    return design.width <= (512 if isinstance(design, SparseDesign) else 2048)


def _refresh_cost(design: Design, theta: Theta) -> int:
    """About how many passes the time of a new Hessian would buy."""
    if not _has_gram(design):
        return 20
    rows = design.resources.total([design.shape[0]])
    return int(min(design.width * (1 + 60 * design.width / rows) / (4 * len(theta)), 40))

"""A change of basis for each lane, after which its Hessian is near the identity.

Lanes whose penalties are close form a band, and share one factorisation.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.engine import passes
from jaxbasics.engine.design import Design
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.resources import Resources
from jaxbasics.engine.ridge import gram_noise
from jaxbasics.engine.sparse_design import SparseDesign
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.curvature import Curvature, factorise

Theta = Float[np.ndarray, "lanes outputs width"]
PerLane = Float[np.ndarray, " lanes"]
Cells = Float[np.ndarray, "outputs rows"]

BAND_DECADES = 2
PROBES = 16


class Lanes(NamedTuple):
    """In order of falling strength."""

    theta: Theta
    l2: PerLane
    copy: Int[np.ndarray, " lanes"]

    def take(self, index: Any) -> "Lanes":
        return Lanes(*(each[index] for each in self))


class Whitening(NamedTuple):
    bands: list[tuple[int, Curvature]]  # each with the lane at which it ends
    scale: Theta
    centres: bool  # the softmax ignores a shift of all classes, so no step may have one
    unit: PerLane  # of the logits: the distance over which the loss bends
    size: PerLane  # what a move of every logit by one unit would add to the loss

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


def whitening(
    design: Design, run: Passes, loss: Loss, pattern: np.ndarray, lanes: Lanes, cautious: bool
) -> Whitening:
    """From each row's mean curvature in a band; or if `cautious`, from its least."""
    resources, (count, outputs, _) = design.resources, lanes.theta.shape
    number = np.maximum(np.ceil(np.log10(lanes.l2 / lanes.l2[-1]) / BAND_DECADES - 1e-3), 1)
    ends = [*(np.flatnonzero(resources.agreed(np.diff(number) != 0)) + 1).tolist(), count]
    rows, pull, bend = _measure(design, run, loss, lanes, ends, cautious)

    unit, bands, scale, first = pull / bend, [], np.empty_like(lanes.theta), 0
    for end, own in _merged(ends, rows, cautious, resources):
        # Where the loss is not convex there may be several minima, and no bound holds.
        if cautious and resources.largest([-own.min()]) > 0:
            unit[first:end] = np.nan
        band = _factorised(design, np.maximum(own, 0), pattern, lanes.l2[end - 1])
        trusted = np.maximum(band.loss - 2 * band.noise, 0) if cautious else band.loss
        scale[first:end] = (trusted + lanes.l2[first:end, None, None] * band.penalty) ** -0.5
        bands.append((end, band))
        first = end
    return Whitening(bands, scale, loss.ignores_shift(outputs), unit, unit * pull)


def block_grams(design: Design, rows: Cells) -> list[np.ndarray] | None:
    """The Hessian's block for each output, or one for all, or None, as the width allows."""
    if not has_gram(design):
        return None
    apart = len(rows) * design.width**3 <= 2**28
    return [design.gram(own).astype(float) for own in (rows if apart else [rows.mean(0)])]


def has_gram(design: Design) -> bool:
    return design.width <= (512 if isinstance(design, SparseDesign) else 2048)


def _measure(
    design: Design, run: Passes, loss: Loss, lanes: Lanes, ends: list[int], cautious: bool
) -> tuple[Float[np.ndarray, "bands outputs rows"], PerLane, PerLane]:
    """Each band's curvatures; and each lane's summed sizes of the slopes, and of the curvatures."""
    every = probes = np.arange(ends[-1])
    # Along one path the logits move smoothly, so a few lanes show what all of them span.
    if len(every) > 2 * PROBES and not lanes.copy.any():
        spread = np.linspace(0, every[-1], max(PROBES - 2 * len(ends), 2)).astype(int)
        probes = np.unique([*ends[:-1], *spread, *np.subtract(ends, 1)])
    limits, copy = probes.searchsorted([0, *ends]).tolist(), lanes.copy[probes]

    def of_tile(index: int, logits: Any) -> tuple:
        (each,) = run.call(passes.curvatures, index, logits, copy)
        parts = (each[a:b] for a, b in itertools.pairwise(limits))
        rows = np.array([part.min(0) if cautious else part.mean(0) for part in parts])
        # Under any other link the unit is 1.
        pull = (
            abs(run.call(passes.slopes, index, logits, copy)[0])
            if loss.link == "identity"
            else each
        )
        return rows, np.array([pull.sum((1, 2)), each.sum((1, 2))])[:, : len(probes)]

    tiles, sums = zip(*design.visit(lanes.theta[probes], of_tile), strict=True)
    pull, bend = (np.interp(every, probes, each) for each in design.resources.total(sums))
    return np.concatenate(tiles, -1)[..., : design.shape[0]], pull, bend


def _merged(
    ends: list[int], rows: np.ndarray, cautious: bool, resources: Resources
) -> list[tuple[int, Cells]]:
    """Neighbouring bands share a Hessian where their curvatures are alike."""
    merged = [(ends[0], rows[0])]
    for end, own in zip(ends[1:], rows[1:], strict=True):
        common = np.minimum(merged[-1][1], own)
        shared, most = resources.total([[common.sum(), np.maximum(merged[-1][1], own).sum()]])
        if resources.agreed(shared >= 0.6 * most):
            merged[-1] = end, common if cautious else own
        else:
            merged.append((end, own))
    return merged


def _factorised(design: Design, rows: Cells, pattern: np.ndarray, pivot: float) -> Curvature:
    if (grams := block_grams(design, rows)) is None:
        # A diagonal bounds nothing from below, so a cautious step trusts the penalty alone.
        diagonal = design.diagonal(rows)
        return Curvature(None, diagonal, pattern, diagonal * (pattern > 0))
    share = gram_noise(design.dtype, design.width)
    each = [factorise(gram, pattern.astype(float), pivot, share * np.diag(gram)) for gram in grams]
    return Curvature(*(np.array(part, design.dtype) for part in zip(*each, strict=True)))

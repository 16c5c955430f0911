"""Losses with a kink, where no Gram matrix can be held: the proximal method of multipliers.

Each round smooths the kink over a narrow band, and Newton's method minimises that. The rows' slopes
then become their multipliers, which shift the bands, so the kinked minimum is reached while the
bands are still wide enough for conjugate gradients.
"""

from typing import Any, NamedTuple

from jaxbasics.solvers.active_set import Quadratic
from jaxbasics.solvers.driver import Driver, Scalar, Vector
from jaxbasics.solvers.interior_point import Kinked, PerRow
from jaxbasics.solvers.newton import newton

MAX_ROUNDS = 100


class _Smoothed(NamedTuple):
    xp: Any
    rows: Kinked
    l1: Vector | None
    multiplier: PerRow
    band: Scalar
    anchor: Vector
    tether: Vector  # to the anchor, for directions that no row in a band holds
    eps: float

    def slope(self, gap: PerRow) -> PerRow:
        return self.xp.clip(self.multiplier + gap / self.band, self.rows.lean - 1, self.rows.lean)

    def penalty(self, point: Vector) -> Scalar:
        return self.rows.l2 @ point**2 / 2 + (0 if self.l1 is None else self.l1 @ abs(point))

    def objective(self, point: Vector) -> Scalar:
        slope = self.slope(gap := self.rows.logits(point) - self.rows.kink)
        fit = self.rows.weight @ (slope * gap - self.band * (slope - self.multiplier) ** 2 / 2)
        return fit + self.penalty(point) + self.tether @ (point - self.anchor) ** 2 / 2

    def expand(self, point: Vector, damping: Scalar) -> Quadratic:
        rows = self.rows
        slope = self.slope(rows.logits(point) - rows.kink)
        inside = (slope > rows.lean - 1) & (slope < rows.lean)
        curvature, ridge = rows.weight * (inside + damping) / self.band, rows.l2 + self.tether
        return Quadratic(
            point,
            rows.pull(rows.weight * slope) + ridge * point - self.tether * self.anchor,
            lambda v: rows.pull(curvature * rows.logits(v)) + ridge * v,
            rows.diagonal(curvature) + ridge,
            self.l1,
        )

    def movement(self, point: Vector, trial: Vector) -> Scalar:
        return (abs(self.rows.logits(trial - point)) * (self.rows.weight > 0)).max() / self.band


def minimise_by_multipliers(
    driver: Driver, problem: Kinked, l1: Vector | None, tolerance: float, max_steps: int | None
) -> tuple[Vector, Scalar, Scalar]:
    """theta, the number of rounds, and whether the duality gap fell within `tolerance`."""
    xp, mass = driver.xp, problem.weight.sum()
    eps, sizes = float(xp.finfo(problem.l2.dtype).eps), problem.diagonal(problem.weight)
    spread = abs(problem.kink) @ problem.weight / mass
    spread = xp.where(spread > 0, spread, 1)
    tether = (1e-3 * sizes + (sizes == 0)) * (problem.l2 == 0) / spread

    def step(state: tuple) -> tuple:
        anchor, multiplier, band, count, _ = state
        smoothed = _Smoothed(xp, problem, l1, multiplier, band, anchor, tether * band / spread, eps)
        end = newton(driver, smoothed, anchor, 50, tolerance**0.33)
        gap = problem.logits(end.point) - problem.kink
        loss, multiplier = gap * (problem.lean - (gap < 0)), smoothed.slope(gap)
        error = problem.weight @ (loss - multiplier * gap)
        error = error + smoothed.tether @ abs((end.point - anchor) * end.point)
        cost = problem.weight @ loss + smoothed.penalty(end.point) + eps**0.5 * spread * mass
        narrower = xp.where(end.converged, xp.maximum(band / 3, 1e-3 * spread), band)
        return (
            end.point,
            multiplier,
            narrower,
            count + 1,
            end.converged & (error <= tolerance * cost),
        )

    start = (
        xp.zeros_like(problem.l2),
        xp.zeros_like(problem.kink),
        spread,
        xp.int32(0),
        xp.asarray(False),
    )
    theta, _, _, rounds, converged = driver.while_loop(
        lambda state: ~state[4] & (state[3] < (max_steps or MAX_ROUNDS)), step, start
    )
    return theta, rounds, converged

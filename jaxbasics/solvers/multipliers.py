"""Losses with a kink, where no Gram matrix can be held: Rockafellar's proximal multiplier method.

Each round smooths the kink over a narrow band, and Newton's method minimises that. The rows' slopes
then become their multipliers, which shift the bands, so the kinked minimum is reached while the
bands are still wide enough for conjugate gradients. A fit stops when its duality gap is a small
share of its objective.
"""

from typing import Any, NamedTuple

from jaxbasics.solvers.driver import Driver, Mask, Scalars, Vectors
from jaxbasics.solvers.interior_point import Kinked, Minimum, PerRow
from jaxbasics.solvers.newton import Evaluation, newton
from jaxbasics.solvers.quadratic import Quadratic

MAX_ROUNDS = 100
STEPS_PER_ROUND = 50
NARROWING = 3  # of the band, after each round that converged
NARROWEST = 1e-3  # band, as a share of the logits' spread
PROXIMAL_SHARE = 1e-3  # of the curvature that all rows together would give


class _State(NamedTuple):
    theta: Vectors
    multiplier: PerRow
    band: Scalars
    converged: Mask
    rounds: Any


class _Smoothed(NamedTuple):
    """One round's `Problem` for Newton's method."""

    xp: Any
    rows: Kinked
    l1: Vectors | None
    state: _State
    # The weight of the term ½ (theta - the last round's theta)². It gives curvature to the
    # directions in which no row lies inside its band.
    proximal: Vectors
    tolerance: float  # for the move of a logit, as a share of the band

    def residual(self, point: Vectors) -> PerRow:
        return self.xp.where(self.rows.weight > 0, self.rows.matvec(point) - self.rows.kink, 0)

    def row_slopes(self, residual: PerRow) -> PerRow:
        inside_band = self.state.multiplier + residual / self.state.band[:, None]
        return self.xp.clip(inside_band, self.rows.right_slope - 1, self.rows.right_slope)

    def penalty(self, point: Vectors) -> Scalars:
        ridge = self.xp.vecdot(self.rows.l2, point**2) / 2
        return ridge if self.l1 is None else ridge + self.xp.vecdot(self.l1, abs(point))

    def evaluate(self, point: Vectors, step: Vectors, wanted: Mask) -> Evaluation:
        xp = self.xp
        rows = self.rows
        state = self.state
        residual = self.residual(point)
        slopes = self.row_slopes(residual)
        losses = slopes * residual - state.band[:, None] * (slopes - state.multiplier) ** 2 / 2
        since_last_round = point - state.theta
        value = xp.vecdot(rows.weight, losses) + self.penalty(point)
        value = value + xp.vecdot(self.proximal, since_last_round**2) / 2
        slope = (
            rows.rmatvec(rows.weight * slopes) + rows.l2 * point + self.proximal * since_last_round
        )
        movement = xp.where(rows.weight > 0, abs(rows.matvec(step)), 0).max(-1)
        return Evaluation(point, value, slope, movement <= self.tolerance * state.band)

    def working_set(self, here: Evaluation, wanted: Mask) -> None:
        return None

    def missed_no_entry(self, end: Evaluation, entries: Any, rounding: Scalars) -> Mask:
        return self.xp.ones(len(rounding), bool)

    def expand(self, here: Evaluation, damping: Scalars, entries: Any, wanted: Mask) -> Quadratic:
        rows = self.rows
        slopes = self.row_slopes(self.residual(here.point))
        in_band = ((slopes > rows.right_slope - 1) & (slopes < rows.right_slope)).astype(
            slopes.dtype
        )
        curvature = rows.weight * (in_band + damping[:, None]) / self.state.band[:, None]
        ridge = rows.l2 + self.proximal

        def hessian(move: Any) -> Any:
            return rows.rmatvec(curvature * rows.matvec(move)) + ridge * move

        diagonal = rows.gram_diagonal(curvature) + ridge
        return Quadratic(here.point, here.slope, hessian, diagonal, self.l1)


def minimise_by_multipliers(
    driver: Driver, problem: Kinked, l1: Vectors | None, tolerance: float, max_steps: int | None
) -> Minimum:
    """Minimise the problem plus Σ l1 · |theta|, to a duality gap of `tolerance` times its value."""
    xp = driver.xp
    fits = len(problem.l2)
    eps = float(xp.finfo(problem.l2.dtype).eps)
    spread = problem.spread(xp)
    # A perfect fit has an objective of zero, which no gap can be small beside.
    least_cost = eps**0.5 * spread * problem.weight.sum(-1)
    squares = problem.gram_diagonal(problem.weight)
    first_proximal = xp.where(squares == 0, 1, PROXIMAL_SHARE * squares) / spread[:, None]
    first_proximal = xp.where(problem.l2 == 0, first_proximal, 0)  # L2 gives curvature itself
    step_tolerance = max(tolerance**0.33, eps**0.37)

    def one_round(state: _State, _: Mask) -> _State:
        proximal = first_proximal * (state.band / spread)[:, None]
        smoothed = _Smoothed(xp, problem, l1, state, proximal, step_tolerance)
        descent = newton(driver, smoothed, state.theta, STEPS_PER_ROUND)

        theta = descent.here.point
        residual = smoothed.residual(theta)
        multiplier = smoothed.row_slopes(residual)
        losses = residual * xp.where(residual < 0, problem.right_slope - 1, problem.right_slope)
        cost = xp.vecdot(problem.weight, losses) + smoothed.penalty(theta) + least_cost
        gap = xp.vecdot(problem.weight, losses - multiplier * residual)
        gap = gap + xp.vecdot(proximal, abs((theta - state.theta) * theta))

        narrower = xp.maximum(state.band / NARROWING, NARROWEST * spread)
        return _State(
            theta=theta,
            multiplier=multiplier,
            band=xp.where(descent.converged, narrower, state.band),
            converged=descent.converged & (gap <= tolerance * cost),
            rounds=state.rounds + 1,
        )

    def unfinished(state: _State) -> Mask:
        return ~state.converged & (state.rounds < (max_steps or MAX_ROUNDS))

    start = _State(
        theta=xp.zeros_like(problem.l2),
        multiplier=xp.zeros_like(problem.kink),
        band=spread,
        converged=xp.zeros(fits, bool),
        rounds=xp.zeros(fits, xp.int32),
    )
    end = driver.repeat(one_round, start, unfinished=unfinished)
    return Minimum(end.theta, end.converged, end.rounds, end.multiplier)

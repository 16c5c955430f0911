"""The minimum of a quadratic plus an L1 penalty: the lasso, and each step of Newton's method.

This is an active-set method (the feature-sign search of Lee, Battle, Raina and Ng). Once the signs
are known the penalty is linear, and one linear solve lands on the minimum however correlated the
columns are. So guess the signs and solve. An entry that would cross zero on the way leaves the
active set, and one whose slope exceeds its penalty joins it. It stops when neither happens, which
is the optimality condition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import Chosen, Driver, Mask, Operator, Scalars, Vectors
from jaxbasics.solvers.low_rank import LowRank

CG_TOLERANCE = 1e-6  # of the squared residual; Newton's next step removes what this leaves
FEWEST_ADMITTED = 4  # entries that may join the active set at once, beside half of its size
SHORTEST_GAMBLE = 0.02  # share of a move; below it, stop at the first entry that reaches zero
FEWEST_STEPS = 50  # that the active-set method is allowed
STEPS_AN_ENTRY = 4  # allowed beside those, where a step is cheap
NEVER = 2.0  # a share of a move that lies beyond its end


class Quadratic(NamedTuple):
    """slope · d + ½ d · hessian · d + Σ l1 · |point + d|, as a function of the move d."""

    point: Vectors
    slope: Vectors
    hessian: Any  # (fits, size, size) or `LowRank`; or an `Operator` if it is too large to hold
    diagonal: Vectors  # roughly the Hessian's, and positive: it makes the columns' units irrelevant
    l1: Vectors | None
    # For an `Operator`: a rough inverse among some chosen entries, if better than the diagonal.
    preconditioner: Callable[[Chosen], Operator] | None = None
    padding: Vectors | None = None  # what was added to the diagonal so that it would factorise

    @property
    def is_held(self) -> bool:
        """Whether the Hessian can be factorised. If not, conjugate gradients solve with it."""
        return isinstance(self.hessian, LowRank) or not callable(self.hessian)

    def times(self, move: Vectors) -> Vectors:
        """The Hessian's product."""
        if callable(self.hessian):
            return self.hessian(move)
        return (self.hessian @ move[..., None])[..., 0]

    def at(self, point: Vectors) -> "Quadratic":
        """The same function, described at another point."""
        return self._replace(point=point, slope=self.slope + self.times(point - self.point))

    def gain(self, end: "Quadratic") -> Scalars:
        """How much lower the function is at the end."""
        gain = ((self.slope + end.slope) * (self.point - end.point)).sum(-1) / 2
        if self.l1 is None:
            return gain
        return gain + (self.l1 * (abs(self.point) - abs(end.point))).sum(-1)

    def rough_inverse(self, driver: Driver, chosen: Chosen) -> Operator:
        """Among the chosen entries: the Hessian's inverse if it is held, or a preconditioner."""
        if isinstance(self.hessian, LowRank):
            return self.hessian.factorise(chosen)
        if self.is_held:
            return driver.factorise(self.hessian, chosen)
        precondition = self.preconditioner(chosen) if self.preconditioner else None

        def inverse(target: Vectors) -> Vectors:
            target = driver.xp.where(chosen, target, 0)
            found = precondition(target) if precondition else target / self.diagonal
            return driver.xp.where(chosen, found, 0)

        return inverse

    def solve(self, driver: Driver, target: Vectors, chosen: Chosen) -> Vectors:
        """The inverse Hessian's product, among the chosen entries; NaN if it curves downward."""
        xp, inverse = driver.xp, self.rough_inverse(driver, chosen)
        if self.is_held:
            return inverse(target)

        def times(move: Vectors) -> Vectors:
            return xp.where(chosen, self.times(move), 0)

        target = xp.where(chosen, target, 0)
        found, curves_upward = conjugate_gradients(driver, times, inverse, target, CG_TOLERANCE)
        return xp.where(curves_upward[:, None], found, xp.nan)


class _State(NamedTuple):
    point: Vectors
    slope: Vectors
    sign: Vectors  # the guess: 1 or -1 for an active entry, and 0 for one that is held at zero
    solved: Mask
    steps: Any


class _Attempt(NamedTuple):
    point: Vectors
    slope: Vectors
    length: Scalars  # the share of the move that was taken
    next_length: Scalars
    accepted: Mask


def minimise_quadratic(driver: Driver, model: Quadratic, wanted: Mask) -> tuple[Quadratic, Mask]:
    """The function described at its minimum, and whether that was reached, for the wanted fits."""
    xp, l1 = driver.xp, model.l1
    if l1 is None:
        every_entry = xp.broadcast_to(wanted[:, None], model.point.shape)
        return model.at(model.point - model.solve(driver, model.slope, every_entry)), wanted

    unpenalised = l1 == 0
    # A step costs a whole run of conjugate gradients if the Hessian is not held.
    limit = FEWEST_STEPS + (STEPS_AN_ENTRY * l1.shape[-1] if model.is_held else 0)

    def step(state: _State, running: Mask) -> _State:
        here = model._replace(point=state.point, slope=state.slope)
        active = ((state.sign != 0) | unpenalised) & running[:, None]
        move = -here.solve(driver, here.slope + l1 * state.sign, active)

        crosses = ((here.point + move) * state.sign < 0) & ~unpenalised
        reach = xp.where(crosses, here.point / -xp.where(crosses, move, 1), NEVER)
        end = _advance(driver, here, move, reach)

        arrived = ~crosses.any(-1)
        remaining = xp.where(reach > end.length[:, None], state.sign, 0)
        admitted, optimal = _admit(driver, model._replace(point=end.point, slope=end.slope))
        sign = xp.where(arrived[:, None], admitted, remaining)
        return _State(end.point, end.slope, sign, arrived & optimal, state.steps + 1)

    start = _State(
        point=model.point,
        slope=model.slope,
        sign=_admit(driver, model)[0],
        solved=~wanted,
        steps=xp.zeros(len(wanted), xp.int32),
    )
    end = driver.repeat(step, start, unfinished=lambda s: ~s.solved & (s.steps < limit))
    return model._replace(point=end.point, slope=end.slope), end.solved


def excess_slope(xp: Any, point: Vectors, slope: Vectors, l1: Vectors) -> Vectors:
    """Positive for each penalised entry that is zero, though its slope outweighs its penalty."""
    margin = 1 + float(xp.finfo(l1.dtype).eps) ** 0.6  # so that rounding admits nothing
    return xp.where((point == 0) & (l1 > 0), abs(slope) - margin * l1, 0)


def _admit(driver: Driver, here: Quadratic) -> tuple[Vectors, Mask]:
    """The signs with the worst violators let in, and whether there were no violators."""
    xp = driver.xp
    excess = excess_slope(xp, here.point, here.slope, here.l1) / xp.sqrt(here.diagonal)
    violates = excess > 0
    violators = violates.sum(-1)
    # Many at once could outnumber the rows, and most would only have to leave again.
    room = FEWEST_ADMITTED + (here.point != 0).sum(-1) // 2

    def the_worst() -> Chosen:
        last = xp.minimum(room, excess.shape[-1])[:, None] - 1
        least_admitted = -xp.take_along_axis(xp.sort(-excess, axis=-1), last, axis=-1)
        return violates & (excess >= least_admitted)

    enters = driver.cond((violators > room).any(), the_worst, lambda: violates)
    return xp.sign(xp.where(enters, -here.slope, here.point)), violators == 0


def _advance(driver: Driver, here: Quadratic, move: Vectors, reach: Vectors) -> _Attempt:
    """Go along the move, and hold each entry at zero from the share at which it reaches zero.

    Going as far as the first such entry always descends. Going further may drop many entries at
    once, so that is tried first, and kept if it descends too.
    """
    xp = driver.xp
    safe_length = xp.minimum(reach.min(-1), 1)

    def attempt(last: _Attempt, _: Mask) -> _Attempt:
        length = xp.maximum(last.next_length, safe_length)
        point = here.point + length[:, None] * move
        end = here.at(xp.where(reach <= length[:, None], 0, point))
        return _Attempt(
            point=end.point,
            slope=end.slope,
            length=length,
            next_length=xp.where(length > SHORTEST_GAMBLE, length / 4, 0),
            accepted=~(length > safe_length) | (here.gain(end) > 0),
        )

    whole = xp.ones_like(safe_length)
    start = _Attempt(here.point, here.slope, whole, whole, xp.zeros(len(move), bool))
    return driver.repeat(attempt, start, unfinished=lambda last: ~last.accepted)

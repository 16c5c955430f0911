"""The minimum of a quadratic plus an L1 penalty: the lasso, and each step of Newton's method.

This is an active-set method (the feature-sign search of Lee, Battle, Raina and Ng). Once the signs
are known the penalty is linear, and one linear solve lands on the minimum however correlated the
columns are. So guess the signs and solve. An entry that would cross zero on the way leaves the
active set, and one whose slope exceeds its penalty joins it. It stops when neither happens, which
is the optimality condition.

Where conjugate gradients do the solving, they are stopped early for as long as the signs change.

Start at `minimise_quadratic`. Every array has a leading axis of fits, and an *entry* is one of a
fit's unknowns. `driver.xp` is NumPy or `jax.numpy`; `driver.py` defines it and the arrays' types.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import Chosen, Driver, Mask, Operator, Scalars, Vectors
from jaxbasics.solvers.low_rank import LowRank

CG_TOLERANCE = 1e-6  # of the squared residual; Newton's next step removes what this leaves
ROUGH_TOLERANCE = 1e-2  # the same, for a move that will not be the last
FEWEST_ADMITTED = 4  # entries that may join the active set at once, beside half of its size
SHORTEST_PROJECTION = 0.02  # share of a move; below it, stop at the first entry that reaches zero
FEWEST_STEPS = 50  # that the active-set method is allowed
STEPS_PER_ENTRY = 4  # allowed beside those, where a step is cheap
NEVER = 2.0  # a share of a move that lies beyond its end


class Nonsmooth(Protocol):
    """A penalty in place of L1, which brings its own method of minimising.

    See `active_set.py` for bounds and groups, and `proximal_gradient.py` for any other.
    """

    def value(self, point: Vectors) -> Scalars: ...

    def decrease(self, start: Vectors, end: Vectors) -> Scalars:
        """How much lower its value is at the end."""

    def feasible(self, point: Vectors) -> Vectors:
        """A point nearby that it allows, from which a solver may start."""

    def minimise(
        self, model: "Quadratic", wanted: Mask, rounding: Scalars
    ) -> tuple["Quadratic", Mask]:
        """As `minimise_quadratic`."""


class Quadratic(NamedTuple):
    """slope · d + ½ d · hessian · d + Σ l1 · |point + d|, as a function of the move d."""

    point: Vectors
    slope: Vectors
    hessian: Any  # (fits, size, size) or `LowRank`; or an `Operator` if it is too large to hold
    diagonal: Vectors  # roughly the Hessian's, and positive: it makes the columns' units irrelevant
    l1: Vectors | None
    # For an `Operator`: a rough inverse among some chosen entries, if better than the diagonal.
    preconditioner: Callable[[Chosen], Operator] | None = None
    jitter: Vectors | None = None  # what was added to the diagonal so that it would factorise
    penalty: Nonsmooth | None = None  # if there is one, it replaces the last term
    tolerance: Any = CG_TOLERANCE  # of conjugate gradients: one number, or one for each fit

    @property
    def can_factorise(self) -> bool:
        """Whether the Hessian can be factorised. If not, conjugate gradients solve with it."""
        return isinstance(self.hessian, LowRank) or not callable(self.hessian)

    def hvp(self, move: Vectors) -> Vectors:
        """The Hessian-vector product."""
        if callable(self.hessian):
            return self.hessian(move)
        return (self.hessian @ move[..., None])[..., 0]

    def at(self, point: Vectors) -> "Quadratic":
        """The same function, described at another point."""
        return self._replace(point=point, slope=self.slope + self.hvp(point - self.point))

    def gain(self, end: "Quadratic") -> Scalars:
        """How much lower the function is at the end."""
        gain = ((self.slope + end.slope) * (self.point - end.point)).sum(-1) / 2
        if self.penalty is not None:
            return gain + self.penalty.decrease(self.point, end.point)
        if self.l1 is None:
            return gain
        return gain + (self.l1 * (abs(self.point) - abs(end.point))).sum(-1)

    def rough_inverse(self, driver: Driver, chosen: Chosen) -> Operator:
        """Among the chosen entries: the Hessian's exact inverse, or else a preconditioner."""
        if isinstance(self.hessian, LowRank):
            return self.hessian.factorise(chosen)
        if self.can_factorise:
            return driver.factorise(self.hessian, chosen)
        precondition = self.preconditioner(chosen) if self.preconditioner else None

        def inverse(target: Vectors) -> Vectors:
            target = driver.xp.where(chosen, target, 0)
            found = precondition(target) if precondition else target / self.diagonal
            return driver.xp.where(chosen, found, 0)

        return inverse

    def solve(self, driver: Driver, target: Vectors, chosen: Chosen) -> Vectors:
        """The inverse Hessian's product, among the chosen entries; NaN if it curves downward."""
        xp = driver.xp
        inverse = self.rough_inverse(driver, chosen)
        if self.can_factorise:
            return inverse(target)

        def restricted_hvp(move: Vectors) -> Vectors:
            return xp.where(chosen, self.hvp(move), 0)

        target = xp.where(chosen, target, 0)
        found, curves_upward = conjugate_gradients(
            driver, restricted_hvp, inverse, target, self.tolerance
        )
        return xp.where(curves_upward[:, None], found, xp.nan)


class _State(NamedTuple):
    point: Vectors
    slope: Vectors
    sign: Vectors  # the guess: 1 or -1 for an active entry, and 0 for one that is held at zero
    is_rough: Mask  # whether the next solve may stop early, because the signs are still in doubt
    solved: Mask
    steps: Any


class _Attempt(NamedTuple):
    """One trial of the line search in `_advance`."""

    point: Vectors
    slope: Vectors
    length: Scalars  # the share of the move that was taken
    next_length: Scalars
    accepted: Mask


def minimise_quadratic(
    driver: Driver, model: Quadratic, wanted: Mask, rounding: Any = 0.0
) -> tuple[Quadratic, Mask]:
    """The function described at its minimum, and whether that was reached, for the wanted fits.

    `rounding` is each fit's least gain that can be told from zero. L1 has no need of it.
    """
    xp = driver.xp
    l1 = model.l1
    if model.penalty is not None:
        return model.penalty.minimise(model, wanted, rounding)
    if l1 is None:
        every_entry = xp.broadcast_to(wanted[:, None], model.point.shape)
        return model.at(model.point - model.solve(driver, model.slope, every_entry)), wanted

    unpenalised = l1 == 0
    limit = step_limit(model)

    def step(state: _State, running: Mask) -> _State:
        """Solve under the guessed signs and advance. Admit entries only if none crossed zero."""
        here = model._replace(point=state.point, slope=state.slope)
        if not model.can_factorise:
            # The last solve follows a rough one, so it has only the remaining error to remove.
            rest = model.tolerance / ROUGH_TOLERANCE
            here = here._replace(tolerance=xp.where(state.is_rough, ROUGH_TOLERANCE, rest))
        active = ((state.sign != 0) | unpenalised) & running[:, None]
        move = -here.solve(driver, here.slope + l1 * state.sign, active)

        crosses = ((here.point + move) * state.sign < 0) & ~unpenalised
        # The share of the move at which each entry reaches zero.
        reach = xp.where(crosses, here.point / -xp.where(crosses, move, 1), NEVER)
        end = _advance(driver, here, move, reach)

        arrived = ~crosses.any(-1)
        remaining = xp.where(reach > end.length[:, None], state.sign, 0)
        admitted, optimal = _admit(driver, model._replace(point=end.point, slope=end.slope))
        sign = xp.where(arrived[:, None], admitted, remaining)
        signs_hold = arrived & optimal
        return _State(
            point=end.point,
            slope=end.slope,
            sign=sign,
            is_rough=~signs_hold & (not model.can_factorise),
            solved=signs_hold & ~state.is_rough,
            steps=state.steps + 1,
        )

    start = _State(
        point=model.point,
        slope=model.slope,
        sign=_admit(driver, model)[0],
        is_rough=xp.full(len(wanted), not model.can_factorise),
        solved=~wanted,
        steps=xp.zeros(len(wanted), xp.int32),
    )
    end = driver.repeat(step, start, unfinished=lambda s: ~s.solved & (s.steps < limit))
    return model._replace(point=end.point, slope=end.slope), end.solved


def step_limit(model: Quadratic) -> int:
    """The steps that an active-set method may take: few, if each runs conjugate gradients."""
    if not model.can_factorise:
        return FEWEST_STEPS
    return FEWEST_STEPS + STEPS_PER_ENTRY * model.point.shape[-1]


def excess_slope(xp: Any, point: Vectors, slope: Vectors, l1: Vectors) -> Vectors:
    """Positive for each penalised entry that is zero, though its slope outweighs its penalty."""
    return xp.where((point == 0) & (l1 > 0), abs(slope) - admission_margin(xp, l1.dtype) * l1, 0)


def admission_margin(xp: Any, dtype: Any) -> float:
    """A factor on the penalty that a slope must outweigh, so that rounding admits nothing."""
    return 1 + float(xp.finfo(dtype).eps) ** 0.6


def _admit(driver: Driver, here: Quadratic) -> tuple[Vectors, Mask]:
    """The signs with the worst violators let in, and whether there were no violators."""
    xp = driver.xp
    excess = excess_slope(xp, here.point, here.slope, here.l1) / xp.sqrt(here.diagonal)
    enters = worst_violators(driver, excess, here.point != 0)
    return xp.sign(xp.where(enters, -here.slope, here.point)), ~enters.any(-1)


def worst_violators(driver: Driver, excess: Vectors, active: Chosen) -> Chosen:
    """Those of the entries with an excess that may join the active ones. Equals join together."""
    xp = driver.xp
    violates = excess > 0
    # Many at once could outnumber the rows, and most would only have to leave again.
    room = FEWEST_ADMITTED + active.sum(-1) // 2

    def the_worst() -> Chosen:
        last = xp.minimum(room, excess.shape[-1])[:, None] - 1
        least_admitted = -xp.take_along_axis(xp.sort(-excess, axis=-1), last, axis=-1)
        return violates & (excess >= least_admitted)

    return driver.cond((violates.sum(-1) > room).any(), the_worst, lambda: violates)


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
            next_length=xp.where(length > SHORTEST_PROJECTION, length / 4, 0),
            accepted=~(length > safe_length) | (here.gain(end) > 0),
        )

    whole = xp.ones_like(safe_length)
    start = _Attempt(
        here.point, here.slope, length=whole, next_length=whole, accepted=xp.zeros(len(move), bool)
    )
    return driver.repeat(attempt, start, unfinished=lambda last: ~last.accepted)

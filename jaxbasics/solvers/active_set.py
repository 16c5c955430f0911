"""The minimum of a quadratic plus a penalty that is smooth but for its kinks: bounds, and groups.

This carries the lasso's method in `quadratic.py` over to other kinks. Some entries are *held* at a
kink: a coefficient at its bound, or a whole group at zero. Among the others the penalty is smooth,
so take a Newton step in those. An entry that meets a kink on the way is held there. After a step
that meets none, the held entries whose slopes outweigh the penalty are released, each with a
*heading*, the direction in which it leaves its kink.

It stops when there is none to release and the last Newton step gained next to nothing, which are
the optimality conditions. If the penalty is straight between its kinks, one whole step is exact.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, Self

from jaxbasics.solvers.driver import Chosen, Driver, Mask, Operator, Scalars, Vectors
from jaxbasics.solvers.quadratic import (
    SHORTEST_PROJECTION,
    Quadratic,
    step_limit,
    worst_violators,
)

LAST_GAIN = 1e-5  # the most that the last Newton step may promise, as a share of the whole gain
SUFFICIENT_GAIN = 0.01  # share of the promised gain that a step must deliver (Armijo's rule)
SHORTEST = 1e-6  # share of the way to the first kink, below which the search has failed


class Kinks(NamedTuple):
    """Where each entry's move first meets a kink."""

    reach: Vectors  # as a share of the move; above 1 if it meets none
    place: Vectors  # the entry's value at that kink


class Escape(NamedTuple):
    """The steepest way out of each held entry's kink."""

    excess: Vectors  # by how much its slope outweighs the penalty; zero for an entry not held
    heading: Vectors


@dataclasses.dataclass(frozen=True)
class Piecewise:
    """A penalty that is smooth between kinks, for a batch of fits. A subclass describes them."""

    is_straight: ClassVar[bool]  # between the kinks

    driver: Driver
    l1: Vectors

    def value(self, point: Vectors) -> Scalars:
        """The penalty at the point."""
        raise NotImplementedError

    def decrease(self, start: Vectors, end: Vectors) -> Scalars:
        """value(start) - value(end), without the rounding of a difference of two sums."""
        raise NotImplementedError

    def feasible(self, point: Vectors) -> Vectors:
        """The nearest point that the penalty allows, from which a solver may start."""
        return point

    def take(self, entries: Any) -> Self:
        """The penalty on a working set, outside which every entry is zero."""
        raise NotImplementedError

    def support(self, point: Vectors) -> Chosen:
        """The entries that are not held."""
        raise NotImplementedError

    def escape(self, point: Vectors, slope: Vectors) -> Escape:
        """How each held entry would leave its kink, where the smooth part has this slope."""
        raise NotImplementedError

    def violation(self, escape: Escape, diagonal: Vectors, rounding: Scalars) -> Vectors:
        """The excess, whatever the columns' units, less what rounding alone could make of it."""
        xp = self.driver.xp
        return escape.excess / xp.sqrt(diagonal) - xp.sqrt(rounding)[:, None]

    def kinks(self, point: Vectors, heading: Vectors, move: Vectors) -> Kinks:
        """The first kink that each entry meets along the move."""
        raise NotImplementedError

    def gradient(self, point: Vectors, heading: Vectors) -> Vectors:
        """For an entry that is leaving its kink, the gradient just beyond it."""
        raise NotImplementedError

    def inverse(self, model: Quadratic, heading: Vectors, free: Chosen, rough: bool) -> Operator:
        """Among the free entries, the inverse of the model's Hessian plus the penalty's own."""
        if rough:
            return model.rough_inverse(self.driver, free)
        return functools.partial(model.solve, self.driver, chosen=free)

    def minimise(self, model: Quadratic, wanted: Mask, rounding: Scalars) -> tuple[Quadratic, Mask]:
        """The model described at its minimum, and whether each fit reached that."""
        return _minimise(self, model, wanted, rounding)


class _State(NamedTuple):
    point: Vectors
    slope: Vectors
    heading: Vectors  # zero, but for the entries that are being released
    gained: Scalars
    solved: Mask
    stuck: Mask
    steps: Any


class _Attempt(NamedTuple):
    point: Vectors
    slope: Vectors
    gain: Scalars
    length: Scalars  # the share of the move that was taken
    next_length: Scalars
    accepted: Mask


def _minimise(
    penalty: Piecewise, model: Quadratic, wanted: Mask, rounding: Scalars
) -> tuple[Quadratic, Mask]:
    driver = penalty.driver
    xp = driver.xp
    limit = step_limit(model)

    def step(state: _State, running: Mask) -> _State:
        here = model._replace(point=state.point, slope=state.slope)
        free = (penalty.support(here.point) | (state.heading != 0)) & running[:, None]
        slope = xp.where(free, here.slope + penalty.gradient(here.point, state.heading), 0)
        move = -penalty.inverse(here, state.heading, free, rough=False)(slope)
        promised = -xp.vecdot(slope, move) / 2

        kinks = penalty.kinks(here.point, state.heading, move)
        end = _advance(driver, here, move, kinks, promised, rounding)
        gained = state.gained + end.gain

        # A model that curves downward gives NaN. That passes these tests, and so ends the loop.
        arrived = (end.length == 1) & ~(kinks.reach <= 1).any(-1)
        settled = penalty.is_straight | ~(promised > LAST_GAIN * gained + rounding)
        released, optimal = _release(
            penalty, model._replace(point=end.point, slope=end.slope), rounding
        )
        still_leaving = xp.where(kinks.reach > end.length[:, None], state.heading, 0)
        return _State(
            point=xp.where(end.accepted[:, None], end.point, here.point),
            slope=xp.where(end.accepted[:, None], end.slope, here.slope),
            heading=xp.where(arrived[:, None], released, still_leaving),
            gained=gained,
            solved=end.accepted & arrived & settled & optimal,
            stuck=~end.accepted,
            steps=state.steps + 1,
        )

    def unfinished(state: _State) -> Mask:
        return ~state.solved & ~state.stuck & (state.steps < limit)

    start = _State(
        point=model.point,
        slope=model.slope,
        heading=_release(penalty, model, rounding)[0],
        gained=xp.zeros_like(model.point[:, 0]),
        solved=~wanted,
        stuck=xp.zeros(len(wanted), bool),
        steps=xp.zeros(len(wanted), xp.int32),
    )
    end = driver.repeat(step, start, unfinished=unfinished)
    return model._replace(point=end.point, slope=end.slope), end.solved


def _release(penalty: Piecewise, here: Quadratic, rounding: Scalars) -> tuple[Vectors, Mask]:
    """The headings of the worst violators, and whether there were no violators."""
    escape = penalty.escape(here.point, here.slope)
    violation = penalty.violation(escape, here.diagonal, rounding)
    leaves = worst_violators(penalty.driver, violation, penalty.support(here.point))
    return penalty.driver.xp.where(leaves, escape.heading, 0), ~leaves.any(-1)


def _advance(
    driver: Driver,
    here: Quadratic,
    move: Vectors,
    kinks: Kinks,
    promised: Scalars,
    rounding: Scalars,
) -> _Attempt:
    """Go along the move, and hold each entry at its kink from the share at which it gets there.

    Going past the first kink may hold many entries at once, so that is tried first, and kept if it
    descends. Up to the first kink the function is smooth, and a step is halved until it descends.
    """
    xp = driver.xp
    first_kink = xp.minimum(kinks.reach.min(-1), 1)

    def attempt(last: _Attempt, _: Mask) -> _Attempt:
        length = last.next_length
        point = here.point + length[:, None] * move
        end = here.at(xp.where(kinks.reach <= length[:, None], kinks.place, point))
        gain = here.gain(end)

        passes_a_kink = length > first_kink
        quartered = xp.where(length > SHORTEST_PROJECTION, length / 4, 0)
        nearer_the_kink = xp.maximum(quartered, first_kink)
        falls_short = gain < SUFFICIENT_GAIN * length * promised - rounding
        return _Attempt(
            point=end.point,
            slope=end.slope,
            gain=gain,
            length=length,
            next_length=xp.where(passes_a_kink, nearer_the_kink, length / 2),
            accepted=xp.where(passes_a_kink, gain > 0, ~falls_short),
        )

    def unfinished(last: _Attempt) -> Mask:
        return ~last.accepted & (last.length > SHORTEST * first_kink)

    whole = xp.ones_like(first_kink)
    start = _Attempt(
        here.point,
        here.slope,
        gain=whole,
        length=whole,
        next_length=whole,
        accepted=xp.zeros(len(move), bool),
    )
    return driver.repeat(attempt, start, unfinished=unfinished)

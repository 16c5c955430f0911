"""Bounds on each entry, beside an L1 penalty that may be zero.

An entry has up to three kinks: its two bounds, and zero. Without the penalty, the active-set method
is then the bounded-variable least squares of Stark and Parker.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxbasics.solvers.active_set import Escape, Kinks, Piecewise
from jaxbasics.solvers.driver import Chosen, Scalars, Vectors
from jaxbasics.solvers.quadratic import NEVER, admission_margin


@dataclasses.dataclass(frozen=True)
class Bounds(Piecewise):
    """Σ l1 · |point|, where lower ≤ point ≤ upper. An entry without a bound has an infinite one."""

    is_straight = True

    lower: Vectors
    upper: Vectors

    def value(self, point: Vectors) -> Scalars:
        return self.driver.xp.vecdot(self.l1, abs(point))

    def decrease(self, start: Vectors, end: Vectors) -> Scalars:
        return self.driver.xp.vecdot(self.l1, abs(start) - abs(end))

    def feasible(self, point: Vectors) -> Vectors:
        """The nearest point within the bounds, or NaN if they leave no room."""
        xp = self.driver.xp
        return xp.where(self.lower <= self.upper, xp.clip(point, self.lower, self.upper), xp.nan)

    def take(self, entries: Any) -> Self:
        each = self.l1, self.lower, self.upper
        return type(self)(self.driver, *(np.take_along_axis(own, entries, -1) for own in each))

    def support(self, point: Vectors) -> Chosen:
        is_inside = (self.lower < point) & (point < self.upper)
        return is_inside & ((point != 0) | (self.l1 == 0))

    def escape(self, point: Vectors, slope: Vectors) -> Escape:
        xp = self.driver.xp
        allowance = (admission_margin(xp, point.dtype) - 1) * self.l1
        slope_above = slope + xp.where(point >= 0, self.l1, -self.l1)
        slope_below = slope + xp.where(point > 0, self.l1, -self.l1)
        upward = xp.where(point < self.upper, -slope_above, -xp.inf)
        downward = xp.where(point > self.lower, slope_below, -xp.inf)
        excess = xp.where(self.support(point), 0, xp.maximum(upward, downward) - allowance)
        return Escape(excess, xp.where(upward > downward, 1, -1).astype(point.dtype))

    def kinks(self, point: Vectors, heading: Vectors, move: Vectors) -> Kinks:
        xp = self.driver.xp
        # Under the penalty, zero is a bound too: above a negative entry, and below a positive one.
        l1_slope = self.gradient(point, heading)
        ceiling = xp.where(l1_slope < 0, xp.minimum(self.upper, 0), self.upper)
        floor = xp.where(l1_slope > 0, xp.maximum(self.lower, 0), self.lower)
        place = xp.where(move > 0, ceiling, floor)
        arrives = ((move > 0) & (point + move >= place)) | ((move < 0) & (point + move <= place))
        reach = xp.minimum((place - point) / xp.where(arrives, move, 1), 1)
        return Kinks(xp.where(arrives, reach, NEVER), place)

    def gradient(self, point: Vectors, heading: Vectors) -> Vectors:
        xp = self.driver.xp
        return self.l1 * xp.sign(xp.where(point == 0, heading, point))

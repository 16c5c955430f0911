"""The minimum of a quadratic plus an L1 penalty: the lasso, and each step of Newton's method.

Once the signs are known the penalty is linear, and one linear solve lands on the minimum however
correlated the columns are. So guess the signs and solve. An entry that crosses zero on the way
leaves the active set, and one whose slope exceeds its penalty joins it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import Driver, Matrix, Scalar, Vector

# A Hessian up to this size is held whole. A larger one is known only by its products.
DENSE = 1024
CG_TOLERANCE = 1e-6


class Quadratic(NamedTuple):
    """A function by its slope at some point, and its Hessian, plus Σ l1 · |point|."""

    point: Vector
    slope: Vector
    hessian: Matrix | Callable[[Vector], Vector]
    diagonal: Vector  # roughly the Hessian's, and positive: it makes the columns' units irrelevant
    l1: Vector | None
    precondition: Callable[[Vector], Vector] | None = None  # if better than the diagonal

    def at(self, point: Vector) -> "Quadratic":
        """The same function, described at another point."""
        move = point - self.point
        bend = self.hessian(move) if callable(self.hessian) else self.hessian @ move
        return Quadratic(point, self.slope + bend, *self[2:])

    def gain(self, end: "Quadratic") -> Scalar:
        """How much lower the function is at the end."""
        smooth = (self.slope + end.slope) @ (self.point - end.point) / 2
        return smooth if self.l1 is None else smooth + self.l1 @ (abs(self.point) - abs(end.point))

    def solve(self, driver: Driver, target: Vector, chosen: Any = None) -> Vector:
        """The inverse Hessian's product, among the chosen entries; NaN if it curves downward."""
        if not callable(times := self.hessian):
            return driver.solve(self.hessian, target, chosen)
        mask = 1 if chosen is None else chosen
        precondition = self.precondition or (lambda residual: residual / self.diagonal)
        found, upward = conjugate_gradients(
            driver, lambda v: mask * times(v), precondition, mask * target, CG_TOLERANCE
        )
        return driver.xp.where(upward, found, driver.xp.nan)


def minimise_quadratic(driver: Driver, q: Quadratic) -> tuple[Quadratic, Scalar]:
    """The function described at its minimum, and whether that was reached."""
    xp, l1 = driver.xp, q.l1
    if l1 is None:
        return q.at(q.point - q.solve(driver, q.slope)), xp.asarray(True)
    unpenalised, unit = l1 == 0, q.diagonal**-0.5
    threshold = xp.where(unpenalised, xp.inf, l1 * (1 + xp.finfo(l1.dtype).eps ** 0.6))

    def described(point: Vector, slope: Vector) -> Quadratic:
        return Quadratic(point, slope, *q[2:])

    def admit(here: Quadratic) -> tuple[Vector, Scalar]:
        """The signs with the worst violators let in, and whether there were none."""
        excess = (abs(here.slope) - threshold) * unit * (here.point == 0)
        # Many at once could outnumber the rows, and most would only have to leave again.
        room, count = 4 + xp.count_nonzero(here.point) // 2, xp.count_nonzero(excess > 0)
        cut = driver.cond(count > room, lambda: xp.sort(-excess)[room - 1], lambda: 0 * unit[0])
        enters = (excess > 0) & (excess >= -cut)
        return xp.sign(here.point - enters * here.slope), count == 0

    def retreat(here: Quadratic, sign: Vector, move: Vector, flips: Any) -> tuple:
        """Some entries would cross zero: go part of the way, and hold those at zero."""
        reach = xp.where(flips, here.point / -xp.where(flips, move, 1), 2)
        first = reach.min()

        def attempt(state: tuple) -> tuple:
            # The first crossing always descends. Going further may drop many entries at once.
            length = xp.maximum(state[0], first)
            end = here.at(xp.where(reach <= length, 0, here.point + length * move))
            enough = (length <= first) | (here.gain(end) > 0)
            return (state[0] > 0.02) * state[0] / 4, end.point, end.slope, enough, length

        state = (1 + 0 * first, here.point, here.slope, first > 2, first)
        _, point, slope, _, length = driver.while_loop(lambda s: ~s[3], attempt, state)
        return point, slope, sign * (reach > length), first > 2

    def step(state: tuple) -> tuple:
        here, sign = described(*state[:2]), state[2]
        move = -here.solve(driver, here.slope + l1 * sign, (sign != 0) | unpenalised)
        goal = here.point + move
        flips = (goal * sign < 0) & ~unpenalised

        def arrive() -> tuple:
            end = here.at(goal)
            return end.point, end.slope, *admit(end)

        return *driver.cond(flips.any(), lambda: retreat(here, sign, move, flips), arrive), state[
            4
        ] + 1

    limit = 50 if callable(q.hessian) else 50 + 4 * len(l1)
    start = (q.point, q.slope, admit(q)[0], xp.asarray(False), xp.int32(0))
    point, slope, _, solved, _ = driver.while_loop(lambda s: ~s[3] & (s[4] < limit), step, start)
    return described(point, slope), solved

"""The two searches of `tune`, on the logarithm of a setting. They know losses, and no model."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Vector = Float[np.ndarray, " values"]

# The scan looks at windows of six decades, with three points in each decade.
SPACING = np.log(10) / 3
WINDOW = 19
MOST_WINDOWS = 4  # on each side of the first
FLAT = 1e-4  # losses that differ by less than this share count as equal

LONGEST_STEP = 1.0  # no value changes by more than a factor of e in one step
SHORTEST_STEP = 1e-3


class Point(NamedTuple):
    position: Vector
    loss: float  # infinite where a fit or its derivative failed
    gradient: Vector


def scan(losses_at: Callable[[Vector], Vector], centre: float) -> tuple[Vector, Vector]:
    """Positions on a grid around `centre`, and their losses.

    A validation curve is flat at both ends, where a gradient says nothing. So the grid grows
    outward for as long as an end is as good as the best, and there is no sign of having passed it.
    """
    window = SPACING * np.arange(1, WINDOW + 1)
    positions = centre + window - window.mean()
    losses = losses_at(positions)
    for side in (-1, 1):
        for _ in range(MOST_WINDOWS):
            end = (side * positions).argmax()
            near_best = losses <= losses.min() + FLAT * abs(losses.min())
            levelled = near_best[np.abs(positions - positions[end]) < 6.5 * SPACING].all()
            if not near_best[end] or (levelled and not near_best.all()):
                break
            further = positions[end] + side * window
            positions, losses = np.r_[positions, further], np.r_[losses, losses_at(further)]
    # A closer look steps over small bumps, which an L1 penalty makes and descent would stop at.
    closer = positions[losses.argmin()] + np.linspace(-SPACING, SPACING, WINDOW)
    return np.r_[positions, closer], np.r_[losses, losses_at(closer)]


def descend(evaluate: Callable[[Vector], Point], start: Vector) -> Iterator[Point]:
    """The start, then ever lower points, until no step helps.

    The rate is the secant's estimate of 1 / curvature (Barzilai and Borwein), so none needs tuning.
    """
    here, rate = evaluate(start), np.inf
    yield here
    while np.isfinite(here.loss) and (steepest := np.abs(here.gradient).max()) > 0:
        rate = min(rate, LONGEST_STEP / steepest)
        promised = rate * (here.gradient**2).sum()
        if rate * steepest < SHORTEST_STEP or promised < 1e-9 * abs(here.loss):
            return
        there = evaluate(here.position - rate * here.gradient)
        if not there.loss < here.loss:
            rate /= 3
            continue
        step = there.position - here.position
        rise = step @ (there.gradient - here.gradient)
        here, rate = there, step @ step / rise if rise > 0 else np.inf
        yield here

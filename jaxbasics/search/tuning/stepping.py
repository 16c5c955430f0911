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
LEVEL_STRETCH = 6.5 * SPACING  # a curve that is flat for these two decades has levelled out

LONGEST_STEP = 1.0  # no value changes by more than a factor of e in one step
SHORTEST_STEP = 1e-3  # a step that changes no value by 0.1% is not worth taking
SMALLEST_GAIN = 1e-9  # nor is one that promises less than this share of the loss
BACKTRACK = 3  # a step that does not lower the loss is tried again, this many times shorter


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
            levelled = near_best[np.abs(positions - positions[end]) < LEVEL_STRETCH].all()
            if not near_best[end] or (levelled and not near_best.all()):
                break
            further = positions[end] + side * window
            positions = np.r_[positions, further]
            losses = np.r_[losses, losses_at(further)]
    # A closer look steps over small bumps, which an L1 penalty makes and descent would stop at.
    closer = positions[losses.argmin()] + np.linspace(-SPACING, SPACING, WINDOW)
    return np.r_[positions, closer], np.r_[losses, losses_at(closer)]


def descend(evaluate: Callable[[Vector], Point], start: Vector) -> Iterator[Point]:
    """Gradient descent with backtracking. It yields the start, and then each lower point.

    The rate is Barzilai and Borwein's (1988) estimate of 1 / curvature from the last step, so it
    needs no tuning. The descent stops when the next step would be too short to matter, or would
    gain no more than rounding.
    """
    here = evaluate(start)
    rate = np.inf
    yield here
    while np.isfinite(here.loss) and (steepest := np.abs(here.gradient).max()) > 0:
        rate = min(rate, LONGEST_STEP / steepest)
        promised = rate * (here.gradient**2).sum()
        if rate * steepest < SHORTEST_STEP or promised < SMALLEST_GAIN * abs(here.loss):
            return
        there = evaluate(here.position - rate * here.gradient)
        if not there.loss < here.loss:
            rate /= BACKTRACK
            continue
        step = there.position - here.position
        rise = step @ (there.gradient - here.gradient)
        rate = step @ step / rise if rise > 0 else np.inf
        here = there
        yield here

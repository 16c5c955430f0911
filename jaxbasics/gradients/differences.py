"""One derivative by central differences, with a bound on its error.

A long step is spoilt by the function's curvature, and a short one by its rounding. The right length
depends on the parameter's units, so a *ladder* of ever shorter steps is tried. Each step and the
next give an estimate by Richardson's extrapolation, and the least uncertain estimate is kept.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.gradients.noise import Line, Noise

PerStep = Float[np.ndarray, " steps"]

RATIO = 4.0  # of each step to the next
STEPS = 0.4 / RATIO ** np.arange(20)  # as shares of the parameter's size, down to 1e-12
# A step can tell two slopes apart if they differ by this many times the noise in its own estimate.
CLEAR_GAP = 8
SAFETY = 2.0  # the noise and the curvature's error are themselves only estimates


class Ladder(NamedTuple):
    """A function's value, and its values a step ahead and a step behind, longest step first."""

    value: float
    steps: PerStep
    ahead: PerStep
    behind: PerStep


class Slope(NamedTuple):
    estimate: float
    uncertainty: float  # the true slope should be within this of the estimate
    worst_error: float  # and surely is within this, even among kinks that the noise conceals
    one_sided: float  # the steeper side's slope at the same step, which is not zero at an optimum
    kink: float  # how far the two sides' slopes differ, beyond what curvature explains


def evaluate_ladder(line: Line, value: float, size: float) -> Ladder:
    """Evaluate a line along one parameter. A distance of 1 moves it by `size`."""
    ahead = np.array([line(step) for step in STEPS])
    behind = np.array([line(step) for step in -STEPS])
    return Ladder(value, STEPS * size, ahead, behind)


@np.errstate(all="ignore")
def best_slope(ladder: Ladder, noise: Noise, claimed: float) -> Slope:
    """Richardson's extrapolation of the central differences, at the step where it is surest.

    If a shorter step can tell that estimate from the `claimed` slope, and favours the claim, then
    the worst error is infinite, so that the claim is not called wrong.
    """
    value, steps, ahead, behind = ladder
    forward = (ahead - value) / steps
    backward = (value - behind) / steps
    central = (forward + backward) / 2
    # The error grows as the step's square, so two steps can cancel it. From here on, entry i
    # belongs to the pair of steps i and i + 1.
    slopes = central[1:] + (central[1:] - central[:-1]) / (RATIO**2 - 1)
    slope_noise = (noise.at(np.maximum(abs(ahead), abs(behind))) / (2 * steps))[1:]
    uncertainties = _uncertainties(slopes, slope_noise)

    # Curvature makes the two sides' slopes differ in proportion to the step. A kink makes them
    # differ by the same amount at any step.
    side_gap = forward - backward
    kinks = abs(RATIO * side_gap[1:] - side_gap[:-1]) / (RATIO - 1)

    best = int(uncertainties.argmin())
    # The next shorter step must bear out what the best one says.
    both = slice(best, best + 2)
    worst_error = uncertainties[both].max() + kinks[both].max()
    gap = abs(claimed - slopes[best])
    can_tell = CLEAR_GAP * slope_noise[best:] < gap
    favours_claim = abs(slopes[best:] - claimed) < gap / 2 + kinks[best:] / 2
    if (can_tell & favours_claim).any():
        worst_error = np.inf
    one_sided = max(abs(forward[best + 1]), abs(backward[best + 1]))
    return Slope(slopes[best], uncertainties[best], worst_error, one_sided, kinks[best])


def _uncertainties(slopes: PerStep, slope_noise: PerStep) -> PerStep:
    """How far off each estimate may be. Infinite where the function is not finite."""
    changes = abs(np.diff(slopes))
    # The next estimate shows this one's error from curvature. The last cannot be checked.
    to_shorter = np.r_[changes, np.inf]
    # That error shrinks quickly, and a change from the longer step beyond that is noise.
    from_longer = np.nan_to_num(np.r_[0, changes], posinf=0) / RATIO**4
    own = SAFETY * (slope_noise + np.maximum(to_shorter - np.r_[slope_noise[1:], 0], from_longer))
    own = np.where(np.isnan(own), np.inf, own)
    # Long steps may agree with each other and leap over a narrow feature. Shorter ones see it.
    apart = abs(slopes[:, None] - slopes[None]) - own[None]
    contradiction = np.triu(np.where(np.isnan(apart), 0, apart), 1).max(1)
    return np.where(contradiction > own, np.inf, own)

"""One derivative by central differences, with a bound on its error.

A long step feels the curvature, and a short one the noise. The right length depends on the
parameter's units, so a ladder of steps is tried, and the estimate with the least doubt is kept.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.gradients.noise import Line, Noise

Rungs = Float[np.ndarray, " steps"]

RATIO = 4.0  # of each step to the next
STEPS = 0.4 / RATIO ** np.arange(20)  # as shares of the parameter's size, down to 1e-12
CLEAR_GAP = 8  # times a step's noise, for a gap in slope that this noise cannot pass off as a kink
SAFETY = 2.0  # the noise and the curvature's error are themselves only estimates


class Ladder(NamedTuple):
    """A function's value, and its values a step ahead and a step behind, longest step first."""

    value: float
    steps: Rungs
    ahead: Rungs
    behind: Rungs


class Slope(NamedTuple):
    estimate: float
    doubt: float  # the true slope should be within this of the estimate
    leeway: float  # and surely is within this, even among kinks that the noise conceals
    one_sided: float  # the steeper side's slope at the same step, which is not zero at an optimum
    kink: float  # how far the two sides' slopes differ, beyond what curvature explains


def climb(line: Line, value: float, size: float) -> Ladder:
    """Evaluate a line along one parameter. A distance of 1 moves it by `size`."""
    ahead, behind = (np.array([line(step) for step in side]) for side in (STEPS, -STEPS))
    return Ladder(value, STEPS * size, ahead, behind)


@np.errstate(all="ignore")
def best_slope(ladder: Ladder, noise: Noise, rival: float) -> Slope:
    """Richardson's extrapolation of the central differences, at the step where it is surest.

    The `rival` slope is not ruled out if any shorter step that can tell the two apart favours it.
    """
    value, steps, ahead, behind = ladder
    forward, backward = (ahead - value) / steps, (value - behind) / steps
    central = (forward + backward) / 2
    # The error grows as the step's square, so two steps can cancel it. The shorter names the pair.
    slopes = central[1:] + (central[1:] - central[:-1]) / (RATIO**2 - 1)
    blur = (noise.at(np.maximum(abs(ahead), abs(behind))) / (2 * steps))[1:]
    doubts = _doubts(slopes, blur)

    # Curvature parts the two sides in proportion to the step. A kink parts them at any step.
    parting = forward - backward
    kinks = abs(RATIO * parting[1:] - parting[:-1]) / (RATIO - 1)

    best = int(doubts.argmin())
    # The next shorter step must bear out what the best one says.
    both = slice(best, best + 2)
    leeway = doubts[both].max() + kinks[both].max()
    gap = abs(rival - slopes[best])
    can_tell = CLEAR_GAP * blur[best:] < gap
    if (can_tell & (abs(slopes[best:] - rival) < gap / 2 + kinks[best:] / 2)).any():
        leeway = np.inf
    one_sided = max(abs(forward[best + 1]), abs(backward[best + 1]))
    return Slope(slopes[best], doubts[best], leeway, one_sided, kinks[best])


def _doubts(slopes: Rungs, blur: Rungs) -> Rungs:
    """How far off each estimate may be. Infinite where the function is not finite."""
    changes = abs(np.diff(slopes))
    # The next estimate shows this one's error from curvature. The last has none to vouch for it.
    to_shorter = np.r_[changes, np.inf]
    # That error shrinks quickly, and a change from the longer step beyond that is noise.
    from_longer = np.nan_to_num(np.r_[0, changes], posinf=0) / RATIO**4
    own = SAFETY * (blur + np.maximum(to_shorter - np.r_[blur[1:], 0], from_longer))
    own = np.where(np.isnan(own), np.inf, own)
    # Long steps may agree with each other and leap over a narrow feature. Shorter ones see it.
    apart = abs(slopes[:, None] - slopes[None]) - own[None]
    contradiction = np.triu(np.where(np.isnan(apart), 0, apart), 1).max(1)
    return np.where(contradiction > own, np.inf, own)

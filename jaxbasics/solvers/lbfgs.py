"""L-BFGS without a line search, so that a whole batch of runs advances by one gradient a step."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float, Int

Points = Float[np.ndarray, "lanes size"]
Column = Float[np.ndarray, "lanes 1"]
Lanes = Int[np.ndarray, " running"]
Running = Bool[np.ndarray, " lanes"]
Pair = tuple[Points, Points, Column]  # a step, the change of slope, and one over their product


def lbfgs(
    gradient: Callable[[Points, Lanes], Points],
    slope: Points,
    tolerance: Float[np.ndarray, " lanes"],
    limit: int,
    memory: int,
    agree: Callable[[Running], Running],
) -> tuple[Points, Lanes, int]:
    """Minimise one convex function in each lane, from zero, where its Hessian is near I.

    A lane stops when gradient · H⁻¹ · gradient, twice the gain still to come, is within tolerance.
    Returns the points, the lanes that are still running, and the number of gradients taken.
    Several hosts `agree` on which lanes run, since they must take each gradient together.
    """
    result, lanes = np.zeros_like(slope), np.arange(len(slope))
    point, step, descent = np.zeros_like(slope), -slope, _dot(slope, slope)
    scale, taken, turns = np.ones_like(descent), np.ones(descent.shape, bool), 0
    history: list[Pair] = []
    while True:
        running = agree((descent[:, 0] > tolerance[lanes]) | ~taken[:, 0])
        if not running.all():
            # A finished lane's next step is an estimate of what remains, and is free.
            result[lanes[~running]] = point[~running] + step[~running]
            lanes, point, step, slope, descent, scale = (
                each[running] for each in (lanes, point, step, slope, descent, scale)
            )
            history = [(a[running], b[running], c[running]) for a, b, c in history]
        if turns == limit or not len(lanes):
            result[lanes] = point
            return result, lanes, turns
        turns += 1
        trial = point + step
        change = gradient(trial, lanes)
        change -= slope
        rise = _dot(change, step)
        # Judge a step by the slope at its end: float32 cannot resolve differences of the cost.
        taken = rise <= 1.7 * descent
        refused = np.flatnonzero(~taken)
        change[refused], trial[refused] = 0, point[refused]
        point, slope, curved = trial, slope + change, taken & (rise > 0)
        history = [(step, change, np.where(curved, 1 / rise, 0)), *history[: memory - 1]]
        scale = np.where(curved, rise / _dot(change, change), scale)
        shorter = step[refused] * np.fmin(np.fmax(descent / rise, 0.1), 0.5)[refused]
        step = _direction(history, scale, slope)
        step[refused] = shorter
        descent = -_dot(slope, step)


def _direction(history: list[Pair], scale: Column, slope: Points) -> Points:
    """The two-loop recursion, newest pair first."""
    vector, shares = -slope, []
    for step, change, inverse in history:
        shares.append(inverse * _dot(step, vector))
        vector -= shares[-1] * change
    vector *= scale
    for (step, change, inverse), share in zip(history[::-1], shares[::-1], strict=True):
        vector += (share - inverse * _dot(change, vector)) * step
    return vector


def _dot(a: Points, b: Points) -> Column:
    return np.vecdot(a, b)[..., None]

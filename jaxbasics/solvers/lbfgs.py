"""L-BFGS without a line search, so that a whole batch of fits advances by one gradient a step.

The method is Nocedal's. It is meant for convex functions in coordinates where the Hessian is near
the identity, so that the whole step is nearly always right. A step is judged by the slope at its
end, and not by the cost, whose differences float32 cannot resolve.

Finished fits leave the batch, so the shapes change, and the loop is the host's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Points = Float[np.ndarray, "fits size"]
Column = Float[np.ndarray, "fits 1"]
Gradient = Callable[[Points, Int[np.ndarray, " fits"]], Points]  # at points, of these fits

MEMORY = 5  # pairs that are kept
# On a parabola, the slope along a step rises by 1 times the first descent if the step lands on the
# minimum, and by 2 times if it gains nothing.
MOST_RISE = 1.7
SHORTENING = (0.1, 0.5)  # the range of factors on a refused step


class Pair(NamedTuple):
    """What one step showed of the curvature."""

    step: Points
    slope_change: Points
    inverse_rise: Column  # 1 / (step · slope_change), or 0 if the step showed nothing


class State(NamedTuple):
    point: Points
    slope: Points  # at the point
    step: Points  # to the next trial
    scale: Column  # the inverse Hessian's size, in directions that no pair has seen
    accepted: Bool[np.ndarray, "fits 1"]  # the last trial
    history: tuple[Pair, ...]  # the newest first

    @property
    def decrement(self) -> Column:
        """slope · H⁻¹ · slope, which is twice the gain still to come."""
        return -_dot(self.slope, self.step)

    def take(self, fits: Bool[np.ndarray, " fits"]) -> "State":
        history = tuple(Pair(*(part[fits] for part in pair)) for pair in self.history)
        point, slope, step, scale, accepted = (part[fits] for part in self[:-1])
        return State(point, slope, step, scale, accepted, history)


class Result(NamedTuple):
    point: Points
    unfinished: Int[np.ndarray, " unfinished"]  # the numbers of the fits that met `max_steps`
    steps: int  # of the slowest fit
    last_step: Points  # of a finished fit: the estimate of what remained, which `point` includes
    decrement: Float[np.ndarray, " fits"]  # of that step
    plain_decrement: Float[np.ndarray, " fits"]  # the same without the pairs: the slope squared


def lbfgs(
    gradient: Gradient, slope: Points, tolerance: Float[np.ndarray, " fits"], max_steps: int
) -> Result:
    """Minimise each fit's function from zero, where its gradient is `slope`.

    A fit stops when its decrement is within its tolerance, or is not a number.
    """
    result = np.zeros_like(slope)
    last_step = np.zeros_like(slope)
    decrement = np.full(len(slope), np.inf)
    plain_decrement = np.zeros(len(slope))
    running = np.arange(len(slope))
    ones = np.ones_like(slope[:, :1])
    state = State(
        point=np.zeros_like(slope),
        slope=slope,
        step=-slope,
        scale=ones,
        accepted=ones > 0,
        history=(),
    )

    for steps in range(max_steps + 1):
        goes_on = (state.decrement[:, 0] > tolerance[running]) | ~state.accepted[:, 0]
        if not goes_on.all():
            # A finished fit's next step is an estimate of what remains, and costs nothing.
            finished = running[~goes_on]
            last_step[finished] = state.step[~goes_on]
            decrement[finished] = state.decrement[~goes_on, 0]
            plain_decrement[finished] = _dot(state.slope, state.slope)[~goes_on, 0]
            result[finished] = state.point[~goes_on] + last_step[finished]
            running, state = running[goes_on], state.take(goes_on)
        if steps == max_steps or not len(running):
            break
        trial = state.point + state.step
        state = _advance(state, trial, gradient(trial, running))

    result[running] = state.point
    return Result(result, running, steps, last_step, decrement, plain_decrement)


def _advance(state: State, trial: Points, trial_slope: Points) -> State:
    """Accept or refuse the trial, and choose the next step."""
    decrement = state.decrement
    slope_change = trial_slope - state.slope
    rise = _dot(slope_change, state.step)
    accepted = rise <= MOST_RISE * decrement

    refused = np.flatnonzero(~accepted)
    trial[refused] = state.point[refused]
    trial_slope[refused] = state.slope[refused]
    slope_change[refused] = 0

    shows_curvature = accepted & (rise > 0)
    newest = Pair(state.step, slope_change, np.where(shows_curvature, 1 / rise, 0))
    history = (newest, *state.history[: MEMORY - 1])
    scale = np.where(shows_curvature, rise / _dot(slope_change, slope_change), state.scale)

    step = _two_loop_recursion(history, scale, trial_slope)
    # The secant points to the minimum along a refused step. `fmax` also replaces a NaN.
    share = np.fmin(np.fmax(decrement / rise, SHORTENING[0]), SHORTENING[1])
    step[refused] = state.step[refused] * share[refused]
    return State(trial, trial_slope, step, scale, accepted, history)


def _two_loop_recursion(history: tuple[Pair, ...], scale: Column, slope: Points) -> Points:
    """-H⁻¹ · slope, for the inverse Hessian that agrees with the pairs."""
    step = -slope
    shares = []
    for pair in history:
        shares.append(pair.inverse_rise * _dot(pair.step, step))
        step -= shares[-1] * pair.slope_change
    step *= scale
    for pair, share in zip(history[::-1], shares[::-1], strict=True):
        step += (share - pair.inverse_rise * _dot(pair.slope_change, step)) * pair.step
    return step


def _dot(a: Points, b: Points) -> Column:
    return np.vecdot(a, b)[:, None]

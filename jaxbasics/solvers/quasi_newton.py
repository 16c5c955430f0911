"""L-BFGS without a line search, so that a whole batch of runs advances by one gradient a step."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Points = Float[Array, "lanes size"]
Column = Float[Array, "lanes 1"]


class Run(NamedTuple):
    point: Points
    step: Points  # the next move: once converged, an estimate of what remains
    slope: Points
    converged: Bool[Array, "lanes 1"]
    turns: Int[Array, ""]


def lbfgs(
    gradient: Callable[[Points], Points],
    start: Points,
    tolerance: Column,
    limit: Int[Array, ""],
    memory: int,
) -> Run:
    """Minimise one convex function in each lane, in coordinates where its Hessian is near I.

    A lane stops when gradient · H⁻¹ · gradient, twice the gain still to come, is within tolerance.
    """

    def iterate(state: tuple[Run, Array]) -> tuple[Run, Array]:
        (point, step, slope, converged, turns), history = state
        new_slope = gradient(point + step)
        change = new_slope - slope
        descent, rise = -_dot(slope, step), _dot(change, step)
        # Judge a step by the slope at its end: float32 cannot resolve differences of the cost.
        taken = (rise <= 1.5 * descent) & ~converged
        pair = (
            jnp.stack([step, change]) * jnp.where(taken & (rise > 0), jax.lax.rsqrt(rise), 0)[None]
        )
        history = jnp.concatenate([pair[None], history[:-1]])
        onward = -_inverse_hessian(history, new_slope)
        shrink = jnp.where(converged, 1, jnp.fmin(jnp.fmax(descent / rise, 0.1), 0.5))
        run = Run(
            point=jnp.where(taken, point + step, point),
            step=jnp.where(taken, onward, shrink * step),
            slope=jnp.where(taken, new_slope, slope),
            converged=converged | (taken & (-_dot(new_slope, onward) <= tolerance)),
            turns=turns + 1,
        )
        return run, history

    # The first step is zero: it only measures the slope, and so the loop holds the only gradient.
    zero = jnp.zeros_like(start)
    first = Run(start, zero, zero, jnp.isinf(tolerance), jnp.int32(0))
    state = (first, jnp.zeros((memory, 2, *start.shape), start.dtype))
    return jax.lax.while_loop(
        lambda state: (state[0].turns < limit) & ~state[0].converged.all(), iterate, state
    )[0]


def _inverse_hessian(history: Float[Array, "memory 2 lanes size"], slope: Points) -> Points:
    """The two-loop recursion. Each (step, change of slope) is scaled to a product of 1, or is 0."""

    def unwind(vector: Points, pair: Array) -> tuple[Points, Column]:
        share = _dot(pair[0], vector)
        return vector - share * pair[1], share

    def rewind(vector: Points, item: tuple[Array, Column]) -> tuple[Points, None]:
        pair, share = item
        return vector + (share - _dot(pair[1], vector)) * pair[0], None

    vector, shares = jax.lax.scan(unwind, slope, history)
    curvature = _dot(history[0, 1], history[0, 1])
    vector = vector / jnp.where(curvature > 0, curvature, 1)
    return jax.lax.scan(rewind, vector, (history, shares), reverse=True)[0]


def _dot(a: Points, b: Points) -> Column:
    return (a * b).sum(1, keepdims=True)

"""A quick check that a user's `prox` belongs to their `value`.

The solver trusts the prox, so one that forgets its step would converge to the optimum of another
penalty, with no sign of it. By definition, z = prox(coef, step) has the least

    cost(z) = ½ ‖z - coef‖² + step · value(z).

The check compares z with what the prox returns for other steps, and for multiples of coef. Those
rivals keep to any constraint that the prox has, so none of them may cost less.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxbasics.penalties import Penalty

STEPS = 2.0 ** np.arange(-7, 0)  # short ones, at which an iterative prox is accurate
MULTIPLES = (1, 0.5, 2)  # of the made-up coef, which comes first
MARGIN = 0.01  # of the cost, since a prox may itself be found by a few iterations
ROUNDING = 1e-5  # for each coefficient, where the cost is about zero


def check_prox(penalty: Penalty, shape: tuple[int, ...]) -> None:
    """Raise if the prox misses its minimum at a made-up `coef` of this shape."""
    if not _is_beaten(penalty, shape):
        return
    raise ValueError(
        f"The prox of {penalty!r} does not belong to its value. prox(coef, step) must return the z "
        "that minimises ½ ‖z - coef‖² + step · value(z), but another z does better. Check that it "
        "uses step, and that both functions have the same constant factors."
    )


@functools.lru_cache(maxsize=64)
def _is_beaten(penalty: Penalty, shape: tuple[int, ...]) -> bool:
    coef = np.random.default_rng(0).normal(size=shape)
    try:
        points, values = _points_and_values(penalty, coef)
    except Exception:  # any fault of their own will show in the fit, which names it
        return False
    if points.shape[1:] != shape or values.ndim != 1:  # and so will a wrong shape
        return False

    distances = np.square(points - coef).reshape(len(points), -1).sum(1) / 2
    for own, step in enumerate(STEPS):
        costs = distances + step * values
        slack = MARGIN * (distances[own] + step * abs(values[own])) + ROUNDING * coef.size
        if np.isfinite(costs[own]) and (costs < costs[own] - slack).any():
            return True
    return False


def _points_and_values(
    penalty: Penalty, coef: Float[np.ndarray, "*shape"]
) -> tuple[Float[np.ndarray, "points *shape"], Float[np.ndarray, " points"]]:
    """The prox of each multiple of coef at each step, and the penalty there."""
    starts = np.stack([multiple * coef for multiple in MULTIPLES for _ in STEPS])
    steps = np.tile(STEPS, len(MULTIPLES))

    def point_and_value(start: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
        point = penalty.prox(start, step)
        return point, jnp.asarray(penalty.value(point))

    # A compiled program gives numbers even while the caller is being traced.
    with jax.transfer_guard("allow"):
        program = jax.jit(jax.vmap(point_and_value)).lower(starts, steps).compile()
        points, values = program(starts, steps)
        return np.asarray(points, float), np.asarray(values, float)

"""L-BFGS without a line search, so that a batch of runs advances by one gradient at a time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

MEMORY = 6


class _State(NamedTuple):
    count: Array
    params: Array
    gradient: Array
    step: Array
    decrement: Array
    history: tuple[Array, Array, Array]


def lbfgs(
    gradient: Callable[[Array], Array],
    precondition: Callable[[Array], Array],
    start: Array,
    tolerance: Float[Array, ""],
    limit: Array,
) -> tuple[Array, Array, Array]:
    dot = lambda a, b: (a * b).sum()  # noqa: E731

    def direction(g: Array, history: tuple[Array, Array, Array]) -> Array:
        def backward(g: Array, pair: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            alpha = pair[2] * dot(pair[0], g)
            return g - alpha * pair[1], alpha

        def forward(g: Array, item: tuple) -> tuple[Array, None]:
            pair, alpha = item
            return g + pair[0] * (alpha - pair[2] * dot(pair[1], g)), None

        g, alphas = jax.lax.scan(backward, g, history)
        change, rho = history[1][0], history[2][0]
        g = precondition(g) / jnp.where(rho > 0, rho * dot(change, precondition(change)), 1)
        return -jax.lax.scan(forward, g, (history, alphas), reverse=True)[0]

    def iterate(s: _State) -> _State:
        g = gradient(s.params + s.step)
        descent, rise = -dot(s.gradient, s.step), dot(g - s.gradient, s.step)
        pair = (s.step, g - s.gradient, jnp.where(rise > 0, 1 / rise, 0))
        history = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b[:-1]]), pair, s.history)
        step = direction(g, history)
        taken = _State(s.count + 1, s.params + s.step, g, step, -dot(g, step), history)
        shrunk = s._replace(count=s.count + 1, step=s.step * jnp.clip(descent / rise, 0.1, 0.5))
        return jax.tree.map(partial(jnp.where, rise < 1.5 * descent), taken, shrunk)

    g = gradient(start)
    step, empty = -precondition(g), jnp.zeros((MEMORY, *start.shape), start.dtype)
    s = _State(jnp.int32(1), start, g, step, -dot(g, step), (empty, empty, empty[:, 0, 0]))
    s = jax.lax.while_loop(lambda s: (s.count < limit) & (s.decrement > tolerance), iterate, s)
    converged = jnp.abs(s.decrement) <= tolerance
    return s.params + jnp.where(converged, s.step, 0), s.count, converged

"""The minimum of a quadratic plus any convex penalty, known only by its value and its prox.

The method is the accelerated proximal gradient (Beck and Teboulle's FISTA), whose momentum is
dropped whenever it points uphill (O'Donoghue and Candès). A step is

    end = prox(start - size · slope(start), size),

and it shows that g = slope(end) - slope(start) + (start - end) / size is a subgradient of the whole
function at its end. By convexity, that end is then at most ½ g · H⁻¹ · g above the minimum. The
method stops on that bound, and not on a short step, which badly scaled columns give anywhere.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.solvers.driver import TRACED, Mask, Scalars, Vectors
from jaxbasics.solvers.quadratic import Quadratic

REMAINING_GAIN = 1e-7  # that is left for Newton's next step, as a share of the gain so far
FIRST_ROUND = 32  # steps before the bound is first computed; each later round is twice as long
LAST_ROUND = 4096
POWER_ITERATIONS = 40
SAFETY = 1.1  # the power method approaches the largest eigenvalue from below

Point = Float[Array, " size"]


@dataclasses.dataclass(frozen=True)
class Proximal:
    """strength · penalty(point), for a batch of fits. It calls JAX, so it has no host's form."""

    penalty: Callable[[Point], Float[Array, ""]]
    prox: Callable[[Point, Float[Array, ""]], Point]
    strength: Scalars
    is_seen: Bool[Array, " size"]  # the entries that the two functions read

    def value(self, point: Vectors) -> Scalars:
        return self.strength * jax.vmap(self.penalty)(point)

    def decrease(self, start: Vectors, end: Vectors) -> Scalars:
        return self.value(start) - self.value(end)

    def feasible(self, point: Vectors) -> Vectors:
        """The prox may keep to a constraint, of which the value says nothing."""
        return jax.vmap(self.prox)(point, jnp.ones_like(self.strength))

    def step(self, point: Vectors, slope: Vectors, sizes: Vectors) -> Vectors:
        """One step of the proximal gradient. The optimum is its fixed point."""
        shared_size = sizes[:, jnp.argmax(self.is_seen)]
        return jax.vmap(self.prox)(point - sizes * slope, shared_size * self.strength)

    def step_sizes(self, model: Quadratic) -> Vectors:
        """Each entry's step size: 1 / L, with the Lipschitz constant L from the power method.

        A prox takes one step size, so all the entries that it reads share the shortest.
        """
        largest_curvature = jnp.where(self.is_seen[None], model.diagonal, 0).max(-1, keepdims=True)
        metric = jnp.where(self.is_seen[None], largest_curvature, model.diagonal)
        scale = metric**-0.5

        def power_iteration(_: int, vector: Vectors) -> Vectors:
            unit = vector / jnp.linalg.norm(vector, axis=-1, keepdims=True)
            return scale * model.hvp(scale * unit)

        # Any start will do that has no pattern in common with the Hessian.
        start = jnp.sin(1 + jnp.arange(metric.size, dtype=metric.dtype) ** 2).reshape(metric.shape)
        image = jax.lax.fori_loop(0, POWER_ITERATIONS, power_iteration, start)
        return 1 / (SAFETY * jnp.linalg.norm(image, axis=-1, keepdims=True) * metric)

    def minimise(self, model: Quadratic, wanted: Mask, rounding: Scalars) -> tuple[Quadratic, Mask]:
        return _minimise(self, model, wanted, rounding)


class _Iterate(NamedTuple):
    point: Vectors
    ahead: Vectors  # the point plus its momentum, where the next step starts
    streak: Scalars  # of steps since the momentum was dropped


class _Round(NamedTuple):
    iterate: _Iterate
    remaining: Scalars  # the bound on what is left to gain
    gained: Scalars
    next_steps: Int[Array, " fits"]


def _minimise(
    penalty: Proximal, model: Quadratic, wanted: Mask, rounding: Scalars
) -> tuple[Quadratic, Mask]:
    sizes = penalty.step_sizes(model)
    every_entry = jnp.ones(model.point.shape, bool)

    def accelerated_step(_: int, last: _Iterate) -> _Iterate:
        point = penalty.step(last.ahead, model.at(last.ahead).slope, sizes)
        move = point - last.point
        goes_uphill = jnp.vecdot((last.ahead - point) / sizes, move) > 0
        streak = jnp.where(goes_uphill, 0, last.streak + 1)
        return _Iterate(point, point + (streak / (streak + 3))[:, None] * move, streak)

    def one_round(last: _Round, _: Mask) -> _Round:
        iterate = jax.lax.fori_loop(0, last.next_steps.max(), accelerated_step, last.iterate)
        start = model.at(iterate.point)
        end = start.at(penalty.step(start.point, start.slope, sizes))
        # Taken from the very input of the prox, this stays true if the step is lost in rounding.
        subgradient = end.slope + (start.point - sizes * start.slope - end.point) / sizes
        remaining = jnp.vecdot(subgradient, model.solve(TRACED, subgradient, every_entry)) / 2
        gained = jnp.maximum(model.gain(end), 0)
        return _Round(iterate, remaining, gained, 2 * last.next_steps)

    def unfinished(state: _Round) -> Mask:
        is_far = state.remaining > REMAINING_GAIN * state.gained + rounding
        return wanted & is_far & (state.next_steps <= LAST_ROUND)

    zeros = jnp.zeros_like(rounding)
    first_steps = jnp.full(len(zeros), FIRST_ROUND, jnp.int32)
    start = _Round(
        iterate=_Iterate(model.point, ahead=model.point, streak=zeros),
        remaining=zeros + jnp.inf,
        gained=zeros,
        next_steps=first_steps,
    )
    last = TRACED.repeat(one_round, start, unfinished=unfinished)

    # The bound has rounding of its own, which is far larger if the Hessian is nearly singular.
    noise = rounding * float(jnp.finfo(rounding.dtype).eps) ** -0.4
    solved = last.remaining <= REMAINING_GAIN * last.gained + noise
    # It is NaN if the model curves downward, and so must the answer be.
    point = jnp.where(jnp.isnan(last.remaining)[:, None], jnp.nan, last.iterate.point)
    return model.at(point), solved

"""Schedules that are told the total number of steps.

optax's schedules test their lengths in Python, so the total must be a plain `int`, and can only
come from the arrays' shapes. But a fit whose rows are partly masked takes fewer steps than that.
Its schedules' counts are then scaled up, so that they still run from start to end.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

# The states in which optax counts a schedule's steps.
SCHEDULE_STATES = ("ScaleByScheduleState", "WrappedScheduleState")


class Length(NamedTuple):
    """How long a descent is."""

    total_steps: int  # if every row had weight
    speed: Float[Array, ""] | None = None  # that total, over the steps that are really taken


def wants_total_steps(optimizer: Callable) -> bool:
    """Whether it has that argument, with no default of its own."""
    parameter = inspect.signature(optimizer).parameters.get("total_steps")
    return parameter is not None and parameter.default is parameter.empty


def sped_up(
    optimiser: optax.GradientTransformation, speed: Float[Array, ""]
) -> optax.GradientTransformationExtraArgs:
    """The same optimiser, whose schedules see their step counts times `speed`."""
    inner = optax.with_extra_args_support(optimiser)

    def shifted(state: optax.OptState, before: optax.OptState, sign: int) -> optax.OptState:
        def shift(node: Any, old: Any) -> Any:
            if not _is_schedule(node):
                return node
            lead = jnp.round(old.count.astype(speed.dtype) * (speed - 1)).astype(old.count.dtype)
            return node._replace(count=node.count + sign * lead)

        return jax.tree.map(shift, state, before, is_leaf=_is_schedule)

    def update(updates: Any, state: optax.OptState, params: Any = None, **extra: Any) -> Any:
        updates, following = inner.update(updates, shifted(state, state, 1), params, **extra)
        return updates, shifted(following, state, -1)

    return optax.GradientTransformationExtraArgs(inner.init, update)


def _is_schedule(node: Any) -> bool:
    return type(node).__name__ in SCHEDULE_STATES

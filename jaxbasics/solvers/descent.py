"""The textbook method: a fixed number of steps down the gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Info, Params, Status, checked_fit
from jaxbasics.core.settings import continuous, static
from jaxbasics.solvers.optimiser import Descent, Optimizer, evaluation_params
from jaxbasics.solvers.schedules import Length

Cost = Callable[[Params], Float[Array, ""]]

HARMLESS_RISE = 0.01  # as a share of the first cost; descent from the optimum only jitters


class GradientDescent(Descent):
    """Full-batch gradient descent from zero, as a linear model's `solver`.

    `info.history` holds the cost before each step and after the last. Descent that ends above
    where it began has diverged: it gets the status NOT_FINITE, without waiting for the overflow.

    Args:
        learning_rate: the step size. It can be swept like any other continuous setting.
        steps: how many steps to take. It never stops early.
        optimizer: a function from the learning rate to an optax optimiser, such as `optax.adam`.
        momentum, b1, b2, weight_decay: each that is not None is passed to `optimizer` by keyword.

    >>> descent = GradientDescent(learning_rate=0.25, steps=2)
    >>> params, info = descent.minimise(lambda p: (p - 4) ** 2, jnp.zeros(()))
    >>> float(params), info.history.tolist()
    (3.0, [16.0, 4.0, 1.0])
    """

    learning_rate: float = continuous(0.1, kw_only=False, above=0)
    steps: int = static(1000, kw_only=False, at_least=0)
    optimizer: Optimizer = static(optax.sgd, kw_only=False)

    def minimise(self, cost: Cost, start: Params) -> tuple[Params, Info]:
        """Descend on `cost(params)` from the pytree `start`. Return the last params and `Info`."""
        params, info, _ = self._minimise(cost, start, keep=lambda _: None)
        return params, info

    def _minimise(
        self, cost: Cost, start: Params, keep: Callable[[Params], Any]
    ) -> tuple[Params, Info, Any]:
        """The fit, and `keep` of the params before each step."""
        params, (kept, history) = self._descend(cost, start, keep)
        history = jnp.append(history, cost(params))
        descended = history[-1] - history[0] <= HARMLESS_RISE * abs(history[0])  # false for NaN too
        status = jnp.where(descended, Status.FINISHED.value, Status.NOT_FINITE.value)
        return *checked_fit(params, Info(status, self.steps, history)), kept

    def _descend(
        self, cost: Cost, start: Params, keep: Callable[[Params], Any]
    ) -> tuple[Params, tuple[Any, Float[Array, " steps"]]]:
        """The last params; and before each step, `keep` of the params, and their cost."""

        def step(carry: tuple[Params, optax.OptState], _: None) -> tuple[Any, tuple[Any, Array]]:
            params, memory = carry
            current = evaluation_params(params, memory)
            next_params, next_memory, (value, _) = self._step(
                lambda p: (cost(p), None), params, memory, Length(self.steps)
            )
            if current is not params:  # a schedule-free optimiser took its gradient elsewhere
                value = cost(current)
            return (next_params, next_memory), (keep(current), value)

        carry = (start, self._optimiser(self.steps).init(start))
        end, path = jax.lax.scan(step, carry, length=self.steps)
        return evaluation_params(*end), path

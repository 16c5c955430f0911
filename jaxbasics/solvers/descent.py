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

Cost = Callable[[Params], Float[Array, ""]]

HARMLESS_RISE = 0.01  # as a share of the first cost; descent from the optimum only jitters


class GradientDescent(Descent):
    """Full-batch descent from zero. Its learning rate can be swept like any other setting.

    `optimizer` is a function from the learning rate to an optax optimiser, such as `optax.adam`.
    It is also given `momentum`, `b1`, `b2` and `weight_decay`, if they are set.
    `info.history` holds the cost before each step and after the last. Descent that ends above
    where it began has diverged: it gets the status NOT_FINITE, without waiting for the overflow.
    """

    learning_rate: float = continuous(0.1, kw_only=False, above=0)
    steps: int = static(1000, kw_only=False, at_least=0)
    optimizer: Optimizer = static(optax.sgd, kw_only=False)

    def minimise(self, cost: Cost, start: Params) -> tuple[Params, Info]:
        params, (_, history) = self._descend(cost, start, keep=lambda _: None)
        history = jnp.append(history, cost(params))
        descended = history[-1] - history[0] <= HARMLESS_RISE * abs(history[0])  # false for NaN too
        status = jnp.where(descended, Status.FINISHED.value, Status.NOT_FINITE.value)
        return checked_fit(params, Info(status, self.steps, history))

    def _descend(
        self, cost: Cost, start: Params, keep: Callable[[Params], Any]
    ) -> tuple[Params, tuple[Any, Float[Array, " steps"]]]:
        """The last params; and before each step, `keep` of the params, and their cost."""

        def step(carry: tuple[Params, optax.OptState], _: None) -> tuple[Any, tuple[Any, Array]]:
            current = evaluation_params(*carry)
            params, memory, (value, _) = self._step(lambda p: (cost(p), None), *carry)
            if current is not carry[0]:  # the gradient was taken somewhere else
                value = cost(current)
            return (params, memory), (keep(current), value)

        carry = (start, self._optimiser().init(start))
        end, path = jax.lax.scan(step, carry, length=self.steps)
        return evaluation_params(*end), path

"""The textbook method: a fixed number of steps down the gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Info, Params, Status
from jaxbasics.core.settings import continuous, static
from jaxbasics.solvers.optimiser import Descent, Optimizer

Cost = Callable[[Params], Float[Array, ""]]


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
        descended = history[-1] <= history[0] * (1 + 1e-2)  # false for NaN too
        status = jnp.where(descended, Status.FINISHED.value, Status.NOT_FINITE.value)
        return params, Info(status, self.steps, history)

    def _descend(
        self, cost: Cost, start: Params, keep: Callable[[Params], Any]
    ) -> tuple[Params, tuple[Any, Float[Array, " steps"]]]:
        """The last params; and before each step, `keep` of the params, and their cost."""

        def step(carry: tuple[Params, optax.OptState], _: None) -> tuple[Any, tuple[Any, Array]]:
            params, memory, (value, kept) = self._step(lambda p: (cost(p), keep(p)), *carry)
            return (params, memory), (kept, value)

        carry = (start, self._optimiser().init(start))
        (params, _), path = jax.lax.scan(step, carry, length=self.steps)
        return params, path

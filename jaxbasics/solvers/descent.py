"""The textbook method: a fixed number of steps down the gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Info, Params, Status
from jaxbasics.core.settings import Settings, continuous, static


class GradientDescent(Settings):
    """Full-batch descent from zero. Its learning rate can be swept like any other setting.

    `optimizer` is a function from the learning rate to an optax optimiser, such as `optax.adam`.
    `info.history` holds the cost before each step and after the last. Descent that ends above
    where it began has diverged: it gets the status NOT_FINITE, without waiting for the overflow.
    """

    learning_rate: float = continuous(0.1, kw_only=False, above=0)
    steps: int = static(1000, kw_only=False, at_least=0)
    optimizer: Callable[[Any], optax.GradientTransformation] = static(optax.sgd, kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.optimizer):
            raise ValueError(
                "optimizer takes a function of the learning rate, so that the rate can be swept: "
                "write optax.adam, not optax.adam(0.1)."
            )

    def minimise(
        self, cost: Callable[[Params], Float[Array, ""]], start: Params
    ) -> tuple[Params, Info]:
        optimizer = optax.with_extra_args_support(self.optimizer(self.learning_rate))

        def step(state: tuple[Params, optax.OptState], _: None) -> tuple[Any, Array]:
            params, memory = state
            value, gradient = jax.value_and_grad(cost)(params)
            # The keywords are for optimisers with a line search; the others ignore them.
            updates, memory = optimizer.update(
                gradient, memory, params, value=value, grad=gradient, value_fn=cost
            )
            return (optax.apply_updates(params, updates), memory), value

        (params, _), history = jax.lax.scan(step, (start, optimizer.init(start)), length=self.steps)
        history = jnp.append(history, cost(params))
        descended = history[-1] <= history[0] * (1 + 1e-2)  # false for NaN too
        status = jnp.where(descended, Status.FINISHED.value, Status.NOT_FINITE.value)
        return params, Info(status, self.steps, history)

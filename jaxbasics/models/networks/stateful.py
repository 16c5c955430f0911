"""The calling convention of a user's network that has state, a key and a training flag."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxbasics.solvers.minibatch import Variables


@dataclasses.dataclass(frozen=True)
class Stateful:
    """A user's function of weights and state, called as every estimator's `apply` is."""

    function: Callable[..., tuple[Array, Any]]

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "...")

    def __call__(self, params: Variables, x: Array) -> Array:
        return self.run(params, x, jnp.ones(len(x), bool), None)[0]

    def run(
        self, params: Variables, x: Array, mask: Bool[Array, " rows"], key: PRNGKeyArray | None
    ) -> tuple[Array, Any]:
        """The outputs and the next state. With a key it trains, and without one it predicts."""
        keywords = {"key": jax.random.key(0) if key is None else key, "training": key is not None}
        signature = inspect.signature(self.function)
        if "mask" in signature.parameters:
            keywords["mask"] = mask
        try:
            signature.bind(*params, x, **keywords)
        except TypeError as error:
            raise ValueError(
                f"With stateful=True, write apply(weights, state, x, *, key, training): {error}."
            ) from None
        result = self.function(*params, x, **keywords)
        if not is_pair(result) or (
            key is not None and _outline(result[1]) != _outline(params.state)
        ):
            raise ValueError(
                "With stateful=True, apply must return (outputs, state), and the state must keep "
                "the structure and shapes that init gave it."
            )
        return result


def is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _outline(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, list(map(jnp.shape, leaves))

"""Any pure function of parameters and x, as an estimator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Params, Traits
from jaxbasics.core.settings import static
from jaxbasics.models.networks.base import Neural
from jaxbasics.numerics.arrays import Rows, cast


class Network(Neural):
    """Minimise (1/m) Σ weightᵢ · loss(apply(params, xᵢ), yᵢ)  +  l2/(2m) · Σ w², by minibatches.

    `init(key, x)` is given one row, as (1, ...), and returns a pytree of float arrays.
    `apply(params, x)` returns outputs shaped as the core's y: (rows,) for two classes or one
    target, and (rows, classes) or (rows, targets) for more. `loss(outputs, y)` returns one value a
    row; by default it is the cross-entropy, or half the squared error for regression.
    The penalty covers each array with two or more axes, unless its name contains "bias".

    >>> import jaxbasics as jb
    >>> line = jb.Network(lambda key, x: jnp.zeros(1), lambda w, x: x @ w, task="regression")
    >>> jb.fit(line.replace(learning_rate=0.2), [[1], [2]], [3, 6]).params.round(1)
    array([3.], dtype=float32)
    """

    init: Callable[[PRNGKeyArray, Array], Params] = static(kw_only=False)
    apply: Callable[[Params, Array], Array] = static(kw_only=False)  # type: ignore[assignment]
    loss: Callable[[Array, Array], Array] | None = static(None, kw_only=False)
    task: str = static(None, choices=("classification", "regression"))  # type: ignore[misc]
    decay: bool = static(False, choices=(True, False))  # the optimiser runs as its author wrote it

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(input_axes=None, fit_dtype=np.float32)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(map(callable, (self.init, self.apply, self.loss or losses.log_loss))):
            raise ValueError(
                "Network takes functions: init(key, x), apply(params, x) and loss(outputs, y)."
            )
        if self.task is None:
            squared = self.loss is losses.squared_error
            vars(self)["task"] = "regression" if squared else "classification"

    def _start(self, key: PRNGKeyArray, rows: Rows) -> Params:
        params = self.init(key, rows.x[(rows.weight > 0).argmax()][None])
        leaves = jax.tree.leaves(params)
        if not leaves or not all(map(_is_float, leaves)):
            raise ValueError(
                "init must return a pytree of float arrays, and nothing else. "
                "Keep sizes and functions in apply; with Equinox, use eqx.partition."
            )
        return cast(params, rows.x.dtype)

    def _loss(self, params: Params, x: Array, y: Array) -> Float[Array, " rows"]:
        outputs = self.apply(params, x)
        if jnp.shape(outputs) != y.shape:
            raise ValueError(
                f"apply returned shape {jnp.shape(outputs)} for {len(x)} rows, but this "
                f"{self.task} expects {y.shape}. Two classes or one target take one value a row, "
                'and more take a column each. For regression, set task="regression".'
            )
        natural = losses.squared_error if self.task == "regression" else losses.log_loss
        values = (self.loss or natural)(outputs, y)
        if jnp.shape(values) != (len(x),):
            raise ValueError(
                f"loss returned shape {jnp.shape(values)}, but must return one value a row, "
                f"{(len(x),)}, so that rows can be weighted. Do not average over the rows."
            )
        return values.astype(x.dtype)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or jnp.issubdtype(getattr(leaf, "dtype", int), jnp.floating)

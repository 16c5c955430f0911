"""Any pure function of parameters and x, as an estimator."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Params, Traits
from jaxbasics.core.settings import static
from jaxbasics.models.networks.base import Neural
from jaxbasics.models.networks.stateful import Stateful, is_pair
from jaxbasics.numerics.arrays import Rows, cast
from jaxbasics.solvers.minibatch import Training, Variables

FLAX_STATE = "batch_stats"  # where Flax keeps running statistics, beside the weights


class Network(Neural):
    """Minimise (1/m) Σ weightᵢ · loss(apply(params, xᵢ), yᵢ)  +  l2/(2m) · Σ w², by minibatches.

    `init(key, x)` is given one row, as (1, ...), and returns a pytree of float arrays.
    `apply(params, x)` returns outputs shaped as the core's y: (rows,) for two classes or one
    target, and (rows, classes) or (rows, targets) for more. `loss(outputs, y)` returns one value a
    row; by default it is the cross-entropy, or half the squared error for regression.
    The penalty covers each array with two or more axes, unless its name contains "bias".

    For dropout or batch normalisation, set `stateful`. `init` then returns (weights, state), and
    `apply(weights, state, x, *, key, training)` returns (outputs, state). Descent changes only the
    weights, and only batches of training rows change the state.

    >>> import jaxbasics as jb
    >>> line = jb.Network(lambda key, x: jnp.zeros(1), lambda w, x: x @ w, task="regression")
    >>> jb.fit(line.replace(learning_rate=0.2), [[1], [2]], [3, 6]).params.round(1)
    array([3.], dtype=float32)
    """

    init: Callable[[PRNGKeyArray, Array], Params] = static(kw_only=False)
    apply: Callable[..., Any] = static(kw_only=False)  # type: ignore[assignment]
    loss: Callable[[Array, Array], Array] | None = static(None, kw_only=False)
    task: str = static(None, choices=("classification", "regression"))  # type: ignore[misc]
    decay: bool = static(False, choices=(True, False))  # the optimiser runs as its author wrote it
    stateful: bool = static(False, choices=(True, False))

    def __getattribute__(self, name: str) -> Any:
        """`apply` is both the user's setting, and the method that takes (params, x)."""
        value = super().__getattribute__(name)
        if name != "apply" or not callable(value):
            return value
        function = value.function if isinstance(value, Stateful) else value
        return Stateful(function) if self.stateful else function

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
        if self.stateful and not is_pair(params):
            raise ValueError("With stateful=True, init must return (weights, state or None).")
        weights, state = self._split(params)
        leaves = jax.tree.leaves(weights)
        if not leaves or not all(map(_is_float, leaves)):
            raise ValueError(
                "init must return a pytree of float arrays, and nothing else. Keep sizes and "
                "functions in apply; with Equinox, use eqx.partition. For state, set stateful=True."
            )
        if any(
            jnp.issubdtype(_dtype(leaf), jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)
        ):
            raise ValueError("The state holds a random key. Use the one that apply is given.")
        return jax.tree.map(
            lambda leaf: cast(leaf, rows.x.dtype) if _is_float(leaf) else jnp.asarray(leaf), params
        )

    def _split(self, params: Params) -> Variables:
        """Flax's statistics are no weights: without `stateful`, they stay as `init` made them."""
        if self.stateful:
            return Variables(*params)
        if isinstance(params, Mapping) and FLAX_STATE in params:
            weights = {name: part for name, part in params.items() if name != FLAX_STATE}
            return Variables(weights, {FLAX_STATE: params[FLAX_STATE]})
        return Variables(params)

    def _training(
        self, rows: Rows, key: PRNGKeyArray
    ) -> tuple[Training, Callable[[Variables], Params]]:
        start_key, key = jax.random.split(key)
        start = self._start(start_key, rows)

        def join(variables: Variables) -> Params:
            if self.stateful:
                return variables
            weights, state = variables
            return weights if state is None else type(start)(weights | state)

        def loss(variables: Variables, batch: Rows, key: PRNGKeyArray | None) -> tuple[Array, Any]:
            if not isinstance(self.apply, Stateful) or key is None:
                return self._loss(join(variables), batch.x, batch.y), variables.state
            outputs, state = self.apply.run(variables, batch.x, batch.weight > 0, key)
            return self._judge(outputs, batch.x, batch.y), optax.tree.cast_like(
                state, variables.state
            )

        penalty = super()._penalty
        return Training(self, loss, penalty, self._split(start), rows, key, self.stateful), join

    def _penalty(self, params: Params) -> Float[Array, ""]:
        return super()._penalty(self._split(params).weights)

    def _loss(
        self, params: Params, x: Array, y: Array, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        return self._judge(self.apply(params, x), x, y)

    def _judge(self, outputs: Array, x: Array, y: Array) -> Float[Array, " rows"]:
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


def _dtype(leaf: Any) -> Any:
    return getattr(leaf, "dtype", float if isinstance(leaf, float) else int)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(_dtype(leaf), jnp.floating)

"""Any pure function of parameters and x, as an estimator."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Params, Status, Traits
from jaxbasics.core.settings import static
from jaxbasics.models.networks.base import Neural
from jaxbasics.models.networks.parameters import trainable, with_trained
from jaxbasics.models.networks.stateful import Stateful, is_pair
from jaxbasics.models.networks.tokens import call_with_features
from jaxbasics.numerics.arrays import Rows, as_float, cast
from jaxbasics.solvers.minibatch import Training, Variables

SOFTMAX_LOSSES = (None, losses.log_loss, losses.softmax_cross_entropy, losses.focal)


class Network(Neural):
    """Minimise (1/m) Σ weightᵢ · loss(apply(params, xᵢ), yᵢ)  +  l2/(2m) · Σ w², by minibatches.

    `init(key, x)` is given one row, as (1, ...), and returns a pytree of float arrays.
    `apply(params, x)` returns outputs shaped as the core's y: (rows,) for two classes or one
    target, and (rows, classes) or (rows, targets) for more. `loss(outputs, y)` returns one value a
    row; by default it is the cross-entropy, or half the squared error for regression.
    The penalty covers each array with two or more axes, unless it is named as a bias. Of Flax's
    variables, only the "params" collection is trained. x arrives as floats, or as integers if the
    functions refuse floats, as an embedding does.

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
        return super()._traits._replace(input_axes=None, fit_dtype=np.float32, takes_tokens=True)

    @property
    def _takes_multi_hot(self) -> bool:
        return self.loss not in SOFTMAX_LOSSES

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
        row = rows.x[(rows.weight > 0).argmax()][None]
        params, _ = call_with_features(lambda x: self.init(key, x), row)
        if self.stateful and not is_pair(params):
            raise ValueError("With stateful=True, init must return (weights, state or None).")
        leaves = jax.tree.leaves(self._split(params).weights)
        if not leaves or not all(map(_is_float, leaves)):
            raise ValueError(
                "init must return a pytree of float arrays, and nothing else. Keep sizes and "
                "functions in apply; with Equinox, use eqx.partition. For state, set stateful=True."
            )
        if any(
            jnp.issubdtype(_dtype(leaf), jax.dtypes.prng_key) for leaf in jax.tree.leaves(params)
        ):
            raise ValueError("The state holds a random key. Use the one that apply is given.")
        return jax.tree.map(
            lambda leaf: cast(leaf, rows.weight.dtype) if _is_float(leaf) else jnp.asarray(leaf),
            params,
        )

    def _split(self, params: Params) -> Variables:
        """What descent changes, and what the network changes itself. The rest is constant."""
        weights, state = params if self.stateful else (params, None)
        return Variables(trainable(weights), state)

    def _training(
        self, rows: Rows, key: PRNGKeyArray
    ) -> tuple[Training, Callable[[Variables], Params]]:
        start_key, key = jax.random.split(key)
        start = self._start(start_key, rows)

        def join(variables: Variables) -> Params:
            if self.stateful:
                return variables._replace(weights=with_trained(start[0], variables.weights))
            return with_trained(start, variables.weights)

        def loss(variables: Variables, batch: Rows, key: PRNGKeyArray | None) -> tuple[Array, Any]:
            params, apply = join(variables), self.apply
            if not isinstance(apply, Stateful) or key is None:
                return self._loss(params, batch.x, batch.y), variables.state
            (outputs, state), readable = call_with_features(
                lambda x: apply.run(params, x, batch.weight > 0, key), batch.x
            )
            values = self._judge(_nan_unless(readable, outputs), batch.y)
            return values, optax.tree.cast_like(state, variables.state)

        penalty = super()._penalty
        return Training(self, loss, penalty, self._split(start), rows, key, self.stateful), join

    def _penalty(self, params: Params) -> Float[Array, ""]:
        return super()._penalty(self._split(params).weights)

    def _loss(
        self, params: Params, x: Array, y: Array, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        return self._judge(self._output(params, x), y)

    def _output(self, params: Params, x: Array) -> Array:
        outputs, readable = call_with_features(lambda x: self.apply(params, x), x)
        return _nan_unless(readable, outputs)

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        """Integers stay as they are until they are used, since float32 would round large ones."""
        rows, given = super()._rows(x, y, weight), jnp.asarray(x)
        return rows._replace(x=given) if jnp.issubdtype(given.dtype, jnp.integer) else rows

    def _advice(self, status: Status) -> str:
        advice = super()._advice(status)
        if status == Status.NOT_FINITE:
            return f"{advice} If X holds tokens, each must be a whole number in the vocabulary."
        return advice

    def _judge(self, outputs: Array, y: Array) -> Float[Array, " rows"]:
        if jnp.shape(outputs) != y.shape:
            hint = ' For regression, set task="regression".' if self.task != "regression" else ""
            raise ValueError(
                f"apply returned shape {jnp.shape(outputs)} for {len(y)} rows, but this "
                f"{self.task} expects {y.shape}. Two classes or one target take one value a row, "
                f"as outputs[:, 0] gives, and more take a column each.{hint}"
            )
        natural = losses.squared_error if self.task == "regression" else losses.log_loss
        values = (self.loss or natural)(as_float(outputs), y)
        if jnp.shape(values) != (len(y),):
            raise ValueError(
                f"loss returned shape {jnp.shape(values)}, but must return one value a row, "
                f"{(len(y),)}, so that rows can be weighted. Do not average over the rows."
            )
        return values.astype(y.dtype)


def _nan_unless(readable: Array | None, outputs: Array) -> Array:
    """NaN for each row of outputs whose tokens were not `readable`."""
    if readable is None or jnp.shape(outputs)[:1] != readable.shape:
        return outputs
    return jnp.where(jnp.expand_dims(readable, range(1, outputs.ndim)), outputs, jnp.nan)


def _dtype(leaf: Any) -> Any:
    return getattr(leaf, "dtype", float if isinstance(leaf, float) else int)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(_dtype(leaf), jnp.floating)

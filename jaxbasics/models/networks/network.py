"""Any pure function of parameters and x, as an estimator."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Info, Params, Status, Traits
from jaxbasics.core.settings import Setting, continuous, static
from jaxbasics.models.networks.base import Neural
from jaxbasics.models.networks.calling import (
    Stateful,
    call_with_features,
    call_with_labels,
    is_pair,
    shares_for,
    takes_shares,
)
from jaxbasics.models.networks.hyper import Hyper, WithHyper, hyper_settings, read_hyper, with_hyper
from jaxbasics.models.networks.inputs import Inputs, is_tree
from jaxbasics.models.networks.parameters import trainable, with_trained
from jaxbasics.numerics.arrays import Rows, as_float, cast
from jaxbasics.solvers.minibatch import Training, Variables

SOFTMAX_LOSSES = (None, losses.log_loss, losses.softmax_cross_entropy, losses.focal)
NATURAL_LOSSES = {
    "classification": losses.log_loss,
    "multilabel": losses.multilabel_log_loss,
    "regression": losses.squared_error,
}


class Network(Neural):
    """Minimise (1/m) Σ weightᵢ · loss(apply(params, xᵢ), yᵢ)  +  l2/(2m) · Σ w², by minibatches.

    `init(key, x)` is given one row, as (1, ...), and returns a pytree of float arrays.
    `apply(params, x)` returns (rows, classes), (rows, labels) or (rows, targets); or (rows,) for
    two classes or one target. `loss(outputs, y)` returns one value a row; by default it is the
    cross-entropy, or half the squared error for regression. A classifier's y has the shape of the
    outputs, or holds class numbers if the loss refuses that.
    The penalty covers each array with two or more axes, unless it is named as a bias. Of Flax's
    variables, only the "params" collection is trained. x arrives as floats, or as integers if the
    functions refuse floats, as an embedding does.

    X may be a pytree of arrays with one number of rows, such as tokens and a mask. Its integers
    and booleans arrive as they are. The verbs record its structure in `inputs`.

    `hyper={"smoothing": 0.1}` declares continuous settings of your own. Each is passed by name to
    whichever of `apply` and `loss` takes it, and can be swept and differentiated as `l2` can.

    For dropout or batch normalisation, set `stateful`. `init` then returns (weights, state), and
    `apply(weights, state, x, *, key, training)` returns (outputs, state). Descent changes only the
    weights, and only batches of training rows change the state.

    Args:
        init: The function that makes the initial params.
        apply: The function from the params and a batch of rows to their outputs.
        loss: The function from the outputs and the targets to each row's loss.
        task: "classification", "multilabel" or "regression". The default is classification, unless
            the loss is `losses.squared_error`.
        stateful: Whether the network has state, or needs a random key.
        hyper: Continuous settings of your own, by name.
        inputs: The structure of a pytree X. The verbs fill it in.

    `l2` and the settings of training are those of `MLPClassifier`, but `decay` is off by default.
    The fitted model's `params` are what `init` returned, after training.

    >>> import jaxbasics as jb
    >>> line = jb.Network(lambda key, x: jnp.zeros(1), lambda w, x: x @ w, task="regression")
    >>> jb.fit(line.replace(learning_rate=0.2), [[1], [2]], [3, 6]).params.round(1)
    array([3.], dtype=float32)
    """

    init: Callable[[PRNGKeyArray, Array], Params] = static(kw_only=False)
    apply: Any = static(kw_only=False)  # a function, whose arguments depend on `stateful`
    loss: Callable[..., Array] | None = static(None, kw_only=False)
    # Every other estimator's task is a class variable, and no type can describe both.
    task: str = static(None, choices=tuple(NATURAL_LOSSES))
    decay: bool = static(False, choices=(True, False))  # the optimiser runs as its author wrote it
    stateful: bool = static(False, choices=(True, False))
    hyper: Hyper | None = continuous(None)
    inputs: Inputs | None = static(None)

    def __getattribute__(self, name: str) -> Any:
        """`apply` is both the user's setting, and the method that takes (params, x)."""
        value = super().__getattribute__(name)
        if name != "apply" or not callable(value):
            return value
        function = with_hyper(_as_written(value), self.hyper)
        return Stateful(function) if self.stateful else function

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            input_axes=None,
            fit_dtype=np.float32,
            takes_tokens=self.inputs is None,
            pairs_logits=self.task == "classification",
        )

    @property
    def _takes_multi_hot(self) -> bool:
        return self.loss not in SOFTMAX_LOSSES

    def __post_init__(self) -> None:
        # The model is frozen, so its settings are written through `vars`.
        hyper = self.hyper
        apply = _as_written(vars(self)["apply"])
        vars(self).update(hyper=None, apply=apply)  # so that `Settings` meets no dict
        super().__post_init__()
        vars(self)["apply"] = apply
        if not all(map(callable, (self.init, apply, self.loss or losses.log_loss))):
            raise ValueError(
                "Network takes functions: init(key, x), apply(params, x) and loss(outputs, y)."
            )
        if self.task is None:
            squared = self.loss is losses.squared_error
            vars(self)["task"] = "regression" if squared else "classification"
        if hyper is not None:
            functions = [apply] if self.loss is None else [apply, self.loss]
            vars(self)["hyper"] = read_hyper(hyper, self._children(), functions) or None

    def _settings(self, prefix: str = "", owners: tuple[str, ...] = ()) -> Iterator[Setting]:
        yield from super()._settings(prefix, owners)
        yield from hyper_settings(self.hyper, prefix, (*owners, type(self).__name__))

    def _with(self, path: str, value: Any) -> Self:
        if self.hyper and path.startswith("hyper."):
            return self._with_child("hyper", self.hyper | {path.removeprefix("hyper."): value})
        return super()._with(path, value)

    def solve(
        self, x: Any, y: Array | None = None, *, weight: Any = None, key: PRNGKeyArray | None = None
    ) -> tuple[Params, Info]:
        network, x = self._with_array(x, y)
        return super(Network, network).solve(x, y, weight=weight, key=key)

    def objective(
        self, params: Params, x: Any, y: Array | None = None, *, weight: Any = None
    ) -> Float[Array, ""]:
        network, x = self._with_array(x, y)
        return super(Network, network).objective(params, x, y, weight=weight)

    def _with_array(self, x: Any, y: Any) -> tuple[Self, Any]:
        """x packed into one array if it is a pytree, and a network that can unpack it."""
        if not is_tree(x, y):
            return self, x
        tree = jax.tree.map(jnp.asarray, x)
        inputs = Inputs.of(tree)
        floats = [as_float(leaf) for leaf in jax.tree.leaves(tree) if _is_float(leaf)]
        return self.replace(inputs=inputs), inputs.pack(jnp, tree, jnp.result_type(float, *floats))

    def _call(self, function: Callable[[Any], Any], x: Array) -> tuple[Any, Array | None]:
        """`function` of x as the user's code takes it, and which rows could be read so."""
        if self.inputs is None:
            return call_with_features(function, x)
        return function(self.inputs.unpack(x)), None

    def _start(self, key: PRNGKeyArray, rows: Rows) -> Params:
        first_row = rows.x[(rows.weight > 0).argmax()][None]
        params, _ = self._call(lambda x: self.init(key, x), first_row)
        if self.stateful and not is_pair(params):
            raise ValueError("With stateful=True, init must return (weights, state or None).")
        leaves = jax.tree.leaves(self._split(params).weights)
        if not leaves or not all(map(_is_float, leaves)):
            raise ValueError(
                "init must return a pytree of float arrays, and nothing else. Keep sizes and "
                "functions in apply; with Equinox, use eqx.partition. For state, set stateful=True."
            )
        dtypes = map(_dtype, jax.tree.leaves(params))
        if any(jnp.issubdtype(dtype, jax.dtypes.prng_key) for dtype in dtypes):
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
            params = join(variables)
            apply = self.apply
            if not isinstance(apply, Stateful) or key is None:
                return self._loss(params, batch.x, batch.y), variables.state
            (outputs, state), readable = self._call(
                lambda x: apply.run(params, x, batch.weight > 0, key), batch.x
            )
            values = self._loss_of_outputs(_nan_unless(readable, outputs), batch.y)
            return values, optax.tree.cast_like(state, variables.state)

        penalty = super()._penalty  # descent hands it the trained weights, already split off
        variables = self._split(start)
        return Training(self, loss, penalty, variables, rows, key, self.stateful), join

    def _penalty(self, params: Params) -> Float[Array, ""]:
        return super()._penalty(self._split(params).weights)

    def _loss(
        self, params: Params, x: Array, y: Array, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        return self._loss_of_outputs(self._output(params, x), y)

    def _output(self, params: Params, x: Array) -> Array:
        outputs, readable = self._call(lambda x: self.apply(params, x), x)
        return _nan_unless(readable, outputs)

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        """Integers stay as they are until they are used, since float32 would round large ones."""
        rows = super()._rows(x, y, weight)
        given = jnp.asarray(x)
        return rows._replace(x=given) if jnp.issubdtype(given.dtype, jnp.integer) else rows

    def _advice(self, status: Status) -> str:
        advice = super()._advice(status)
        if status == Status.NOT_FINITE:
            return f"{advice} If X holds tokens, each must be a whole number in the vocabulary."
        return advice

    def _loss_of_outputs(self, outputs: Array, y: Array) -> Float[Array, " rows"]:
        """Each row's loss, with checks on the shapes that the user's functions return."""
        classifies = self.task == "classification"
        y = shares_for(outputs, y) if classifies else y
        if jnp.shape(outputs) != y.shape:
            hint = ' For regression, set task="regression".' if self.task != "regression" else ""
            raise ValueError(
                f"apply returned shape {jnp.shape(outputs)} for {len(y)} rows, but this "
                f"{self.task} expects {y.shape}. Two classes or one target take one value a row, "
                f"as outputs[:, 0] gives, and more take a column each.{hint}"
            )
        if self.loss is None:
            values = NATURAL_LOSSES[self.task](as_float(outputs), y)
        elif classifies:
            values = call_with_labels(with_hyper(self.loss, self.hyper), as_float(outputs), y)
        else:
            values = with_hyper(self.loss, self.hyper)(as_float(outputs), y)
        if jnp.shape(values) != (len(y),):
            raise ValueError(
                f"loss returned shape {jnp.shape(values)}, but must return one value a row, "
                f"{(len(y),)}, so that rows can be weighted. Do not average over the rows."
            )
        return values.astype(y.dtype)

    def _needs_hard_labels(self, shape: tuple[int, ...]) -> bool:
        """Whether the loss has no meaning for soft labels of this shape."""
        if self.loss is None or self.task != "classification":
            return False
        if getattr(self.loss, "func", self.loss) in (losses.focal, losses.hinge):
            return True
        # For two classes, the network may give one logit a row or two.
        output_shapes = [shape] if len(shape) > 1 else [shape, (*shape, 2)]
        loss = with_hyper(self.loss, self.hyper)
        return not any(takes_shares(loss, each) for each in output_shapes)


def _as_written(apply: Any) -> Any:
    """The user's own function, from what `Network.apply` hands out."""
    function = apply.function if isinstance(apply, Stateful) else apply
    return function.func if isinstance(function, WithHyper) else function


def _nan_unless(readable: Array | None, outputs: Array) -> Array:
    """NaN for each row of outputs whose tokens were not `readable`."""
    if readable is None or jnp.shape(outputs)[:1] != readable.shape:
        return outputs
    return jnp.where(jnp.expand_dims(readable, range(1, outputs.ndim)), outputs, jnp.nan)


def _dtype(leaf: Any) -> Any:
    return getattr(leaf, "dtype", float if isinstance(leaf, float) else int)


def _is_float(leaf: Any) -> bool:
    return jnp.issubdtype(_dtype(leaf), jnp.floating)

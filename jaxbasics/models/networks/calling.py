"""How `Network` calls the user's functions, whose conventions differ from library to library.

Tokens. The verbs carry x as floats, and a network may rely on that, as one that takes the bytes of
an image does. But one that looks its input up in a table needs integers.

Class numbers. The core holds a row's class as shares: one number for two classes, and one-hot for
more. But a user's loss may want the number of the class.

In both cases only the function knows what it needs, so it is traced with floats first, and given
integers if that fails.

State. `Stateful` gives a function of weights, state, a key and a training flag the usual form of
`apply(params, x)`.
"""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, DTypeLike, Float, PRNGKeyArray

from jaxbasics.numerics.arrays import as_float
from jaxbasics.solvers.minibatch import Variables

Loss = Callable[[Array, Array], Array]


def call_with_features(
    function: Callable[[Array], Any], x: Array
) -> tuple[Any, Bool[Array, " rows"] | None]:
    """`function(x)`, with x as floats; or as integers, if the function refuses floats.

    If floats had to be read as integers, the second result says in which rows that was exact.
    """
    try:
        return function(as_float(x)), None
    except Exception as refusal:  # libraries refuse a dtype with errors of every kind
        try:
            return _call_with_integers(function, jnp.asarray(x))
        except Exception as second:
            raise refusal from second


def _call_with_integers(
    function: Callable[[Array], Any], x: Array
) -> tuple[Any, Bool[Array, " rows"] | None]:
    if jnp.issubdtype(x.dtype, jnp.integer):
        return function(x), None
    x = as_float(x)
    first_gap = 2.0 ** (jnp.finfo(x.dtype).nmant + 1)  # from here, floats skip whole numbers
    exact = (x == jnp.round(x)) & (abs(x) < first_gap)
    return function(x.astype(int)), exact.reshape(len(x), -1).all(1)


def shares_for(outputs: Array, y: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
    """y, with a column for each of two classes if the outputs have a logit for each."""
    if y.ndim == 1 and jnp.shape(outputs) == (len(y), 2):
        return jnp.stack([1 - y, y], axis=1)
    return y


def call_with_labels(loss: Loss, outputs: Array, shares: Float[Array, "rows ..."]) -> Array:
    """`loss(outputs, shares)`; or of the class numbers, if only those give one value a row."""
    if not takes_shares(loss, outputs.shape, outputs.dtype):
        # If neither suits the loss, the fault to report is the one with shares.
        with contextlib.suppress(Exception):
            return _call_with_numbers(loss, outputs, shares)
    return loss(outputs, shares)


def takes_shares(loss: Loss, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> bool:
    """Whether the loss gives one value a row, for float targets of the outputs' shape."""
    floats = jax.ShapeDtypeStruct(shape, dtype)
    try:
        return jax.eval_shape(lambda z, y: loss(z, y), floats, floats).shape == shape[:1]
    except Exception:  # libraries refuse a dtype or a shape with errors of every kind
        return False


def _call_with_numbers(loss: Loss, outputs: Array, shares: Float[Array, "rows ..."]) -> Array:
    """A row that is not wholly of one class has no number, and gets NaN."""
    columns = shares if shares.ndim > 1 else jnp.stack([1 - shares, shares], axis=1)
    has_one_class = (columns.max(1) == 1) & (columns.sum(1) == 1)
    values = loss(outputs, columns.argmax(1))
    return jnp.where(has_one_class, values, jnp.nan) if values.ndim == 1 else values


@dataclasses.dataclass(frozen=True)
class Stateful:
    """A user's function of weights and state, called as every estimator's `apply` is."""

    function: Callable[..., tuple[Array, Any]]

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "...")

    def __call__(self, params: Variables, x: Array) -> Array:
        first = jax.tree.leaves(x)[0]  # x may be a pytree of arrays
        rows = len(first) if jnp.ndim(first) else len(x)
        return self.run(params, x, jnp.ones(rows, bool), None)[0]

    def run(
        self, params: Variables, x: Array, mask: Bool[Array, " rows"], key: PRNGKeyArray | None
    ) -> tuple[Array, Any]:
        """The outputs and the next state. With a key it trains, and without one it predicts."""
        training = key is not None
        keywords = {"key": jax.random.key(0) if key is None else key, "training": training}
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
        if not is_pair(result) or (training and _outline(result[1]) != _outline(params.state)):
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

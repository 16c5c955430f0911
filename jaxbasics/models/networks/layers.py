"""Dense layers, which every network here is made of or ends in."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxbasics.numerics.activations import sigmoid
from jaxbasics.numerics.arrays import matmul

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "sigmoid": sigmoid,
    "tanh": jnp.tanh,
}


class Layer(NamedTuple):
    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"]


def new_layer(key: PRNGKeyArray, inputs: int, outputs: int, dtype: Any) -> Layer:
    """Glorot's start: signals and gradients keep their size from layer to layer."""
    limit = (6 / (inputs + outputs)) ** 0.5
    weight = jax.random.uniform(key, (outputs * inputs,), jnp.float32, -limit, limit)
    return Layer(weight.reshape(outputs, inputs).astype(dtype), jnp.zeros(outputs, dtype))


def new_layers(key: PRNGKeyArray, sizes: Sequence[int], dtype: Any) -> tuple[Layer, ...]:
    keys = jax.random.split(key, len(sizes) - 1)
    return tuple(new_layer(k, *pair, dtype) for k, pair in zip(keys, pairwise(sizes), strict=True))


def affine(layer: Layer, columns: Float[Array, "inputs rows"]) -> Float[Array, "outputs rows"]:
    """One column for each row of data. Then `vmap` can stack candidates' weights into one tall
    matrix, and neither pass needs a transpose."""
    return matmul(layer.weight, columns) + layer.bias[:, None]


def cascade(
    layers: Sequence[Layer],
    x: Float[Array, "rows inputs"],
    activation: str,
    dropout: Float[ArrayLike, ""] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, "rows outputs"]:
    """The layers in turn, with the activation between them but not after the last.

    With a key, each hidden unit is dropped with the probability `dropout`.
    """
    columns = x.T
    for depth, layer in enumerate(layers[:-1]):
        columns = ACTIVATIONS[activation](affine(layer, columns))
        if dropout is not None and key is not None:
            columns = drop(columns, dropout, jax.random.fold_in(key, depth))
    return affine(layers[-1], columns).T


def drop(
    columns: Float[Array, "units rows"], rate: Float[ArrayLike, ""], key: PRNGKeyArray
) -> Float[Array, "units rows"]:
    """The units that stay are scaled up, so that prediction needs no correction."""
    # Drawn row after row, so that spare rows at the end of a batch change no other row's draw.
    uniforms = jax.random.uniform(key, (columns.size,), jnp.float32).reshape(columns.shape[::-1]).T
    return jnp.where(uniforms.astype(columns.dtype) >= rate, columns / (1 - rate), 0)


def as_logits(outputs: Float[Array, "rows outputs"]) -> Float[Array, "rows ..."]:
    """Two classes have one logit a row, not a column of them."""
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs

"""A recurrent network: one cell reads a sequence step by step, and its last state is classified."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import static
from jaxbasics.models.networks.base import Neural, output_count
from jaxbasics.models.networks.layers import Layer, affine, as_logits, new_layer
from jaxbasics.numerics.activations import sigmoid
from jaxbasics.numerics.arrays import Rows, matmul

State = Float[Array, "hidden rows"]


class RNNParams(NamedTuple):
    """For a GRU, `input` and `recurrent` stack three blocks: reset, update and proposal."""

    input: Layer
    recurrent: Float[Array, "blocks*hidden hidden"]
    output: Layer


def plain_cell(state: State, seen: State, recalled: State) -> State:
    return jnp.tanh(seen + recalled)


def gru_cell(state: State, seen: Array, recalled: Array) -> State:
    """Gates let the state pass unchanged, so that gradients survive many steps."""
    seen_reset, seen_update, seen_proposal = jnp.split(seen, 3)
    recalled_reset, recalled_update, recalled_proposal = jnp.split(recalled, 3)
    reset, update = sigmoid(seen_reset + recalled_reset), sigmoid(seen_update + recalled_update)
    proposal = jnp.tanh(seen_proposal + reset * recalled_proposal)
    return update * state + (1 - update) * proposal


CELLS = {"plain": (plain_cell, 1), "gru": (gru_cell, 3)}  # each with its number of blocks


class RNNClassifier(Neural):
    """Minimise (1/m) Σ weightᵢ · cross-entropyᵢ  +  l2/(2m) · Σ w², by minibatches.

    The verbs take X as (rows, steps, features), or as `(padded, lengths)`. The core takes one more
    feature, last, that is 1 within each sequence and 0 in its padding. Gradients are clipped to a
    norm of 1, since a recurrence can make them explode.
    """

    task = "classification"

    hidden: int = static(64, at_least=1, simpler="lower")
    cell: str = static("gru", choices=tuple(CELLS))
    epochs: int = static(20, at_least=1)

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            input_axes=("steps", "features"), takes_lengths=True, fit_dtype=np.float32
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.hidden, tuple):
            raise ValueError(f"hidden is {self.hidden}. Give one number: the size of the state.")

    def _start(self, key: PRNGKeyArray, rows: Rows) -> RNNParams:
        keys, dtype = jax.random.split(key, 3), rows.x.dtype
        stacked = CELLS[self.cell][1] * self.hidden
        return RNNParams(
            new_layer(keys[0], rows.x.shape[2] - 1, stacked, dtype),
            new_layer(keys[1], self.hidden, stacked, dtype).weight,
            new_layer(keys[2], self.hidden, output_count(rows), dtype),
        )

    def apply(
        self, params: RNNParams, x: Float[Array, "rows steps channels"]
    ) -> Float[Array, "rows *classes"]:
        x = self._checked(x)
        if x.shape[2] != (width := params.input.weight.shape[1] + 1):
            raise ValueError(
                f"x has shape {x.shape}, but these params expect (rows, steps, {width}): "
                "the features, and then 1 within each sequence and 0 in its padding."
            )

        def step(state: State, columns: Float[Array, "channels rows"]) -> tuple[State, None]:
            inside = columns[-1:] > 0
            seen = affine(params.input, jnp.where(inside, columns[:-1], 0))
            following = CELLS[self.cell][0](state, seen, matmul(params.recurrent, state))
            return jnp.where(inside, following, state), None

        blank = jnp.zeros((self.hidden, len(x)), jnp.result_type(x, params.recurrent))
        state, _ = jax.lax.scan(step, blank, x.transpose(1, 2, 0))
        return as_logits(affine(params.output, state).T)

    def _optimiser(self) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(1.0), super()._optimiser())

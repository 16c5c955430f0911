"""A recurrent network: one cell reads a sequence step by step, and its last state is classified."""

from collections.abc import Callable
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


def plain_cell(state: State, from_input: State, from_state: State) -> State:
    return jnp.tanh(from_input + from_state)


def gru_cell(state: State, from_input: Array, from_state: Array) -> State:
    """The gated recurrent unit (Cho and others, 2014).

    Its gates let the state pass unchanged, so that gradients survive many steps.
    """
    input_reset, input_update, input_proposal = jnp.split(from_input, 3)
    state_reset, state_update, state_proposal = jnp.split(from_state, 3)
    reset = sigmoid(input_reset + state_reset)
    update = sigmoid(input_update + state_update)
    proposal = jnp.tanh(input_proposal + reset * state_proposal)
    return update * state + (1 - update) * proposal


class Cell(NamedTuple):
    step: Callable[[State, Array, Array], State]
    blocks: int  # of weights, each with a row for every hidden unit


CELLS = {"plain": Cell(plain_cell, blocks=1), "gru": Cell(gru_cell, blocks=3)}


class RNNClassifier(Neural):
    """Minimise (1/m) Σ weightᵢ · cross-entropyᵢ  +  l2/(2m) · Σ w², by minibatches.

    The verbs take X as (rows, steps, features), or as `(padded, lengths)`. The core takes one more
    feature, last, that is 1 within each sequence and 0 in its padding. Gradients are clipped to a
    norm of 1, since a recurrence can make them explode.

    Args:
        hidden: The size of the state.
        cell: "gru" for a gated recurrent unit, or "plain" for one tanh layer.

    `l2` and the settings of training are those of `MLPClassifier`. The fitted model has `predict`
    and `predict_proba`.

    >>> import jaxbasics as jb
    >>> sequences = np.eye(4).reshape(4, 4, 1)
    >>> fitted = jb.fit(jb.RNNClassifier(hidden=8, cell="plain", epochs=1), sequences, [0, 0, 1, 1])
    >>> fitted.recurrent.shape
    (8, 8)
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
        keys = jax.random.split(key, 3)
        dtype = rows.x.dtype
        stacked = CELLS[self.cell].blocks * self.hidden
        return RNNParams(
            new_layer(keys[0], rows.x.shape[2] - 1, stacked, dtype),
            new_layer(keys[1], self.hidden, stacked, dtype).weight,
            new_layer(keys[2], self.hidden, output_count(rows), dtype),
        )

    def apply(
        self, params: RNNParams, x: Float[Array, "rows steps channels"]
    ) -> Float[Array, "rows *classes"]:
        x = self._checked(x)
        width = params.input.weight.shape[1] + 1
        if x.shape[2] != width:
            raise ValueError(
                f"x has shape {x.shape}, but these params expect (rows, steps, {width}): "
                "the features, and then 1 within each sequence and 0 in its padding."
            )

        def step(state: State, columns: Float[Array, "channels rows"]) -> tuple[State, None]:
            inside = columns[-1:] > 0
            from_input = affine(params.input, jnp.where(inside, columns[:-1], 0))
            following = CELLS[self.cell].step(state, from_input, matmul(params.recurrent, state))
            return jnp.where(inside, following, state), None

        blank = jnp.zeros((self.hidden, len(x)), jnp.result_type(x, params.recurrent))
        state, _ = jax.lax.scan(step, blank, x.transpose(1, 2, 0))
        return as_logits(affine(params.output, state).T)

    def _optimiser(self, total_steps: int) -> optax.GradientTransformation:
        return optax.chain(optax.clip_by_global_norm(1.0), super()._optimiser(total_steps))

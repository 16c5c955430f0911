"""Multilayer perceptrons: a cascade of logistic regressions, each making features for the next."""

from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.settings import continuous, static
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.models.networks.base import Neural, as_sizes, cross_entropy, output_count
from jaxbasics.models.networks.layers import ACTIVATIONS, Layer, as_logits, cascade, new_layers
from jaxbasics.numerics.arrays import Rows

Table = Float[Array, "rows features"]


class MLPParams(NamedTuple):
    layers: tuple[Layer, ...]


class MLPRegressorParams(NamedTuple):
    """The layers predict (y - target_offset) / target_scale."""

    layers: tuple[Layer, ...]
    target_offset: Float[Array, "*targets"]
    target_scale: Float[Array, "*targets"]


class Dense(Neural):
    """A network with fully connected hidden layers of these sizes."""

    hidden: tuple[int, ...] = static((64,), at_least=1)
    activation: str = static("relu", choices=tuple(ACTIVATIONS))

    def __post_init__(self) -> None:
        super().__post_init__()
        as_sizes(self, "hidden")

    def _new_layers(self, key: PRNGKeyArray, inputs: int, rows: Rows) -> tuple[Layer, ...]:
        return new_layers(key, (inputs, *self.hidden, output_count(rows)), rows.x.dtype)


class MLP(Dense):
    """`dropout` is the chance that a hidden unit is left out, for each row of each step."""

    dropout: float | None = continuous(None, at_least=0, at_most=0.99, simpler="higher")

    def _outputs(
        self, layers: tuple[Layer, ...], x: Table, key: PRNGKeyArray | None
    ) -> Float[Array, "rows outputs"]:
        return cascade(layers, self._checked(x), self.activation, self.dropout, key)


class MLPClassifier(MLP):
    """Minimise (1/m) Σ weightᵢ · cross-entropyᵢ  +  l2/(2m) · Σ w², by minibatches.

    Args:
        hidden: The size of each hidden layer, as in (64, 32).
        activation: "relu", "sigmoid" or "tanh".
        dropout: The chance that a hidden unit is left out, for each row of each step.
        l2: The penalty on the weight matrices. Biases are not penalised.
        epochs: The number of passes over the rows.
        batch_size: The number of rows in each step.
        optimizer: A function that makes an Optax optimiser, such as `optax.adam`.
        learning_rate: The size of the steps.
        decay: Whether the steps shrink linearly to zero.
        early_stopping: Whether to set `validation_fraction` of the rows aside, stop after
            `patience` epochs without a better loss on them, and keep the best params.
        seed: Chooses the initial weights and the order of the rows.

    The fitted model has `layers`, `predict` and `predict_proba`.

    >>> import jaxbasics as jb
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> jb.fit(jb.MLPClassifier(), corners, [0, 1, 1, 0]).predict(corners)
    array([0, 1, 1, 0])
    """

    task = "classification"

    def _start(self, key: PRNGKeyArray, rows: Rows) -> MLPParams:
        return MLPParams(self._new_layers(key, rows.x.shape[1], rows))

    def apply(self, params: MLPParams, x: Table) -> Float[Array, "rows *classes"]:
        return as_logits(self._outputs(params.layers, x, None))

    def _loss(
        self, params: MLPParams, x: Table, y: Array, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        if self.dropout is None:
            return super()._loss(params, x, y)
        return cross_entropy(as_logits(self._outputs(params.layers, x, key)), y)


class MLPRegressor(MLP):
    """Minimise (1/m) Σ weightᵢ · ½ errorᵢ²  +  l2/(2m) · Σ w², by minibatches.

    Errors are measured in standard deviations of each target, so its units change nothing.

    The settings are those of `MLPClassifier`. The fitted model has `layers` and `predict`.

    >>> import jaxbasics as jb
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> jb.fit(jb.MLPRegressor(), corners, [1, 3, 3, 1]).predict(corners).round()
    array([1., 3., 3., 1.])
    """

    task = "regression"

    def _start(self, key: PRNGKeyArray, rows: Rows) -> tuple[Layer, ...]:
        return self._new_layers(key, rows.x.shape[1], rows)

    def _completion(self, rows: Rows) -> Callable[[tuple[Layer, ...]], MLPRegressorParams]:
        scaling, _ = StandardScaler().solve(rows.y.reshape(len(rows.y), -1), weight=rows.weight)
        offset, scale = (part.reshape(rows.y.shape[1:]) for part in scaling)
        return lambda layers: MLPRegressorParams(layers, offset, scale)

    def apply(self, params: MLPRegressorParams, x: Table) -> Float[Array, "rows *targets"]:
        return self._standard(params, x) * params.target_scale[None] + params.target_offset[None]

    def _loss(
        self, params: MLPRegressorParams, x: Table, y: Array, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        standard = (y - params.target_offset[None]) / params.target_scale[None]
        return losses.squared_error(self._standard(params, x, key), standard)

    def _standard(
        self, params: MLPRegressorParams, x: Table, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows *targets"]:
        outputs = self._outputs(params.layers, x, key)
        return outputs.reshape(len(outputs), *params.target_scale.shape)

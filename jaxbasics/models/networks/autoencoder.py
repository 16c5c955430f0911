"""A network that learns to copy its input through a narrow code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import continuous, static
from jaxbasics.models.networks.layers import Layer, cascade, new_layers
from jaxbasics.models.networks.mlp import Dense, Table
from jaxbasics.numerics.arrays import Rows, as_float, centre, weighted_mean

Layers = tuple[Layer, ...]
Codes = Float[Array, "rows k"]


class AutoencoderParams(NamedTuple):
    """The layers work on (x - mean) / scale."""

    encoder: Layers
    decoder: Layers
    mean: Float[Array, " features"]
    scale: Float[Array, ""]


class Autoencoder(Dense):
    """Minimise (1/m) Σ weightᵢ · ½ ‖decode(encode(xᵢ)) - xᵢ‖²  +  l2/(2m) · Σ w².

    The encoder runs through `hidden` to `k` numbers, and the decoder back. With `hidden=()` both
    are linear, and find PCA's subspace. All columns share one scale, as they do in PCA, and the
    error is measured in it.

    Args:
        k: The size of the code.
        hidden: The size of each hidden layer of the encoder. The decoder has them in reverse.

    `activation`, `l2` and the settings of training are those of `MLPClassifier`. The fitted model's
    `transform` gives each row's code, and `inverse_transform` decodes it.

    >>> import jaxbasics as jb
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> jb.fit(jb.Autoencoder(1, hidden=(), epochs=1), corners).transform(corners).shape
    (4, 1)
    """

    task = "transform"

    k: int = static(2, kw_only=False, at_least=1, simpler="lower")
    learning_rate: float = continuous(0.003, above=0)

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(ignores_origin=True)

    def _start(self, key: PRNGKeyArray, rows: Rows) -> tuple[Layers, Layers]:
        sizes = (rows.x.shape[1], *self.hidden, self.k)
        inward, outward = jax.random.split(key)
        dtype = rows.x.dtype
        return new_layers(inward, sizes, dtype), new_layers(outward, sizes[::-1], dtype)

    def _completion(self, rows: Rows) -> Callable[[tuple[Layers, Layers]], AutoencoderParams]:
        centred, mean = centre(rows.x, rows.weight)
        squares = jnp.where(rows.weight[:, None] == 0, 0, centred) ** 2
        variance = weighted_mean(squares, rows.weight).mean()
        scale = jnp.sqrt(jnp.where(variance == 0, 1, variance))
        return lambda halves: AutoencoderParams(*halves, mean, scale)

    def apply(self, params: AutoencoderParams, x: Table) -> Codes:
        """Encode each row as k numbers."""
        standard = (self._checked(x) - params.mean[None]) / params.scale
        return cascade(params.encoder, standard, self.activation)

    def inverse(self, params: AutoencoderParams, codes: Codes) -> Table:
        """Decode each code into a row, in the units of x."""
        standard = cascade(params.decoder, as_float(codes), self.activation)
        return standard * params.scale + params.mean[None]

    def _loss(
        self, params: AutoencoderParams, x: Table, y: Any, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        copy = cascade(params.decoder, self.apply(params, x), self.activation)
        return losses.squared_error(copy, (x - params.mean[None]) / params.scale)

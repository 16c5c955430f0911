"""A convolutional network: small filters slide over the image, and dense layers classify."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import continuous, static
from jaxbasics.models.networks.base import as_sizes, output_count
from jaxbasics.models.networks.layers import ACTIVATIONS, Layer, as_logits, cascade, new_layers
from jaxbasics.models.networks.mlp import Dense
from jaxbasics.numerics.arrays import Rows

Images = Float[Array, "rows height width channels"]

# More images than this are classified a block at a time, since their feature maps are large.
BLOCK = 1024


class Filters(NamedTuple):
    weight: Float[Array, "size size inputs outputs"]
    bias: Float[Array, " outputs"]


class CNNParams(NamedTuple):
    convolutions: tuple[Filters, ...]
    layers: tuple[Layer, ...]


def new_filters(key: PRNGKeyArray, size: int, inputs: int, outputs: int, dtype: Any) -> Filters:
    """A convolution is one dense layer, shared by every patch of the image."""
    ((weight, bias),) = new_layers(key, (size * size * inputs, outputs), dtype)
    return Filters(weight.T.reshape(size, size, inputs, outputs), bias)


def convolve(filters: Filters, images: Images, stride: int) -> Float[Array, "rows _ _ filters"]:
    maps = jax.lax.conv_general_dilated(
        images.astype(filters.weight.dtype),
        filters.weight,
        window_strides=(stride, stride),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision="highest",
    )
    return maps + filters.bias[None, None, None]


class CNNClassifier(Dense):
    """Minimise (1/m) Σ weightᵢ · cross-entropyᵢ  +  l2/(2m) · Σ w², by minibatches.

    X is (rows, height, width, channels), best scaled to about 0 to 1. There is a convolution for
    each of `channels`, and then a dense layer for each of `hidden`. Filters move `stride` pixels
    at a time, which shrinks the image as pooling would, for a fraction of the arithmetic.

    Args:
        channels: The number of filters in each convolution.
        kernel_size: The side of each filter, in pixels.
        stride: The pixels by which a filter moves.
        hidden: The size of each dense layer after the convolutions.

    `activation`, `l2` and the settings of training are those of `MLPClassifier`. The fitted model
    has `convolutions`, `layers`, `predict` and `predict_proba`.

    >>> import jaxbasics as jb
    >>> images = np.eye(4).reshape(4, 2, 2, 1)
    >>> fitted = jb.fit(jb.CNNClassifier(channels=(8,), hidden=(), epochs=1), images, [0, 0, 1, 1])
    >>> fitted.convolutions[0].weight.shape
    (3, 3, 1, 8)
    """

    task = "classification"

    channels: tuple[int, ...] = static((16, 32), at_least=1)
    kernel_size: int = static(3, at_least=1)
    stride: int = static(2, at_least=1)
    learning_rate: float = continuous(0.005, above=0)
    epochs: int = static(10, at_least=1)
    # Batched filters make a grouped convolution, which a CPU runs at half the speed.
    _vmaps_on_cpu = False

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            input_axes=("height", "width", "channels"), fit_dtype=np.float32
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        as_sizes(self, "channels")

    def _start(self, key: PRNGKeyArray, rows: Rows) -> CNNParams:
        dense_key, *keys = jax.random.split(key, 1 + len(self.channels))
        depths = (rows.x.shape[3], *self.channels)
        dtype = rows.x.dtype
        convolutions = tuple(
            new_filters(key, self.kernel_size, depths[i], depths[i + 1], dtype)
            for i, key in enumerate(keys)
        )
        features = jax.eval_shape(self._features, convolutions, rows.x).shape[1]
        sizes = (features, *self.hidden, output_count(rows))
        return CNNParams(convolutions, new_layers(dense_key, sizes, dtype))

    def _features(self, convolutions: tuple[Filters, ...], x: Images) -> Float[Array, "rows _"]:
        for filters in convolutions:
            x = ACTIVATIONS[self.activation](convolve(filters, x, self.stride))
        return x.reshape(len(x), -1)

    def apply(self, params: CNNParams, x: Images) -> Float[Array, "rows *classes"]:
        def logits(images: Images) -> Array:
            features = self._features(params.convolutions, images)
            return as_logits(cascade(params.layers, features, self.activation))

        x = self._checked(x)
        if len(x) <= BLOCK:
            return logits(x)
        return jax.lax.map(lambda image: logits(image[None])[0], x, batch_size=BLOCK)

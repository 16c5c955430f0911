"""Metrics of clusterings, densities and transforms.

These models have no targets, so `targets` holds the rows of X, and `logits` the model's outputs.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics.metrics import _parts as parts
from jaxbasics.metrics._base import Scalar, Weight, built_in
from jaxbasics.metrics._regression import mse
from jaxbasics.numerics.arrays import divide, last_axis_sum, matmul, safe_sqrt, weighted_mean
from jaxbasics.numerics.distances import in_blocks, paired, pairwise, sample

SILHOUETTE_PAIRS = 10**8  # distances, beyond which the silhouette is that of a sample
SILHOUETTE_FEWEST_ROWS = 1000  # in that sample


@built_in("clustering", higher_is_better=False)
def inertia(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The sum of squared distances from each row to the mean of its cluster.

    >>> round(float(inertia([[1, 0], [1, 0], [0, 1]], [0, 2, 9])), 3)
    2.0
    """
    labels, members = parts.clusters(logits, weight)
    x = parts.as_columns(targets)
    # Measuring from a row of each cluster keeps the digits of those far from the origin.
    offsets = jnp.where(weight[:, None] > 0, x - x[members.argmax(0)][labels], 0)
    means = divide(matmul(members.T, offsets), members.sum(0)[:, None])
    return matmul(weight, paired(offsets, means[labels]))


@built_in("clustering", higher_is_better=True)
def silhouette(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The mean of (b - a) / max(a, b), from -1 to 1; NaN for one cluster.

    a is a row's mean distance to the rest of its cluster, and b to the nearest other cluster. A row
    alone scores 0. Above 10,000 rows the mean is over a fixed random sample of at least 1,000, each
    still measured against all rows, so its standard error is at most 0.032, and seldom over 0.01.

    >>> round(float(silhouette([[1, 0], [1, 0], [0, 1]], [0, 2, 9])), 3)
    0.497
    """
    labels, members = parts.clusters(logits, weight)
    x = parts.as_columns(targets)
    mass = members.sum(0)

    def widths(index: Array) -> Array:
        distances = jnp.where(weight[None] > 0, safe_sqrt(pairwise(x[index], x)), 0)
        totals = matmul(distances, members)
        own = labels[index][:, None] == jnp.arange(len(mass))[None]
        others = mass[labels[index]] - jnp.minimum(weight[index], 1)
        a = divide(totals.sum(1, where=own), others)
        b = jnp.where(own | (mass[None] == 0), jnp.inf, divide(totals, mass[None])).min(1)
        return jnp.where(others > 0, divide(b - a, jnp.maximum(a, b)), 0)

    chosen = sample(weight, max(SILHOUETTE_PAIRS // len(x), SILHOUETTE_FEWEST_ROWS))
    scores = jnp.where(weight[chosen] > 0, in_blocks(widths, chosen, len(x)), 0)
    return jnp.where((mass > 0).sum() > 1, weighted_mean(scores, weight[chosen]), jnp.nan)


@built_in("density", higher_is_better=True)
def log_likelihood(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean log density.

    >>> round(float(log_likelihood([-1, -2, -3], [0, 2, 9])), 3)
    -2.0
    """
    shares = parts.as_columns(logits)
    peak = jax.lax.stop_gradient(jnp.nan_to_num(shares.max(1)))  # so that exp cannot overflow
    density = peak + jnp.log(last_axis_sum(jnp.exp(shares - peak[:, None])))
    return weighted_mean(jnp.where(weight == 0, 0, density), weight)


@built_in("transform", higher_is_better=False)
def reconstruction_error(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared difference between the rows and what a transform's inverse restores.

    >>> round(float(reconstruction_error([1, 2, 4], [1, 2, 2])), 3)
    1.333
    """
    return mse(logits, targets, weight)

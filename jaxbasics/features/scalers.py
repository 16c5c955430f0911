"""Steps that put the columns on one scale."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Traits
from jaxbasics.features.step import Step
from jaxbasics.numerics.arrays import as_float, centre, weighted_mean

Table = Float[Array, "rows features"]


class Scaling(NamedTuple):
    """Each column becomes (x - offset) / scale."""

    offset: Float[Array, " features"]
    scale: Float[Array, " features"]


class Scaler(Step):
    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(ignores_origin=True)

    def apply(self, params: Scaling, x: Table) -> Table:
        return (as_float(x) - params.offset[None]) / params.scale[None]

    def inverse(self, params: Scaling, x: Table) -> Table:
        return as_float(x) * params.scale[None] + params.offset[None]


class StandardScaler(Scaler):
    """Zero mean and unit variance (over m, not m - 1). A constant column becomes zeros."""

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Scaling:
        centred, mean = centre(x, weight)
        # An enormous held-out value could overflow when squared, and zero times infinity is NaN.
        overflows = (weight[:, None] == 0) & jnp.isinf(centred**2)
        variance = weighted_mean(jnp.where(overflows, 0, centred) ** 2, weight)
        return Scaling(mean, jnp.sqrt(jnp.where(variance == 0, 1, variance)))


class MinMaxScaler(Scaler):
    """The training rows span 0 to 1. A constant column becomes zeros."""

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Scaling:
        counted = weight[:, None] > 0
        low, high = jnp.where(counted, x, jnp.inf).min(0), jnp.where(counted, x, -jnp.inf).max(0)
        return Scaling(low, jnp.where(high > low, high - low, 1))

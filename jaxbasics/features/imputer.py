"""The one step that takes missing values."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Traits
from jaxbasics.features.step import Step
from jaxbasics.numerics.arrays import as_float, divide, matmul

Table = Float[Array, "rows features"]


class Filling(NamedTuple):
    mean: Float[Array, " features"]
    observed: Float[Array, " features"]  # 1 if the training rows held any value, else 0


class Imputer(Step):
    """Replace NaN by the column's training mean. A column with no training value becomes zeros.

    It has no settings.

    >>> step, x = Imputer(), jnp.array([[1.0], [jnp.nan], [3.0]])
    >>> params, info = step.solve(x)
    >>> step.apply(params, x).tolist()
    [[1.0], [2.0], [3.0]]
    """

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(fills_missing=True)

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Filling:
        known = ~jnp.isnan(x)
        mass = matmul(weight, known.astype(x.dtype))
        # Averaging from one of its values fills a constant column with exactly that constant.
        counted = known & (weight[:, None] > 0)
        origin = jnp.where(mass > 0, jnp.where(counted, x, -jnp.inf).max(0), 0)
        mean = origin + divide(matmul(weight, jnp.where(known, x - origin[None], 0)), mass)
        return Filling(mean, (mass > 0).astype(x.dtype))

    def apply(self, params: Filling, x: Table) -> Table:
        x = as_float(x)
        return jnp.where(jnp.isnan(x), params.mean[None], x) * params.observed[None]

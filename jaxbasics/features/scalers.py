"""Steps that put the columns on one scale."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import static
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
    """Zero mean and unit variance (over m, not m - 1). A constant column becomes zeros.

    `skip_binary` leaves alone the columns that hold only 0 and 1, so that a rare dummy is not
    blown up. `skip` leaves alone ranges of columns, each given as (start, stop).
    """

    skip_binary: bool = static(False, choices=(True, False))
    skip: tuple[tuple[int, int], ...] = static(())

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Scaling:
        centred, mean = centre(x, weight)
        # An enormous held-out value could overflow when squared, and zero times infinity is NaN.
        overflows = (weight[:, None] == 0) & jnp.isinf(centred**2)
        variance = weighted_mean(jnp.where(overflows, 0, centred) ** 2, weight)
        skipped = self._skipped(x.shape[1])
        if self.skip_binary:
            skipped = skipped | ((x == 0) | (x == 1) | (weight[:, None] == 0)).all(0)
        scale = jnp.sqrt(jnp.where((variance == 0) | skipped, 1, variance))
        return Scaling(jnp.where(skipped, 0, mean), scale)

    def _skipped(self, features: int) -> Bool[np.ndarray, " features"]:
        skipped = np.zeros(features, bool)
        for span in self.skip:
            if np.shape(span) != (2,) or not 0 <= span[0] <= span[1] <= features:
                raise ValueError(
                    f"skip holds {span!r}. Give pairs (start, stop) within the {features} columns."
                )
            skipped[span[0] : span[1]] = True
        return skipped


class MinMaxScaler(Scaler):
    """The training rows span 0 to 1. A constant column becomes zeros."""

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Scaling:
        counted = weight[:, None] > 0
        low, high = jnp.where(counted, x, jnp.inf).min(0), jnp.where(counted, x, -jnp.inf).max(0)
        return Scaling(low, jnp.where(high > low, high - low, 1))

"""Steps that put the columns on one scale."""

from typing import Any, NamedTuple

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
    """A step that shifts and divides each column. A subclass learns by how much."""

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(ignores_origin=True)

    def apply(self, params: Scaling, x: Table) -> Table:
        return (as_float(x) - params.offset[None]) / params.scale[None]

    def inverse(self, params: Scaling, x: Table) -> Table:
        """Scaled rows, back in their own units."""
        return as_float(x) * params.scale[None] + params.offset[None]


class StandardScaler(Scaler):
    """Give each column zero mean and unit variance. A constant column becomes zeros.

    The variance is divided by the number of rows, and not by one less.

    Args:
        skip_binary: leave alone the columns that hold only 0 and 1, so that a rare dummy is not
            blown up.
        skip: ranges of columns to leave alone. Each is (start, stop), or under a verb the name of
            a frame's column.

    >>> step, x = StandardScaler(), jnp.array([[1.0], [3.0]])
    >>> params, info = step.solve(x)
    >>> step.apply(params, x).tolist()
    [[-1.0], [1.0]]
    """

    skip_binary: bool = static(False, choices=(True, False))
    skip: tuple[Any, ...] = static(())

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
    """Scale each column so that the training rows span 0 to 1. A constant column becomes zeros.

    It has no settings.

    >>> step, x = MinMaxScaler(), jnp.array([[1.0], [3.0]])
    >>> params, info = step.solve(x)
    >>> step.apply(params, x).tolist()
    [[0.0], [1.0]]
    """

    def _learn(self, x: Table, weight: Float[Array, " rows"]) -> Scaling:
        counted = weight[:, None] > 0
        low = jnp.where(counted, x, jnp.inf).min(0)
        high = jnp.where(counted, x, -jnp.inf).max(0)
        return Scaling(low, jnp.where(high > low, high - low, 1))

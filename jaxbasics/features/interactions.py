"""Products of the few columns that matter most, where all products would be too many."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, checked_fit
from jaxbasics.core.settings import static
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.features.selection import Columns, chosen_columns
from jaxbasics.numerics.arrays import as_float, as_rows, centre, matmul

Table = Float[Array, "rows features"]

RIDGE = 0.01  # keeps near copies of a column from winning by huge, opposite coefficients
REACH = 4.0  # in standard deviations; a product of two outliers would swamp every other row


class Factors(NamedTuple):
    column: Int[Array, " strongest"]  # ascending
    mean: Float[Array, " strongest"]
    scale: Float[Array, " strongest"]


class Interactions(Estimator):
    """The columns as they are, then the product of each pair among the `strongest` of `columns`.

    A column's strength is the size of its standardised coefficient in a ridge regression of y on
    all columns. Each factor is standardised, and held within four standard deviations, which count
    as 1. So a penalty shrinks the products well before the columns, unless a scaler follows.

    Args:
        strongest: how many columns to multiply in pairs.
        columns: those to choose from, as positions, or under a verb as the names of a frame's
            columns. None allows all.

    Three columns gain the one product of the strongest two:

    >>> step, x = Interactions(2), jnp.array([[0.0, 1, 2], [1, 0, 2], [1, 1, 0], [0, 0, 1]])
    >>> params, info = step.solve(x, jnp.array([1.0, 1, 2, 0]))
    >>> params.column.tolist(), step.apply(params, x).shape
    ([0, 1], (4, 4))
    """

    task = "transform"

    strongest: int = static(5, kw_only=False, at_least=0, simpler="lower")
    columns: Columns = static(None)

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Factors, Info]:
        if y is None:
            raise ValueError(
                "Interactions chooses its columns by y. Put it in a Pipeline, before a regression "
                "or a classifier."
            )
        rows = as_rows(x, y, weight)
        return checked_fit(self._choose(rows.x, rows.y, rows.weight), Info())

    @jax.jit
    def _choose(self, x: Table, y: Array, weight: Float[Array, " rows"]) -> Factors:
        scaling, _ = StandardScaler().solve(x, weight=weight)
        z = jnp.where(weight[:, None] > 0, StandardScaler().apply(scaling, x), 0)
        targets, _ = centre(y.reshape(len(y), -1), weight)
        weighted = (z * weight[:, None]).T / weight.sum()
        gram = matmul(weighted, z) + RIDGE * jnp.eye(x.shape[1], dtype=x.dtype)
        coef = jax.scipy.linalg.solve(gram, matmul(weighted, targets), assume_a="pos")

        allowed = chosen_columns(self.columns, x.shape[1])
        _, best = jax.lax.top_k((coef[allowed] ** 2).sum(1), min(self.strongest, len(allowed)))
        column = jnp.sort(jnp.asarray(allowed, jnp.int32)[best])
        # Strengths that are NaN would still choose some columns, and hide the failure.
        scale = jnp.where(jnp.isfinite(coef).all(), scaling.scale[column], jnp.nan)
        return Factors(column, scaling.offset[column], scale)

    @jax.jit
    def apply(self, params: Factors, x: Table) -> Float[Array, "rows outputs"]:
        x = as_float(x)
        z = jnp.clip(
            (x[:, params.column] - params.mean[None]) / (REACH * params.scale[None]), -1, 1
        )
        first, second = np.triu_indices(len(params.column), 1)
        return jnp.concatenate([x, z[:, first] * z[:, second]], axis=1)

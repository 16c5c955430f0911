"""A density with a Gaussian bump on every training row."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Score,
    Scored,
    Status,
    Swept,
    Traits,
    checked_fit,
)
from jaxbasics.core.settings import continuous
from jaxbasics.numerics.arrays import Rows, as_float, as_rows, centre, divide, weighted_mean
from jaxbasics.numerics.distances import check_pairs, in_blocks, pairwise, sample

Table = Float[Array, "rows features"]
Vector = Float[Array, " rows"]

CALIBRATION_ROWS = 5000  # the most training rows whose densities set the quantiles of anomalies


class Kernels(NamedTuple):
    rows: Table
    weight: Vector
    bandwidth: Float[Array, ""]


class KernelDensity(Estimator):
    """p(x) = (1/m) Σ weightᵢ · Normal(x; xᵢ, bandwidth² I), with m the total weight.

    `bandwidth=None` is Scott's rule, σ · m^(-1 / (features + 4)), where σ² is the columns' mean
    variance. `sweep` finds a better one by held-out likelihood.

    Args:
        bandwidth: The standard deviation of each row's kernel, in the units of the columns.

    The fitted model has the `bandwidth` that it used, and `log_density` for new rows.

    >>> import jaxbasics as jb
    >>> jb.fit(KernelDensity(bandwidth=1), [0, 1, 3]).log_density([40]).round(3)
    array([-686.518])
    """

    bandwidth: float | Array | None = continuous(None, kw_only=False, above=0, simpler="higher")

    task = "density"

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(ignores_origin=True)

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Vector | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Kernels, Info]:
        x, _, weight, _ = as_rows(x, None, weight)
        has_many_bandwidths = self.bandwidth is not None and np.ndim(self.bandwidth) > 0
        if x.ndim != 2 or has_many_bandwidths:
            raise ValueError("KernelDensity takes x of shape (rows, features), and one bandwidth.")
        if self.bandwidth is not None:
            return checked_fit(Kernels(x, weight, jnp.asarray(self.bandwidth, x.dtype)), Info())
        bandwidth, varies = _scott(x, weight)
        status = jnp.where(varies, Status.CONVERGED, Status.DEGENERATE)
        return checked_fit(Kernels(x, weight, bandwidth), Info(status))

    @jax.jit
    def apply(self, params: Kernels, x: Table) -> Vector:
        def log_density(block: Table) -> Vector:
            return _log_density(params, block, params.weight[None])

        # Without the checkpoint, a gradient would keep every block's distances.
        return in_blocks(jax.checkpoint(log_density), as_float(x), len(params.rows))

    def _facts(self, params: Kernels, train: Rows) -> dict[str, Array]:
        """Each row's density without its own kernel, which a new row would not have either."""

        def left_out(index: Array) -> Vector:
            own = index[:, None] == jnp.arange(len(train.x))[None]
            weight = train.weight[None] - jnp.where(own, jnp.minimum(train.weight, 1)[None], 0)
            return _log_density(params, train.x[index], weight)

        chosen = sample(train.weight, CALIBRATION_ROWS)
        levels = in_blocks(left_out, chosen, len(train.x))
        return {"training_log_density": levels, "training_weight": train.weight[chosen]}

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        # `vmap` shares the distances, but each bandwidth takes its own pass over them.
        check_pairs(len(test.x), len(train.x), passes=len(swept.get("bandwidth", [None])))
        return super()._sweep(swept, train, test, key, score)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        # Scott's rule suits one Gaussian. Anything lumpier wants less, often far less.
        scott = _scott_program(train.x.shape)(train.x, train.weight)[0]
        return {"bandwidth": float(scott) * np.logspace(-2, 0.5, 21)}

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return "The rows are all equal, so they suggest no bandwidth, and 1 was used. Give one."
        return "Scale the features."


def _scott(x: Table, weight: Vector) -> tuple[Float[Array, ""], Array]:
    """Scott's bandwidth, or 1 if the rows do not vary; and whether they do."""
    centred = jnp.where(weight[:, None] > 0, centre(x, weight)[0], 0)
    variance = weighted_mean(centred**2, weight).mean()
    rows = jnp.where(weight > 0, jnp.maximum(weight, 1), 0).sum()  # a light row is still a row
    squared = jnp.where(variance > 0, variance * rows ** (-2 / (x.shape[1] + 4)), 1)
    return jnp.sqrt(squared), variance > 0


@functools.lru_cache(maxsize=8)
def _scott_program(shape: tuple[int, ...]) -> Callable:
    """A function for each shape, since JAX frees a program only along with its function."""
    return jax.jit(functools.partial(_scott))


def _log_density(params: Kernels, queries: Table, weight: Float[Array, "#queries rows"]) -> Vector:
    """The log density at each query, by the log-sum-exp trick.

    Each kernel is divided by that of the nearest row, so that a far tail cannot underflow.
    """
    squared = pairwise(queries, params.rows)
    least = jax.lax.stop_gradient(jnp.where(weight > 0, squared, jnp.inf).min(1))
    rate = 0.5 / params.bandwidth**2
    kernels = jnp.exp(-rate * jnp.where(weight > 0, squared - least[:, None], 0))
    log_normaliser = queries.shape[1] * jnp.log(math.sqrt(2 * math.pi) * params.bandwidth)
    return jnp.log(divide((kernels * weight).sum(1), weight.sum(1))) - rate * least - log_normaliser

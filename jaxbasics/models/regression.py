"""Linear regression."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.arrays import Rows, centre
from jaxbasics.estimator import UNSURE, Info, Status
from jaxbasics.models.linear import Linear, Theta
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.least_squares import least_squares, ridge_path


class LinearRegression(Linear):
    """Minimise (1/m) Σ weightᵢ · ½(x·coef + intercept - y)²  +  l2/(2m) · Σ coef².

    m is the total weight, so `l2` is scikit-learn's Ridge `alpha`; it may be one value a feature.
    y is (rows,) or (rows, targets). Dependent columns get the shortest solution.
    """

    task = "regression"

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        return losses.squared_error(logits, y)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        y, mean = self._centred_targets(rows)
        coef = least_squares(rows.x, y, rows.weight, jnp.asarray(self.l2))
        return jnp.c_[coef.T, mean], Info()

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        y, mean = self._centred_targets(rows)
        coef, sure = ridge_path(rows.x, y, rows.weight, l2)
        intercept = jnp.broadcast_to(mean[:, None], (len(l2), len(mean), 1))
        status = jnp.where(sure, Status.CONVERGED.value, UNSURE)
        return jnp.concatenate([coef.mT, intercept], axis=2), status

    def _centred_targets(self, rows: Rows) -> tuple[Array, Float[Array, " targets"]]:
        y = rows.y.reshape(len(rows.y), -1)
        return centre(y, rows.weight) if self.intercept else (y, jnp.zeros_like(y[0]))

    @property
    def _needs_only_moments(self) -> bool:
        return isinstance(self.solver, AutoSolver)

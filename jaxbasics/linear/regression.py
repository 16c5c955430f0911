"""Linear regression."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbasics import losses
from jaxbasics.core.estimator import UNSURE, Info, Status
from jaxbasics.linear.model import Theta, zeros
from jaxbasics.linear.sparse import SparseLinear
from jaxbasics.numerics.arrays import Rows, centre
from jaxbasics.solvers.implicit import shortest
from jaxbasics.solvers.lasso import lasso_path
from jaxbasics.solvers.least_squares import least_squares, ridge_path


class LinearRegression(SparseLinear):
    """Minimise (1/m) Σ weightᵢ · ½(predictionᵢ - yᵢ)²  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    m is the total weight, so `l2` is scikit-learn's Ridge `alpha`, and `l1` is m times its Lasso
    `alpha`. Each may be one value a feature. y is (rows,) or (rows, targets). Without `l1`,
    dependent columns get the shortest solution.
    """

    task = "regression"

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        return losses.squared_error(logits, y)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        y, mean = self._centred_targets(rows)
        if self.l1 is not None:
            theta, info = self._newton(rows._replace(y=y), zeros(rows))
            return theta.at[:, -1].set(mean), info
        coef = least_squares(rows.x, y, rows.weight, jnp.asarray(self.l2))
        return jnp.c_[coef.T, mean], Info()

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        y, mean = self._centred_targets(rows)
        coef, sure = ridge_path(rows.x, y, rows.weight, l2)
        return _with_intercept(coef.mT, mean), jnp.where(sure, Status.CONVERGED.value, UNSURE)

    def _sparse_path(
        self, l1: Float[Array, "candidates features"], l2: Array, rows: Rows
    ) -> tuple[Array, Bool[Array, " candidates"]]:
        y, mean = self._centred_targets(rows)
        coef, sure = lasso_path(rows.x, y, rows.weight, l1, l2)
        return _with_intercept(coef, mean), sure

    def _among_optima(self, theta: Theta, rows: Rows) -> Theta:
        if self.l1 is not None:
            return theta
        counted = jnp.where(rows.weight[:, None] > 0, rows.x, 0)
        free = self._unpenalised(rows.x.shape[1])
        return theta.at[:, :-1].set(shortest(theta[:, :-1], counted, free))

    def _baseline(self, rows: Rows) -> Float[Array, " targets"]:
        return self._centred_targets(rows)[1]

    def _centred_targets(self, rows: Rows) -> tuple[Array, Float[Array, " targets"]]:
        y = rows.y.reshape(len(rows.y), -1)
        return centre(y, rows.weight) if self.intercept else (y, jnp.zeros_like(y[0]))


def _with_intercept(coef: Float[Array, "candidates targets features"], intercept: Array) -> Array:
    return jnp.concatenate([coef, jnp.broadcast_to(intercept[:, None], (*coef.shape[:2], 1))], 2)

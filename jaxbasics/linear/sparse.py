"""Linear models that also take an L1 penalty, which sets coefficients to exactly zero."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasics.core.estimator import UNSURE, Info, Score, Scored, Status, Swept, Traits
from jaxbasics.core.settings import continuous
from jaxbasics.linear.inference import inference_facts
from jaxbasics.linear.model import Linear, LinearParams, Theta, scores_of, zeros
from jaxbasics.numerics.arrays import Rows, cast, matmul
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.newton import proximal_newton

# Newton's last step promises this little, and squares the error that is left.
SEARCH_TOLERANCE = 1e-6


class SparseLinear(Linear):
    """Adds l1/m · Σ |coef| to the objective.

    `l1=None` is part of the model's structure, so the smooth solvers never see the other code.
    """

    l1: float | Array | None = continuous(None, at_least=0, simpler="higher")

    def _baseline(self, rows: Rows) -> Float[Array, "*outputs"]:
        """The best intercept when every coefficient is zero."""
        raise NotImplementedError

    def _penalty(self, coef: Float[Array, "*outputs features"]) -> Float[Array, ""]:
        if self.l1 is None:
            return super()._penalty(coef)
        size = jnp.sign(coef) * coef  # unlike `abs`, this has a gradient of zero at zero
        l1 = jnp.broadcast_to(cast(self.l1, coef.dtype), coef.shape)
        return super()._penalty(coef) + (l1 * size).sum()

    def _support(self, theta: Theta) -> Bool[Array, "outputs features+1"] | None:
        return None if self.l1 is None else (theta != 0) | (self._l1_like(theta) == 0)

    def _l1_like(self, theta: Theta) -> Theta:
        return jnp.zeros_like(theta).at[:, :-1].set(0 if self.l1 is None else self.l1)

    def _newton(self, rows: Rows, start: Theta, tolerance: float = 0) -> tuple[Theta, Info]:
        """The optimum under any smooth loss; by default to the precision of the dtype."""
        smooth = self.replace(l1=None)
        scale = matmul(rows.weight, self._design(rows.x) ** 2).at[:-1].add(self.l2)
        end = proximal_newton(
            lambda flat: smooth._cost(flat.reshape(start.shape), rows) * rows.weight.sum(),
            self._l1_like(start).ravel(),
            jnp.tile(jnp.where(scale > 0, scale, 1), len(start)),
            start.ravel(),
            max(tolerance, 100 * float(jnp.finfo(start.dtype).eps)),
            self._step_limit(300),
        )
        status = jnp.where(end.converged, Status.CONVERGED.value, Status.STEP_LIMIT.value)
        return end.point.reshape(start.shape), Info(status, end.steps)

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        if self.l1 is None:
            return super()._sweep(swept, train, test, key, score)
        train, mean = self._centred(self._rows(*train))
        count = max(map(len, swept.values()), default=1)
        l1, l2 = (
            jnp.zeros((count, len(mean)), mean.dtype)
            + (swept[name].reshape(count, -1) if name in swept else jnp.reshape(value, (1, -1)))
            for name, value in [("l1", self.l1), ("l2", self.l2)]
        )
        thetas, sure = self._sparse_path(l1, l2, train)
        # Without a penalty there may be no optimum, and only `solve` looks into that.
        status = jnp.where(sure & (l1 + l2 > 0).all(1), Status.CONVERGED.value, UNSURE)
        return scores_of(thetas, test.x - mean[None], test, score), status

    def _sparse_path(
        self, l1: Float[Array, "candidates features"], l2: Array, rows: Rows
    ) -> tuple[Array, Bool[Array, " candidates"]]:
        """A theta for each candidate, and whether it is sure. Each starts from a sparser one's."""

        def descend(start: Theta, index: Array) -> tuple[Theta, tuple[Theta, Array]]:
            candidate = self.replace(l1=l1[index], l2=l2[index])
            theta, info = candidate._newton(rows, start, SEARCH_TOLERANCE)
            return theta, (theta, jnp.equal(info.status, Status.CONVERGED.value))

        order = jnp.lexsort((-l2.sum(1), -l1.sum(1)))
        thetas, sure = jax.lax.scan(descend, zeros(rows), order)[1]
        return thetas[order.argsort()], sure[order.argsort()]

    def _batches(self, path: str) -> bool:
        return path == "l1" or super()._batches(path)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        if self.l1 is None:
            return super()._default_grid(train)
        top = float(self._zeroing_l1(self._rows(*train))) * (1 + 1e-6) or 1.0
        wide = train.x.shape[1] >= np.count_nonzero(train.weight)
        return {"l1": top * np.geomspace(1, 1e-2 if wide else 1e-4, 50)}

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(grid_needs_x=self.l1 is not None)

    @jax.jit
    def _zeroing_l1(self, rows: Rows) -> Float[Array, ""]:
        """A coefficient stays at zero for as long as the loss's slope there is less than l1."""
        theta = zeros(rows).at[:, -1].set(self._baseline(rows))
        slope = jax.grad(self._cost)(theta, self._centred(rows)[0])
        return jnp.abs(slope[:, :-1]).max() * rows.weight.sum()

    @property
    def _is_likelihood(self) -> bool:
        return True

    def _unpenalised(self, features: int) -> Bool[Array, " features"]:
        return jnp.broadcast_to(self.l2 + (0 if self.l1 is None else self.l1), features) == 0

    def _facts(self, params: LinearParams, train: Rows) -> dict[str, Array]:
        if not (self._is_likelihood and isinstance(self.solver, AutoSolver)):
            return {}
        return inference_facts(
            self.apply(params, train.x),
            train,
            logistic=self.task == "classification",
            intercept=self.intercept,
            wanted=self._unpenalised(train.x.shape[1]).all(),
        )

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        if self.l1 is not None and not isinstance(self.solver, AutoSolver):
            raise ValueError(
                "Gradient descent never reaches the exact zeros that l1 is for. "
                "Use the default solver, or leave l1 as None."
            )
        rows = super()._rows(x, y, weight)
        self._check_penalty("l1", rows)
        return rows

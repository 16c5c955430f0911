"""Logistic and softmax regression."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasics import losses
from jaxbasics.activations import sigmoid, softmax
from jaxbasics.arrays import Rows, matmul
from jaxbasics.estimator import UNSURE, Info, Status
from jaxbasics.models.linear import Linear, LinearParams, Theta, row_space, zeros
from jaxbasics.settings import continuous
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.path import Problem, Solution, solve_path

# How near the cost must come to its minimum, relatively: for held-out scores, and for a final fit.
SEARCH_TOLERANCE = 1e-8
FIT_TOLERANCE = {"float32": 1e-9, "float64": 1e-18}
# The logit of a class that has no training row. Its true optimum is minus infinity.
ABSENT = -36.0


class LogisticRegression(Linear):
    """Minimise (1/m) Σ weightᵢ · cross-entropyᵢ  +  l2/(2m) · Σ coef².

    m is the total weight, so `l2` is scikit-learn's 1/C; it may be one value a feature.
    Two classes use the sigmoid, with y in {0, 1}. More use the softmax, with y one-hot.
    """

    task = "classification"

    l2: float | Array = continuous(1.0, at_least=0, simpler="higher")

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        return losses.log_loss(logits, y)

    def _curvature(self, logits: Float[Array, "outputs rows"]) -> Float[Array, "outputs rows"]:
        if len(logits) == 1:
            return sigmoid(logits) * sigmoid(-logits)
        p = softmax(logits.T).T
        return p * (1 - p)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        l2 = jnp.asarray(self.l2)
        basis = () if l2.ndim else row_space(rows.x)
        rotated = rows._replace(x=matmul(rows.x, *basis)) if basis else rows
        tolerance = FIT_TOLERANCE[rows.x.dtype.name]
        (theta,), (steps,), (converged,), _ = self._minimise(l2, jnp.ones(1), rotated, tolerance)
        if basis:
            theta = jnp.c_[matmul(theta[:, :-1], basis[0].T), theta[:, -1]]
        status = jnp.where(converged, Status.CONVERGED.value, Status.STEP_LIMIT.value)
        return theta, Info(
            jnp.where(self._separates(theta, rows), Status.DEGENERATE, status), steps
        )

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        solution = self._minimise(jnp.ones(()), l2, rows, SEARCH_TOLERANCE)
        # Without a penalty there may be no optimum, and only `solve` looks into that.
        sure = solution.converged & solution.resolved & (l2 > 0)
        return solution.theta, jnp.where(sure, Status.CONVERGED.value, UNSURE)

    def _minimise(self, penalty: Array, strengths: Array, rows: Rows, tolerance: float) -> Solution:
        x, y, weight = rows
        problem = Problem(
            design=self._design(x),
            weight=weight,
            penalty=jnp.append(jnp.broadcast_to(penalty, x.shape[1]), 0).astype(x.dtype),
            loss=lambda logits: self._loss(logits.T.reshape(y.shape), y),
            curvature=self._curvature,
        )
        assert isinstance(self.solver, AutoSolver)
        limit = self.solver.max_steps or 2000
        solution = solve_path(problem, strengths.astype(x.dtype), zeros(rows), tolerance, limit)
        return solution._replace(theta=self._pin_absent_classes(solution.theta, rows))

    def _pin_absent_classes(self, thetas: Array, rows: Rows) -> Array:
        """Replace wherever the solver happened to stop on its way to infinity by a fixed value."""
        if not self.intercept:
            return thetas
        never = zeros(rows).at[:, -1].set(ABSENT)[None]
        present = matmul(rows.weight, rows.y) > 0
        if rows.y.ndim == 2:
            present = present[None, :, None]
            return jnp.where(present, thetas - thetas.mean(1, keepdims=True, where=present), never)
        both = present & (matmul(rows.weight, 1 - rows.y) > 0)
        return jnp.where(both, thetas, jnp.where(present, -never, never))

    def _separates(self, theta: Theta, rows: Rows) -> Bool[Array, ""]:
        """Whether the unpenalised features alone classify every row. Then no optimum exists."""
        coef, intercept = self._unpack(theta, rows)
        free = jnp.broadcast_to(jnp.asarray(self.l2) == 0, coef.shape)
        logits = self.apply(LinearParams(coef * free, intercept), rows.x)
        if rows.y.ndim == 1:
            right = (2 * rows.y - 1) * logits > 0
        else:
            right = (logits * rows.y).sum(1) > logits.max(1, where=rows.y == 0, initial=-jnp.inf)
        return free.any() & (right | (rows.weight == 0)).all()

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        rows = super()._rows(x, y, weight)
        if rows.y.shape[1:] == (1,):
            raise ValueError("y is a single column. Give two classes as shape (rows,): y.ravel().")
        return rows

    @property
    def _search_dtype(self) -> type:
        return np.float32 if isinstance(self.solver, AutoSolver) else np.float64

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The classes are separable, and under such separation the coefficients grow "
                "without bound. Set l2 above zero."
            )
        if status == Status.STEP_LIMIT:
            return "Raise AutoSolver(max_steps=...), raise l2, or scale the features."
        return super()._advice(status)

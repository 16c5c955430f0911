"""Plain Newton's method: all that one small, penalised linear fit needs.

`solve` copes with dependent columns, separable classes and any size, and compiling all of that
takes longer than a small fit runs. So `jb.fit` tries this first.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.arrays import Rows, matmul
from jaxbasics.estimator import Estimator, Info, Status
from jaxbasics.models.linear import Linear, LinearParams, Table, Theta, zeros

MOST_WORK = 5e9  # rows × features², beyond which a Hessian a step costs more than compiling
MOST_STEPS = 30  # too few for a logit on its way to infinity to seem settled
TOLERANCE = 1e-20  # the gain that the last step promises, beside the first one's


class QuickFit(Estimator):
    """Stands in for a convex model with l2 > 0. It vouches only for a fit that has converged."""

    model: Linear

    @property
    def task(self) -> str:  # type: ignore[override]
        return self.model.task

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[LinearParams, Info]:
        model, (count, features) = self.model, x.shape
        rows = model._rows(x, y, weight)
        softmax = model.task == "classification" and rows.y.ndim > 1
        if softmax or features > count or count * features**2 > MOST_WORK or x.dtype != "float64":
            return model.solve(x, y, weight=weight)
        rows, mean = model._centred(rows)
        theta, info = _newton(model, rows)
        coef, intercept = model._unpack(theta, rows)
        return LinearParams(coef, intercept - matmul(coef, mean)), info


def _newton(model: Linear, rows: Rows) -> tuple[Theta, Info]:
    design, weight = model._design(rows.x), rows.weight
    # Without an intercept its column is zero, and a penalty holds it there.
    penalty = jnp.append(jnp.broadcast_to(model.l2, rows.x.shape[1]), not model.intercept)

    def loss(logits: Float[Array, "outputs rows"]) -> Float[Array, ""]:
        return model._total_loss(logits.T.reshape(rows.y.shape), rows.y, weight)

    def step(state: tuple) -> tuple:
        theta, steps, _, first_gain, _ = state
        logits = matmul(theta, design.T)
        slope = matmul(jax.grad(loss)(logits), design) + penalty[None] * theta
        curvature = weight * model._curvature(logits)[0]
        hessian = matmul(design.T * curvature[None], design) + jnp.diag(penalty)
        lower = jax.lax.linalg.cholesky(hessian, symmetrize_input=False)
        change = cho_solve((lower, True), slope.T).T
        gain = (slope * change).sum()
        # This bounds the scaled Hessian's condition number, and so the error of each step.
        tame = (jnp.diag(hessian) / penalty)[:-1].sum() < jnp.finfo(theta.dtype).eps ** -0.7
        return theta - change, steps + 1, gain, jnp.where(steps, first_gain, gain), tame

    def unsettled(state: tuple) -> Array:
        _, steps, gain, first_gain, _ = state
        return (gain > TOLERANCE * first_gain) & (steps < MOST_STEPS)

    start = (zeros(rows), jnp.int32(0), jnp.ones(()), jnp.zeros(()), False)
    theta, steps, gain, first_gain, tame = jax.lax.while_loop(unsettled, step, start)
    sure = tame & (gain <= TOLERANCE * first_gain)
    return theta, Info(jnp.where(sure, Status.CONVERGED.value, Status.STEP_LIMIT.value), steps)

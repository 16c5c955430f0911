"""The linear support vector machine."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.estimator import Info, Status, Traits
from jaxbasics.core.settings import continuous
from jaxbasics.linear.model import ABSENT, Linear, LinearParams, Theta, check_classes, in_row_space
from jaxbasics.numerics.arrays import Rows, matmul
from jaxbasics.solvers.interior_point import minimise_hinge

# The duality gap, relative to the objective: for held-out scores, and for a final fit.
SEARCH_TOLERANCE = 1e-7
FIT_TOLERANCE = {"float32": 1e-4, "float64": 1e-10}


class LinearSVM(Linear):
    """Minimise (1/m) Σ weightᵢ · max(0, 1 - marginᵢ)  +  l2/(2m) · Σ coef².

    m is the total weight, so `l2` is 1/C of scikit-learn's `SVC(kernel="linear")`. With more than
    two classes, each is fitted against the rest. The outputs are scores, not probabilities.
    """

    task = "classification"

    l2: float | Array = continuous(1.0, above=0, simpler="higher")

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=("accuracy",), has_probabilities=False)

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        return losses.hinge(logits, y)

    def _held_out_loss(self, params: LinearParams, rows: Rows) -> Float[Array, " rows"]:
        return self._loss(self.apply(params, rows.x), rows.y)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        l2, tolerance = jnp.asarray(self.l2), FIT_TOLERANCE[rows.x.dtype.name]
        return in_row_space(lambda rows: self._minimise(l2, rows, tolerance), rows, l2)

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        tolerance = max(SEARCH_TOLERANCE, FIT_TOLERANCE[rows.x.dtype.name])
        thetas, info = jax.lax.map(lambda l2: self._minimise(l2, rows, tolerance), l2)
        return thetas, jnp.asarray(info.status)

    def _minimise(self, l2: Array, rows: Rows, tolerance: float) -> tuple[Theta, Info]:
        design = self._design(rows.x)
        penalty = jnp.zeros_like(design[0]).at[:-1].set(l2)

        def against_the_rest(y: Float[Array, " rows"]) -> tuple[Array, Array, Array]:
            signed = (2 * y - 1)[:, None] * design
            theta, steps, converged = minimise_hinge(
                signed, rows.weight, penalty, tolerance, self._step_limit(300)
            )
            # With rows on one side only, every intercept beyond the margin is as good.
            none, every = matmul(rows.weight, y) == 0, matmul(rows.weight, 1 - y) == 0
            one_sided = self.intercept & (none | every)
            constant = jnp.zeros_like(theta).at[-1].set(ABSENT * (2 * none - 1).astype(y.dtype))
            return jnp.where(one_sided, constant, theta), steps, converged | one_sided

        theta, steps, converged = jax.lax.map(against_the_rest, rows.y.reshape(len(design), -1).T)
        status = jnp.where(converged.all(), Status.CONVERGED.value, Status.STEP_LIMIT.value)
        return theta, Info(status, steps.max())

    def _differentiable(self, theta: Theta, info: Info, rows: Rows) -> Theta:
        return _without_derivative(theta, (self, rows))

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        return {"l2": np.logspace(-2, 4, 13)}

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        return check_classes(super()._rows(x, y, weight))

    def _advice(self, status: Status) -> str:
        if status == Status.STEP_LIMIT:
            return "Raise AutoSolver(max_steps=...), raise l2, or scale the features."
        return super()._advice(status)


@jax.custom_jvp
def _without_derivative(theta: Theta, inputs: Any) -> Theta:
    return theta


@_without_derivative.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise ValueError(
        "LinearSVM's fit cannot be differentiated, because its optimum sits on the hinge's kinks. "
        "Choose its settings with jb.sweep, or use LogisticRegression."
    )

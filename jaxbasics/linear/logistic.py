"""Logistic and softmax regression."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.estimator import UNSURE, Info, Score, Scored, Status, Swept, fit_and_score
from jaxbasics.core.settings import continuous, static
from jaxbasics.linear.model import ABSENT, LinearParams, Theta, check_classes, in_row_space, zeros
from jaxbasics.linear.separation import all_right, separating_columns
from jaxbasics.linear.sparse import SparseLinear
from jaxbasics.numerics.activations import sigmoid, softmax
from jaxbasics.numerics.arrays import Rows, matmul, weighted_mean
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.path import Problem, Solution, solve_path

# How near the cost must come to its minimum, relatively: for held-out scores, and for a final fit.
SEARCH_TOLERANCE = 1e-8
FIT_TOLERANCE = {"float32": 1e-9, "float64": 1e-18}

LOSS_NAMES: dict[Callable, str] = {
    losses.log_loss: "log",
    losses.binary_cross_entropy: "log",
    losses.softmax_cross_entropy: "log",
    losses.focal: "focal",
    losses.dice: "dice",
}


class LogisticRegression(SparseLinear):
    """Minimise (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    m is the total weight, so `l2` is scikit-learn's 1/C. Each penalty may be one value a feature.
    Two classes use the sigmoid, with y in {0, 1}. More use the softmax, with y one-hot.

    `loss` is "log" (cross-entropy), "focal" (with exponent `gamma`), "dice", or a smooth function
    from `(logits, targets)` to one value a row. Only "log" is sure to be convex: the others get
    the local minimum that descent from zero reaches.
    """

    task = "classification"

    l2: float | Array = continuous(1.0, at_least=0, simpler="higher")
    loss: str | Callable[[Array, Array], Array] = static("log")
    gamma: float | Array = continuous(2.0, at_least=0)

    def __post_init__(self) -> None:
        if self.loss in ("hinge", losses.hinge):
            raise ValueError("The hinge loss needs a solver of its own. Use LinearSVM.")
        if callable(self.loss):
            vars(self)["loss"] = LOSS_NAMES.get(self.loss, self.loss)
        elif self.loss not in LOSS_NAMES.values():
            raise ValueError(
                f"loss is {self.loss!r}. Choose 'log', 'focal' or 'dice', or give a function of "
                "(logits, targets)."
            )
        super().__post_init__()

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        if self.loss == "focal":
            return losses.focal(logits, y, self.gamma)
        each = self.loss(logits, y) if callable(self.loss) else losses.log_loss(logits, y)
        if jnp.shape(each) != y.shape[:1]:
            raise ValueError(
                f"The loss returned shape {jnp.shape(each)}. Return one value for each of the "
                f"{len(y)} rows, so that rows can be weighted and held out."
            )
        return each

    def _total_loss(self, logits: Array, y: Array, weight: Array) -> Float[Array, ""]:
        if self.loss == "dice":
            return weight.sum() * losses.dice(logits, y, weight)
        return super()._total_loss(logits, y, weight)

    def _curvature(self, logits: Float[Array, "outputs rows"]) -> Float[Array, "outputs rows"]:
        if len(logits) == 1:
            return sigmoid(logits) * sigmoid(-logits)
        p = softmax(logits.T).T
        return p * (1 - p)

    def _baseline(self, rows: Rows) -> Float[Array, "*outputs"]:
        share = weighted_mean(rows.y, rows.weight)
        logit = jnp.log(share) - (jnp.log1p(-share) if rows.y.ndim == 1 else 0)
        return jnp.clip(logit, ABSENT, -ABSENT)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        if self.l1 is not None:
            theta, info = self._newton(rows, zeros(rows))
        else:
            theta, info = in_row_space(self._smooth_optimum, rows, jnp.asarray(self.l2))
        if callable(self.loss):
            return theta, info
        status = jnp.where(self._separates(theta, rows), Status.DEGENERATE.value, info.status)
        return self._among_optima(theta, rows), info._replace(status=status)

    def _among_optima(self, theta: Theta, rows: Rows) -> Theta:
        return theta if callable(self.loss) else self._pin_absent_classes(theta[None], rows)[0]

    def _smooth_optimum(self, rows: Rows) -> tuple[Theta, Info]:
        if self.loss != "log":
            return self._newton(rows, zeros(rows))
        l2, tolerance = jnp.asarray(self.l2), FIT_TOLERANCE[rows.x.dtype.name]
        end = self._minimise(l2, jnp.ones(1), rows, tolerance)
        status = jnp.where(end.converged[0], Status.CONVERGED.value, Status.STEP_LIMIT.value)
        return end.theta[0], Info(status, end.steps[0])

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        if "gamma" in swept and self.loss != "focal":
            raise ValueError(
                "The grid varies gamma, which any loss but the focal one ignores. "
                "Set loss='focal', or drop gamma."
            )
        if self.loss == "log" or not isinstance(self.solver, AutoSolver):
            return super()._sweep(swept, train, test, key, score)

        # With several minima, a warm start might score another than the one `solve` finds.
        def candidate(values: Swept) -> tuple[Array, Array]:
            return fit_and_score(self.replace(**values), train, test, key, score)

        return jax.lax.map(candidate, swept or {"l2": jnp.asarray(self.l2)[None]})

    def _batches(self, path: str) -> bool:
        return path == "gamma" or super()._batches(path)

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        solution = self._minimise(jnp.ones(()), l2, rows, SEARCH_TOLERANCE)
        # Without a penalty there may be no optimum, and only `solve` looks into that.
        sure = solution.converged & solution.resolved & (l2 > 0)
        status = jnp.where(sure, Status.CONVERGED.value, UNSURE)
        return self._pin_absent_classes(solution.theta, rows), status

    def _sparse_path(
        self, l1: Float[Array, "candidates features"], l2: Array, rows: Rows
    ) -> tuple[Array, Bool[Array, " candidates"]]:
        thetas, sure = super()._sparse_path(l1, l2, rows)
        return self._pin_absent_classes(thetas, rows), sure

    def _minimise(self, penalty: Array, strengths: Array, rows: Rows, tolerance: float) -> Solution:
        x, y, weight = rows
        problem = Problem(
            design=self._design(x),
            weight=weight,
            penalty=jnp.append(jnp.broadcast_to(penalty, x.shape[1]), 0).astype(x.dtype),
            loss=lambda logits: self._loss(logits.T.reshape(y.shape), y),
            curvature=self._curvature,
        )
        limit = self._step_limit(2000)
        return solve_path(problem, strengths.astype(x.dtype), zeros(rows), tolerance, limit)

    def _pin_absent_classes(self, thetas: Array, rows: Rows) -> Array:
        """Replace wherever the solver happened to stop on its way to infinity by a fixed value."""
        if not self.intercept:
            return thetas
        never = zeros(rows).at[:, -1].set(ABSENT)[None]
        present = matmul(rows.weight, rows.y) > 0
        if rows.y.ndim == 2:
            present = present[None, :, None]
            shift = thetas.mean(1, keepdims=True, where=present)  # the softmax ignores it
            shift = shift if self.l1 is None else shift.at[..., :-1].set(0)  # but l1 does not
            return jnp.where(present, thetas - shift, never)
        both = present & (matmul(rows.weight, 1 - rows.y) > 0)
        return jnp.where(both, thetas, jnp.where(present, -never, never))

    def _separates(self, theta: Theta, rows: Rows) -> Bool[Array, ""]:
        """Whether the unpenalised features alone separate classes. Then no optimum exists."""
        coef, intercept = self._unpack(theta, rows)
        free = self._unpenalised(rows.x.shape[1])

        def separable() -> Bool[Array, ""]:
            columns = separating_columns(rows, self.intercept)
            logits = self.apply(LinearParams(coef, intercept), rows.x * free[None])
            return all_right(logits, rows) | (columns & free).any()

        return jax.lax.cond(free.any(), separable, lambda: jnp.bool_(False))

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        if jnp.ndim(self.gamma):
            raise ValueError("gamma takes one number. To try several, put them in the grid.")
        return check_classes(super()._rows(x, y, weight))

    @property
    def _is_likelihood(self) -> bool:
        return self.loss == "log"

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The classes are separable, at least along one column, and under such separation "
                "the coefficients grow without bound. Set l2 above zero."
            )
        if status == Status.STEP_LIMIT:
            return "Raise AutoSolver(max_steps=...), raise l2, or scale the features."
        return super()._advice(status)

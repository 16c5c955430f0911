"""What the linear models share: their parameters, their objective and its derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Score,
    Scored,
    Status,
    Swept,
    Traits,
    checked_rows,
)
from jaxbasics.core.settings import continuous, static
from jaxbasics.numerics.arrays import Rows, as_float, cast, centre, matmul
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.descent import GradientDescent
from jaxbasics.solvers.implicit import at_optimum

Table = Float[Array, "rows features"]
Theta = Float[Array, "outputs features+1"]  # the solvers' view: one matrix, the intercept last

# The logit of a class that has no training row. Its true optimum is minus infinity.
ABSENT = -36.0


class LinearParams(NamedTuple):
    coef: Float[Array, "*outputs features"]
    intercept: Float[Array, "*outputs"]


class Linear(Estimator):
    """x · coefᵀ + intercept, minimising, with m the total weight of the rows,

        (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²

    A subclass supplies the loss, and the fastest way to the optimum.
    """

    l2: float | Array = continuous(0.0, at_least=0, simpler="higher")
    intercept: bool = static(True, choices=(True, False))
    solver: AutoSolver | GradientDescent = AutoSolver()

    def __post_init__(self) -> None:
        if not isinstance(self.solver, AutoSolver | GradientDescent):
            raise ValueError(
                f"solver takes AutoSolver() or GradientDescent(), not {self.solver!r}."
            )
        super().__post_init__()

    def _loss(self, logits: Array, y: Array) -> Float[Array, " rows"]:
        raise NotImplementedError

    def _total_loss(self, logits: Array, y: Array, weight: Array) -> Float[Array, ""]:
        return matmul(weight, self._loss(logits, y))

    def _curvature(self, logits: Float[Array, "outputs rows"]) -> Float[Array, "outputs rows"]:
        """Roughly the loss's second derivative. It only steers solvers, and changes no answer."""
        return jnp.ones_like(logits)

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        """Solve on rows whose x is centred, if there is an intercept. No derivative is taken."""
        raise NotImplementedError

    def _path(self, l2: Float[Array, " penalties"], rows: Rows) -> tuple[Array, Array]:
        """As `_optimum`, with a theta and a status for each penalty."""
        raise NotImplementedError

    def apply(self, params: LinearParams, x: Table) -> Float[Array, "rows *outputs"]:
        return matmul(as_float(x), params.coef.T) + jnp.asarray(params.intercept)[None]

    def objective(
        self,
        params: LinearParams,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
    ) -> Float[Array, ""]:
        x, y, weight = self._rows(x, y, weight)
        fit = self._total_loss(self.apply(params, x), y, weight)
        return (fit + self._penalty(params.coef)) / weight.sum()

    def _penalty(self, coef: Float[Array, "*outputs features"]) -> Float[Array, ""]:
        return (jnp.broadcast_to(cast(self.l2, coef.dtype), coef.shape) * coef**2).sum() / 2

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[LinearParams, Info]:
        rows = self._rows(x, y, weight)
        return cast(self, rows.x.dtype)._solve(rows)

    @jax.jit
    def _solve(self, rows: Rows) -> tuple[LinearParams, Info]:
        if isinstance(self.solver, GradientDescent):
            theta, info = self.solver.minimise(lambda theta: self._cost(theta, rows), zeros(rows))
            return self._unpack(theta, rows), info

        rows, mean = self._centred(rows)
        frozen, frozen_rows = jax.lax.stop_gradient((self, rows))
        theta, info = frozen._optimum(frozen_rows)
        coef, intercept = self._unpack(self._differentiable(theta, info, rows), rows)
        return LinearParams(coef, intercept - matmul(coef, mean)), info

    def _differentiable(self, theta: Theta, info: Info, rows: Rows) -> Theta:
        converged = jnp.equal(info.status, Status.CONVERGED.value)
        support = self._support(theta)
        theta = at_optimum(_stationarity, _rough_inverse_hessian, theta, (self, rows), converged)
        return self._among_optima(theta if support is None else support * theta, rows)

    def _among_optima(self, theta: Theta, rows: Rows) -> Theta:
        """Where there are many optima, choose one, in a way that the derivative follows."""
        return theta

    def _support(self, theta: Theta) -> Bool[Array, "outputs features+1"] | None:
        """The entries that move when the inputs change a little. None means all of them."""
        return None

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        l2 = swept.get("l2", jnp.asarray(self.l2)[None])
        if not isinstance(self.solver, AutoSolver) or l2.ndim > 1:
            return super()._sweep(swept, train, test, key, score)

        train, mean = self._centred(self._rows(*train))
        x = test.x - mean[None]
        if basis := row_space(train.x):
            train, x = train._replace(x=matmul(train.x, *basis)), matmul(x, *basis)
        thetas, status = self._path(l2, train)
        return scores_of(thetas, x, test, score), status

    def _batches(self, path: str) -> bool:
        return path == "l2" if isinstance(self.solver, AutoSolver) else super()._batches(path)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        return {"l2": np.logspace(-3, 5, 81)}

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            ignores_origin=self.intercept and isinstance(self.solver, AutoSolver)
        )

    @property
    def _is_likelihood(self) -> bool:
        """Whether the loss is a negative log-likelihood, on which standard errors rest."""
        return False

    def _rows(self, x: Table, y: Array | None, weight: Array | None) -> Rows:
        rows = checked_rows(self, x, y, weight)
        if rows.y is None or rows.x.ndim != 2:
            raise ValueError(f"{type(self).__name__} takes x of shape (rows, features), and y.")
        self._check_penalty("l2", rows)
        return rows

    def _check_penalty(self, name: str, rows: Rows) -> None:
        if (shape := np.shape(getattr(self, name))) not in ((), rows.x.shape[1:]):
            raise ValueError(
                f"{name} has shape {shape}. Give one number, or one for each of the "
                f"{rows.x.shape[1]} features. To try several, give the grid {{{name!r}: values}}."
            )

    def _step_limit(self, default: int) -> int:
        assert isinstance(self.solver, AutoSolver)
        return self.solver.max_steps or default

    def _centred(self, rows: Rows) -> tuple[Rows, Float[Array, " features"]]:
        """The intercept absorbs any shift, and centred columns lose fewer digits."""
        if not self.intercept:
            return rows, jnp.zeros_like(rows.x[0])
        x, mean = centre(rows.x, rows.weight)
        return rows._replace(x=x), mean

    def _design(self, x: Table) -> Float[Array, "rows features+1"]:
        return jnp.pad(x, ((0, 0), (0, 1)), constant_values=float(self.intercept))

    def _unpack(self, theta: Theta, rows: Rows) -> LinearParams:
        theta = theta.reshape(*rows.y.shape[1:], -1)
        return LinearParams(theta[..., :-1], theta[..., -1] * self.intercept)

    def _cost(self, theta: Theta, rows: Rows) -> Float[Array, ""]:
        return self.objective(self._unpack(theta, rows), rows.x, rows.y, weight=rows.weight)


def zeros(rows: Rows) -> Theta:
    return jnp.zeros((rows.y.size // len(rows.y), rows.x.shape[1] + 1), rows.x.dtype)


def check_classes(rows: Rows) -> Rows:
    if rows.y.shape[1:] == (1,):
        raise ValueError("y is a single column. Give two classes as shape (rows,): y.ravel().")
    return rows


def scores_of(thetas: Array, x: Table, test: Rows, score: Score) -> Array:
    """Score each theta, given the test rows' features as the solver saw them."""

    def scores(theta: Theta) -> Array:
        logits = (matmul(theta[:, :-1], x.T) + theta[:, -1:]).T
        return score(logits.reshape(test.y.shape), test)

    return jax.vmap(scores)(thetas)


def row_space(x: Table) -> tuple[Float[Array, "features rows"], ...]:
    """For wide x, a basis for its rows; otherwise nothing.

    Under one L2 penalty the optimum lies in that space, and rotating into it changes no norm.
    """
    return (jnp.linalg.qr(x.T)[0],) if x.shape[1] > len(x) else ()


def in_row_space(
    solve: Callable[[Rows], tuple[Theta, Info]], rows: Rows, l2: Array
) -> tuple[Theta, Info]:
    """Solve with no more columns than rows, where the penalty allows it."""
    if l2.ndim or not (basis := row_space(rows.x)):
        return solve(rows)
    theta, info = solve(rows._replace(x=matmul(rows.x, *basis)))
    return jnp.c_[matmul(theta[:, :-1], basis[0].T), theta[:, -1]], info


def _stationarity(theta: Theta, inputs: tuple[Linear, Rows]) -> Theta:
    model, rows = inputs
    if (support := model._support(theta)) is None:
        return jax.grad(model._cost)(theta, rows)
    return support * jax.grad(model._cost)(support * theta, rows)


def _rough_inverse_hessian(theta: Theta, inputs: tuple[Linear, Rows]) -> Callable[[Theta], Theta]:
    model, (x, _, weight) = inputs
    design = model._design(x)
    curvature = weight * model._curvature(matmul(theta, design.T)).mean(0)
    penalty = jnp.append(jnp.broadcast_to(model.l2, x.shape[1]), 0)
    hessian = matmul(design.T * curvature[None], design) + jnp.diag(penalty)
    # A little extra on the diagonal lets dependent and constant columns factorise.
    extra = jnp.finfo(x.dtype).eps ** 0.5 * jnp.diag(hessian) + (jnp.diag(hessian) == 0)
    hessian = hessian + jnp.diag(extra)
    if (support := model._support(theta)) is None:
        factor = jnp.linalg.cholesky(hessian)
        return lambda gradient: cho_solve((factor, True), gradient.T).T
    kept = (support[:, :, None] & support[:, None]) | jnp.eye(len(hessian), dtype=bool)[None]
    factors = jnp.linalg.cholesky(kept * hessian[None])
    return lambda gradient: cho_solve((factors, True), gradient[..., None])[..., 0]

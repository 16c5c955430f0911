"""What the linear models share: their parameters, their objective and its derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, Status, Traits, checked_rows, is_overridden
from jaxbasics.core.settings import continuous, static
from jaxbasics.linear import implicit
from jaxbasics.linear.loss import ABSENT, Loss, as_cells
from jaxbasics.linear.ridge import ridge
from jaxbasics.linear.traced import Problem, Theta, optimum
from jaxbasics.numerics.arrays import Rows, as_bcoo, as_float, cast, centre, is_sparse, matmul
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.descent import GradientDescent
from jaxbasics.solvers.implicit import at_optimum

Table = Any  # (rows, features): an array, or JAX's BCSR or BCOO


class LinearParams(NamedTuple):
    coef: Float[Array, "*outputs features"]
    intercept: Float[Array, "*outputs"]


class Linear(Estimator):
    """x · coefᵀ + intercept, minimising, with m the total weight of the rows,

        (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²

    A subclass supplies the loss.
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

    @property
    def _loss(self) -> Loss:
        raise NotImplementedError

    @property
    def _l1(self) -> Any:
        return getattr(self, "l1", None)

    def apply(self, params: LinearParams, x: Table) -> Float[Array, "rows *outputs"]:
        coef = jnp.asarray(params.coef).T
        product = as_bcoo(x) @ coef if is_sparse(x) else matmul(as_float(x), coef)
        return product + jnp.asarray(params.intercept)[None]

    def objective(
        self,
        params: LinearParams,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
    ) -> Float[Array, ""]:
        x, y, weight = self._rows(x, y, weight)
        coef = jnp.asarray(params.coef)
        total = self._loss.total(as_cells(self.apply(params, x)), as_cells(y), weight)
        total += (jnp.broadcast_to(cast(self.l2, coef.dtype), coef.shape) * coef**2).sum() / 2
        if self._l1 is not None:
            size = jnp.sign(coef) * coef  # unlike `abs`, this has a gradient of zero at zero
            total += (jnp.broadcast_to(cast(self._l1, coef.dtype), coef.shape) * size).sum()
        return total / weight.sum()

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[LinearParams, Info]:
        rows = self._rows(x, y, weight)
        squared = self._loss.form == "quadratic" and self._l1 is None and self._is_plain
        if squared and isinstance(self.solver, AutoSolver) and not is_sparse(rows.x):
            weight = None if weight is None else rows.weight  # None makes a smaller program
            coef, intercept, info = ridge(rows.x, rows.y, weight, self.l2, self.intercept)
            return LinearParams(coef, intercept), info
        return cast(self, rows.x.dtype)._solve(rows)

    @jax.jit
    def _solve(self, rows: Rows) -> tuple[LinearParams, Info]:
        if isinstance(self.solver, GradientDescent):
            theta, info = self.solver.minimise(lambda theta: self._cost(theta, rows), _zeros(rows))
            return self._unpack(theta, rows), info

        mean = jnp.zeros(rows.x.shape[1], rows.x.dtype)
        if self._traits.ignores_origin and not is_sparse(rows.x):
            x, mean = centre(rows.x, rows.weight)  # centred columns lose fewer digits
            rows = rows._replace(x=x)
        theta, info = Linear._optimum(*jax.lax.stop_gradient((self, rows)))
        coef, intercept = self._unpack(self._differentiable(theta, info, rows), rows)
        shift = matmul(coef, mean)
        if self._loss.ignores_shift(len(theta)):  # the intercepts still sum to zero
            shift -= shift.mean(where=intercept != ABSENT) * (intercept != ABSENT)
        return LinearParams(coef, intercept - shift), info

    def _optimum(self, rows: Rows) -> tuple[Theta, Info]:
        (count, features), steps = rows.x.shape, self.solver.max_steps  # type: ignore[union-attr]
        one_penalty = self._l1 is None and not np.ndim(self.l2)
        if features <= count or is_sparse(rows.x) or not (one_penalty and self._is_plain):
            return optimum(self._problem(rows), steps, self._is_plain)
        # Under one L2 penalty the optimum lies in the span of the rows, and a rotation keeps norms.
        x = jnp.where(rows.weight[:, None] > 0, rows.x, 0)
        basis, triangle = jnp.linalg.qr(x.T)
        turn, values, _ = jnp.linalg.svd(triangle)
        basis = matmul(basis, turn) * (values > count * jnp.finfo(x.dtype).eps * values[0])[None]
        theta, info = optimum(self._problem(rows._replace(x=matmul(x, basis))), steps, True)
        return jnp.c_[matmul(theta[:, :-1], basis.T), theta[:, -1]], info

    def _differentiable(self, theta: Theta, info: Info, rows: Rows) -> Theta:
        if self._loss.form == "kinked":
            return _without_derivative(theta, (self, rows))
        problem, converged = self._problem(rows), jnp.equal(info.status, Status.CONVERGED.value)
        support = implicit.support(problem, theta)
        theta = at_optimum(_stationarity, _preconditioner, theta, (self, rows), converged)
        theta = theta if support is None else support * theta
        return implicit.among_optima(problem, theta) if self._is_plain else theta

    def _problem(self, rows: Rows) -> Problem:
        smooth = self if self._l1 is None else self.replace(l1=None)
        return Problem(
            lambda theta: smooth._cost(theta, rows) * rows.weight.sum(),
            lambda theta: as_cells(self.apply(self._unpack(theta, rows), rows.x)),
            self._loss,
            rows.x,
            as_cells(rows.y),
            rows.weight,
            _zeros(rows).at[:, :-1].set(self.l2),
            None if self._l1 is None else _zeros(rows).at[:, :-1].set(self._l1),
            self.intercept,
        )

    @property
    def _is_plain(self) -> bool:
        """Whether the objective is the loss and the penalty, and no subclass has changed it."""
        return not is_overridden(self, "_solve", ("apply", "objective"))

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(
            ignores_origin=self.intercept
            and isinstance(self.solver, AutoSolver)
            and self._is_plain,
            log_link=self._loss.link == "log",
            grid_needs_x=False,
            takes_sparse=True,
            compiles_quickly=True,
        )

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        """Values of l1 are shares of the one that leaves every coefficient zero."""
        if self._l1 is not None:
            return {"l1": np.geomspace(1, 1e-4, 50)}
        kinked = self._loss.form == "kinked"
        return {"l2": np.logspace(-2, 4, 13) if kinked else np.logspace(-3, 5, 81)}

    def _advice(self, status: Status) -> str:
        if status == Status.STEP_LIMIT:
            return "Raise AutoSolver(max_steps=...), raise l2, or scale the features."
        return super()._advice(status)

    def _rows(self, x: Table, y: Array | None, weight: Array | None) -> Rows:
        rows = checked_rows(self, x, y, weight)
        if rows.y is None or rows.x.ndim != 2:
            raise ValueError(f"{type(self).__name__} takes x of shape (rows, features), and y.")
        self._check_shapes(rows.x.shape[1], rows.y.shape[1:])
        return rows

    def _check_shapes(self, features: int, outputs: tuple[int, ...]) -> None:
        if self.task == "classification" and outputs == (1,):
            raise ValueError("y is a single column. Give two classes as shape (rows,): y.ravel().")
        if self._l1 is not None and not isinstance(self.solver, AutoSolver):
            raise ValueError(
                "Gradient descent never reaches the exact zeros that l1 is for. "
                "Use the default solver, or leave l1 as None."
            )
        each_target = [(*outputs, 1)] * (self.task == "regression" and bool(outputs))
        for name, value in self._children().items():
            allowed = [(), (features,), *each_target] if name in ("l1", "l2") else [()]
            if (shape := np.shape(value) if name != "solver" else ()) not in allowed:
                raise ValueError(
                    f"{name} has shape {shape}. Give one number"
                    + f", or one for each of the {features} features" * (len(allowed) > 1)
                    + f". To try several, give the grid {{{name!r}: values}}."
                )

    def _unpack(self, theta: Theta, rows: Rows) -> LinearParams:
        theta = theta.reshape(*rows.y.shape[1:], -1)
        return LinearParams(theta[..., :-1], theta[..., -1] * self.intercept)

    def _cost(self, theta: Theta, rows: Rows) -> Float[Array, ""]:
        return self.objective(self._unpack(theta, rows), rows.x, rows.y, weight=rows.weight)


class Elastic(Linear):
    """Adds l1/m · Σ |coef| to the objective, which sets coefficients to exactly zero.

    `l1=None` is part of the model's structure, so the smooth solvers never see the other code.
    """

    l1: float | Array | None = continuous(None, at_least=0, simpler="higher")


def _zeros(rows: Rows) -> Theta:
    return jnp.zeros((rows.y.size // len(rows.y), rows.x.shape[1] + 1), rows.x.dtype)


def _stationarity(theta: Theta, inputs: tuple[Linear, Rows]) -> Theta:
    model, rows = inputs
    if (support := implicit.support(model._problem(rows), theta)) is None:
        return jax.grad(model._cost)(theta, rows)
    return support * jax.grad(model._cost)(support * theta, rows)


def _preconditioner(theta: Theta, inputs: tuple[Linear, Rows]) -> Callable[[Theta], Theta]:
    return implicit.rough_inverse_hessian(inputs[0]._problem(inputs[1]), theta)


@jax.custom_jvp
def _without_derivative(theta: Theta, inputs: tuple[Linear, Rows]) -> Theta:
    return theta


@_without_derivative.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise ValueError(
        f"{type(primals[1][0]).__name__}'s fit cannot be differentiated, because its optimum sits "
        "on the loss's kinks. Choose its settings with jb.sweep, or use a smooth loss."
    )

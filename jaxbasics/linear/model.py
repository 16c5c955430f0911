"""What the linear models share: their parameters, their objective and its derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, Status, Traits, checked_rows, is_overridden
from jaxbasics.core.settings import continuous, static
from jaxbasics.linear.intercepts import with_classes_centred
from jaxbasics.linear.loss import Loss, as_cells
from jaxbasics.linear.params import LinearParams, Table, apply
from jaxbasics.linear.plan import Facts, Method, Plan, plan
from jaxbasics.linear.ridge import ridge
from jaxbasics.linear.tiles import Theta
from jaxbasics.linear.traced import Problem, objective_of, optimum
from jaxbasics.numerics.arrays import Rows, cast, centre, is_sparse, matmul
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.descent import GradientDescent
from jaxbasics.solvers.implicit import at_optimum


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
        return apply(params, x)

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
        if isinstance(self.solver, AutoSolver) and self._plan(rows).exact is Method.LEAST_SQUARES:
            own_weight = None if weight is None else rows.weight  # None makes a smaller program
            coef, intercept, info = ridge(rows.x, rows.y, own_weight, self.l2, self.intercept)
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

        # The solver's steps are never differentiated. `_differentiable` supplies the derivative.
        fixed_model, fixed_rows = jax.lax.stop_gradient((self, rows))
        problem = fixed_model._problem(fixed_rows)
        theta, info = optimum(problem, self._plan(rows), self.solver.max_steps)
        theta = self._differentiable(self._centred(theta, problem), info, rows)

        theta = theta.at[:, -1].add(-matmul(theta[:, :-1], mean))
        return self._unpack(self._centred(theta, problem), rows), info

    def _centred(self, theta: Theta, problem: Problem) -> Theta:
        """A softmax has many optima. Both the value and its derivative must keep to one."""
        if self._is_plain and self._loss.ignores_shift(len(theta)):
            return with_classes_centred(jnp, theta, problem.l1)
        return theta

    def _differentiable(self, theta: Theta, info: Info, rows: Rows) -> Theta:
        """The same theta, with its derivative by the implicit function theorem."""
        if self._loss.form == "kinked":
            return _without_derivative(theta, (self, rows))
        converged = info.status == Status.CONVERGED.value
        moving = at_optimum(_stationarity, _preconditioner, theta, (self, rows), converged)
        return jnp.where(self._support(theta, rows), moving, theta)

    def _support(self, theta: Theta, rows: Rows) -> Bool[Array, "outputs width"]:
        objective = objective_of(self._problem(rows), self._plan(rows))
        return objective.support(theta.reshape(1, -1)).reshape(theta.shape)

    def _plan(self, rows: Rows) -> Plan:
        facts = Facts(
            loss=self._loss,
            rows=rows.x.shape[0],
            features=rows.x.shape[1],
            outputs=rows.y.size // len(rows.y),
            is_sparse=is_sparse(rows.x),
            has_l1=self._l1 is not None,
            l2_is_one_number=not np.ndim(self.l2),
            is_plain=self._is_plain and self._loss.form != "whole",
        )
        return plan(facts)

    def _problem(self, rows: Rows) -> Problem:
        zeros = _zeros(rows)
        problem = Problem(
            loss=self._loss,
            x=rows.x,
            y=as_cells(rows.y),
            weight=rows.weight,
            l2=zeros.at[:, :-1].set(self.l2),
            l1=None if self._l1 is None else zeros.at[:, :-1].set(self._l1),
            has_intercept=self.intercept,
        )
        if self._is_plain and self._loss.form != "whole":
            return problem
        smooth = self if self._l1 is None else self.replace(l1=None)

        def own_cost(theta: Theta) -> Float[Array, ""]:
            """`Objective` adds the usual L2 penalty, so that is taken out here."""
            whole = smooth._cost(theta, rows) * rows.weight.sum()
            return whole - (problem.l2 * theta**2).sum() / 2

        return problem._replace(own_cost=own_cost, own_logits=self._logits(rows))

    def _logits(self, rows: Rows) -> Callable[[Theta], Array]:
        return lambda theta: as_cells(self.apply(self._unpack(theta, rows), rows.x))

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
        return LinearParams(theta[..., :-1], theta[..., -1] * float(self.intercept))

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
    """The gradient in the entries that can move. It is zero at the optimum, whatever the inputs."""
    model, rows = inputs
    support = model._support(theta, rows)
    held_fixed = jnp.where(support, theta, jax.lax.stop_gradient(theta))
    return jnp.where(support, jax.grad(model._cost)(held_fixed, rows), 0)


def _preconditioner(theta: Theta, inputs: tuple[Linear, Rows]) -> Callable[[Theta], Theta]:
    model, rows = inputs
    objective = objective_of(model._problem(rows), model._plan(rows))
    inverse = objective.inverse_hessian(theta.reshape(1, -1), rough=True)
    return lambda gradient: inverse(gradient.reshape(1, -1)).reshape(theta.shape)


@jax.custom_jvp
def _without_derivative(theta: Theta, inputs: tuple[Linear, Rows]) -> Theta:
    return theta


@_without_derivative.defjvp
def _(primals: Any, tangents: Any) -> Any:
    raise ValueError(
        f"{type(primals[1][0]).__name__}'s fit cannot be differentiated, because its optimum sits "
        "on the loss's kinks. Choose its settings with jb.sweep, or use a smooth loss."
    )

"""What the linear models share: their settings, their objective and their pure `solve`."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, Status, Traits, checked_rows, is_overridden
from jaxbasics.core.settings import continuous, static
from jaxbasics.linear.derivatives import differentiable
from jaxbasics.linear.intercepts import with_classes_centred
from jaxbasics.linear.loss import Loss, as_cells
from jaxbasics.linear.params import LinearParams, Table, apply
from jaxbasics.linear.penalty import PenaltyOrBounds
from jaxbasics.linear.plan import Facts, Method, Plan, plan
from jaxbasics.linear.ridge import ridge
from jaxbasics.linear.shadowing import give_way, is_inherited
from jaxbasics.linear.tiles import Theta
from jaxbasics.linear.traced import Problem, optimum
from jaxbasics.numerics.arrays import (
    Rows,
    cast,
    centre,
    is_sparse,
    less_offset,
    matmul,
    with_offset,
)
from jaxbasics.penalties import GroupLasso, Penalty
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.descent import GradientDescent

ByFeature = Any  # one number, one for each feature, or under a verb a dict by a frame's column
BOUNDS = ("lower", "upper")


class Linear(Estimator):
    """x · coefᵀ + intercept, minimising, with m the total weight of the rows,

        (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²

    A subclass supplies the loss. `solve` and `objective` take an `offset`, one for each row or
    shaped as y, which the loss sees added to what `apply` gives.
    """

    _by_column = {"l1": 1.0, "l2": 1.0, "lower": -np.inf, "upper": np.inf}

    l2: ByFeature = continuous(0.0, at_least=0, simpler="higher")
    l2_scale: float | Array | None = continuous(None, at_least=0, simpler="higher")  # times l2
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
        return _scaled(getattr(self, "l1", None), getattr(self, "l1_scale", None))

    @property
    def _l2(self) -> Any:
        return _scaled(self.l2, self.l2_scale)

    @property
    def _penalty_or_bounds(self) -> PenaltyOrBounds | None:
        return None

    @property
    def _is_penalised(self) -> bool:
        """Whether anything but the loss has a say in the optimum."""
        return bool(np.any(self.l2) or np.any(self._l1)) or self._penalty_or_bounds is not None

    @property
    def _couples_outputs(self) -> bool:
        """Whether the loss or the penalty makes one output's coefficients depend on the others'."""
        has_penalty = (
            self._penalty_or_bounds is not None and self._penalty_or_bounds.penalty is not None
        )
        return self._loss.couples_outputs or has_penalty

    @property
    def _solver_l1(self) -> Any:
        """None picks the smooth solvers. Bounds need the others, so they come with an l1 of 0."""
        return 0.0 if self._l1 is None and self._penalty_or_bounds is not None else self._l1

    @property
    def _smooth_part(self) -> "Linear":
        """The model whose objective is the loss and L2 alone."""
        return self if self._l1 is None else self.replace(l1=None)

    def apply(self, params: LinearParams, x: Table) -> Float[Array, "rows *outputs"]:
        """x · coefᵀ + intercept, for each row: the prediction, its logarithm, or the logits."""
        return apply(params, x)

    def objective(
        self,
        params: LinearParams,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        offset: Float[Array, "rows ..."] | None = None,
    ) -> Float[Array, ""]:
        """The number that `solve` minimises: the mean weighted loss, plus the penalties over m."""
        x, y, weight, offset = self._rows(x, y, weight, offset)
        coef = jnp.asarray(params.coef)
        logits = with_offset(self.apply(params, x), offset)
        total = self._loss.total(as_cells(logits), as_cells(y), weight)
        total += (jnp.broadcast_to(cast(self._l2, coef.dtype), coef.shape) * coef**2).sum() / 2
        if self._penalty_or_bounds is not None and self._penalty_or_bounds.penalty is not None:
            total += self._penalty_or_bounds.value(coef, cast(self._l1, coef.dtype))
        elif self._l1 is not None:
            size = jnp.sign(coef) * coef  # unlike `abs`, this has a gradient of zero at zero
            total += (jnp.broadcast_to(cast(self._l1, coef.dtype), coef.shape) * size).sum()
        return total / weight.sum()

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        offset: Float[Array, "rows ..."] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[LinearParams, Info]:
        """Fit the model as a pure function, to which `jit`, `vmap` and `grad` apply.

        Args:
            x: The features, as an array or a JAX sparse matrix. The fit has their dtype.
            y: The targets. For two classes they are 0 or 1, and for more they are one-hot.
            weight: Each row's weight. A row of zero weight has no effect.
            offset: What is added to each row's logits before the loss sees them.
            key: It is not used, since nothing here is random.

        Returns:
            The params, `coef` and `intercept`, and an `Info` whose `status` says how the fit ended.
        """
        rows = self._rows(x, y, weight, offset)
        if isinstance(self.solver, AutoSolver) and self._plan(rows).exact is Method.LEAST_SQUARES:
            own_weight = None if weight is None else rows.weight  # None makes a smaller program
            targets = less_offset(rows.y, rows.offset)
            coef, intercept, info = ridge(rows.x, targets, own_weight, self._l2, self.intercept)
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

        # The solver's steps are never differentiated. `differentiable` supplies the derivative.
        fixed_model, fixed_rows = jax.lax.stop_gradient((self, rows))
        problem = fixed_model._problem(fixed_rows)
        theta, info = optimum(problem, self._plan(rows), self.solver.max_steps)
        converged = info.status == Status.CONVERGED.value
        theta = differentiable(self._centred(theta, problem), (self, rows), converged)

        theta = theta.at[:, -1].add(-matmul(theta[:, :-1], mean))
        return self._unpack(self._centred(theta, problem), rows), info

    def _centred(self, theta: Theta, problem: Problem) -> Theta:
        """A softmax has many optima. Both the value and its derivative must keep to one."""
        if self._is_plain and self._loss.ignores_shift(len(theta)):
            sees_shift = problem.l1
            if problem.penalty_or_bounds is not None:
                sees_shift = problem.penalty_or_bounds.sees_shift(jnp, problem.l1)
            return with_classes_centred(jnp, theta, sees_shift)
        return theta

    def _plan(self, rows: Rows) -> Plan:
        facts = Facts(
            loss=self._loss,
            rows=rows.x.shape[0],
            features=rows.x.shape[1],
            outputs=rows.y.size // len(rows.y),
            is_sparse=is_sparse(rows.x),
            has_l1=self._solver_l1 is not None,
            penalty_or_bounds=self._penalty_or_bounds,
            l2_is_one_number=not np.ndim(self.l2),
            is_plain=self._is_plain and self._loss.form != "whole",
        )
        return plan(facts)

    def _problem(self, rows: Rows) -> Problem:
        """The fit as `traced.optimum` takes it."""
        zeros = _zeros(rows)
        problem = Problem(
            loss=self._loss,
            x=rows.x,
            y=as_cells(rows.y),
            offset=None if rows.offset is None else as_cells(rows.offset),
            weight=rows.weight,
            l2=zeros.at[:, :-1].set(self._l2),
            l1=None if self._solver_l1 is None else zeros.at[:, :-1].set(self._solver_l1),
            penalty_or_bounds=self._penalty_or_bounds,
            has_intercept=self.intercept,
        )
        if self._is_plain and self._loss.form != "whole":
            return problem
        smooth = self._smooth_part

        def own_cost(theta: Theta) -> Float[Array, ""]:
            """`Objective` adds the usual L2 penalty, so that is taken out here."""
            whole = smooth._cost(theta, rows) * rows.weight.sum()
            return whole - (problem.l2 * theta**2).sum() / 2

        return problem._replace(own_cost=own_cost, own_logits=self._logits(rows))

    def _logits(self, rows: Rows) -> Callable[[Theta], Array]:
        def logits(theta: Theta) -> Array:
            return as_cells(with_offset(self.apply(self._unpack(theta, rows), rows.x), rows.offset))

        return logits

    @property
    def _is_plain(self) -> bool:
        """Whether the objective is the loss and the penalty, and no subclass has changed it."""
        return not is_overridden(self, "_solve", ("apply", "objective"))

    @property
    def _traits(self) -> Traits:
        finds_optimum = isinstance(self.solver, AutoSolver)
        return super()._traits._replace(
            ignores_origin=self.intercept and finds_optimum and self._is_plain,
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

    def _rows(
        self, x: Table, y: Array | None, weight: Array | None, offset: Array | None = None
    ) -> Rows:
        rows = checked_rows(self, x, y, weight, offset)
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
        has_several_targets = self.task != "classification" and bool(outputs)
        for name, value in self._children().items():
            if name in self._by_column and isinstance(value, Mapping):
                raise ValueError(
                    f"{name} names columns, which only the verbs, such as jb.fit, know. Here give "
                    "one value for each feature, as the model of a fit has them: fitted.model."
                )
            allowed: list[tuple[int, ...]] = [()]
            if name in self._by_column:
                allowed.append((features,))
            if name in ("l1", "l2") and has_several_targets:
                allowed.append((*outputs, 1))
            if name != "solver" and np.shape(value) not in allowed:
                or_each = f", or one for each of the {features} features" if allowed[1:] else ""
                raise ValueError(
                    f"{name} has shape {np.shape(value)}. Give one number{or_each}. "
                    f"To try several, give the grid {{{name!r}: values}}."
                )

    def _unpack(self, theta: Theta, rows: Rows) -> LinearParams:
        theta = theta.reshape(*rows.y.shape[1:], -1)
        return LinearParams(theta[..., :-1], theta[..., -1] * float(self.intercept))

    def _cost(self, theta: Theta, rows: Rows) -> Float[Array, ""]:
        return self.objective(self._unpack(theta, rows), rows.x, rows.y, **rows.keywords)


class Elastic(Linear):
    """Adds l1/m · Σ |coef| to the objective, which sets coefficients to exactly zero.

    A `penalty` from `jb.penalties` replaces that sum. `lower` and `upper` bound the coefficients.
    None for these is part of the model's structure, so the smooth solvers never see the other code.
    """

    l1: ByFeature | None = continuous(None, at_least=0, simpler="higher")
    l1_scale: float | Array | None = continuous(None, at_least=0, simpler="higher")  # times l1
    penalty: Penalty | GroupLasso | None = static(None)
    lower: ByFeature | None = continuous(None)
    upper: ByFeature | None = continuous(None)

    def __init_subclass__(cls) -> None:
        """A subclass's own `penalty`, `lower` or `upper` keeps the meaning that it has there."""
        for name in ("penalty", *BOUNDS):
            give_way(Elastic, cls, name)
        super().__init_subclass__()
        own = [name for name in BOUNDS if not is_inherited(Elastic, cls, name)]
        if own:
            cls._by_column = {key: fill for key, fill in cls._by_column.items() if key not in own}

    def __post_init__(self) -> None:
        if is_inherited(Elastic, self, "penalty") and self.penalty is not self._chosen_penalty:
            raise ValueError(
                f"penalty is {self.penalty!r}. Give jb.penalties.group_lasso(...) or "
                "jb.penalties.Penalty(value, prox). For the lasso or ridge, set l1 or l2."
            )
        if self._chosen_penalty is not None and self.l1 is None:
            vars(self)["l1"] = 1.0
        super().__post_init__()

    @property
    def _chosen_penalty(self) -> Penalty | GroupLasso | None:
        penalty = self._children().get("penalty")
        return penalty if isinstance(penalty, Penalty | GroupLasso) else None

    def _is_bound(self, name: str) -> bool:
        return name in BOUNDS and is_inherited(Elastic, self, name)

    @property
    def _penalty_or_bounds(self) -> PenaltyOrBounds | None:
        lower = self.lower if self._is_bound("lower") else None
        upper = self.upper if self._is_bound("upper") else None
        if self._chosen_penalty is None and lower is None and upper is None:
            return None
        return PenaltyOrBounds(self._chosen_penalty, lower, upper)

    @property
    def _smooth_part(self) -> Linear:
        if self._l1 is None:
            return self
        no_penalty = {} if self._chosen_penalty is None else {"penalty": None}
        return self.replace(**no_penalty, l1=None, l1_scale=None)

    def _batches(self, path: str) -> bool:
        return not self._is_bound(path) and super()._batches(path)

    def _advice(self, status: Status) -> str:
        if status == Status.STEP_LIMIT and isinstance(self._chosen_penalty, Penalty):
            return "Scale the features, and check that the penalty's prox belongs to its value."
        return super()._advice(status)

    def _check_shapes(self, features: int, outputs: tuple[int, ...]) -> None:
        super()._check_shapes(features, outputs)
        if self.l1 is None and self.l1_scale is not None:
            raise ValueError("l1_scale multiplies l1, which is None. Set l1 too.")
        if self._penalty_or_bounds is None:
            return
        if not isinstance(self.solver, AutoSolver):
            raise ValueError(
                "Gradient descent takes no penalty, lower or upper. Use the default solver."
            )
        if self._loss.form == "kinked":
            raise ValueError(
                f"penalty, lower and upper need a smooth loss, which {type(self).__name__} lacks. "
                "For a robust fit, HuberRegression takes them."
            )
        self._penalty_or_bounds.check(features, self._l1)


def _scaled(strength: Any, scale: Any) -> Any:
    """strength × scale. A dict by column is left as it is, until a verb turns it into an array."""
    if scale is None or strength is None or isinstance(strength, Mapping):
        return strength
    return strength * scale


def _zeros(rows: Rows) -> Theta:
    return jnp.zeros((rows.y.size // len(rows.y), rows.x.shape[1] + 1), rows.x.dtype)

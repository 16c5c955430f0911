"""A linear model's optimum as one JAX program: the solvers under `lax.while_loop`, on one tile.

The verbs run the very same passes and solvers from a Python loop; see `jaxbasics.engine`.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Info, Status
from jaxbasics.linear import tiles
from jaxbasics.linear.intercepts import NullModel, null_model, target_sums
from jaxbasics.linear.kinked import huber_is_narrow, kinked_optimum
from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.linear.objective import Objective
from jaxbasics.linear.optimum import Optimum, smooth_optimum
from jaxbasics.linear.passes import Coefs, Measurement, Passes, Thetas
from jaxbasics.linear.penalty import PenaltyOrBounds
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.row_space import row_space
from jaxbasics.linear.stopping import full_precision, logit_scale
from jaxbasics.linear.tiles import Fit, Theta, Tile, Totals
from jaxbasics.numerics.arrays import is_sparse, less_offset
from jaxbasics.solvers.driver import TRACED, Mask, Scalars

DUALITY_GAP = {"float32": 1e-4, "float64": 1e-10}


class Problem(NamedTuple):
    """One fit's data and penalties. Each penalty has the shape of theta."""

    loss: Loss
    x: Any  # (rows, features), dense or BCOO
    y: Cells
    offset: Cells | None
    weight: Float[Array, " rows"]
    l2: Theta
    l1: Theta | None
    penalty_or_bounds: PenaltyOrBounds | None
    has_intercept: bool
    # If the objective is no plain sum over the rows: all of it but the penalties, and the logits.
    own_cost: Callable[[Theta], Float[Array, ""]] | None = None
    own_logits: Callable[[Theta], Cells] | None = None


def optimum(problem: Problem, plan: Plan, max_steps: int | None) -> tuple[Theta, Info]:
    """The fit's theta and status, by the plan's method. A fit that is not finite gives NaN."""
    with jax.default_matmul_precision("highest"):
        if not plan.row_space:
            found = _optimum(problem, plan, max_steps)
            theta = found.theta.reshape(problem.l2.shape)
        else:
            counted = jnp.where(problem.weight[:, None] > 0, problem.x, 0)
            basis = row_space(TRACED, counted)
            # All features have the same penalty, so any of its columns will do, and the last.
            rotated = problem._replace(x=counted @ basis, l2=problem.l2[:, -len(counted) - 1 :])
            found = _optimum(rotated, plan, max_steps)
            theta = found.theta.reshape(rotated.l2.shape)
            theta = jnp.concatenate([theta[:, :-1] @ basis.T, theta[:, -1:]], axis=1)

    # A solver refuses every step that is not finite, so it may still stand at its harmless start.
    cells = problem.x.data if is_sparse(problem.x) else problem.x
    targets = less_offset(problem.y, problem.offset)
    is_finite = jnp.isfinite(cells).all() & jnp.isfinite(targets).all() & jnp.isfinite(theta).all()
    status = jnp.where(is_finite, found.status.max(), Status.NOT_FINITE.value)
    theta = jnp.where(status == Status.NOT_FINITE.value, jnp.nan, theta)
    return theta, Info(status.astype(jnp.int32), found.steps.max())


def objective_of(problem: Problem, plan: Plan) -> Objective:
    """The problem as Newton's method takes it, which is a batch of one fit."""
    is_plain = problem.own_cost is None
    first = jnp.zeros(1, jnp.int32)
    passes = _passes(problem, problem.y[None])
    if problem.own_cost is not None and problem.own_logits is not None:
        passes = _OwnCost(passes.loss, passes.tile, problem.own_cost, problem.own_logits)
    return Objective(
        driver=TRACED,
        passes=passes,
        fits=Fit(first, first),
        l2=problem.l2.reshape(1, -1),
        l1=None if problem.l1 is None else problem.l1.reshape(1, -1),
        present=_null_model(problem, problem.y[None]).present,
        has_intercept=problem.has_intercept,
        ignores_shift=is_plain and problem.loss.ignores_shift(len(problem.y)),
        plan=plan,
        tolerance=full_precision(float(jnp.finfo(problem.y.dtype).eps)),
        penalty_or_bounds=problem.penalty_or_bounds,
    )


def _optimum(problem: Problem, plan: Plan, max_steps: int | None) -> Optimum:
    if plan.exact in (Method.INTERIOR_POINT, Method.MULTIPLIERS):
        return _kinked(problem, plan.exact, max_steps)

    intercept = _null_model(problem, problem.y[None]).intercept[0]
    start = jnp.zeros_like(problem.l2).at[:, -1].set(intercept).reshape(1, -1)
    if plan.huber_start:
        targets = less_offset(problem.y, problem.offset)
        narrow = huber_is_narrow(jnp, problem.loss.setting, targets, problem.weight).any()

        def by_interior_point() -> Array:
            return _kinked(problem, Method.INTERIOR_POINT, None).theta.reshape(1, -1)

        start = TRACED.when(narrow[None], by_interior_point, start)
    return smooth_optimum(objective_of(problem, plan), start, max_steps, problem.own_cost is None)


def _kinked(problem: Problem, method: Method, max_steps: int | None) -> Optimum:
    """Each output is a fit, with a target set of its own."""
    outputs, target_sets = len(problem.y), problem.y[:, None]
    return kinked_optimum(
        TRACED,
        _passes(problem, target_sets),
        Fit(jnp.zeros(outputs, jnp.int32), jnp.arange(outputs, dtype=jnp.int32)),
        problem.y,
        problem.offset,
        jnp.broadcast_to(problem.weight, problem.y.shape),
        (problem.l2, problem.l1),
        _null_model(problem, target_sets),
        has_intercept=problem.has_intercept,
        method=method,
        duality_gap=DUALITY_GAP[problem.y.dtype.name],
        max_steps=max_steps,
    )


def _null_model(problem: Problem, y: Float[Array, "fits outputs rows"]) -> NullModel:
    """A subclass may mean anything by its intercept, so it starts from zero."""
    is_known = problem.own_cost is None or problem.loss.form == "whole"
    with jax.default_matmul_precision("highest"):
        sums = target_sums(jnp, y, problem.weight, _offset_like(problem, y))
    return null_model(jnp, problem.loss, sums, problem.has_intercept and is_known)


def _offset_like(problem: Problem, y: Float[Array, "target_sets outputs rows"]) -> Array | None:
    return None if problem.offset is None else problem.offset.reshape(y.shape)


def _passes(problem: Problem, y: Float[Array, "target_sets outputs rows"]) -> "_OneTile":
    """All the rows as one tile, with a last column for the intercept: ones, or else zeros."""
    x = problem.x
    last_column = jnp.full((len(problem.weight), 1), problem.has_intercept, y.dtype)
    if is_sparse(x):
        from jax.experimental import sparse  # slow to import, but the user has done so already

        last = sparse.BCOO.fromdense(last_column, nse=len(last_column), index_dtype=x.indices.dtype)
        x = sparse.bcoo_concatenate([x, last], dimension=1)
    else:
        x = jnp.concatenate([x, last_column], axis=1)
    return _OneTile(problem.loss, Tile(x, y, problem.weight[None], offset=_offset_like(problem, y)))


@dataclasses.dataclass
class _OneTile(Passes):
    loss: Loss
    tile: Tile

    def __post_init__(self) -> None:
        self.xp, self.width = jnp, self.tile.x.shape[1]

    def run(
        self,
        function: Callable[..., Totals],
        fits: Fit,
        *arguments: Any,
        wanted: Mask | None = None,
        per_row: Any = None,
        **static: Any,
    ) -> Totals:
        of_fit = functools.partial(function, self.loss, self.tile, **static)
        if per_row is not None:
            arguments = (*arguments, per_row)
        return jax.vmap(of_fit)(fits, *arguments)

    def column_squares(self, fits: Fit) -> Coefs:
        return self.gram_diagonal(fits, self.tile.train[fits.fold])


@dataclasses.dataclass
class _OwnCost(_OneTile):
    """For the dice loss, or a subclass's objective: derivatives of the whole by `jax.grad`.

    There is one fit. Its rows still supply the damping, the preconditioner and the stopping rule.
    """

    cost: Callable[[Theta], Float[Array, ""]]
    logits: Callable[[Theta], Cells]

    def evaluate(self, fits: Fit, theta: Thetas, step: Thetas, wanted: Mask) -> Measurement:
        value, gradient = jax.vmap(jax.value_and_grad(self.cost))(theta)
        counted, weight = self.tile.train > 0, self.tile.train
        logits, move = jax.jvp(self.logits, (theta[0],), (step[0],))
        movement = jnp.where(counted, abs(move), 0).max()[None]
        unit = jnp.ones_like(movement)
        if self.loss.link != "logit":
            slope = self.loss.slope(logits, self.tile.y[0])
            slope_size = jnp.where(counted, weight * abs(slope), 0).sum()
            unit = logit_scale(jnp, self.loss, slope_size[None], self._stiffness(theta).sum()[None])
        return Measurement(value, gradient, movement, unit, None)

    def hvp(self, fits: Fit, theta: Thetas, step: Thetas, damping: Scalars, wanted: Mask) -> Thetas:
        product = jax.jvp(jax.grad(self.cost), (theta[0],), (step[0],))[1]
        _, move = jax.linearize(self.logits, theta[0])
        (resistance,) = jax.linear_transpose(move, theta[0])(self._stiffness(theta) * move(step[0]))
        return (product + damping[0] * resistance)[None]

    def hessian(self, fits: Fit, coef: Any, entries: Any, damping: Scalars, wanted: Mask) -> Any:
        shape = (1, -1, self.width)

        def column(unit: Array) -> Array:
            return self.hvp(fits, coef.reshape(shape), unit.reshape(shape), damping, wanted).ravel()

        units = jnp.eye(coef.size, dtype=coef.dtype)
        return jax.lax.map(column, units, batch_size=min(len(units), 64))[None]

    def rough_hessian(
        self, fits: Fit, theta: Thetas, damping: Scalars, blocks: int, wanted: Mask
    ) -> Any:
        return tiles.rmatvec(self.tile.x**2, self._stiffness(theta))[None]

    def _stiffness(self, theta: Thetas) -> Cells:
        each = self.loss.stiffness(self.logits(theta[0]), self.tile.y[0])
        return jnp.where(self.tile.train > 0, self.tile.train * each, 0)

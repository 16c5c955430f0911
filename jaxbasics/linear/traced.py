"""A linear model's optimum as one JAX program: the solvers, with all of x as their only tile."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Info, Status
from jaxbasics.linear.loss import ABSENT, Cells, Loss
from jaxbasics.linear.separation import separates, worst_and_best_margin
from jaxbasics.numerics.arrays import centre, is_sparse, matmul, weighted_mean
from jaxbasics.solvers.active_set import DENSE, Quadratic
from jaxbasics.solvers.driver import TRACED, Vector
from jaxbasics.solvers.interior_point import Kinked, minimise_kinked
from jaxbasics.solvers.least_squares import least_squares, rank_noise
from jaxbasics.solvers.multipliers import minimise_by_multipliers
from jaxbasics.solvers.newton import newton, padded_diagonal

Theta = Float[Array, "outputs terms"]  # the solvers' view: one matrix, the intercept last

GAP_TOLERANCE = {"float32": 1e-4, "float64": 1e-10}
MOST_CELLS = 2**27  # of the logits' Jacobian, from which a coupled Hessian is made


class Problem(NamedTuple):
    """Minimise `smooth(theta)` + Σ l1 · |theta|. It is a `Problem` for Newton's method."""

    smooth: Callable[[Theta], Float[Array, ""]]
    logits: Callable[[Theta], Cells]
    loss: Loss
    x: Any  # (rows, features), dense or BCOO
    y: Cells
    weight: Float[Array, " rows"]
    l2: Theta
    l1: Theta | None
    intercept: bool

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.y.dtype).eps)

    @property
    def is_small(self) -> bool:
        """Whether the Hessian can be held whole."""
        jacobian_fits = len(self.y) == 1 or self.y.size * self.l2.size <= MOST_CELLS
        return self.l2.size <= DENSE and jacobian_fits and not is_sparse(self.x)

    def objective(self, point: Vector) -> Float[Array, ""]:
        return self._smooth(point) + (0 if self.l1 is None else self.l1.ravel() @ abs(point))

    def expand(self, point: Vector, damping: Array) -> Quadratic:
        slope, bend = jax.linearize(jax.grad(self._smooth), point)
        logits, move = jax.linearize(self._logits, point)
        pull, stiffness = jax.linear_transpose(move, point), self._stiffness(logits)
        diagonal = (column_squares(self.x, stiffness, self.intercept) + self.l2).ravel()
        padding = padded_diagonal(TRACED, diagonal)

        def times(v: Vector) -> Vector:
            return bend(v) + damping * pull(stiffness * move(v))[0] + padding * v

        eye = jnp.eye(len(point), dtype=point.dtype) if self.is_small else None
        hessian = times if eye is None else jax.vmap(times)(eye)
        l1 = None if self.l1 is None else self.l1.ravel()
        return Quadratic(point, slope, hessian, diagonal + padding, l1)

    def movement(self, point: Vector, trial: Vector) -> Float[Array, ""]:
        logits = self._logits(point)
        move = jnp.where(self.weight[None] > 0, self._logits(trial) - logits, 0)
        if self.loss.ignores_shift(len(move)):
            move = move - move.mean(0, keepdims=True)
        if self.loss.link != "identity":
            return abs(move).max()
        pull = (abs(self.loss.slope(logits, self.y)) @ self.weight).sum()
        return abs(move).max() * self._stiffness(logits).sum() / pull

    def _smooth(self, point: Vector) -> Float[Array, ""]:
        return self.smooth(point.reshape(self.l2.shape))

    def _logits(self, point: Vector) -> Cells:
        return self.logits(point.reshape(self.l2.shape))

    def _stiffness(self, logits: Cells) -> Cells:
        weight = self.weight[None]
        return jnp.where(weight > 0, weight * self.loss.stiffness(logits, self.y), 0)


def optimum(problem: Problem, max_steps: int | None, plain: bool) -> tuple[Theta, Info]:
    """Choose the solver. Unless the problem is `plain`, only its two functions can be trusted."""
    form = problem.loss.form if plain else "smooth"
    with jax.default_matmul_precision("highest"):
        if form == "kinked":
            return _kinked(problem, max_steps)
        if form == "quadratic" and problem.l1 is None and not is_sparse(problem.x):
            return _least_squares(problem), Info()
        start = jnp.zeros_like(problem.l2)
        if problem.intercept and plain:
            mean = weighted_mean(problem.y.T, problem.weight)
            start = start.at[:, -1].set(problem.loss.start(jnp, mean))
        end = newton(TRACED, problem, start.ravel(), max_steps)
        status = jnp.where(end.converged, Status.CONVERGED.value, Status.STEP_LIMIT.value)
        if plain and problem.loss.is_likelihood and problem.loss.link != "identity":
            status = jnp.where(_is_degenerate(problem, end.point), Status.DEGENERATE.value, status)
        finite = jnp.isfinite(problem.objective(end.point))
        status = jnp.where(finite, status, Status.NOT_FINITE.value)
        theta = end.point.reshape(start.shape)
        return with_classes_pinned(problem, theta) if plain else theta, Info(status, end.steps)


def with_classes_pinned(problem: Problem, theta: Theta) -> Theta:
    """The softmax's coefficients sum to zero, and a class without rows gets a fixed logit."""
    y, weight = problem.y, problem.weight
    if not (problem.loss.ignores_shift(2) and problem.intercept):
        return theta
    never, present = jnp.zeros_like(theta).at[:, -1].set(ABSENT), (matmul(y, weight) > 0)[:, None]
    if len(y) == 1:
        both = present & (matmul(1 - y, weight) > 0)[:, None]
        return jnp.where(both, theta, jnp.where(present, -never, never))
    shift = theta.mean(0, keepdims=True, where=present)
    shift = shift if problem.l1 is None else shift * (problem.l1 == 0)  # l1 does see a shift
    return jnp.where(present, theta - shift, never)


def column_squares(x: Any, values: Cells, intercept: bool) -> Theta:
    """The diagonal of xᵀ · diag(values) · x, for each output."""
    return jnp.c_[values @ x**2, intercept * values.sum(1)]


def _least_squares(problem: Problem) -> Theta:
    """x is centred already, if there is an intercept."""
    x, y, root = problem.x, problem.y.T, jnp.sqrt(problem.weight)[:, None]
    y, mean = centre(y, problem.weight) if problem.intercept else (y, jnp.zeros_like(y[0]))
    noise = rank_noise(problem.eps, *x.shape)

    def solve(l2: Float[Array, " features"], y: Float[Array, " rows"]) -> Array:
        def triangle(coef: Array) -> Array:
            return jnp.linalg.qr(root * jnp.c_[x, y[:, None] - x @ coef], mode="r")

        return least_squares(TRACED, triangle, l2, jnp.zeros_like(l2)[:, None], noise)[:, 0]

    return jnp.c_[jax.lax.map(lambda each: solve(*each), (problem.l2[:, :-1], y.T)), mean]


def _kinked(problem: Problem, max_steps: int | None) -> tuple[Theta, Info]:
    x, weight, ones = problem.x, problem.weight, float(problem.intercept)

    def gram(values: Array) -> Array:
        design = jnp.pad(x, ((0, 0), (0, 1)), constant_values=ones)
        return (design.T * values[None]) @ design

    def solve(each: tuple[Array, Array, Array | None]) -> tuple[Array, Array, Array]:
        y, l2, l1 = each
        kinked = Kinked(
            lambda theta: x @ theta[:-1] + ones * theta[-1],
            lambda values: jnp.append(values @ x, ones * values.sum()),
            gram,
            lambda values: column_squares(x, values[None], problem.intercept)[0],
            *problem.loss.kink(y),
            weight,
            l2,
        )
        tolerance = GAP_TOLERANCE[y.dtype.name]
        minimise = minimise_by_multipliers if is_sparse(x) else minimise_kinked
        theta, steps, converged = minimise(TRACED, kinked, l1, tolerance, max_steps)
        if problem.loss.link != "logit" or not problem.intercept:
            return theta, steps, converged
        # With rows on one side only, every intercept beyond the margin is as good.
        none, every = weight @ y == 0, weight @ (1 - y) == 0
        constant = jnp.zeros_like(theta).at[-1].set(ABSENT * (2 * none - 1).astype(y.dtype))
        return jnp.where(none | every, constant, theta), steps, converged | none | every

    theta, steps, converged = jax.lax.map(solve, (problem.y, problem.l2, problem.l1))
    status = jnp.where(converged.all(), Status.CONVERGED.value, Status.STEP_LIMIT.value)
    return theta, Info(status, steps.max())


def _is_degenerate(problem: Problem, point: Vector) -> Array:
    free = (problem.l2 == 0) & (True if problem.l1 is None else problem.l1 == 0)
    mass = problem.y @ problem.weight
    all_present = (mass > 0).all() & (
        (problem.loss.link == "log") | (mass < problem.weight.sum()).all()
    )

    def margins(direction: Vector) -> Float[Array, " margins"]:
        move = problem._logits(direction)
        return worst_and_best_margin(jnp, problem.loss, move, problem.y, problem.weight)

    def check(_: tuple[Array, Array]) -> tuple[Array, Array]:
        hessian = jax.hessian(problem._smooth)(point) if problem.is_small else None
        weights = jnp.broadcast_to(problem.weight, problem.y.shape)
        sizes = column_squares(problem.x, weights, problem.intercept).ravel()
        return jnp.bool_(False), separates(jnp, point, free.ravel(), hessian, sizes, margins)

    # A loop that runs at most once is a branch that stays one under `vmap`.
    wanted = free[:, :-1].any() & all_present
    separable = jax.lax.while_loop(lambda state: state[0], check, (wanted, jnp.bool_(False)))[1]
    return separable | ((problem.loss.link == "log") & problem.intercept & ~all_present)

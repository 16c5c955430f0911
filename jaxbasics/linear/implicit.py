"""What the implicit function theorem needs from a linear model's optimum."""

from collections.abc import Callable

import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool

from jaxbasics.linear.traced import Problem, Theta, column_squares, with_classes_pinned
from jaxbasics.numerics.arrays import is_sparse, matmul
from jaxbasics.solvers.implicit import shortest


def support(problem: Problem, theta: Theta) -> Bool[Array, "outputs terms"] | None:
    """The entries that move when the inputs change a little. None means all of them."""
    return None if problem.l1 is None else (theta != 0) | (problem.l1 == 0)


def rough_inverse_hessian(problem: Problem, theta: Theta) -> Callable[[Theta], Theta]:
    """A preconditioner. It only steers the linear solve, and changes no answer."""
    weight, kept = problem.weight[None], support(problem, theta)
    curvature = problem.loss.curvature(problem.logits(theta), problem.y)
    curvature = jnp.where(weight > 0, weight * abs(curvature), 0)
    if is_sparse(problem.x):
        diagonal = column_squares(problem.x, curvature, problem.intercept) + problem.l2
        return lambda gradient: gradient / jnp.where(diagonal > 0, diagonal, 1)
    design = jnp.pad(problem.x, ((0, 0), (0, 1)), constant_values=float(problem.intercept))
    hessian = matmul(design.T * curvature.mean(0)[None], design) + jnp.diag(problem.l2.mean(0))
    # A little extra on the diagonal lets dependent and constant columns factorise.
    hessian += jnp.diag(problem.eps**0.5 * jnp.diag(hessian) + (jnp.diag(hessian) == 0))
    if kept is None:
        factor = jnp.linalg.cholesky(hessian)
        return lambda gradient: cho_solve((factor, True), gradient.T).T
    pairs = (kept[:, :, None] & kept[:, None]) | jnp.eye(len(hessian), dtype=bool)[None]
    factors = jnp.linalg.cholesky(pairs * hessian[None])
    return lambda gradient: cho_solve((factors, True), gradient[..., None])[..., 0]


def among_optima(problem: Problem, theta: Theta) -> Theta:
    """Where there are many optima, choose one, in a way that the derivative follows."""
    loss, weight = problem.loss, problem.weight
    if loss.form == "quadratic" and problem.l1 is None and not is_sparse(problem.x):
        counted = jnp.where(weight[:, None] > 0, problem.x, 0)
        free = (problem.l2[:, :-1] == 0).all(0)
        return theta.at[:, :-1].set(shortest(theta[:, :-1], counted, free))
    return with_classes_pinned(problem, theta)

"""Damped proximal Newton: any smooth cost, convex or not, plus an L1 penalty.

Each step minimises the cost's quadratic model with the penalty kept exact. A step counts only if
the true objective falls; otherwise the model is stiffened, as in Levenberg and Marquardt's method.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics.numerics.arrays import matmul
from jaxbasics.solvers.proximal import DENSE, Quadratic, Scalar, Vector, minimise_quadratic


class Descent(NamedTuple):
    point: Vector
    steps: Array
    converged: Array
    damping: Scalar


def proximal_newton(
    cost: Callable[[Vector], Scalar],
    l1: Vector,
    scale: Vector,
    start: Vector,
    tolerance: float,
    max_steps: int,
) -> Descent:
    """Stop after an undamped step that promised less than `tolerance`, relative to the objective.

    `scale` is positive, and roughly the diagonal of the cost's Hessian.
    """
    eps = jnp.finfo(start.dtype).eps
    least = jnp.asarray(16 * eps, start.dtype)

    def objective(point: Vector) -> Scalar:
        return cost(point) + (l1 * jnp.abs(point)).sum()

    # A perfect fit has an objective of zero, which nothing can be small beside.
    floor = eps**0.5 * jnp.abs(cost(jnp.zeros_like(start)))

    def step(state: Descent) -> Descent:
        point, damping = state.point, state.damping
        slope, hessian = jax.linearize(jax.grad(cost), point)
        model = Quadratic(point, slope, lambda v: hessian(v) + damping * scale * v, scale, l1)
        if len(point) <= DENSE:
            model = model._replace(times=partial(matmul, model.block(jnp.arange(len(point)))))

        value = objective(point)
        size = jnp.abs(value) + floor
        accuracy = jnp.maximum(1e-4 * model.residual(point, slope), eps**2 * size)
        trial, solved = minimise_quadratic(model, point, accuracy, rounds=10)
        promised, gained = -model.change(trial), value - objective(trial)

        # Near the end, rounding hides the gain. Any NaN fails both tests.
        settled = (jnp.abs(promised) <= tolerance * size) & (gained >= -(eps**0.5) * size)
        accepted = settled | ((promised > 0) & (gained >= 0.01 * promised - 100 * eps * size))
        eased = jnp.where(settled, least, jnp.maximum(damping / 4, least))
        stiffened = jnp.where(damping > least, 8 * damping, 1e-4)
        return Descent(
            jnp.where(accepted, trial, point),
            state.steps + 1,
            settled & solved & (damping <= least),
            jnp.where(accepted, eased, stiffened),
        )

    first = Descent(start, jnp.int32(0), jnp.bool_(False), least)
    return jax.lax.while_loop(lambda s: ~s.converged & (s.steps < max_steps), step, first)

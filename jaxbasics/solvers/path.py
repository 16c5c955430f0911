"""A linear model under a smooth loss, for many L2 penalties at once."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.arrays import matmul
from jaxbasics.solvers.quasi_newton import lbfgs

Logits = Float[Array, "outputs rows"]
Theta = Float[Array, "outputs columns"]


class Problem(NamedTuple):
    """Minimise Σ weight · loss(theta · designᵀ) + strength/2 · Σ penalty · theta²."""

    design: Float[Array, "rows columns"]
    weight: Float[Array, " rows"]
    penalty: Float[Array, " columns"]
    loss: Callable[[Logits], Float[Array, " rows"]]
    curvature: Callable[[Logits], Logits]  # roughly the loss's second derivative; never negative


class Solution(NamedTuple):
    theta: Float[Array, "strengths outputs columns"]
    steps: Int[Array, " strengths"]
    converged: Bool[Array, " strengths"]
    resolved: Bool[Array, " strengths"]  # false if some direction is too flat for the dtype


def solve_path(
    problem: Problem,
    strengths: Float[Array, " strengths"],
    start: Theta,
    tolerance: float,
    max_steps: int,
) -> Solution:
    """Stop once the cost is estimated to be within `tolerance`, relatively, of its minimum."""
    design, weight, penalty, loss, curvature = problem
    eps = jnp.finfo(design.dtype).eps

    def cost(strength: Array, theta: Theta) -> Array:
        fit = (weight * loss(matmul(theta, design.T))).sum()
        return fit + strength / 2 * (penalty[None] * theta**2).sum()

    def rebase(state: Solution) -> Solution:
        lane = jnp.where(state.converged, jnp.inf, strengths).argmin()
        theta, pivot = state.theta[lane], strengths[lane]
        rows = weight * curvature(matmul(theta, design.T)).sum(0) / max(len(theta) - 1, 1)
        hessian = matmul(design.T * rows[None], design) + jnp.diag(pivot * penalty)
        jitter = jnp.where(jnp.diag(hessian) > 0, 16 * eps * jnp.diag(hessian), 1)
        lower = jnp.linalg.cholesky(hessian + jnp.diag(jitter))
        whiten = solve_triangular(lower, jnp.eye(len(lower), dtype=lower.dtype), lower=True)
        values, vectors = jnp.linalg.eigh(matmul(whiten * penalty[None], whiten.T))
        basis = matmul(whiten.T, vectors)
        blur = matmul(jnp.where(jnp.diag(hessian) > 0, jitter, 0), basis**2)
        floor = tolerance * (cost(pivot, theta) + 1e-6 * weight.sum())

        def run(strength: Array, start: Theta) -> Solution:
            diagonal = 1 + jnp.maximum(strength - pivot, 0) * jnp.maximum(values, 0)
            theta, steps, converged = lbfgs(
                jax.grad(partial(cost, strength)),
                lambda g: matmul(matmul(g, basis) / diagonal[None], basis.T),
                start,
                floor,
                jnp.minimum(20, max_steps - state.steps.max()),
            )
            return Solution(theta, steps, converged, (blur < 0.9 * diagonal).all())

        new = jax.vmap(run)(strengths, state.theta)
        new = new._replace(steps=state.steps + new.steps)
        return jax.vmap(lambda old, new: jax.tree.map(partial(jnp.where, old.converged), old, new))(
            state, new
        )

    no = jnp.zeros(len(strengths), bool)
    state = Solution(jnp.broadcast_to(start, (len(no), *start.shape)), no.astype("int32"), no, no)
    return jax.lax.while_loop(
        lambda s: ~s.converged.all() & (s.steps.max() < max_steps), rebase, state
    )

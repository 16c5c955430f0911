"""A linear model under a smooth convex loss, for many L2 penalties at once.

`vmap` of a stock optimiser would give each penalty its own Hessian or line search. Here a block of
penalties shares one Hessian, and advances by one pair of matrix products a step.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.arrays import matmul
from jaxbasics.solvers.curvature import Curvature, measure
from jaxbasics.solvers.quasi_newton import lbfgs
from jaxbasics.solvers.schedule import plan

Logits = Float[Array, "outputs rows"]
Thetas = Float[Array, "lanes outputs columns"]

# An interpolated start may be this many times the tolerance from its optimum. A solver that stops
# early lags in the flattest directions, which held-out rows feel most; interpolation does not.
INTERPOLATION_SLACK = 100


class Problem(NamedTuple):
    """Minimise Σ weight · loss(theta · designᵀ) + strength/2 · Σ penalty · theta².

    With several outputs the loss must ignore a shift common to all, as the softmax does.
    """

    design: Float[Array, "rows columns"]
    weight: Float[Array, " rows"]
    penalty: Float[Array, " columns"]
    loss: Callable[[Logits], Float[Array, " rows"]]
    curvature: Callable[[Logits], Logits]  # roughly the loss's second derivative; never negative


class Solution(NamedTuple):
    theta: Thetas
    steps: Int[Array, " lanes"]
    converged: Bool[Array, " lanes"]
    resolved: Bool[Array, " lanes"]  # false if some direction is too flat for the dtype


class _Effort(NamedTuple):
    lanes: int  # penalties in a block
    groups: int  # Hessians: one for each output, or one for all
    patience: int  # steps before the Hessian is measured afresh
    memory: int  # of L-BFGS


def _effort(outputs: int, columns: int) -> _Effort:
    """A Hessian costs about columns / 2 gradients of one output, so it pays only when small."""
    if outputs == 1:
        return _Effort(lanes=10, groups=1, patience=8 if columns < 500 else 20, memory=3)
    if columns < 250:
        return _Effort(lanes=5, groups=outputs, patience=20, memory=3)
    return _Effort(lanes=2, groups=1, patience=30, memory=6)


def solve_path(
    problem: Problem,
    strengths: Float[Array, " strengths"],
    start: Float[Array, "outputs columns"],
    tolerance: float,
    max_steps: int,
) -> Solution:
    """Stop once each cost is estimated to be within `tolerance`, relatively, of its minimum.

    A strength of zero has no logarithm: it is solved as the smallest other, and is not `resolved`.
    """
    effort = _effort(*start.shape)
    columns, dtype = start.shape[1], start.dtype
    blank = jnp.zeros((effort.groups, columns), dtype)
    curvature = Curvature(jnp.zeros((*blank.shape, columns), dtype), blank, blank, *blank[0, :2])
    positive = jnp.where(strengths > 0, strengths, strengths.min(where=strengths > 0, initial=1))

    def block(curvature: Curvature, thetas: Thetas, strengths: Array, trusted: Array) -> tuple:
        return _solve_block(
            problem, effort, curvature, thetas, strengths, trusted, tolerance, max_steps
        )

    if len(strengths) == 1:
        solution = block(curvature, start[None], positive, jnp.bool_(False))[1]
        return solution._replace(resolved=solution.resolved & (strengths > 0))

    schedule = plan(positive, effort.lanes)
    blocks, lanes, jobs = schedule.mixture.shape

    def next_block(carry: tuple[Curvature, Array], job: tuple) -> tuple[tuple, tuple]:
        (curvature, solved), (index, strengths, mixture, interpolated) = carry, job
        thetas = matmul(mixture, solved.reshape(jobs, -1)).reshape(lanes, *start.shape)
        curvature, solution = block(curvature, thetas, strengths, interpolated)
        return (curvature, solved.at[index].set(solution.theta)), solution[1:]

    unsolved = jnp.broadcast_to(start, (blocks, lanes, *start.shape))
    (_, solved), outcome = jax.lax.scan(
        next_block, (curvature, unsolved), (jnp.arange(blocks), *schedule[:3])
    )
    solution = Solution(
        *(a.reshape(jobs, *a.shape[2:])[schedule.job_of] for a in (solved, *outcome))
    )
    return solution._replace(resolved=solution.resolved & (strengths > 0))


def _solve_block(
    problem: Problem,
    effort: _Effort,
    curvature: Curvature,
    thetas: Thetas,
    strengths: Float[Array, " lanes"],
    interpolated: Bool[Array, ""],
    tolerance: float,
    max_steps: int,
) -> tuple[Curvature, Solution]:
    """Rounds of L-BFGS, each under a fresh Hessian. Interpolated starts first get a mere check."""
    design, weight, penalty, loss, row_curvature = problem
    lanes, outputs, _ = thetas.shape

    def penalties(thetas: Thetas) -> Float[Array, " lanes"]:
        return strengths / 2 * (penalty[None, None] * thetas**2).sum((1, 2))

    def cost(thetas: Thetas) -> Float[Array, ""]:
        """The lanes are independent, so the gradient of their sum is each one's own."""
        logits = matmul(thetas.reshape(lanes * outputs, -1), design.T).reshape(lanes, outputs, -1)
        return (jax.vmap(loss)(logits) * weight[None]).sum() + penalties(thetas).sum()

    def remeasure(state: Solution) -> Curvature:
        # The weakest penalty has the flattest cost, so its Hessian is the cautious one to share.
        lane = jnp.where(state.converged, jnp.inf, strengths).argmin()
        rows = weight[None] * row_curvature(matmul(state.theta[lane], design.T))
        if effort.groups < outputs:
            rows = rows.sum(0, keepdims=True) / (outputs - 1)
        return measure(design, rows, penalty, strengths[lane], shared=lanes > 1)

    def one_round(carry: tuple[Curvature, Solution, Array]) -> tuple[Curvature, Solution, Array]:
        curvature, state, checking = carry
        curvature = jax.lax.cond(checking, lambda: curvature, lambda: remeasure(state))
        stretch = jax.lax.rsqrt(curvature.diagonal(strengths))

        def moved(point: Float[Array, "lanes size"]) -> Thetas:
            scaled = point.reshape(thetas.shape) * stretch
            if effort.groups == 1:
                move = matmul(scaled.reshape(lanes * outputs, -1), curvature.basis[0].T)
            else:
                move = matmul(scaled.swapaxes(0, 1), curvature.basis.mT).swapaxes(0, 1)
            move = move.reshape(thetas.shape)
            return state.theta + (move - move.mean(1, keepdims=True) if outputs > 1 else move)

        # The cost's size, without the logarithms that the loss itself would take.
        size = curvature.mass + 2 * penalties(state.theta) + 1e-6 * weight.sum()
        allowed = tolerance * size * jnp.where(checking, INTERPOLATION_SLACK, 1)
        run = lbfgs(
            jax.grad(lambda point: cost(moved(point))),
            jnp.zeros((lanes, thetas[0].size), thetas.dtype),
            jnp.where(state.converged, jnp.inf, allowed)[:, None],
            jnp.where(checking, 1, jnp.minimum(effort.patience, max_steps - state.steps.max())),
            effort.memory,
        )
        # The last step is free, but is only worth taking under a Hessian from nearby.
        theta = moved(run.point + jnp.where(run.converged & ~checking, run.step, 0))
        state = Solution(
            theta=jnp.where(state.converged[:, None, None], state.theta, theta),
            steps=state.steps + jnp.where(state.converged, 0, run.count),
            converged=run.converged[:, 0],
            resolved=jnp.where(state.converged, state.resolved, curvature.resolves(strengths)),
        )
        return curvature, state, jnp.bool_(False)

    def unfinished(carry: tuple[Curvature, Solution, Array]) -> Bool[Array, ""]:
        state = carry[1]
        return (
            ~state.converged.all()
            & (state.steps.max() < max_steps)
            & jnp.isfinite(state.theta).all()
        )

    no = jnp.zeros(lanes, bool)
    state = Solution(thetas, jnp.zeros(lanes, jnp.int32), no, no)
    return jax.lax.while_loop(unfinished, one_round, (curvature, state, interpolated))[:2]

"""A linear model under a smooth convex loss, for many L2 penalties at once.

`vmap` of a stock optimiser would give each penalty its own Hessian or line search. Here a block of
penalties shares one Hessian, and advances by one pair of matrix products a step.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.numerics.arrays import matmul
from jaxbasics.solvers.curvature import Curvature, measure
from jaxbasics.solvers.quasi_newton import lbfgs
from jaxbasics.solvers.schedule import plan

Logits = Float[Array, "outputs rows"]
Thetas = Float[Array, "lanes outputs columns"]

# An interpolated start may be this many times the tolerance from its optimum. A solver that stops
# early lags in the flattest directions, which held-out rows feel most; interpolation does not.
SLACK = 100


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
    return _Effort(lanes=2, groups=1, patience=150, memory=25)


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

    # A CPU multiplies fastest along rows, so the design is kept both ways round.
    block = partial(_solve_block, problem, problem.design.T, effort, tolerance, max_steps)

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
    transposed: Float[Array, "columns rows"],
    effort: _Effort,
    tolerance: float,
    max_steps: int,
    curvature: Curvature,
    thetas: Thetas,
    strengths: Float[Array, " lanes"],
    interpolated: Bool[Array, ""],
) -> tuple[Curvature, Solution]:
    """Rounds of L-BFGS, each under a fresh Hessian. Interpolated starts first get a mere check."""
    design, weight, penalty, loss, row_curvature = problem
    lanes, outputs, _ = thetas.shape

    shrinkage = strengths[:, None, None] * penalty[None, None]

    def gradient(thetas: Thetas) -> Thetas:
        logits = matmul(thetas.reshape(lanes * outputs, -1), transposed).reshape(lanes, outputs, -1)
        # The lanes are independent, so the gradient of their sum is each one's own.
        residuals = jax.grad(lambda logits: (jax.vmap(loss)(logits) * weight[None]).sum())(logits)
        slope = matmul(residuals.reshape(lanes * outputs, -1), design)
        return slope.reshape(thetas.shape) + shrinkage * thetas

    def remeasure(state: Solution) -> Curvature:
        # The weakest penalty has the flattest cost, so its Hessian is the cautious one to share.
        lane = jnp.where(state.converged, jnp.inf, strengths).argmin()
        rows = weight[None] * row_curvature(matmul(state.theta[lane], transposed))
        if effort.groups < outputs:
            rows = rows.sum(0, keepdims=True) / (outputs - 1)
        return measure(design, transposed, rows, penalty, strengths[lane], shared=lanes > 1)

    def one_round(carry: tuple[Curvature, Solution, Array]) -> tuple[Curvature, Solution, Array]:
        curvature, state, checking = carry
        curvature = jax.lax.cond(checking, lambda: curvature, lambda: remeasure(state))
        stretch = jax.lax.rsqrt(curvature.diagonal(strengths))

        def move(point: Float[Array, "lanes size"]) -> Thetas:
            """From the coordinates in which the Hessian is I."""
            scaled = point.reshape(thetas.shape) * stretch
            if effort.groups == 1:
                change = matmul(scaled.reshape(lanes * outputs, -1), curvature.basis[0].T)
            else:
                change = matmul(scaled.swapaxes(0, 1), curvature.basis.mT).swapaxes(0, 1)
            change = change.reshape(thetas.shape)
            return change - change.mean(1, keepdims=True) if outputs > 1 else change

        def whitened_gradient(point: Float[Array, "lanes size"]) -> Float[Array, "lanes size"]:
            change, pull_back = jax.vjp(move, point)
            return pull_back(gradient(state.theta + change))[0]

        # The cost's size, without the logarithms that the loss itself would take.
        size = curvature.mass + (shrinkage * state.theta**2).sum((1, 2)) + 1e-6 * weight.sum()
        allowed = (
            tolerance * size * jnp.where(interpolated, jnp.where(checking, SLACK, SLACK**0.5), 1)
        )
        run = lbfgs(
            whitened_gradient,
            jnp.zeros((lanes, thetas[0].size), thetas.dtype),
            jnp.where(state.converged, jnp.inf, allowed)[:, None],
            jnp.where(checking, 1, jnp.minimum(effort.patience, max_steps - state.steps.max())),
            effort.memory,
        )
        # The last step is free, but is only worth taking under a Hessian from nearby.
        theta = state.theta + move(run.point + jnp.where(run.converged & ~checking, run.step, 0))
        hidden = curvature.hidden_gain(strengths, run.slope.reshape(thetas.shape) / stretch)
        state = Solution(
            theta=jnp.where(state.converged[:, None, None], state.theta, theta),
            steps=state.steps + jnp.where(state.converged, 0, run.turns),
            converged=run.converged[:, 0],
            resolved=jnp.where(state.converged, state.resolved, hidden <= SLACK * tolerance * size),
        )
        return curvature, state, jnp.bool_(False)

    def unfinished(carry: tuple[Curvature, Solution, Array]) -> Bool[Array, ""]:
        curvature, state, _ = carry
        hopeful = (state.steps.max() < max_steps) & ~jnp.isnan(curvature.mass)
        return hopeful & ~state.converged.all()

    no = jnp.zeros(lanes, bool)
    state = Solution(thetas, jnp.zeros(lanes, jnp.int32), no, no)
    return jax.lax.while_loop(unfinished, one_round, (curvature, state, interpolated))[:2]

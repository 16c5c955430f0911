"""The hinge loss, minimised exactly by Mehrotra's primal-dual interior-point method.

Each row's margin is split as 1 + surplus - shortfall, both positive, so the hinge is the shortfall.
The row pulls on the solution with a share of its weight, between 0 and 1. At the optimum
pull · surplus and (1 - pull) · shortfall are zero. Newton's method drives all those products to
zero together, in a few dozen steps whatever the scale of the features or of the penalty.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.numerics.arrays import matmul

Columns = Float[Array, " columns"]
Pair = Float[Array, "2 rows"]


class _Point(NamedTuple):
    theta: Columns
    slack: Pair  # surplus and shortfall
    dual: Pair  # pull and 1 - pull, kept apart so that each has its digits near zero


def minimise_hinge(
    signed: Float[Array, "rows columns"],
    weight: Float[Array, " rows"],
    penalty: Columns,
    tolerance: float,
    max_steps: int,
) -> tuple[Columns, Int[Array, ""], Bool[Array, ""]]:
    """Minimise Σ weight · max(0, 1 - signed · theta) + ½ Σ penalty · theta².

    `signed` is the design, with the rows of class 0 negated. Returns theta, the number of steps,
    and whether the duality gap fell within `tolerance` of the objective.
    """
    eps = jnp.finfo(signed.dtype).eps
    counted = (weight > 0)[None]
    sign = jnp.array([[1], [-1]], signed.dtype)
    columns, sizes = signed.T, matmul(weight, jnp.abs(signed))

    def gap(p: _Point) -> Array:
        return (weight[None] * p.slack * p.dual).sum()

    def advance(p: _Point, move: _Point, share: float) -> _Point:
        """Take the move, or this share of the way to where something would turn negative."""
        fastest = jnp.maximum(-move.slack / p.slack, -move.dual / p.dual).max()
        length = share / jnp.maximum(fastest, share)
        return jax.tree.map(lambda value, change: value + length * change, p, move)

    def step(state: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        p, count, _ = state
        stiffness = 1 / (p.slack / p.dual).sum(0)
        hessian = matmul(columns * (weight * stiffness)[None], signed) + jnp.diag(penalty)
        extra = 16 * eps * jnp.diag(hessian) + (jnp.diag(hessian) == 0)
        factor = jnp.linalg.cholesky(hessian + jnp.diag(extra)), True

        def newton(wanted: Pair) -> _Point:
            """The move that changes each product by this much, and balances the forces on theta."""
            push = (sign * wanted / p.dual).sum(0)
            force = matmul(columns, weight * (p.dual[0] + stiffness * push)) - penalty * p.theta
            theta = jax.scipy.linalg.cho_solve(factor, force)
            dual = sign * (stiffness * (push - matmul(signed, theta)))[None]
            slack = (wanted - p.slack * dual) / p.dual
            return _Point(theta, jnp.where(counted, slack, 0), jnp.where(counted, dual, 0))

        # Aim straight at zero, see how far that gets, then aim as far as proved realistic.
        bold = newton(-p.slack * p.dual)
        target = (gap(advance(p, bold, 1.0)) / gap(p)) ** 3 * gap(p) / (2 * weight.sum())
        new = advance(p, newton(target - p.slack * p.dual - bold.slack * bold.dual), 0.99)
        new = jax.tree.map(partial(jnp.where, jnp.isfinite(gap(new))), new, p)

        cost = matmul(weight, new.slack[1]) + matmul(penalty, new.theta**2) / 2
        force = matmul(columns, weight * new.dual[0]) - penalty * new.theta
        balanced = (jnp.abs(force) <= tolerance**0.75 * sizes).all()
        return new, count + 1, balanced & (gap(new) <= tolerance * (cost + eps * weight.sum()))

    ones = jnp.ones_like(weight)
    start = _Point(
        jnp.zeros_like(penalty), jnp.stack([ones, 2 * ones]), jnp.stack([ones, ones]) / 2
    )
    end, steps, converged = jax.lax.while_loop(
        lambda state: ~state[2] & (state[1] < max_steps),
        step,
        (start, jnp.int32(0), jnp.bool_(False)),
    )
    return end.theta, steps, converged

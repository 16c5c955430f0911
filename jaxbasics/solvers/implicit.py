"""Derivatives of an optimum, by the implicit function theorem.

At the optimum the gradient vanishes: g(params, inputs) = 0, whatever the inputs. Differentiating
that identity gives H · d params = -∂g/∂inputs · d inputs, with H the Hessian. So one linear solve
replaces differentiating the solver's steps, and no step has to be remembered.

A pure function cannot raise, so a derivative that could not be found is NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxbasics.numerics.arrays import matmul
from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import TRACED
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

Operator = Callable[[Array], Array]
Condition = Callable[[Array, Any], Array]
Preconditioner = Callable[[Array, Any], Operator]
Coef = Float[Array, "outputs features"]
Table = Float[Array, "rows features"]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def at_optimum(
    gradient: Condition,
    preconditioner: Preconditioner,
    params: Array,
    inputs: Any,
    converged: Bool[ArrayLike, ""] = True,
) -> Array:
    """Return `params`, a root of `gradient(params, inputs)`, made differentiable in `inputs`.

    `preconditioner(params, inputs)` returns a rough inverse of the Hessian, as a function. Neither
    function may close over a traced value, and neither runs unless a derivative is asked for.
    The theorem says nothing of a solver that has not `converged`.
    """
    return params


@at_optimum.defjvp
def _(gradient: Condition, preconditioner: Preconditioner, primals: Any, tangents: Any) -> Any:
    params, (_, inputs, converged) = at_optimum(gradient, preconditioner, *primals), primals
    _, pull = jax.jvp(partial(gradient, params), (inputs,), (tangents[1],))
    _, hessian = jax.linearize(lambda params: gradient(params, inputs), params)
    precondition = preconditioner(*jax.lax.stop_gradient((params, inputs)))

    def solve(hessian: Operator, target: Array) -> Array:
        change, solved = checked_solve(hessian, precondition, target)
        return jnp.where(solved & converged, change, jnp.nan)

    # Declaring the solve linear lets JAX transpose it, which gives reverse mode the same check.
    return params, jax.lax.custom_linear_solve(hessian, -pull, solve, symmetric=True)


def checked_solve(
    matrix: Operator, precondition: Operator, target: Array
) -> tuple[Array, Bool[Array, ""]]:
    """The x with `matrix(x) = target`, and whether it was found."""
    eps = float(jnp.finfo(target.dtype).eps)
    x, _ = conjugate_gradients(TRACED, matrix, precondition, target, eps**1.2)
    # The loop's own residual drifts from the true one, so the verdict comes from a fresh one.
    left, start = ((r * precondition(r)).sum() for r in (target - matrix(x), target))
    return x, left <= eps**0.7 * start


@jax.custom_jvp
def shortest(coef: Coef, x: Table, free: Bool[Array, " features"]) -> Coef:
    """Return `coef`, whose `free` entries are the shortest that give the same `x · coefᵀ`.

    Dependent columns without a penalty leave a whole flat valley of optima, and the theorem gives
    a derivative only up to a move along it. This picks the move that keeps `coef` the shortest.
    """
    return coef


@shortest.defjvp
def _(primals: Any, tangents: Any) -> Any:
    (coef, x, free), (change, x_change, _) = primals, tangents
    x_free, coef_free = jax.lax.stop_gradient((x * free[None], coef * free[None]))
    valley, dual = _valley(coef_free, x_free, free)
    # coef = dual · x has no part along the valley. Moving x tilts the valley, and coef with it.
    excess = change - matmul(dual, x_change)
    return shortest(*primals), change - matmul(matmul(excess, valley), valley.T)


def _valley(
    coef: Coef, x: Table, free: Bool[Array, " features"]
) -> tuple[Float[Array, "features features"], Float[Array, "outputs rows"]]:
    """An orthonormal basis, padded with zeros, of the free moves that x ignores; and the dual."""
    norms = jnp.linalg.norm(x, axis=0)
    stacked = jnp.r_[x, jnp.diag(~free * jnp.where(norms > 0, norms, 1))]
    u, gain, v, shrink = unit_svd(jnp, stacked, rank_noise(float(jnp.finfo(x.dtype).eps), *x.shape))
    dual = matmul(matmul(coef * shrink[None], v) * gain[None], u[: len(x)].T)
    directions, leading = (shrink[:, None] * v)[:, ::-1], gain[::-1] == 0
    return jnp.linalg.qr(directions)[0] * leading[None], dual

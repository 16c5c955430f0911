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

from jaxbasics.numerics.arrays import divide, matmul

Operator = Callable[[Array], Array]
Condition = Callable[[Array, Any], Array]
Preconditioner = Callable[[Array, Any], Operator]
Coef = Float[Array, "outputs features"]
Table = Float[Array, "rows features"]

MAX_ITERATIONS = 2000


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
        change, solved = conjugate_gradients(hessian, precondition, target)
        return jnp.where(solved & converged, change, jnp.nan)

    # Declaring the solve linear lets JAX transpose it, which gives reverse mode the same check.
    return params, jax.lax.custom_linear_solve(hessian, -pull, solve, symmetric=True)


def conjugate_gradients(
    matrix: Operator, precondition: Operator, target: Array
) -> tuple[Array, Bool[Array, ""]]:
    """The x with `matrix(x) = target`, and whether it was found.

    Residuals are measured through the preconditioner, so the features' units do not matter.
    """
    eps = float(jnp.finfo(target.dtype).eps)

    def measure(residual: Array) -> tuple[Array, Array]:
        step = precondition(residual)
        return step, (residual * step).sum()

    def iterate(state: Any) -> Any:
        count, x, residual, direction, size = state
        image = matrix(direction)
        length = size / (direction * image).sum()
        residual = residual - length * image
        step, new_size = measure(residual)
        turned = step + new_size / size * direction
        return count + 1, x + length * direction, residual, turned, new_size

    direction, start = measure(target)
    x = jax.lax.while_loop(
        lambda state: (state[0] < MAX_ITERATIONS) & (state[-1] > eps**1.2 * start),
        iterate,
        (jnp.int32(0), jnp.zeros_like(target), target, direction, start),
    )[1]
    # The loop's own residual drifts from the true one, so the verdict comes from a fresh one.
    return x, measure(target - matrix(x))[1] <= eps**0.7 * start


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
    shapes = jax.eval_shape(_valley, coef_free, x_free, free)
    valley, dual = jax.lax.cond(
        free.any(),
        lambda: _valley(coef_free, x_free, free),
        lambda: tuple(jnp.zeros(shape.shape, shape.dtype) for shape in shapes),
    )
    # coef = dual · x has no part along the valley. Moving x tilts the valley, and coef with it.
    excess = change - matmul(dual, x_change)
    return shortest(*primals), change - matmul(matmul(excess, valley), valley.T)


def _valley(
    coef: Coef, x: Table, free: Bool[Array, " features"]
) -> tuple[Float[Array, "features features"], Float[Array, "outputs rows"]]:
    """An orthonormal basis, padded with zeros, of the free moves that x ignores; and the dual."""
    rows, features = x.shape
    # With unit columns the rank does not depend on the features' units.
    shrink = divide(1, jnp.linalg.norm(x, axis=0), otherwise=1)
    stacked = jnp.r_[x * shrink[None], jnp.diag(~free).astype(x.dtype)]
    u, s, vt = jnp.linalg.svd(stacked, full_matrices=False)
    flat = s <= jnp.finfo(x.dtype).eps * (features + rows**0.5) * s[0]
    gain = divide(1, jnp.where(flat, 0, s))
    dual = matmul(matmul(coef * shrink[None], vt.T) * gain[None], u[:rows].T)

    directions, leading = (shrink[:, None] * vt.T)[:, ::-1], flat[::-1]
    return jnp.linalg.qr(directions)[0] * leading[None], dual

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
from jaxtyping import Array, ArrayLike, Bool

from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import TRACED

# Conjugate gradients shrink the squared residual by these powers of the dtype's epsilon.
AIMED_POWER = 1.2  # they stop here
ACCEPTED_POWER = 0.7  # and have failed if the true residual is larger than this

Operator = Callable[[Array], Array]
Condition = Callable[[Array, Any], Array]
Preconditioner = Callable[[Array, Any], Operator]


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
def _at_optimum_jvp(
    gradient: Condition, preconditioner: Preconditioner, primals: Any, tangents: Any
) -> Any:
    _, inputs, converged = primals
    _, input_change, _ = tangents
    params = at_optimum(gradient, preconditioner, *primals)
    _, gradient_change = jax.jvp(partial(gradient, params), (inputs,), (input_change,))
    _, hessian = jax.linearize(lambda params: gradient(params, inputs), params)
    precondition = preconditioner(*jax.lax.stop_gradient((params, inputs)))

    def solve(hessian: Operator, target: Array) -> Array:
        change, solved = checked_solve(hessian, precondition, target)
        return jnp.where(solved & converged, change, jnp.nan)

    # Declaring the solve linear lets JAX transpose it, which gives reverse mode the same check.
    return params, jax.lax.custom_linear_solve(hessian, -gradient_change, solve, symmetric=True)


def checked_solve(
    matrix: Operator, precondition: Operator, target: Array
) -> tuple[Array, Bool[Array, ""]]:
    """The x with `matrix(x) = target`, by conjugate gradients, and whether it was found."""
    eps = float(jnp.finfo(target.dtype).eps)

    def as_one_fit(function: Operator) -> Operator:
        return lambda vector: function(vector.reshape(target.shape)).reshape(1, -1)

    operators = as_one_fit(matrix), as_one_fit(precondition)
    x, _ = conjugate_gradients(TRACED, *operators, target.reshape(1, -1), eps**AIMED_POWER)
    x = x.reshape(target.shape)

    def error(residual: Array) -> Array:
        return (residual * precondition(residual)).sum()

    # The loop's own residual drifts from the true one, so the verdict comes from a fresh one.
    return x, error(target - matrix(x)) <= eps**ACCEPTED_POWER * error(target)

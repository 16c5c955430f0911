"""Derivatives of an optimum, by the implicit function theorem.

At the optimum the gradient vanishes: g(params, inputs) = 0, whatever the inputs. Differentiating
that identity gives H · d params = -∂g/∂inputs · d inputs, with H the Hessian. So one linear solve
replaces differentiating the solver's steps, and no step has to be remembered.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

Condition = Callable[[Array, Any], Array]
Preconditioner = Callable[[Array, Any], Callable[[Array], Array]]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def at_optimum(
    gradient: Condition, preconditioner: Preconditioner, params: Array, inputs: Any
) -> Array:
    """Return `params`, a root of `gradient(params, inputs)`, made differentiable in `inputs`.

    `preconditioner(params, inputs)` returns a rough inverse of the Hessian, as a function. Neither
    function may close over a traced value, and neither runs unless a derivative is asked for.
    """
    return params


@at_optimum.defjvp
def _(gradient: Condition, preconditioner: Preconditioner, primals: Any, tangents: Any) -> Any:
    params, inputs = at_optimum(gradient, preconditioner, *primals), primals[1]
    _, pull = jax.jvp(partial(gradient, params), (inputs,), (tangents[1],))
    _, hessian = jax.linearize(lambda params: gradient(params, inputs), params)
    # Conjugate gradients is a `custom_linear_solve`, which JAX can transpose for reverse mode.
    change, _ = jax.scipy.sparse.linalg.cg(
        hessian,
        -pull,
        M=preconditioner(*jax.lax.stop_gradient((params, inputs))),
        tol=float(jnp.finfo(params.dtype).eps) ** 0.75,
        maxiter=1000,
    )
    return params, change

"""The two ways to run a solver that is written once.

A solver does its algebra in `driver.xp`, and loops and branches through the driver. Traced, that
makes one JAX program, open to `jit`, `vmap` and `grad`. On the host it is NumPy in float64 and
Python's own loop, so there is nothing to compile and Ctrl-C is heard at once.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.linalg.lapack import dposv

Vector = Float[Any, " size"]  # JAX's or NumPy's
Matrix = Float[Any, "size size"]
Scalar = Any


class Driver(NamedTuple):
    xp: Any  # the array namespace
    while_loop: Callable[[Callable, Callable, Any], Any]
    cond: Callable[[Any, Callable, Callable], Any]
    # Solves in the chosen rows and columns, and is NaN unless they are positive definite.
    solve: Callable[[Matrix, Vector, Bool[Any, " size"] | None], Vector]


def _select(condition: Array, then: Callable, otherwise: Callable) -> Any:
    """Both sides are computed, as `lax.cond` would have them be under `vmap`."""
    return jax.tree.map(partial(jnp.where, condition), then(), otherwise())


def _masked_solve(matrix: Matrix, target: Vector, chosen: Array | None) -> Vector:
    if chosen is not None:  # shapes are fixed, so the other entries get the identity
        matrix = jnp.where(chosen[:, None] & chosen[None], matrix, jnp.diag(~chosen))
        target = jnp.where(chosen, target, 0)
    lower = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((lower, True), target)


def _python_loop(unfinished: Callable, step: Callable, state: Any) -> Any:
    while unfinished(state):
        state = step(state)
    return state


def _python_cond(condition: bool, then: Callable, otherwise: Callable) -> Any:
    return then() if condition else otherwise()


def _compact_solve(matrix: Matrix, target: Vector, chosen: np.ndarray | None) -> Vector:
    index = np.arange(len(target)) if chosen is None else chosen.nonzero()[0]
    solution = np.zeros(len(target))
    if len(index):
        block = matrix.take(index, 0).take(index, 1)
        _, found, failed = dposv(block.T, target[index], lower=True, overwrite_a=True)
        solution[index] = np.nan if failed else found
    return solution


TRACED = Driver(jnp, jax.lax.while_loop, _select, _masked_solve)
HOST = Driver(np, _python_loop, _python_cond, _compact_solve)

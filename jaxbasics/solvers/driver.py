"""The two ways to run a solver that is written once.

A solver does its algebra in `driver.xp`, and loops and branches through the driver.

- `TRACED` makes one JAX program of it, open to `jit`, `vmap` and `grad`. That is the pure `solve`.
- `HOST` runs it as a Python loop over NumPy arrays, which is how the verbs use it. Only the passes
  over the rows are then compiled, and Ctrl-C is heard between any two of them.

A solver advances a batch of fits together. Its state is a pytree whose leaves all have the leading
axis `fits`, and a fit that has finished keeps its state while the others go on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.linalg.lapack import dpotrf, dpotrs

# These are JAX's arrays or NumPy's, as the driver has it.
Vectors = Float[Any, "fits size"]
Matrices = Float[Any, "fits size size"]
Scalars = Float[Any, " fits"]
Mask = Bool[Any, " fits"]
Chosen = Bool[Any, "fits size"]
Operator = Callable[[Any], Any]  # a linear function, applied to each fit's vector
Scalar = Any

State = TypeVar("State")


class _Pending(NamedTuple):
    is_due: Any
    value: Any


class Driver(NamedTuple):
    """An array library, with the few operations that JAX and NumPy must do differently."""

    xp: Any
    while_loop: Callable[[Callable, Callable, Any], Any]  # as `lax.while_loop`
    cond: Callable[[Any, Callable, Callable], Any]  # as `lax.cond`, with no operands
    # `select(mask, a, b)` takes each fit's part of a pytree from a where the mask holds, else b.
    select: Callable[[Any, Any, Any], Any]
    # `factorise(matrices, chosen)` returns a function that solves in the chosen rows and columns.
    # The other entries are zero, and all are NaN if the matrix is not positive definite there.
    # The function takes (fits, size), or (fits, count, size) for several right-hand sides.
    factorise: Callable[[Any, Any], Operator]
    # `add_diagonal(matrices, vectors)` returns the sum, and may overwrite the matrices to make it.
    add_diagonal: Callable[[Any, Any], Any]
    # `segment_sum(values, segments, count)` adds up the values that have the same segment.
    segment_sum: Callable[[Any, Any, int], Any]

    def repeat(
        self,
        step: Callable[[State, Any], State],
        state: State,
        *,
        unfinished: Callable[[State], Any],
    ) -> State:
        """Apply `step(state, running)` to each fit for as long as it is `unfinished`.

        The mask `running` lets a step skip the work for fits whose result will not be kept.
        """

        def step_the_running(state: State) -> State:
            running = unfinished(state)
            return self.select(running, step(state, running), state)

        return self.while_loop(lambda state: unfinished(state).any(), step_the_running, state)

    def when(self, needed: Mask, compute: Callable[[], State], otherwise: State) -> State:
        """`compute()` for the fits that need it. If none does, it is never run.

        Under `vmap`, `lax.cond` runs both of its sides. A loop that turns at most once does not.
        """

        def once(state: _Pending) -> _Pending:
            return _Pending(self.xp.asarray(False), self.select(needed, compute(), state.value))

        start = _Pending(needed.any(), otherwise)
        return self.while_loop(lambda state: state.is_due, once, start).value


def _both_sides(condition: Array, then: Callable, otherwise: Callable) -> Any:
    """Both sides are computed, as `lax.cond` would have them be under `vmap`."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), then(), otherwise())


def _select(xp: Any, mask: Mask, chosen: Any, otherwise: Any) -> Any:
    def of_leaf(a: Any, b: Any) -> Any:
        return xp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(of_leaf, chosen, otherwise)


def _traced_select(mask: Mask, chosen: Any, otherwise: Any) -> Any:
    return _select(jnp, mask, chosen, otherwise)


def _traced_factorise(matrices: Matrices, chosen: Chosen) -> Operator:
    """Shapes are fixed, so the entries that are not chosen get the identity matrix."""
    identity = jnp.eye(matrices.shape[-1], dtype=matrices.dtype)[None]
    masked = jnp.where(chosen[:, :, None] & chosen[:, None, :], matrices, identity)
    lower = jax.lax.linalg.cholesky(masked, symmetrize_input=False)

    def solve(target: Any) -> Any:
        sides = jnp.where(chosen[:, None], target.reshape(len(chosen), -1, chosen.shape[1]), 0)
        return jax.scipy.linalg.cho_solve((lower, True), sides.mT).mT.reshape(target.shape)

    return solve


def _traced_add_diagonal(matrices: Matrices, extra: Vectors) -> Matrices:
    on_diagonal = jnp.eye(extra.shape[-1], dtype=bool)[None]
    return jnp.where(on_diagonal, matrices + extra[:, None], matrices)


def _python_loop(unfinished: Callable, step: Callable, state: Any) -> Any:
    while unfinished(state):
        state = step(state)
    return state


def _python_cond(condition: bool, then: Callable, otherwise: Callable) -> Any:
    return then() if condition else otherwise()


def _host_select(mask: Mask, chosen: Any, otherwise: Any) -> Any:
    return chosen if mask.all() else _select(np, mask, chosen, otherwise)


def _host_factorise(matrices: Matrices, chosen: Chosen) -> Operator:
    """Shapes are free, so each fit factorises only its chosen entries."""
    factors = []
    for fit in np.flatnonzero(chosen.any(-1)):
        entries = np.flatnonzero(chosen[fit])
        block = matrices[fit].take(entries, 0).take(entries, 1)
        lower, failed = dpotrf(block.T, lower=True, overwrite_a=True, clean=False)
        factors.append((fit, entries, None if failed else lower))

    def solve(target: Any) -> Any:
        solution = np.zeros(target.shape)
        for fit, entries, lower in factors:
            if lower is None:
                solution[fit][..., entries] = np.nan
            else:
                sides = target[fit].take(entries, -1).T
                solution[fit][..., entries] = dpotrs(lower, sides, lower=True)[0].T
        return solution

    return solve


def _host_add_diagonal(matrices: Matrices, extra: Vectors) -> Matrices:
    np.einsum("fii->fi", matrices)[...] += extra
    return matrices


def _host_segment_sum(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(segments, values, count)


TRACED = Driver(
    xp=jnp,
    while_loop=jax.lax.while_loop,
    cond=_both_sides,
    select=_traced_select,
    factorise=_traced_factorise,
    add_diagonal=_traced_add_diagonal,
    segment_sum=jax.ops.segment_sum,
)
HOST = Driver(
    xp=np,
    while_loop=_python_loop,
    cond=_python_cond,
    select=_host_select,
    factorise=_host_factorise,
    add_diagonal=_host_add_diagonal,
    segment_sum=_host_segment_sum,
)

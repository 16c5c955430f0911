"""The Hessian, and the learning rates that it allows."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.sparse.linalg import LinearOperator, eigsh

from jaxbasics.core.estimator import Params
from jaxbasics.gradients.flat import Cost, Flat, Vector, flattened
from jaxbasics.runtime.compiler import outermost_jit

MAX_DENSE = 10_000  # parameters: the matrix then takes 800 MB
MIN_LANCZOS = 50  # with fewer parameters, the whole matrix costs no more
COLUMNS_AT_ONCE = 32  # all at once would hold every row's activations for every parameter


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Hessian:
    """The second derivatives, with the parameters flattened in the order of `names`."""

    names: list[str]
    matrix: Float[np.ndarray, "size size"]
    eigenvalues: Float[np.ndarray, " size"]  # rising; a negative one means that this is no minimum
    eigenvectors: Float[np.ndarray, "size size"]  # in the columns

    @property
    def max_learning_rate(self) -> float:
        """2 / the largest eigenvalue. Above it, gradient descent overshoots by more each step."""
        return _stable_rate(self.eigenvalues[-1])

    @property
    def condition_number(self) -> float:
        """The steepest curvature over the flattest. Descent needs about this many steps."""
        flattest, steepest = np.sort(np.abs(self.eigenvalues))[[0, -1]]
        noise = len(self.matrix) * np.finfo(self.matrix.dtype).eps * steepest
        return float(steepest / flattest) if flattest > noise else math.inf

    def __repr__(self) -> str:
        return (
            f"Hessian({len(self.matrix)} parameters, eigenvalues {self.eigenvalues[0]:.4g} to "
            f"{self.eigenvalues[-1]:.4g}, condition number {self.condition_number:.4g}, "
            f"max learning rate {self.max_learning_rate:.4g})"
        )


def hessian(cost: Cost, params: Params, *data: Any) -> Hessian:
    """The Hessian of `cost(params, *data)`, and its spectrum.

    Args:
        cost: A function that returns one number.
        params: The point at which to differentiate: a pytree of at most 10,000 numbers.
        *data: The cost's other arguments.

    Returns:
        A `Hessian`, with its `matrix`, `eigenvalues`, `eigenvectors`, `condition_number` and
        `max_learning_rate`.

    >>> hessian(lambda w: w[0] ** 2 + 5 * w[1] ** 2, np.zeros(2))
    Hessian(2 parameters, eigenvalues 2 to 10, condition number 5, max learning rate 0.2)
    """
    with flattened(cost, params, data) as (flat, vector):
        matrix = dense_hessian(flat, vector)
    return Hessian([flat.name(i) for i in range(len(vector))], matrix, *np.linalg.eigh(matrix))


def max_learning_rate(cost: Cost, params: Params, *data: Any) -> float:
    """The largest learning rate at which gradient descent on `cost(params, *data)` is stable.

    The arguments are those of `hessian`, but there may be any number of parameters. Lanczos's
    method finds the largest eigenvalue from Hessian-vector products, and stops at six digits.

    Returns:
        2 / that eigenvalue, or infinity if the cost curves upward in no direction. The bound is
        exact for least squares. For other costs it holds near these parameters.

    >>> max_learning_rate(lambda w: w[0] ** 2 + 5 * w[1] ** 2, np.zeros(2))
    0.2
    """
    with flattened(cost, params, data) as (flat, vector):
        size = len(vector)
        if size < MIN_LANCZOS:
            return _stable_rate(np.linalg.eigvalsh(dense_hessian(flat, vector))[-1])

        def product(direction: Vector) -> Vector:
            direction = direction.ravel().astype(vector.dtype)
            return _finite(outermost_jit(_product)(flat, vector, direction))

        start = np.random.default_rng(0).standard_normal(size)
        if not product(start).any():
            return math.inf
        operator = LinearOperator((size, size), product, dtype=float)
        eigenvalues, _ = eigsh(operator, 1, which="LA", v0=start, tol=1e-6)
        return _stable_rate(eigenvalues[0])


def dense_hessian(flat: Flat, vector: Vector) -> Float[np.ndarray, "size size"]:
    if len(vector) > MAX_DENSE:
        raise ValueError(
            f"The Hessian of {len(vector):,} parameters is too large to hold (the limit is "
            f"{MAX_DENSE:,}). Study one layer at a time; max_learning_rate has no such limit."
        )
    matrix = _finite(_columns(flat, vector))
    return (matrix + matrix.T) / 2


@jax.jit
def _product(flat: Flat, vector: Array, direction: Array) -> Array:
    """Hessian · direction: the gradient's derivative along that direction."""
    return jax.jvp(jax.grad(flat), (vector,), (direction,))[1]


@outermost_jit
def _columns(flat: Flat, vector: Array) -> Array:
    identity = jax.numpy.eye(len(vector), dtype=vector.dtype)
    return jax.lax.map(
        lambda axis: _product(flat, vector, axis), identity, batch_size=COLUMNS_AT_ONCE
    )


def _finite(values: Array) -> np.ndarray:
    if not np.isfinite(np.asarray(values)).all():
        raise ValueError("The second derivatives are not finite at these parameters. Try others.")
    return np.array(values)


def _stable_rate(curvature: float) -> float:
    return 2 / float(curvature) if curvature > 0 else math.inf

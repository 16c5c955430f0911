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

    >>> hessian(lambda w: w[0] ** 2 + 5 * w[1] ** 2, np.zeros(2))
    Hessian(2 parameters, eigenvalues 2 to 10, condition number 5, max learning rate 0.2)
    """
    with flattened(cost, params, data) as (flat, vector):
        matrix = dense_hessian(flat, vector)
    return Hessian([flat.name(i) for i in range(len(vector))], matrix, *np.linalg.eigh(matrix))


def max_learning_rate(cost: Cost, params: Params, *data: Any) -> float:
    """As `hessian(...).max_learning_rate`, for any size: Lanczos's method needs only products.

    The bound is exact for least squares. For other costs it holds near these parameters.
    """
    with flattened(cost, params, data) as (flat, vector):
        if (size := len(vector)) < MIN_LANCZOS:
            return _stable_rate(np.linalg.eigvalsh(dense_hessian(flat, vector))[-1])

        def product(direction: Vector) -> Vector:
            return _finite(
                outermost_jit(_product)(flat, vector, direction.ravel().astype(vector.dtype))
            )

        start = np.random.default_rng(0).standard_normal(size)
        if not product(start).any():
            return math.inf
        operator = LinearOperator((size, size), product, dtype=float)
        return _stable_rate(eigsh(operator, 1, which="LA", v0=start, tol=1e-6)[0][0])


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
    # A few at a time: all at once would hold every row's activations for every parameter.
    identity = jax.numpy.eye(len(vector), dtype=vector.dtype)
    return jax.lax.map(lambda axis: _product(flat, vector, axis), identity, batch_size=32)


def _finite(values: Array) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError("The second derivatives are not finite at these parameters. Try others.")
    return np.array(values)


def _stable_rate(curvature: float) -> float:
    return 2 / float(curvature) if curvature > 0 else math.inf

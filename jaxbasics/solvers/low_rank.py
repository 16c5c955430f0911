"""A Hessian of the form B · Bᵀ + diag(ridge), where B has far fewer columns than rows.

That is a linear model's Hessian when it has more active features than training rows. By Woodbury's
identity a solve then needs only a matrix of the smaller size. The entries in use keep changing, so
this is for the host's driver.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dpotrf, dpotrs

from jaxbasics.solvers.driver import Chosen, Operator, Vectors

# Woodbury's identity divides by the ridge. An entry whose ridge is a smaller share than this of its
# diagonal, such as the intercept, is *free*, and is solved for directly.
LEAST_RIDGE = 1e-9

Vector = Float[np.ndarray, " size"]
Solve = Callable[[np.ndarray], np.ndarray]


class LowRank(NamedTuple):
    factor: Float[np.ndarray, "fits size rank"]
    ridge: Vectors
    diagonal: Vectors  # of the whole

    def __call__(self, move: Vectors) -> Vectors:
        image = move[:, None] @ self.factor
        return (self.factor @ image.mT)[..., 0] + self.ridge * move

    def factorise(self, chosen: Chosen) -> Operator:
        """As `Driver.factorise`, for one right-hand side a fit."""
        solvers = {}
        for fit in np.flatnonzero(chosen.any(-1)):
            own = chosen[fit]
            solvers[fit] = woodbury(
                self.factor[fit, own], self.ridge[fit, own], self.diagonal[fit, own]
            )

        def solve(target: Vectors) -> Vectors:
            solution = np.zeros(target.shape)
            for fit, solver in solvers.items():
                solution[fit, chosen[fit]] = solver(target[fit, chosen[fit]])
            return solution

        return solve


def woodbury(factor: Float[np.ndarray, "size rank"], ridge: Vector, diagonal: Vector) -> Solve:
    """A function that solves (B · Bᵀ + diag(ridge)) · x = target, where B is the `factor`.

    With u = Bᵀ · x, each penalised entry is (target - B · u) / ridge. Putting that back leaves a
    system in u, whose matrix is the kernel I + Bᵀ · ridge⁻¹ · B over the penalised entries, and its
    Schur complement in the free ones.
    """
    is_free = ridge < LEAST_RIDGE * diagonal
    if len(factor) <= factor.shape[1] or is_free.all():
        return _cholesky(factor @ factor.T, ridge)

    inverse_ridge = np.where(is_free, 0, 1 / ridge)
    scaled = factor * np.sqrt(inverse_ridge)[:, None]
    by_kernel = _cholesky(scaled.T @ scaled, 1.0)
    free_factor = factor[is_free]
    coupling = by_kernel(free_factor.T)
    by_complement = _cholesky(free_factor @ coupling, ridge[is_free])

    def solve(target: Vector) -> Vector:
        image = by_kernel((target * inverse_ridge) @ factor)
        free_part = by_complement(target[is_free] - free_factor @ image)
        image += coupling @ free_part
        solution = (target - factor @ image) * inverse_ridge
        solution[is_free] = free_part
        return solution

    return solve


def _cholesky(matrix: np.ndarray, ridge: Vector | float) -> Solve:
    """It overwrites the matrix. Solutions are NaN if the sum is not positive definite."""
    np.einsum("ii->i", matrix)[...] += ridge
    lower, failed = dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)

    def solve(target: np.ndarray) -> np.ndarray:
        if failed or not target.size:
            return np.full(target.shape, np.nan)
        return dpotrs(lower, target, lower=True)[0]

    return solve

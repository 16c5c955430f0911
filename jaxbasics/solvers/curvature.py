"""One factorised Hessian that serves a linear model under every strength of its L2 penalty."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg.lapack import dtrtri

Spectrum = Float[np.ndarray, "... size"]
Rows = Float[np.ndarray, "lanes outputs size"]


class Curvature(NamedTuple):
    """A basis in which the loss's Hessian and the penalty's are both diagonal.

    So is their sum, at any strength of the penalty, which is what lets all candidates share it.
    """

    basis: Float[np.ndarray, "... size size"] | None  # by columns; None for the identity
    loss: Spectrum
    penalty: Spectrum
    noise: Spectrum  # how much of `loss` may be rounding error

    def project(self, slope: Rows) -> Rows:
        """A gradient in this basis. There is a basis for each output, or one for all."""
        return slope if self.basis is None else _times(slope, self.basis)

    def combine(self, step: Rows) -> Rows:
        """A step in this basis, in the coefficients' own."""
        return step if self.basis is None else _times(step, self.basis.mT)


def _times(rows: Rows, matrices: Float[np.ndarray, "blocks size size"]) -> Rows:
    if len(matrices) == 1:
        return (rows.reshape(-1, rows.shape[-1]) @ matrices[0]).reshape(rows.shape)
    return (rows.swapaxes(0, 1) @ matrices).swapaxes(0, 1)


def factorise(
    hessian: Float[np.ndarray, "size size"], penalty: Spectrum, pivot: float, noise: Spectrum
) -> Curvature:
    """`pivot` is the weakest strength wanted, and `noise` bounds the rounding on the diagonal.

    A Hessian that is not finite gives NaN.
    """
    size = len(penalty)
    try:
        # Cholesky, unlike an eigendecomposition, is indifferent to the columns' units.
        lower = np.linalg.cholesky(hessian + np.diag(pivot * penalty + noise))
        basis = dtrtri(lower.T)[0]
        rooted = basis * np.sqrt(penalty)[:, None]
        values, vectors = np.linalg.eigh(rooted.T @ rooted)
    except np.linalg.LinAlgError:
        return Curvature(np.full_like(hessian, np.nan), *np.full((3, size), np.nan))
    basis = basis @ vectors
    # Small eigenvalues are known only to the largest one's rounding, and the basis knows better.
    values = penalty @ basis**2
    return Curvature(basis, np.maximum(1 - pivot * values, 0), values, noise @ basis**2)

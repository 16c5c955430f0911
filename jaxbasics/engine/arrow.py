"""The Hessian of a table with a large category, in time and memory that follow its levels.

No row has two levels of one category, so their block of the Hessian is diagonal. With the levels
first and the dense columns last, the matrix looks like an arrow:

    H = [ D   Bᵀ ]      D is diagonal, with an entry for each level
        [ B   C  ]      C is small, with a row for each dense column and for the intercept

The levels are eliminated one by one, which leaves the Schur complement S = C - B · D⁻¹ · Bᵀ. That
solves H exactly, however rare a level is, and although the dummies add up to the column of ones.

Any other sparse column keeps only its diagonal entry, and each output has an arrow of its own. The
arrow is then a preconditioner, and conjugate gradients supply whatever it leaves out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.engine.columns import Columns, Folds
from jaxbasics.engine.layout import Layout
from jaxbasics.linear import tiles
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.passes import Thetas
from jaxbasics.linear.tiles import Fit, Scalar, Theta, Tile, Totals
from jaxbasics.solvers.driver import Operator

# As a share of C's diagonal. S is a difference, so a smaller eigenvalue may be only rounding.
LEAST_EIGENVALUE = 1e-12


def arrow_hessian(loss: Loss, tile: Tile, fit: Fit, theta: Theta, damping: Scalar | None) -> Totals:
    """The pass: for each output, the Hessian's rows for the dense columns, and its diagonal.

    A row whose loss curves downward is left out, and the maximum tells whether there was one.
    """
    y = tiles.targets(tile, fit)
    weight = tiles.row_of(tile.train, fit.fold)[None]
    z = tiles.logits(theta, tile.x, tiles.offsets(tile, fit))
    curvature = loss.curvature(z, y)
    if damping is not None:
        curvature = curvature + damping * loss.stiffness(z, y)
    # Otherwise XLA computes the curvature again for every dense column.
    curvature = jax.lax.optimization_barrier(jnp.where(weight > 0, curvature * weight, 0))

    sums = tile.x.dense_rows_of_gram(jnp.maximum(curvature, 0))
    return Totals(sums, maxima=-curvature.min())


class Arrow(NamedTuple):
    """Each fit's Hessian, in its fold's features before they are centred, which would fill it."""

    border: Float[np.ndarray, "fits outputs dense width"]  # B and C
    uncentred_diagonal: Thetas
    dense: Int[np.ndarray, " dense"]  # the entries of theta that the border's rows belong to
    is_level: Bool[np.ndarray, " width"]
    centre: Float[np.ndarray, "fits 1 width"]  # what the solvers subtract from each feature
    diagonal: Thetas  # in the solvers' own, centred features
    is_whole: bool  # whether the Hessian has nothing outside the arrow

    def times(self, step: Thetas) -> Thetas:
        """The Hessian's product, if the arrow `is_whole`."""
        step = step.copy()
        step[..., -1] -= np.vecdot(step, self.centre)
        product = self.uncentred_diagonal * step
        product += (step[..., None, self.dense] @ self.border)[..., 0, :]
        product[..., self.dense] = (self.border @ step[..., None])[..., 0]
        return product - self.centre * product[..., -1:]

    def inverse(self, ridge: Thetas) -> Operator:
        """The product with (H + ridge)⁻¹, for gradients in the shape of theta."""
        pivots = self.uncentred_diagonal + ridge
        coupling = self.border * self.is_level  # B
        eliminated = coupling / pivots[..., None, :]  # B · D⁻¹
        corner = self.border[..., self.dense]  # C
        np.einsum("...ii->...i", corner)[...] = pivots[..., self.dense]
        schur_inverse = _floored_inverse(corner - eliminated @ coupling.mT, pivots[..., self.dense])

        def solve(gradient: Thetas) -> Thetas:
            gradient = gradient + self.centre * gradient[..., -1:]
            reduced = gradient[..., self.dense, None] - eliminated @ gradient[..., None]
            dense_step = (schur_inverse @ reduced).mT
            step = gradient / pivots - (dense_step @ eliminated)[..., 0, :]
            step[..., self.dense] = dense_step[..., 0, :]
            step[..., -1] += np.vecdot(step, self.centre)
            return step

        return solve


def arrow_from_table(layout: Layout, columns: Columns, folds: Folds, totals: Totals) -> Arrow:
    """Translate the totals of `arrow_hessian` into each fold's features."""
    assert layout.sparsity is not None
    border, squares = totals.sums
    sums = border[:, :, -1]  # the last of the dense columns is the column of ones
    uncentred = columns._replace(shift=None)
    dense = np.flatnonzero(np.append(layout.sparsity.is_dense, True))

    # How each dense feature is made of the table's dense columns.
    units = np.zeros((len(folds), len(dense), layout.features + 1))
    units[:, np.arange(len(dense)), dense] = 1
    mixture = uncentred.to_table(folds, units)[..., layout.dense_columns]

    centre = np.zeros((len(folds), 1, layout.features + 1))
    if columns.has_intercept and columns.shift is not None:
        centre[:, 0, :-1] = columns.shift[folds] * columns.multiplier[folds]

    is_convex = not (totals.maxima > 0).any()
    has_one_output = border.shape[1] == 1
    return Arrow(
        border=uncentred.from_table(folds, mixture[:, None] @ border),
        uncentred_diagonal=uncentred.squares(folds, sums, squares),
        dense=dense,
        is_level=np.append(layout.sparsity.is_level, False),
        centre=centre,
        diagonal=columns.squares(folds, sums, squares),
        is_whole=(
            layout.sparsity.is_arrow and columns.has_intercept and is_convex and has_one_output
        ),
    )


def _floored_inverse(
    matrices: Float[np.ndarray, "*fits dense dense"], diagonal: Float[np.ndarray, "*fits dense"]
) -> Float[np.ndarray, "*fits dense dense"]:
    """Positive definite, whatever the rounding. `diagonal` gives each row its unit."""
    unit = np.sqrt(diagonal)
    scaled = matrices / unit[..., None] / unit[..., None, :]
    values, vectors = np.linalg.eigh(np.where(np.isfinite(scaled), scaled, 0))
    vectors = vectors / unit[..., None]
    return vectors / np.maximum(values, LEAST_EIGENVALUE)[..., None, :] @ vectors.mT

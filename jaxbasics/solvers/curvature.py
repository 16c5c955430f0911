"""One factorised Hessian that preconditions a linear model under every strength of its penalty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.numerics.arrays import matmul

# Added to the Hessian's diagonal, in units of its rounding, so that dependent columns factorise.
JITTER = 500


class Curvature(NamedTuple):
    """In `basis` the Hessian at strength `pivot` is I, and the penalty's own is diag(`penalty`).

    At another strength it is then still diagonal, which is what lets all candidates share it.
    There is one group for each output, or one that all outputs share.
    """

    basis: Float[Array, "groups columns columns"]
    penalty: Float[Array, "groups columns"]
    jitter: Float[Array, "groups columns"]  # the part of each direction's curvature that is added
    pivot: Float[Array, ""]
    mass: Float[Array, ""]  # the rows' total curvature, which is of the order of their loss

    def diagonal(self, strengths: Float[Array, " lanes"]) -> Float[Array, "lanes groups columns"]:
        return 1 + jnp.maximum(strengths - self.pivot, 0)[:, None, None] * self.penalty[None]

    def hidden_gain(
        self, strengths: Float[Array, " lanes"], slope: Float[Array, "lanes outputs columns"]
    ) -> Float[Array, " lanes"]:
        """A bound on the gain that is left in the directions whose curvature is mostly jitter.

        A solver takes them for steeper than they are. Only the penalty's curvature there is sure.
        """
        sure = strengths[:, None, None] * self.penalty[None]
        gain = jnp.where(slope == 0, 0, slope**2 / sure)
        return jnp.where(self.jitter[None] > 0.9, gain, 0).sum((1, 2))


def measure(
    design: Float[Array, "rows columns"],
    transposed: Float[Array, "columns rows"],
    row_curvature: Float[Array, "groups rows"],
    penalty: Float[Array, " columns"],
    pivot: Float[Array, ""],
    shared: bool,
) -> Curvature:
    """Factorise designᵀ · diag(row_curvature) · design + pivot · diag(penalty).

    Only a curvature that is `shared` among strengths needs the eigendecomposition.
    """
    eps = jnp.finfo(design.dtype).eps
    identity = jnp.eye(len(penalty), dtype=design.dtype)

    def factorise(rows: Float[Array, " rows"]) -> tuple[Array, Array, Array]:
        hessian = matmul(transposed * rows[None], design) + identity * (pivot * penalty)[None]
        jitter = JITTER * eps * (identity * hessian).sum(1)
        padded = hessian + identity * jnp.where(jitter > 0, jitter, 1)[None]
        # Cholesky, unlike an eigendecomposition, is indifferent to the columns' units.
        lower = jax.lax.linalg.cholesky(padded, symmetrize_input=False)
        basis = jax.lax.linalg.triangular_solve(lower, identity, lower=True, transpose_a=True)
        values = jnp.zeros_like(penalty)
        if shared:
            whitened = matmul(basis.T, basis * penalty[:, None])
            vectors, values = jax.lax.linalg.eigh(whitened, symmetrize_input=False)
            # Erring low on curvature errs toward more steps, never toward stopping early.
            basis, values = matmul(basis, vectors), jnp.maximum(values - 4 * eps * values[-1], 0)
        return basis, values, matmul(jitter, basis**2)

    basis, values, jitter = jax.lax.map(factorise, row_curvature)
    return Curvature(basis, values, jitter, pivot, row_curvature.sum())

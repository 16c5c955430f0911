"""Ridge regression in closed form: minimise Σ weight · |x·coef - y|² + Σ l2 · coef²."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_factor, cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float

from jaxbasics.numerics.arrays import divide, matmul

Table = Float[Array, "rows features"]
Targets = Float[Array, "rows targets"]
Weight = Float[Array, " rows"]
Coef = Float[Array, "features targets"]


def least_squares(x: Table, y: Targets, weight: Weight, l2: Float[Array, "*features"]) -> Coef:
    """The solution to full accuracy; the shortest one, if the columns are dependent."""
    x, y = (jnp.sqrt(weight)[:, None] * side for side in (x, y))
    if x.shape[1] > len(x) and l2.ndim == 0:
        u, s, vt = jnp.linalg.svd(x, full_matrices=False)
        gain = divide(jnp.where(s > _noise(x) * s[0], s, 0), s**2 + l2)
        return matmul(vt.T, gain[:, None] * matmul(u.T, y))

    l2 = jnp.broadcast_to(l2, x.shape[1])
    hessian = matmul(x.T, x) + jnp.diag(l2)
    # A bound on the scaled Hessian's condition number. Without a penalty it is infinite or NaN.
    tame = (jnp.diag(hessian) / l2).sum() < jnp.finfo(x.dtype).eps ** -0.7
    zeros = jnp.zeros((len(l2), y.shape[1]), x.dtype)

    def by_cholesky() -> Coef:
        factor = cho_factor(hessian)

        def refine(_: int, coef: Coef) -> Coef:
            slope = matmul((y - matmul(x, coef)).T, x).T - l2[:, None] * coef
            return coef + cho_solve(factor, slope)

        return jax.lax.fori_loop(0, 3, refine, zeros)

    def by_qr() -> Coef:
        # The second pass solves for the first one's rounding error.
        return jax.lax.fori_loop(0, 2, lambda _, coef: coef + _qr_step(x, y, l2, coef), zeros)

    return jax.lax.cond(tame, by_cholesky, by_qr)


def _noise(x: Table) -> Float[Array, ""]:
    """Singular values this far below the largest are rounding error."""
    return jnp.finfo(x.dtype).eps * (x.shape[1] + len(x) ** 0.5)


def _qr_step(x: Table, y: Targets, l2: Float[Array, " features"], start: Coef) -> Coef:
    """The step from `start` to the solution."""
    features = len(l2)
    # QR shrinks the rows to a triangle without squaring the condition number, as xᵀx would.
    triangle = _triangle(jnp.c_[x, y - matmul(x, start)])
    # The penalty is one more row for each feature, with a target of zero.
    a = jnp.r_[triangle[:, :features], jnp.diag(jnp.sqrt(l2))]
    residual = jnp.r_[triangle[:, features:], -jnp.sqrt(l2)[:, None] * start]
    # With unit columns the rank does not depend on the features' units.
    shrink = divide(1, jnp.linalg.norm(a, axis=0))[:, None]
    u, s, vt = jnp.linalg.svd(a * shrink.T, full_matrices=False)
    null = s <= _noise(x) * s[0]
    gain = divide(1, jnp.where(null, 0, s))[:, None]
    coef = shrink * matmul(vt.T, gain * matmul(u.T, residual))
    directions = jnp.where(shrink == 0, 1, shrink) * vt.T
    return (shrink != 0) * _without(directions[:, ::-1], null[::-1], coef)


def _triangle(a: Float[Array, "rows columns"]) -> Float[Array, "_ columns"]:
    """The R of QR, by way of one block a device, so that divided rows can stay where they are."""
    blocks = jax.device_count()
    if blocks > 1 and len(a) % blocks == 0:
        a = jax.lax.collapse(jnp.linalg.qr(a.reshape(blocks, -1, a.shape[1]), mode="r"), 0, 2)
    return jnp.linalg.qr(a, mode="r")


def _without(
    directions: Float[Array, "features features"], leading: Bool[Array, " features"], coef: Coef
) -> Coef:
    """coef, less its projection on the leading directions."""
    q, r = jnp.linalg.qr(directions)
    r = jnp.where(leading[None], r, jnp.eye(len(r), dtype=r.dtype))
    return coef - matmul(directions, solve_triangular(r, leading[:, None] * matmul(q.T, coef)))


def ridge_path(
    x: Table, y: Targets, weight: Weight, l2: Float[Array, " penalties"]
) -> tuple[Float[Array, "penalties features targets"], Bool[Array, " penalties"]]:
    """Every penalty from one eigendecomposition, and whether rounding left each one accurate."""
    weighted = x.T * weight[None]
    values, vectors = jnp.linalg.eigh(matmul(weighted, x))
    spectrum = values[None] + l2[:, None]
    rotated = matmul(vectors.T, matmul(weighted, y))
    coef = matmul(vectors[None], rotated[None] / spectrum[:, :, None])

    # Rounding blurs each eigenvalue by about this much. That must be small beside the eigenvalue,
    # and the error that it causes in the predictions must be small beside the residual.
    blur = jnp.finfo(x.dtype).eps * values[-1] * len(values) ** 0.5
    total = matmul(weight, y**2)[None]
    explained = matmul((spectrum + l2[:, None]) / spectrum**2, rotated**2)
    error = blur * (coef**2).sum(1) + jnp.finfo(x.dtype).eps * total
    sure = (blur < 1e-5 * spectrum[:, 0]) & (error <= 1e-5 * (total - explained)).all(1)
    return coef, sure

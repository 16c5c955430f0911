"""Standard errors of maximum-likelihood linear models, from the curvature at the optimum.

The coefficients' covariance is the inverse of xᵀ · diag(weight · curvature) · x. Forming that
product would square the condition number, so it is only ever held as a triangular factor.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxbasics.numerics.activations import sigmoid
from jaxbasics.numerics.arrays import Rows, centre, divide, matmul

# At a true optimum, one more Newton step moves no logit by this share of its size.
SETTLED = 5e-3


def inference_facts(
    logits: Float[Array, "rows *targets"],
    train: Rows,
    *,
    logistic: bool,
    intercept: bool,
    wanted: Bool[ArrayLike, ""],
) -> dict[str, Array]:
    """What `Fitted.summary` needs, for least squares or two classes. Weights are frequencies.

    `standard_error` is (*targets, 1 + features), the intercept's first. It is NaN for a term that
    the data does not determine, and infinite throughout if the likelihood has no maximum.
    """
    rows, features = train.x.shape
    if features > rows or (logistic and logits.ndim > 1):
        return {}
    unknown = partial(jnp.full, fill_value=jnp.nan, dtype=logits.dtype)
    error, freedom = jax.lax.cond(  # a penalised fit does not pay for the factorisation
        wanted,
        partial(_logistic if logistic else _least_squares, logits, train, intercept),
        lambda: (unknown((*logits.shape[1:], 1 + features)), unknown(())),
    )
    return {"standard_error": error, "degrees_of_freedom": freedom}


def _least_squares(predictions: Array, train: Rows, intercept: bool) -> tuple[Array, Array]:
    x, y, weight = train
    variance, rank, _ = _invert(x, weight, intercept)
    freedom = weight.sum() - rank
    squares = jnp.where((weight > 0).reshape(-1, *[1] * (y.ndim - 1)), y - predictions, 0) ** 2
    noise = matmul(weight, squares) / freedom
    return jnp.sqrt(jnp.tensordot(noise, variance, 0, precision="highest")), freedom


def _logistic(logits: Array, train: Rows, intercept: bool) -> tuple[Array, Array]:
    x, y, weight = train
    p, q = sigmoid(logits), sigmoid(-logits)
    variance, rank, whitened = _invert(x, weight * p * q, intercept)
    # Where a feature separates even some of the rows, Newton's method pushes their logits for ever.
    push = matmul(whitened, matmul(weight * (y * q - (1 - y) * p), whitened))
    settled = ((jnp.abs(push) <= SETTLED * (1 + jnp.abs(logits))) | (weight == 0)).all()
    return jnp.where(settled, jnp.sqrt(variance), jnp.inf), weight.sum() - rank


def _invert(
    x: Float[Array, "rows features"], weight: Float[Array, " rows"], intercept: bool
) -> tuple[Float[Array, " 1+features"], Array, Float[Array, "rows 1+features"]]:
    """The inverse Hessian's diagonal, its rank, and x in a basis where it is the identity."""
    rows, features = x.shape
    eps = jnp.finfo(x.dtype).eps
    x, mean = centre(x, weight) if intercept else (x, jnp.zeros_like(x[0]))
    triangle = jnp.linalg.qr(jnp.sqrt(weight)[:, None] * x, mode="r")
    # With unit columns the rank does not depend on the features' units.
    shrink = divide(1, jnp.linalg.norm(triangle, axis=0), otherwise=1)
    _, s, vt = jnp.linalg.svd(triangle * shrink[None])
    flat = s <= eps * (features + rows**0.5) * s[0]
    basis, gain = shrink[:, None] * vt.T, divide(1, jnp.where(flat, 0, s))[None]

    # The intercept is the centred model's, which is independent of coef, less mean · coef.
    terms = jnp.r_[matmul(mean, basis)[None], basis]
    level = intercept / jnp.sqrt(weight.sum())
    variance, size = ((t**2).sum(1).at[0].add(level**2) for t in (terms * gain, terms))
    determined = (terms**2 * flat[None]).sum(1) <= eps * size
    whitened = jnp.c_[jnp.full(rows, level), matmul(x, basis * gain)]
    rank = (~flat).sum(dtype=x.dtype) + intercept
    return jnp.where(determined, variance, jnp.nan), rank, whitened

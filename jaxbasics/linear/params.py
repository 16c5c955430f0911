"""A linear model's parameters, and its logits."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics.numerics.arrays import as_bcoo, as_float, is_sparse, matmul

Table = Any  # (rows, features): an array, or a sparse matrix


class LinearParams(NamedTuple):
    coef: Float[Array, "*outputs features"]
    intercept: Float[Array, "*outputs"]


def apply(params: LinearParams, x: Table) -> Float[Array, "rows *outputs"]:
    """x · coefᵀ + intercept."""
    coef, intercept = jnp.asarray(params.coef), jnp.asarray(params.intercept)
    if is_sparse(x):
        return as_bcoo(x) @ coef.T + intercept[None]
    # With coef on the left, `vmap` over many fits gives one product whose rows come last.
    return (matmul(coef, as_float(x).T) + intercept[..., None]).T

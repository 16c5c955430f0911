"""Small array helpers that the whole core shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Shaped


class Rows(NamedTuple):
    """Weighted rows. A row of zero weight has no effect, which is how folds and padding work."""

    x: Float[Array, "rows ..."]
    y: Any  # (rows,), (rows, outputs), or None
    weight: Float[Array, " rows"]


def as_rows(x: ArrayLike, y: ArrayLike | None = None, weight: ArrayLike | None = None) -> Rows:
    """Bring the arguments of `solve` to the float dtype of x, and check that they line up."""
    x = as_float(x)
    y = None if y is None else jnp.asarray(y, x.dtype)
    if y is not None and y.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"x has {x.shape[0]} rows but y has shape {y.shape}. Give one target a row."
        )
    return Rows(x, y, as_weight(weight, x))


def class_shares(y: ArrayLike) -> ArrayLike:
    """Targets between 0 and 1. Others are refused, or under `jit`, which cannot raise, made NaN."""
    if isinstance(y, jax.core.Tracer):
        return jnp.where((y < 0) | (y > 1), jnp.nan, y)
    shares = np.asarray(y)
    if shares.dtype.kind not in "biuf" or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(
            "The pure functions take two classes as 0 and 1, and more as one-hot rows: "
            "jax.nn.one_hot(codes, classes). jb.fit and jb.sweep take any labels."
        )
    return shares


def is_sparse(x: Any) -> bool:
    """Whether this is one of JAX's sparse matrices, BCSR or BCOO."""
    return hasattr(x, "nse")


def as_bcoo(x: Any) -> Any:
    """Unlike BCSR, this format can be transposed and batched."""
    x = x.to_bcoo() if hasattr(x, "indptr") else x
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    if is_sparse(x):
        raise ValueError(
            f"Only a linear model with no step before it takes a {type(x).__name__}. Pass "
            f"x.todense(), which has {np.prod(np.shape(x)):,} cells, or give a SciPy sparse matrix "
            "to jb.fit or jb.sweep, which also scale it."
        )
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def as_weight(weight: ArrayLike | None, x: Float[Array, "rows ..."]) -> Float[Array, " rows"]:
    weight = jnp.ones(len(x), x.dtype) if weight is None else jnp.asarray(weight, x.dtype)
    if weight.shape != x.shape[:1]:
        raise ValueError(f"weight has shape {weight.shape}. Give one for each of {len(x)} rows.")
    return weight


def cast(tree: Any, dtype: Any) -> Any:
    """Give every leaf this dtype, so that a float64 setting cannot promote float32 data."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def matmul(a: Float[ArrayLike, "..."], b: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """`a @ b` in full precision. By default a GPU would round float32 to 10 bits, a TPU to 7."""
    return jnp.matmul(a, b, precision="highest")


def weighted_mean(
    values: Shaped[Array, "rows *shape"], weight: Float[Array, " rows"]
) -> Float[Array, "*shape"]:
    return jnp.tensordot(weight, values, 1, precision="highest") / weight.sum()


def centre(
    x: Float[Array, "rows features"], weight: Float[Array, " rows"]
) -> tuple[Float[Array, "rows features"], Float[Array, " features"]]:
    """x less its weighted mean, and that mean.

    Measuring from one of the rows keeps the digits of data far from the origin, and turns a
    constant column into exact zeros.
    """
    # A product picks that row, since an index would bring every device's rows to each.
    heaviest = jax.nn.one_hot(weight.argmax(), len(x), dtype=x.dtype)
    origin = jax.lax.stop_gradient(jnp.tensordot(heaviest, x, 1, precision="highest"))
    shifted = x - origin[None]
    offset = weighted_mean(shifted, weight)
    return shifted - offset[None], origin + offset


def divide(a: ArrayLike, b: ArrayLike, otherwise: float = 0.0) -> Float[Array, "..."]:
    """a / b, or `otherwise` where b is zero. The inner `where` keeps NaN out of the gradient."""
    return jnp.where(b == 0, otherwise, a / jnp.where(b == 0, 1, b))


def safe_sqrt(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The square root, with a gradient of zero at zero rather than NaN."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))

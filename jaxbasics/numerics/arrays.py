"""Small array helpers that the whole core shares."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

# A value is too large beyond this power of its dtype's largest number: 3e15 in float32. Its
# square then leaves too little room for a sum, or for a coefficient.
MODERATE_POWER = 0.4


class Rows(NamedTuple):
    """Weighted rows. A row of zero weight has no effect, which is how folds and padding work."""

    x: Float[Array, "rows ..."]
    y: Any  # (rows,), (rows, outputs), or None
    weight: Float[Array, " rows"]
    offset: Any = None  # shaped as y, and added to a linear model's logits

    @property
    def keywords(self) -> dict[str, Any]:
        """What `solve` and `objective` take beside x and y. Only linear models take an offset."""
        if self.offset is None:
            return {"weight": self.weight}
        return {"weight": self.weight, "offset": self.offset}


def as_rows(
    x: ArrayLike,
    y: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    *,
    keep_missing: bool = False,
) -> Rows:
    """Bring the arguments of `solve` to the float dtype of x, and check that they line up.

    In rows of zero weight, NaN and huge values are replaced: see `tamed`. With `keep_missing`,
    which is for a model that fills them in itself, the NaNs of x stay.
    """
    x = as_float(x)
    y = None if y is None else jnp.asarray(y, x.dtype)
    if y is not None and y.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"x has {x.shape[0]} rows but y has shape {y.shape}. Give one target a row."
        )
    if weight is None:
        return Rows(x, y, as_weight(None, x))
    weight = as_weight(weight, x)
    usable = (is_moderate(x) | jnp.isnan(x)) if keep_missing else None
    x = tamed(x, weight, usable)
    return Rows(x, None if y is None else tamed(y, weight), weight)


def as_offset(offset: ArrayLike, y: Float[Array, "rows *outputs"]) -> Float[Array, "rows *outputs"]:
    """The offset in the shape of y. One that is given for each row serves all its targets."""
    offset = jnp.asarray(offset, y.dtype)
    if offset.shape not in (y.shape, y.shape[:1]):
        raise ValueError(
            f"offset has shape {offset.shape}. Give one for each of {len(y)} rows, or y's shape."
        )
    return jax.lax.broadcast_in_dim(offset, y.shape, tuple(range(offset.ndim)))


def with_offset(logits: Any, offset: Any) -> Any:
    """logits + offset. An offset of None adds no operation to a program."""
    return logits if offset is None else logits + offset


def less_offset(values: Any, offset: Any) -> Any:
    """values - offset: where x · coefᵀ + intercept must be, for the logits to reach the values."""
    return values if offset is None else values - offset


def tamed(
    values: Float[Array, "rows *shape"],
    weight: Float[Array, " rows"],
    usable: Bool[Array, "rows *shape"] | None = None,
) -> Float[Array, "rows *shape"]:
    """The values, with 1 for each that is not `usable` in a row of zero weight.

    Zero times NaN or infinity is NaN, so a weight alone cannot remove such a row. Every loss and
    step can take a 1. The other values stay, so that a gradient can tell what the row would change
    if it had weight. By default, the usable values are those of moderate size.
    """
    usable = is_moderate(values) if usable is None else usable
    counted = jax.lax.broadcast_in_dim(weight != 0, values.shape, (0,))
    return jax.lax.select(counted | usable, values, jax.lax.full_like(values, 1))


def is_moderate(values: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
    """Whether each value is a number, and small enough to be squared and summed."""
    limit = float(jnp.finfo(values.dtype).max) ** MODERATE_POWER
    return jax.lax.lt(jax.lax.abs(values), jax.lax.full_like(values, limit))


def is_sparse(x: Any) -> bool:
    """Whether this is one of JAX's sparse matrices, BCSR or BCOO."""
    return hasattr(x, "nse")


def as_bcoo(x: Any) -> Any:
    """Unlike BCSR, this format can be transposed and batched."""
    x = x.to_bcoo() if hasattr(x, "indptr") else x
    return _floating(x)


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """A dense array of float32 or float64. Half precision becomes float32."""
    if is_sparse(x):
        raise ValueError(
            f"Only a linear model with no step before it takes a {type(x).__name__}. Pass "
            f"x.todense(), which has {np.prod(np.shape(x)):,} cells, or give a SciPy sparse matrix "
            "to jb.fit or jb.sweep, which also scale it."
        )
    # JAX 0.10.2 may remember a NumPy array as float64, after a `jit` under x64 has closed over it.
    is_numpy_double = isinstance(x, np.ndarray) and x.dtype == np.float64
    dtype = jax.dtypes.canonicalize_dtype(np.float64) if is_numpy_double else None
    return _floating(jnp.asarray(x, dtype))


def is_half(x: Any) -> bool:
    """Whether x has floats narrower than float32, which cannot hold a count or a sum.

    bfloat16 holds whole numbers only up to 256, and float16 overflows at 65,504.
    """
    return jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 4


def _floating(x: Any) -> Any:
    if is_half(x):
        return x.astype(jnp.float32)
    return x if jnp.issubdtype(x.dtype, jnp.floating) else x.astype(float)


def as_weight(weight: ArrayLike | None, x: Float[Array, "rows ..."]) -> Float[Array, " rows"]:
    """One weight for each row of x, in its dtype. None gives ones."""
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


def last_axis_sum(values: Float[Array, "*batch terms"]) -> Float[Array, "*batch"]:
    """`values.sum(-1)`, for terms that are products or whose derivatives are.

    On a CPU, jaxlib 0.10.2 miscompiles a sum of products if it has more than 32,760 results, the
    first factor is broadcast, and a scalar operation follows. Under `vmap` and `jvp` either factor
    may be the broadcast one, and `vecdot` can become the same sum. A product with ones does not.
    """
    return matmul(values, jnp.ones(values.shape[-1], values.dtype))


def weighted_mean(
    values: Shaped[Array, "rows *shape"], weight: Float[Array, " rows"]
) -> Float[Array, "*shape"]:
    """The mean over the first axis."""
    values = values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(weight.dtype)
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

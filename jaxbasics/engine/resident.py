"""A slab of the table, made on the device from a JAX array that the caller keeps there.

It has the columns that `layout.py` describes, and none of its rows crosses from the host.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.engine.resources import on_device


def slab_from_device(
    x: Float[Array, "all_rows features"],
    index: Int[np.ndarray, "tiles rows"],
    origin: Float[np.ndarray, " features"],
    blank_columns: Int[np.ndarray, " blanks"],
    width: int,
    dtype: np.dtype,
    device: Any,
) -> tuple[Float[Array, "tiles rows width"], bool]:
    """The rows at `index`, with zeros for -1, and whether the cast to `dtype` lost any value."""
    widest = np.promote_types(dtype, np.float64 if x.dtype == np.float64 else np.float32)
    with on_device(device, widest):
        rows = jax.device_put(_take_rows(x, index), device)
        arguments = rows, index >= 0, origin.astype(widest), blank_columns.astype(np.int32)
        slab, has_underflowed = _as_columns(*arguments, width=width, dtype=dtype)
    return slab, bool(jax.device_get(has_underflowed))


@jax.jit
def _take_rows(
    x: Float[Array, "all_rows features"], index: Int[Array, "tiles rows"]
) -> Float[Array, "tiles rows features"]:
    return x[index]


@partial(jax.jit, static_argnames=("width", "dtype"))
def _as_columns(
    rows: Float[Array, "tiles rows features"],
    is_used: Bool[Array, "tiles rows"],
    origin: Float[Array, " features"],
    blank_columns: Int[Array, " blanks"],
    *,
    width: int,
    dtype: np.dtype,
) -> tuple[Float[Array, "tiles rows width"], Bool[Array, ""]]:
    is_blank = jnp.isnan(rows)
    centred = jnp.where(is_blank, 0, rows.astype(origin.dtype) - origin[None, None])
    features = centred.astype(dtype)
    flags = is_blank[..., blank_columns].astype(dtype)
    padding = jnp.zeros((*is_used.shape, width - len(origin) - len(blank_columns) - 1), dtype)
    ones = jnp.ones((*is_used.shape, 1), dtype)

    slab = jnp.concatenate([features, flags, padding, ones], axis=-1)
    has_underflowed = ((features == 0) & (centred != 0) & is_used[..., None]).any()
    return jnp.where(is_used[..., None], slab, 0), has_underflowed

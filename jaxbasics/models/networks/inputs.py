"""A pytree of arrays as a network's X, such as tokens and a mask.

Folds, minibatches and blocks of predictions all pick rows of one float array. So each row's arrays
are laid end to end in one, and taken apart again just before the network sees them.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.numerics.arrays import is_sparse

FLOAT = "float"  # as a leaf's dtype: whichever the fit computes in
RADIX = 2**16  # float32 skips whole numbers from 2**24, so a wide integer travels as two digits


@dataclasses.dataclass(frozen=True, repr=False)
class Inputs:
    """The pytree's structure, and each leaf's dtype and shape without the rows."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[str, ...]

    @classmethod
    def of(cls, tree: Any) -> "Inputs":
        leaves, structure = jax.tree.flatten(tree)
        rows = {np.shape(leaf)[:1] for leaf in leaves}
        if len(rows) != 1 or () in rows:
            raise ValueError(
                "Every leaf of X must be an array, and all must have one number of rows, but their "
                f"shapes are {list(dict.fromkeys(map(np.shape, leaves)))[:10]}. Turn lists into "
                "arrays, and keep in apply whatever is the same for all rows."
            )
        shapes = tuple(leaf.shape[1:] for leaf in leaves)
        return cls(structure, shapes, tuple(map(_dtype_name, leaves)))

    def pack(self, xp: Any, tree: Any, dtype: Any) -> Float[Any, "rows columns"]:
        """One array, of NumPy or JAX, that holds every integer exactly."""
        columns: list[Any] = []
        for leaf, leaf_dtype in zip(jax.tree.leaves(tree), self.dtypes, strict=True):
            flat = leaf.reshape(len(leaf), math.prod(leaf.shape[1:]))
            if _is_wide(leaf_dtype):
                columns.extend(xp.divmod(flat, RADIX))  # the high digits, then the low ones
            else:
                columns.append(flat)
        return xp.concatenate([part.astype(dtype) for part in columns], axis=1)

    def unpack(self, x: Float[Array, "rows columns"]) -> Any:
        """The inverse of `pack`."""
        pairs = list(zip(self.shapes, self.dtypes, strict=True))
        widths = [
            math.prod(shape) * (2 if _is_wide(leaf_dtype) else 1) for shape, leaf_dtype in pairs
        ]
        if x.shape[1:] != (sum(widths),):
            raise ValueError(f"x has shape {x.shape}, but this network takes rows of {self!r}.")
        parts = jnp.split(x, np.cumsum(widths)[:-1], axis=1)
        leaves = [
            _restored(part, leaf_dtype).reshape(len(x), *shape)
            for part, (shape, leaf_dtype) in zip(parts, pairs, strict=True)
        ]
        return self.structure.unflatten(leaves)

    def __repr__(self) -> str:
        pairs = zip(self.dtypes, self.shapes, strict=True)
        return repr(
            self.structure.unflatten(f"{leaf_dtype}{list(shape)}" for leaf_dtype, shape in pairs)
        )


def is_tree(x: Any, y: Any) -> bool:
    """Whether x is a pytree of arrays. A list or tuple with an item for each target is rows."""
    if type(x) not in (list, tuple):
        return x is not None and not (jax.tree_util.all_leaves([x]) or is_sparse(x))
    if not hasattr(y, "__len__") or len(x) == len(y):
        return False
    return any(np.shape(leaf)[:1] == (len(y),) for leaf in jax.tree.leaves(x))


def _dtype_name(leaf: Any) -> str:
    return FLOAT if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf.dtype.name


def _is_wide(dtype: str) -> bool:
    """Whether this is a type of integer that needs two digits."""
    return dtype != FLOAT and 256 ** np.dtype(dtype).itemsize > RADIX


def _restored(columns: Float[Array, "rows columns"], dtype: str) -> Array:
    if dtype == FLOAT:
        return columns
    digits = columns.astype(jax.dtypes.canonicalize_dtype(dtype))
    if not _is_wide(dtype):
        return digits
    high, low = jnp.split(digits, 2, axis=1)
    return high * RADIX + low

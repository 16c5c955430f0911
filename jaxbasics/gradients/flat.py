"""A function of a pytree, seen as a function of one vector in full precision."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Params
from jaxbasics.runtime.precision import precision_scope, resolve_dtype

Cost = Callable[..., Any]  # (params, *data) to one number
Vector = Float[np.ndarray, " size"]


class Layout(NamedTuple):
    """How a vector is cut up into params."""

    tree: Any
    shapes: tuple[tuple[int, ...], ...]  # of each leaf


@partial(
    jax.tree_util.register_dataclass, data_fields=["data"], meta_fields=["cost", "layout", "dtypes"]
)
@dataclasses.dataclass(frozen=True)
class Flat:
    """The cost as a function of one vector, with its data bound to it.

    It is a pytree, so that jit takes the data as an argument instead of compiling it in.
    """

    cost: Cost
    layout: Layout
    data: tuple[Any, ...]
    dtypes: tuple[np.dtype, ...] | None = None  # each leaf's, if not the vector's

    def __call__(self, vector: Float[Array, " size"]) -> Float[Array, ""]:
        value = self.cost(self.unflatten(vector), *self.data)
        if jnp.shape(value) != ():
            raise ValueError(
                f"The cost must be one number, but has shape {jnp.shape(value)}. Take its mean."
            )
        return value

    def unflatten(self, vectors: Any) -> Params:
        """Params from a vector. The axes before the last come first in every leaf."""
        tree, shapes = self.layout
        ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
        leaves = [
            vectors[..., start:end].reshape(vectors.shape[:-1] + shape)
            for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
        ]
        if self.dtypes is not None:
            leaves = [leaf.astype(own) for leaf, own in zip(leaves, self.dtypes, strict=True)]
        return tree.unflatten(leaves)

    def name(self, index: int) -> str:
        """An entry of the vector as the user would write it, such as `params.coef[2]`."""
        tree, shapes = self.layout
        for path, leaf in jax.tree.leaves_with_path(tree.unflatten(range(len(shapes)))):
            size = int(np.prod(shapes[leaf]))
            if index < size:
                place = [int(i) for i in np.unravel_index(index, shapes[leaf])]
                return f"params{jax.tree_util.keystr(path)}{place or ''}"
            index -= size
        raise IndexError(index)


@contextlib.contextmanager
def flattened(
    cost: Cost, params: Params, data: tuple[Any, ...], *, widened: bool = True
) -> Iterator[tuple[Flat, Vector]]:
    """Give the flat cost and the params as a vector, inside a scope of full precision.

    Without `widened`, the cost gets its arguments in the dtypes that they came in.
    """
    if not callable(cost):
        raise ValueError(
            f"Give a function of the parameters, such as model.objective, not {cost!r}."
        )
    leaves, tree = jax.tree.flatten(params)
    layout = Layout(tree, tuple(map(np.shape, leaves)))
    vector = ravel(params)
    if not vector.size or not np.isfinite(vector).all():
        raise ValueError("The parameters are empty, or hold NaN or infinity. Give finite ones.")
    # A new wrapper each time, or jit would remember the globals that the cost saw last time.
    fresh = partial(cost)
    if widened:
        with full_precision() as dtype:
            yield Flat(fresh, layout, widen(data, dtype)), vector.astype(dtype)
    else:
        dtypes = tuple(jnp.result_type(leaf, 1.0) for leaf in leaves)
        with jax.default_matmul_precision("highest"):
            yield Flat(fresh, layout, widen(data, None), dtypes), vector


@contextlib.contextmanager
def full_precision() -> Iterator[np.dtype]:
    dtype = resolve_dtype(None, np.float64)
    with precision_scope(dtype), jax.default_matmul_precision("highest"):
        yield dtype


def ravel(tree: Any) -> Vector:
    parts = [np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)]
    return np.concatenate([np.empty(0), *parts])


def widen(data: Any, dtype: np.dtype | None) -> Any:
    """Floats take the dtype, if any. Whole numbers and random keys may be indices, so they stay."""

    def one(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        array = np.asarray(leaf)
        if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
            raise ValueError(
                f"The function's arguments must be numbers, but one holds {array.dtype}. Encode "
                "labels as numbers, and bind other options with functools.partial."
            )
        return array if dtype is None or array.dtype.kind in "biu" else array.astype(dtype)

    def is_nested_numbers(value: Any) -> bool:
        return isinstance(value, list) and all(map(np.isscalar, jax.tree.leaves(value)))

    return jax.tree.map(one, data, is_leaf=is_nested_numbers)

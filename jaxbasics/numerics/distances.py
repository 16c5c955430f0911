"""Distances between rows, in blocks, and right however far the rows lie from the origin.

The textbook shortcut |a - b|² = |a|² - 2 a·b + |b|² is one fast matrix product, but it cancels away
the digits of rows that are close together. So the shortcut only ever draws up a shortlist, and
every distance that is returned comes from differences.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxbasics.numerics.arrays import matmul, safe_sqrt

Table = Float[Array, "rows features"]
Queries = Float[Array, "queries features"]
Weight = Float[Array, " rows"]

BLOCK_CELLS = 2**21  # distances held at once
MAX_PAIRS = 10**11  # distances in one call: minutes of work for a CPU
SPARE = 6  # rows on a shortlist beyond the k that are wanted


def pairwise(queries: Queries, x: Table, power: int = 2) -> Float[Array, "queries rows"]:
    """Σ |query - row|^power for every pair: the L1 distance, or the square of the L2."""

    def add(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + _size(columns[0][:, None] - columns[1][None], power), None

    # Unrolled, many columns fuse into one vectorised pass over the result.
    zeros = jnp.zeros((len(queries), len(x)), jnp.result_type(queries, x))
    return jax.lax.scan(add, zeros, (queries.T, x.T), unroll=32)[0]


def paired(
    a: Float[Array, "..."], b: Float[ArrayLike, "..."], power: int = 2
) -> Float[Array, "..."]:
    """As `pairwise`, between each row of a and its counterpart in b."""
    return _size(a - b, power).sum(-1)


def in_blocks(function: Callable[[Any], Any], queries: Any, rows: int) -> Any:
    """`function(queries)`, a block at a time, where each query is compared with `rows` rows."""
    count = len(jax.tree.leaves(queries)[0])
    check_pairs(count, rows)
    blocks = math.ceil(count / max(BLOCK_CELLS // rows, 16))
    if blocks <= 1:
        return function(queries)
    results = jax.lax.map(function, jax.tree.map(lambda a: split(a, blocks), queries))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], results)


def split(array: Array, blocks: int, fill: float | None = None) -> Array:
    """Equal blocks along a new first axis, the last made up with `fill` or with the last row."""
    padding = [(0, -len(array) % blocks)] + [(0, 0)] * (array.ndim - 1)
    how: Any = {"mode": "edge"} if fill is None else {"constant_values": fill}
    return jnp.pad(array, padding, **how).reshape(blocks, -1, *array.shape[1:])


def check_pairs(queries: int, rows: int, passes: int = 1) -> None:
    if (pairs := queries * rows * passes) > MAX_PAIRS:
        raise ValueError(
            f"Comparing {queries:,} rows with {rows:,}{f', {passes} times,' * (passes > 1)} makes "
            f"{pairs:.1e} pairs, and the limit is {MAX_PAIRS:.0e}. Use a sample of the rows, or "
            "a model that does not compare every pair."
        )


def sample(weight: Weight, size: int) -> Int[Array, " size"]:
    """A fixed random choice of rows, in which those that have weight come first."""
    if size >= len(weight):
        return jnp.arange(len(weight))
    lots = jax.random.uniform(jax.random.key(0), weight.shape, jnp.float32)
    return jax.lax.top_k(lots + (weight > 0), size)[1]


class Frame(NamedTuple):
    """Coordinates that suit float32: typical rows are near the origin, and near 1 in size."""

    origin: Float[Array, " features"]
    scale: Float[Array, ""]

    def narrow(self, x: Table) -> Table:
        return ((x - self.origin[None]) / self.scale).astype(jnp.float32)

    def widen(self, small: Table) -> Table:
        return small.astype(self.origin.dtype) * self.scale + self.origin[None]


def frame_of(x: Table, weight: Weight) -> Frame:
    """From the medians of a few rows, so that no outlier can spoil it for the rest."""
    count = jnp.cumsum(weight > 0, dtype=jnp.int32)
    ranks = (jnp.linspace(0, 1, 15, dtype=jnp.float32) * (count[-1] - 1)).astype(jnp.int32)
    few = x[jnp.searchsorted(count, ranks, side="right")]
    origin = jnp.sort(few, axis=0)[7]
    reach = jnp.sort(jnp.abs(few - origin[None]).max(1))
    scale = jnp.where(reach[7] > 0, reach[7], reach[-1])
    return Frame(origin, jnp.where(scale > 0, scale, 1))


def nearest(
    queries: Queries, x: Table, weight: Weight, k: int, power: int = 2
) -> tuple[Float[Array, "queries k"], Int[Array, "queries k"]]:
    """The L1 or L2 distances to each query's k nearest rows, in order, and those rows' numbers.

    Of equally distant rows the earlier comes first. A row of zero weight is infinitely far.
    """
    frozen, barred = jax.lax.stop_gradient(x), jnp.where(weight > 0, 0, jnp.inf).astype(x.dtype)
    root = safe_sqrt if power == 2 else jnp.asarray
    listed = min(k + SPARE, len(x))
    narrow = frame_of(frozen, weight).narrow
    small = jnp.where(weight[:, None] > 0, narrow(frozen), 0)
    offset = barred.astype(jnp.float32) + (paired(small, 0) if power == 2 else 0)
    in_range = ((offset < 1e30) == (weight > 0)).all()
    # Made up to whole groups here, since padding each block of distances stops it vectorising.
    group = math.isqrt(len(x) // listed)
    small = split(small, group, fill=0).reshape(-1, x.shape[1])
    offset = split(offset, group, fill=jnp.inf).ravel()
    rounding = (math.sqrt(x.shape[1]) + 4) * float(jnp.finfo(jnp.float32).eps)

    def shortlist(block: Queries) -> Int[Array, "queries listed"]:
        near = narrow(block)
        size = paired(near, 0, power)
        rough = matmul(-2 * near, small.T) if power == 2 else pairwise(near, small, 1)
        values, index = _smallest(rough + offset[None], listed, group)
        if listed == len(x):
            return index
        # The list is sure if its last row is beyond its k-th by more than rounding can explain.
        kth = jnp.abs(values[:, k - 1] + (size if power == 2 else 0))
        slack = 2 * rounding * (2 * root(size) + root(kth)) ** power + 1e-30
        sure = ((values[:, -1] - values[:, k - 1] > slack) & jnp.isfinite(values[:, -1])).all()
        return jax.lax.cond(sure & in_range, lambda: index, lambda: by_differences(block))

    def by_differences(block: Queries) -> Int[Array, "queries listed"]:
        exact = root(pairwise(block, frozen, power)) + barred[None]
        # `top_k` is fast only in float32, which keeps the order if the values are in its range.
        unit = jnp.where((exact > 0), exact, jnp.finfo(x.dtype).max).min(1, keepdims=True)
        keys = jnp.minimum(exact / unit, 1e38) + barred[None]
        return jax.lax.top_k(-keys.astype(jnp.float32), listed)[1]

    def search(block: Queries) -> tuple[Array, Array]:
        index = shortlist(jax.lax.stop_gradient(block))
        distance = root(paired(block[:, None], x[index], power)) + barred[index]
        distance, index = jax.lax.sort((distance, index), num_keys=2)
        return distance[:, :k], index[:, :k]

    return in_blocks(search, queries, len(x))


def _size(difference: Array, power: int) -> Array:
    return difference**2 if power == 2 else jnp.abs(difference)


def _smallest(values: Float[Array, "queries rows"], count: int, size: int) -> tuple[Array, Array]:
    """Each query's smallest values in order, and their columns. Ties fall in any order.

    They lie in the groups of `size` columns that have the smallest minima. Minima vectorise and
    `top_k` does not, so two short searches beat one long one.
    """
    if size < 4:
        negated, columns = jax.lax.top_k(-values, count)
        return -negated, columns
    minima = values.reshape(len(values), size, -1).min(1)
    groups = jax.lax.top_k(-minima, count)[1]
    members = minima.shape[1] * jnp.arange(size, dtype=jnp.int32)
    columns = (groups[:, :, None] + members[None, None]).reshape(len(values), -1)
    negated, best = jax.lax.top_k(-jnp.take_along_axis(values, columns, axis=1), count)
    return -negated, jnp.take_along_axis(columns, best, axis=1)

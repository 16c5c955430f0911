"""The exact nearest rows, by brute force.

Rough distances are quick, and their error has a bound. So they give a shortlist of every row that
could be among the k nearest, and only those few are measured by differences. Sorting and `top_k` do
not vectorise on a CPU, so the list is drawn up by comparing and counting.

For each block of queries, `nearest` takes four steps:

1. Compute the rough distance to every row (`_rough_l2` or `_rough_l1`).
2. Divide the rows into groups. The k-th least of the groups' minima bounds the k-th least distance.
3. List the rows that lie within that bound plus the error. If the list overflows, as it may with
   many ties, make it from exact distances instead.
4. Measure the listed rows exactly, and sort them. Only this step is differentiated.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxbasics.numerics.arrays import matmul, safe_sqrt
from jaxbasics.numerics.distances import (
    BLOCK_CELLS,
    FEWEST_QUERIES,
    Queries,
    Table,
    Weight,
    frame_of,
    in_blocks,
    paired,
    pairwise,
    split,
)

EPSILON = float(jnp.finfo(jnp.float32).eps)
WORD = 32  # rows whose flags share one integer
FEW_ROWS = 128  # among so few, a shortlist would only make the program larger
BLOCK_QUERIES = 64  # enough to fill the vector registers, and few enough to stay in the cache
LONGEST_COUNTED = 256  # a longer shortlist is sorted, and a shorter one is ranked by counting
PART_COLUMNS = 64  # the most columns of an L1 distance that are unrolled into one pass
LONGEST_L1 = 2**29  # the L1 distance across the rows' box, in integers; sums then fit in int32


class Rough(NamedTuple):
    distances: Float[Array, "rows queries"]  # in float32, and in units of their own
    error: Callable[[Array], ArrayLike]  # the most that those up to a given distance can be off


def nearest(
    queries: Queries, x: Table, weight: Weight, k: int, power: int = 2
) -> tuple[Float[Array, "queries k"], Int[Array, "queries k"]]:
    """The L1 or L2 distances to each query's k nearest rows, in order, and those rows' numbers.

    Of equally distant rows the earlier comes first. A row of zero weight is infinitely far.
    """
    frozen = jax.lax.stop_gradient(x)
    barred = jnp.where(weight > 0, 0, jnp.inf).astype(x.dtype)  # added to each row's distance
    root = safe_sqrt if power == 2 else jnp.asarray
    listed = min(k + k // 8 + 8, len(x))  # the shortlist's length, with room for near ties
    groups = WORD * math.ceil(k / 3)  # so many that few of the k nearest rows share one
    # Dealt out in turn, since rows that are stored together are often near each other.
    padded_rows = len(x) + -len(x) % groups
    dealt = jnp.arange(padded_rows, dtype=jnp.int32).reshape(-1, groups).T.ravel()
    counted = (barred == 0).at[dealt].get(mode="fill", fill_value=False)
    prepare = _rough_l2 if power == 2 else _rough_l1
    measure = prepare(frozen.at[dealt].get(mode="clip"), counted)

    def shortlist(block: Queries) -> Int[Array, "queries listed"]:
        if len(x) <= max(groups, FEW_ROWS):
            return by_differences(block)
        rough = measure(block)
        # At least k rows are as near as the k-th least of the groups' minima.
        bound = _kth_least(rough.distances.reshape(groups, -1, len(block)).min(1), k)
        index, count = _flagged(rough.distances <= (bound + 2 * rough.error(bound))[None], listed)
        index = dealt.at[index].get(mode="fill", fill_value=len(x))
        complete = ((k <= count) & (count <= listed)).all()
        return jax.lax.cond(complete, lambda: index, lambda: by_differences(block))

    def by_differences(block: Queries) -> Int[Array, "queries listed"]:
        exact = root(pairwise(block, frozen, power)) + barred[None]
        # `top_k` is fast only in float32, which keeps the order if the values are in its range.
        unit = jnp.where((exact > 0), exact, jnp.finfo(x.dtype).max).min(1, keepdims=True)
        keys = jnp.minimum(exact / unit, 1e38) + barred[None]
        return jax.lax.top_k(-keys.astype(jnp.float32), listed)[1]

    def search(block: Queries) -> tuple[Array, Array]:
        index = shortlist(jax.lax.stop_gradient(block))
        distance = root(paired(block[:, None], x.at[index].get(mode="clip"), power))
        distance += barred.at[index].get(mode="fill", fill_value=jnp.inf)
        distance, index = _in_order(distance, index)
        return distance[:, :k], index[:, :k]

    size = min(BLOCK_QUERIES, max(4 * BLOCK_CELLS // len(x), FEWEST_QUERIES))
    return in_blocks(search, queries, len(x), size)


def _rough_l2(x: Table, counted: Bool[Array, " rows"]) -> Callable[[Queries], Rough]:
    """Squared distances as one matrix product: |a|² - 2 a·b + |b|²."""
    narrow = frame_of(x, counted).narrow
    small = narrow(x)
    size = paired(small, 0)
    counted &= size < 1e30  # beyond this, products could overflow
    ones = counted.astype(small.dtype)
    rows = jnp.c_[jnp.where(counted[:, None], small, 0), jnp.where(counted, size, jnp.inf), ones]
    rounding = (math.sqrt(x.shape[1]) + 4) * EPSILON

    def measure(block: Queries) -> Rough:
        near = narrow(block)
        size = paired(near, 0)

        def error(distance: Array) -> Array:
            reach = (2 * jnp.sqrt(size) + jnp.sqrt(distance)) ** 2
            return jnp.where(reach < 1e29, rounding * reach + 1e-30, jnp.inf)

        return Rough(matmul(rows, jnp.c_[-2 * near, jnp.ones_like(size), size].T), error)

    return measure


def _rough_l1(x: Table, counted: Bool[Array, " rows"]) -> Callable[[Queries], Rough]:
    """|a - b| = a + b - 2 min(a, b), in integers, which are twice as quick and never round."""
    low = x.min(0, where=counted[:, None], initial=jnp.inf, keepdims=True)
    high = x.max(0, where=counted[:, None], initial=-jnp.inf, keepdims=True)
    # A part's columns are written out, and fuse into one vectorised pass. Without a sum over two
    # parts or more, XLA would repeat that pass inside each use of its result.
    parts = max(math.ceil(x.shape[1] / PART_COLUMNS), 2)
    error = 2 * x.shape[1] + (parts + 4) * LONGEST_L1 * EPSILON

    def in_parts(table: Table) -> Int[Array, "rows parts columns"]:
        # Moving a query into the rows' box shortens all of its distances equally.
        share = (table.clip(low, high) - low) / (high - low).sum()
        return jax.vmap(lambda row: split(row, parts, fill=0))(
            (share * LONGEST_L1).astype(jnp.int32)
        )

    rows = in_parts(x)
    sizes = jnp.where(counted[:, None], rows.sum(2, jnp.int32), 2 * LONGEST_L1)[:, :, None]

    def measure(block: Queries) -> Rough:
        near = in_parts(block).transpose(1, 2, 0)[None]
        columns = jnp.unstack(rows[..., None], axis=2), jnp.unstack(near, axis=2)
        overlap = functools.reduce(jax.lax.add, map(jax.lax.min, *columns))
        distances = sizes - 2 * overlap + near.sum(2, jnp.int32)
        return Rough(distances.astype(jnp.float32).sum(1), lambda distance: error)

    return measure


def _kth_least(values: Float[Array, "values queries"], k: int) -> Float[Array, " queries"]:
    """Each query's k-th least value, or zero if that is negative.

    Positive floats order as their bits do, so it is a binary search from the highest bit down.
    """

    def try_bit(found: Array, bit: Array) -> tuple[Array, None]:
        trial = (found | bit).view(jnp.float32)
        fewer = (values < trial[None]).sum(0, jnp.float32) < k
        return jnp.where(fewer & jnp.isfinite(trial), found | bit, found), None

    bits = 1 << jnp.arange(30, -1, -1, dtype=jnp.int32)
    return jax.lax.scan(try_bit, jnp.zeros(values.shape[1], jnp.int32), bits)[0].view(jnp.float32)


def _flagged(
    flags: Bool[Array, "rows queries"], most: int
) -> tuple[Int[Array, "queries most"], Int[Array, " queries"]]:
    """The numbers of each query's first `most` flagged rows, and how many it has in all.

    A shorter list is padded with numbers past the last row. The flags are packed into 32-bit words,
    whose population counts say in which word the n-th flag lies.
    """
    bits = 1 << jnp.arange(WORD, dtype=jnp.uint32)
    flags = flags.reshape(-1, WORD, flags.shape[1])
    words = jnp.where(flags, bits[None, :, None], 0).sum(1, jnp.uint32)

    def unpack(words: Array) -> tuple[Array, Array]:
        ends = jax.lax.population_count(words).astype(jnp.int32).cumsum()
        wanted = jnp.arange(most, dtype=jnp.int32)
        word = jnp.searchsorted(ends, wanted, side="right")
        # The flag sought is the last one that has this many flags from it to its word's end.
        later = ends.at[word].get(mode="clip") - wanted
        tails = jax.lax.population_count(words.at[word].get(mode="clip")[None] & -bits[:, None])
        bit = (tails.astype(jnp.int32) >= later[None]).sum(0, jnp.int32) - 1
        return word * WORD + bit, ends[-1]

    return jax.vmap(unpack, 1)(words)


def _in_order(distance: Array, index: Array) -> tuple[Array, ...]:
    """Each list sorted by distance, and then by row. Counting is quicker on a short one."""
    if distance.shape[1] > LONGEST_COUNTED:
        return jax.lax.sort((distance, index), num_keys=2)
    other, own = distance[:, :, None], distance[:, None]
    ahead = (other < own) | ((other == own) & (index[:, :, None] < index[:, None]))
    places = jnp.arange(distance.shape[1], dtype=jnp.int32)
    there = ahead.sum(1, jnp.int32)[:, :, None] == places[None, None]
    order = jnp.where(there, places[None, :, None], 0).sum(1, jnp.int32)
    take = functools.partial(jnp.take_along_axis, indices=order, axis=1, mode="clip")
    return take(distance), take(index)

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
from jaxtyping import Array, ArrayLike, Bool, Float, Int

Table = Float[Array, "rows features"]
Queries = Float[Array, "queries features"]
Weight = Float[Array, " rows"]

BLOCK_CELLS = 2**21  # distances held at once
# A `Frame` is placed by one row from each residue of the row numbers modulo this. It is a prime, so
# that regular folds leave some rows of each.
FRAME_ROWS = 17
GOLDEN_HASH = 2654435769  # 2³² / the golden ratio, for Knuth's multiplicative hashing
FEWEST_QUERIES = 16  # in a block, however many rows they are compared with
MAX_PAIRS = 10**11  # distances in one call: minutes of work for a CPU


def pairwise(
    queries: Queries, x: Table, power: int = 2, columns: int = 32
) -> Float[Array, "queries rows"]:
    """Σ |query - row|^power for every pair: the L1 distance, or the square of the L2."""

    def add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
        return total + _size(pair[0][:, None] - pair[1][None], power), None

    # Unrolled, that many columns fuse into one vectorised pass over the result.
    zeros = jnp.zeros((len(queries), len(x)), jnp.result_type(queries, x))
    return jax.lax.scan(add, zeros, (queries.T, x.T), unroll=columns)[0]


def paired(a: Float[Array, "..."], b: ArrayLike, power: int = 2) -> Float[Array, "..."]:
    """As `pairwise`, between each row of a and its counterpart in b."""
    return _size(a - b, power).sum(-1)


def in_blocks(
    function: Callable[[Any], Any], queries: Any, rows: int, size: int | None = None
) -> Any:
    """`function(queries)`, a block at a time, where each query is compared with `rows` rows.

    A block has `size` queries, or by default as many as `BLOCK_CELLS` allows.
    """
    count = len(jax.tree.leaves(queries)[0])
    check_pairs(count, rows)
    size = size or max(BLOCK_CELLS // rows, FEWEST_QUERIES)
    blocks = math.ceil(count / size)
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
    """Refuse work that is so large that it would seem to hang."""
    pairs = queries * rows * passes
    if pairs > MAX_PAIRS:
        repeats = f", {passes} times," if passes > 1 else ""
        raise ValueError(
            f"Comparing {queries:,} rows with {rows:,}{repeats} makes "
            f"{pairs:.1e} pairs, and the limit is {MAX_PAIRS:.0e}. Use a sample of the rows, or "
            "a model that does not compare every pair."
        )


def sample(weight: Weight, size: int) -> Int[Array, " size"]:
    """A fixed random choice of rows, in which those that have weight come first."""
    if size >= len(weight):
        return jnp.arange(len(weight))
    draws = jax.random.uniform(jax.random.key(0), weight.shape, jnp.float32)
    return jax.lax.top_k(jnp.where(weight > 0, draws + 1, draws), size)[1]


class Frame(NamedTuple):
    """Coordinates that suit float32: typical rows are near the origin, and near 1 in size."""

    origin: Float[Array, " features"]
    scale: Float[Array, ""]

    def narrow(self, x: Table) -> Table:
        return ((x - self.origin[None]) * (1 / self.scale)).astype(jnp.float32)

    def widen(self, small: Table) -> Table:
        return small.astype(self.origin.dtype) * self.scale + self.origin[None]


def frame_of(x: Table, weight: Weight | Bool[Array, " rows"]) -> Frame:
    """A frame from the quartiles of a few rows, so that no outlier can spoil it for the rest."""
    # Multiples of the golden ratio scatter the choice, and compile to less than random numbers do.
    draws = jnp.arange(len(x), dtype=jnp.uint32) * jnp.uint32(GOLDEN_HASH) | 1
    has_weight = weight > jnp.zeros_like(weight)
    draws = jnp.pad(jnp.where(has_weight, draws, 0), (0, -len(x) % FRAME_ROWS)).reshape(
        -1, FRAME_ROWS
    )
    rows = jax.lax.argmax(draws, 0, jnp.int32) * FRAME_ROWS + jnp.arange(
        FRAME_ROWS, dtype=jnp.int32
    )
    counted = has_weight.at[rows].get(mode="fill", fill_value=False)
    few = jnp.where(counted[:, None], x.at[rows].get(mode="clip"), jnp.inf)
    # The least value, the three quartiles and the greatest. Rows without weight sort last.
    ranks = (jnp.arange(5) * (counted.sum() - 1) + 1) // 4
    least, low, middle, high, most = jax.lax.sort(few, 0, is_stable=False)[ranks]
    spread = jnp.where((high > low).any(), high - low, most - least).max()
    return Frame(middle, jnp.where(spread > 0, spread, 1))


def _size(difference: Array, power: int) -> Array:
    return difference**2 if power == 2 else jnp.abs(difference)

"""Where k-means starts: rows drawn at random, or spread out by k-means++."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.numerics.arrays import matmul
from jaxbasics.numerics.distances import pairwise

TRIALS = 3  # k-means++ draws this many rows for each centre, and keeps the best


def seed_rows(
    x: Float[Array, "rows features"],
    weight: Float[Array, " rows"],
    key: PRNGKeyArray,
    *,
    restarts: int,
    k: int,
    spread: bool,
    power: int,
) -> Int[Array, "restarts k"]:
    """k distinct rows, if there are so many. The first few are the seeds for any smaller k.

    With `spread`, a row's chance grows with its distance from the seeds so far.
    """

    def add_seed(gap: Array, turn: tuple[Array, Array]) -> tuple[Array, Array]:
        first, lots = turn
        # Copies of the seeds keep the least of chances, for when no other row is left.
        is_new = (gap > 0).astype(gap.dtype)
        drawn = draw(weight * (jnp.where(spread & ~first, gap, is_new) + 1e-30), lots)
        gaps = jnp.minimum(gap[None], pairwise(x[drawn], x, power))
        # The first seed is left to chance, so that restarts differ.
        best = jnp.where(first, 0, matmul(gaps, weight).argmin()) if spread else 0
        return gaps[best], drawn[best]

    if not spread:  # distances then only tell copies apart, and one mixed column does that
        mix = np.random.default_rng(0).standard_normal((1, x.shape[1])).astype(x.dtype)
        x = (x * mix).sum(1, keepdims=True)
    padding = (0, _side(len(x)) ** 2 - len(x))  # once, rather than in every draw
    x, weight = jnp.pad(x, (padding, (0, 0))), jnp.pad(weight, padding)
    far = jnp.full(len(x), jnp.finfo(x.dtype).max / len(x), x.dtype)

    def lots_of(number: Array, key: PRNGKeyArray) -> Float[Array, " trials"]:
        trials = TRIALS if spread else 1
        return jax.random.uniform(jax.random.fold_in(key, number), (trials,), jnp.float32)

    each = jax.vmap(jax.vmap(lots_of, (None, 0)), (0, None))
    lots = each(jnp.arange(k, dtype=jnp.uint32), jax.random.split(key, restarts))
    return jax.vmap(lambda lots: jax.lax.scan(add_seed, far, (np.arange(k) == 0, lots))[1], 1)(lots)


def draw(chance: Float[Array, " rows"], lots: Float[Array, " draws"]) -> Int[Array, " draws"]:
    """The rows at these shares of the cumulative chance, so that a weight acts as copies would.

    Finding the block and then the row within it is faster than one long running sum, and keeps
    more digits. The sums are matrix products, which take no time to compile.
    """
    side = _side(len(chance))
    blocks = jnp.pad(chance, (0, side**2 - len(chance))).reshape(side, side)
    ones, earlier = jnp.ones(side, chance.dtype), jnp.tri(side, k=-1, dtype=chance.dtype)
    totals = matmul(blocks, ones)

    def find(masses: Array, target: Array) -> tuple[Array, Array]:
        before = matmul(earlier, masses)
        unbegun = (masses <= 0) | (before > target)
        index = side - 1 - jax.lax.argmin(unbegun[::-1], 0, jnp.int32)
        return index, target - before[index]

    def one(lot: Array) -> Array:
        block, rest = find(totals, lot * matmul(totals, ones))
        return block * side + find(blocks[block], rest)[0]

    return jax.vmap(one)(lots)


def _side(count: int) -> int:
    """Of the least square that holds this many."""
    return math.isqrt(count - 1) + 1

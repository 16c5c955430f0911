"""Where k-means starts: rows drawn at random, or spread out by k-means++.

This is the greedy form of k-means++ (Arthur and Vassilvitskii, 2007). Each new seed is the best of
a few rows, which are drawn with chances in proportion to their distance from the seeds so far.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.numerics.arrays import matmul
from jaxbasics.numerics.distances import pairwise

TRIALS = 3  # k-means++ draws this many rows for each centre, and keeps the best
LEAST_CHANCE = 1e-30  # of a copy of a seed, which is drawn only when no other row is left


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
        """From each row's distance to its nearest seed, the new distances and the new seed."""
        first, uniforms = turn
        is_new = (gap > 0).astype(gap.dtype)
        chance = weight * (jnp.where(spread & ~first, gap, is_new) + LEAST_CHANCE)
        drawn = draw(chance, uniforms)
        gaps = jnp.minimum(gap[None], pairwise(x[drawn], x, power))
        # The first seed is left to chance, so that restarts differ.
        best = jnp.where(first, 0, matmul(gaps, weight).argmin()) if spread else 0
        return gaps[best], drawn[best]

    if not spread:  # distances then only tell copies apart, and one mixed column does that
        mix = np.random.default_rng(0).standard_normal((1, x.shape[1])).astype(x.dtype)
        x = (x * mix).sum(1, keepdims=True)
    padding = (0, _side(len(x)) ** 2 - len(x))  # once, rather than in every draw
    x = jnp.pad(x, (padding, (0, 0)))
    weight = jnp.pad(weight, padding)
    far = jnp.full(len(x), jnp.finfo(x.dtype).max / len(x), x.dtype)

    def uniforms_of(number: Array, key: PRNGKeyArray) -> Float[Array, " trials"]:
        trials = TRIALS if spread else 1
        return jax.random.uniform(jax.random.fold_in(key, number), (trials,), jnp.float32)

    def seeds_of_restart(uniforms: Float[Array, "k trials"]) -> Int[Array, " k"]:
        is_first = jnp.asarray(np.arange(k) == 0)
        _, seeds = jax.lax.scan(add_seed, far, (is_first, uniforms))
        return seeds

    # Each seed has a key of its own, so its random numbers do not depend on k.
    for_each_restart = jax.vmap(uniforms_of, in_axes=(None, 0))
    for_each_seed = jax.vmap(for_each_restart, in_axes=(0, None))
    uniforms = for_each_seed(jnp.arange(k, dtype=jnp.uint32), jax.random.split(key, restarts))
    return jax.vmap(seeds_of_restart, in_axes=1)(uniforms)


def draw(chance: Float[Array, " rows"], uniforms: Float[Array, " draws"]) -> Int[Array, " draws"]:
    """The rows at these shares of the cumulative chance, so that a weight acts as copies would.

    Finding the block and then the row within it is faster than one long running sum, and keeps
    more digits. The sums are matrix products, which take no time to compile.
    """
    side = _side(len(chance))
    blocks = jnp.pad(chance, (0, side**2 - len(chance))).reshape(side, side)
    ones = jnp.ones(side, chance.dtype)
    earlier = jnp.tri(side, k=-1, dtype=chance.dtype)
    totals = matmul(blocks, ones)

    def find(masses: Array, target: Array) -> tuple[Array, Array]:
        """The last entry with mass that begins by `target`, and how far into it that lies."""
        before = matmul(earlier, masses)
        ruled_out = (masses <= 0) | (before > target)
        index = side - 1 - jax.lax.argmin(ruled_out[::-1], 0, jnp.int32)
        return index, target - before[index]

    def one(uniform: Array) -> Array:
        block, rest = find(totals, uniform * matmul(totals, ones))
        return block * side + find(blocks[block], rest)[0]

    return jax.vmap(one)(uniforms)


def _side(count: int) -> int:
    """The side of the smallest square that holds `count` entries."""
    return math.isqrt(count - 1) + 1

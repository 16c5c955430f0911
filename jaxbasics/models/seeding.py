"""Where k-means starts: rows drawn at random, or spread out by k-means++."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.numerics.distances import pairwise, split

TRIALS = 3  # k-means++ draws this many rows for each centre, and keeps the best


def seed_rows(
    x: Float[Array, "rows features"],
    weight: Float[Array, " rows"],
    key: PRNGKeyArray,
    *,
    k: int,
    spread: bool,
    power: int,
) -> Int[Array, " k"]:
    """k distinct rows, if there are so many. The first few are the seeds for any smaller k.

    With `spread`, a row's chance grows with its distance from the seeds so far.
    """

    def add_seed(gap: Array, number: Array) -> tuple[Array, Array]:
        chance = weight * jnp.where(spread & (number > 0), gap, gap > 0)
        chance = jnp.where(chance.sum() > 0, chance, weight)
        lots = jax.random.uniform(jax.random.fold_in(key, number), (trials,), jnp.float32)
        drawn = draw(chance, lots)
        gaps = jnp.minimum(gap[None], pairwise(x[drawn], x, power))
        # The first seed is left to chance, so that restarts differ.
        best = jnp.where(number > 0, (gaps * weight[None]).sum(1).argmin(), 0)
        return gaps[best], drawn[best]

    trials = TRIALS if spread else 1
    if not spread:  # distances then only tell copies apart, and one mixed column does that
        mix = np.random.default_rng(0).standard_normal((1, x.shape[1])).astype(x.dtype)
        x = (x * mix).sum(1, keepdims=True)
    far = jnp.where(weight > 0, jnp.finfo(x.dtype).max / len(x), 0).astype(x.dtype)
    weight = weight / weight.max()
    return jax.lax.scan(add_seed, far, jnp.arange(k, dtype=jnp.uint32))[1]


def draw(chance: Float[Array, " rows"], lots: Float[Array, " draws"]) -> Int[Array, " draws"]:
    """The rows at these shares of the cumulative chance, so that a weight acts as copies would.

    Finding the block and then the row within it is faster than one long running sum, and keeps
    more digits.
    """
    blocks = split(chance, math.isqrt(len(chance)), fill=0)
    totals = blocks.sum(1)

    def find(masses: Array, target: Array) -> tuple[Array, Array]:
        before = masses.cumsum() - masses
        begun = (masses > 0) & (before - before[(masses > 0).argmax()] <= target)
        index = jnp.where(begun, jnp.arange(len(masses)), 0).max()
        return index, jnp.maximum(target - before[index], 0)

    def one(lot: Array) -> Array:
        block, rest = find(totals, lot * totals.sum())
        return block * blocks.shape[1] + find(blocks[block], rest)[0]

    return jax.vmap(one)(lots)

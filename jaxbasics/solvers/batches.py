"""From weighted rows to an epoch's minibatches, which never hold a row of zero weight."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray


class Batches(NamedTuple):
    """One epoch. Its shape allows for every row, but only the first `needed` hold any weight."""

    rows: Int[Array, "batches size"]
    weight: Float[Array, "batches size"]  # each row's share of the total weight
    needed: Int[Array, ""]


def shuffle(counted: Bool[Array, " rows"], key: PRNGKeyArray) -> Int[Array, " rows"]:
    """The counted rows in a random order, then the others.

    A row's random number depends on its rank among the counted ones, so the others change nothing.
    """
    ranks = jnp.cumsum(counted, dtype=jnp.uint32)
    draws = jax.vmap(lambda rank: jax.random.key_data(jax.random.fold_in(key, rank))[0])(ranks)
    # Halved, every draw is below 2³¹, which therefore sorts last.
    return jnp.argsort(jnp.where(counted, draws >> 1, jnp.uint32(2**31)))


def deal(order: Int[Array, " rows"], weight: Float[Array, " rows"], size: int) -> Batches:
    """Deal the weighted rows, which come first in `order`, like cards into as few batches as fit.

    No batch is left with a noisy handful. Spare places repeat a weighted row, at zero weight.
    """
    size = min(size, len(order))
    rows = (weight > 0).sum(dtype=jnp.int32)
    count = _batches_for(rows, size)
    batch = count_to(_batches_for(len(order), size))[:, None]
    place = batch + count * count_to(size)[None]
    index = order[place % rows]
    share = jnp.where((batch < count) & (place < rows), weight[index] / weight.sum(), 0)
    return Batches(index, share, count)


def fill(order: Int[Array, " rows"], weight: Float[Array, " rows"], size: int) -> Batches:
    """As many batches as `deal` gives, but overlapping so that each is full of distinct rows.

    A model that takes statistics of its batch then sees no spare place, unless there are too few
    weighted rows for even one batch.
    """
    size = min(size, len(order))
    rows = (weight > 0).sum(dtype=jnp.int32)
    count = _batches_for(rows, size)
    batch = count_to(_batches_for(len(order), size))[:, None]
    place = count_to(size)[None]
    index = order[(batch * size + place) % rows]
    repeats = (count * jnp.minimum(size, rows)).astype(weight.dtype) / rows.astype(weight.dtype)
    share = jnp.where((batch < count) & (place < rows), weight[index] / weight.sum() / repeats, 0)
    return Batches(index, share, count)


def take(rows: Array, index: Int[Array, " size"]) -> Array:
    """`rows[index]`, without the checks of bounds that would slow every step."""
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def count_to(stop: int) -> Int[Array, " stop"]:
    return jnp.arange(stop, dtype=jnp.int32)


def _batches_for(rows: Any, size: int) -> Any:
    """rows / size, rounded up. `rows` may be traced."""
    return -(-rows // size)

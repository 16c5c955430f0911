"""Lloyd's algorithm: give each row to its nearest centre, move each centre to its rows, repeat."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxbasics.core.sized import first_rows
from jaxbasics.numerics.arrays import Rows, divide, matmul
from jaxbasics.numerics.distances import paired, pairwise, split

Points = Float[Array, "k features"]
Active = Bool[Array, " k"]  # the centres in use; the rest are padding
Labels = Int[Array, " rows"]

BLOCK_ROWS = 4096  # enough to share among cores, while the distances still fit the cache


class Move(NamedTuple):
    centres: Points
    inertia: Float[Array, ""]  # after the move, or a little above it
    gain: Float[Array, ""]  # about how much the move lowered it
    first_rows: Int[Array, " k"]


class Run(NamedTuple):
    centres: Points
    inertia: Float[Array, ""]
    first_rows: Int[Array, " k"]
    steps: Int[Array, ""]
    settled: Bool[Array, ""]


Step = Callable[[Points], Move]


def run(
    step: Step, centres: Points, *, limit: ArrayLike, tolerance: float, floor: ArrayLike = -1
) -> Run:
    """Step until the gain is a negligible share of the inertia, or the inertia is below `floor`."""
    tolerance = max(tolerance, float(jnp.finfo(centres.dtype).eps) ** 2 * 1e6)

    def advance(state: Run) -> Run:
        move = step(state.centres)
        settled = (move.gain <= tolerance * move.inertia) | ~(move.inertia > floor)
        return Run(move.centres, move.inertia, move.first_rows, state.steps + 1, settled)

    return jax.lax.while_loop(lambda s: ~s.settled & (s.steps < limit), advance, _unrun(centres))


def best_of(
    run: Callable[[Points], Run], starts: Float[Array, "restarts k features"], count: ArrayLike
) -> Run:
    """Run the first `count` starts in turn, and keep the one with the least inertia."""

    def attempt(index: Array, best: Run) -> Run:
        new = run(starts[index])
        better = (index == 0) | (new.inertia < best.inertia)
        return jax.tree.map(partial(jnp.where, better), new, best)

    return jax.lax.fori_loop(0, count, attempt, _unrun(starts[0]))


def rough_step(rows: Rows, active: Active) -> Step:
    """A step of k-means as two matrix products. The rows must lie around the origin.

    With a column of ones beside x, the first product gives |centre|² - 2 centre·x, which is least
    for the nearest centre, and the second gives each cluster's sum and mass.
    """
    x = jnp.pad(rows.x, ((0, 0), (0, 1)), constant_values=1)
    count = math.ceil(len(x) / BLOCK_ROWS)
    blocks = split(x, count).mT, split(x * rows.weight[:, None], count, fill=0)
    total = matmul(rows.weight, paired(rows.x, 0))

    def step(centres: Points) -> Move:
        planes = jnp.c_[-2 * centres, jnp.where(active, paired(centres, 0), jnp.inf)]

        def tally(sums: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            labels = jax.lax.argmin(matmul(planes, block[0]), 0, jnp.int32)
            members = jax.nn.one_hot(labels, len(centres), dtype=x.dtype, axis=0)
            return sums + matmul(members, block[1]), None

        sums = jax.lax.scan(tally, jnp.zeros_like(planes), blocks)[0]
        mass = sums[:, -1]
        means = jnp.where(mass[:, None] > 0, divide(sums[:, :-1], mass[:, None]), centres)
        inertia = total - matmul(mass, paired(means, 0))
        return Move(means, inertia, matmul(mass, paired(means, centres)), _unrun(means).first_rows)

    return step


def exact_step(rows: Rows, active: Active, power: int) -> Step:
    """A step by differences. An empty cluster restarts at the row that is worst served."""
    x, _, weight = rows
    middles = _means(rows) if power == 2 else _medians(rows)

    def step(centres: Points) -> Move:
        labels, gaps = _assign(x, centres, active, power)
        gaps = jnp.where(weight > 0, gaps, 0)
        mass = jax.ops.segment_sum(weight, labels, len(centres))
        moved = jnp.where(mass[:, None] > 0, middles(centres, labels), centres)
        gain = matmul(mass, paired(moved, centres, power))
        inertia = jnp.maximum(matmul(weight, gaps) - (gain if power == 2 else 0), 0)

        empty = active & (mass == 0)
        refill = empty & (empty.cumsum() == 1) & (gaps.max() > 0)
        moved = jnp.where(refill[:, None], x[gaps.argmax()][None], moved)
        gain = jnp.where(refill.any(), jnp.inf, gain)
        return Move(moved, inertia, gain, first_rows(labels, weight, len(centres)))

    return step


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def following(rows: Rows, active: Active, power: int, centres: Points) -> Points:
    """The centres as they are, with the derivative of their rows' means or medians."""
    return centres


@following.defjvp
def _following_jvp(power: int, primals: Any, tangents: Any) -> tuple[Points, Points]:
    rows, active, centres = primals
    labels, _ = _assign(rows.x, centres, active, power)

    def middles(rows: Rows) -> Points:
        return (_means if power == 2 else _medians)(rows)(centres, labels)

    return following(rows, active, power, centres), jax.jvp(middles, (rows,), tangents[:1])[1]


def _assign(x: Array, centres: Points, active: Active, power: int) -> tuple[Labels, Array]:
    distances = jnp.where(active[:, None], pairwise(centres, x, power), jnp.inf)
    return distances.argmin(0), distances.min(0)


def _means(rows: Rows) -> Callable[[Points, Labels], Points]:
    def means(centres: Points, labels: Labels) -> Points:
        # Averaging the offsets keeps the digits of clusters that lie far from the origin.
        offsets = (rows.x - centres[labels]) * rows.weight[:, None]
        total = partial(jax.ops.segment_sum, segment_ids=labels, num_segments=len(centres))
        return centres + divide(total(offsets), total(rows.weight)[:, None])

    return means


def _medians(rows: Rows) -> Callable[[Points, Labels], Points]:
    """Sort each column once. Bisection then finds every cluster's medians at the same time."""
    ordered = jnp.sort(rows.x, axis=0)

    def medians(centres: Points, labels: Labels) -> Points:
        members = jax.nn.one_hot(labels, len(centres), dtype=rows.x.dtype, axis=0)
        members *= rows.weight[None]
        tie = 4 * jnp.finfo(rows.x.dtype).eps * members.sum(1, keepdims=True)

        def first_value_past(margin: Array) -> Points:
            def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
                low, high = bounds
                middle = (low + high) // 2
                below = rows.x <= jnp.take_along_axis(ordered, middle, axis=0)[labels]
                past = matmul(members, jnp.where(below, 1, -1).astype(members.dtype)) >= margin
                return jnp.where(past, low, middle + 1), jnp.where(past, middle, high)

            low = jnp.zeros(centres.shape, jnp.int32)
            _, high = jax.lax.fori_loop(0, len(ordered).bit_length(), halve, (low, low + last))
            return jnp.take_along_axis(ordered, high, axis=0)

        # If the halves balance exactly, the median is midway between two values.
        last = len(ordered) - 1
        return jax.vmap(first_value_past)(jnp.stack([-tie, tie])).mean(0)

    return medians


def _unrun(centres: Points) -> Run:
    inertia = jnp.array(jnp.inf, centres.dtype)
    return Run(centres, inertia, jnp.zeros(len(centres), jnp.int32), jnp.int32(0), jnp.bool(False))

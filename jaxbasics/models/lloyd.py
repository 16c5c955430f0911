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
from jaxbasics.numerics.distances import in_blocks, paired, pairwise, split

Points = Float[Array, "k features"]
Runs = Float[Array, "*restarts k features"]
Active = Bool[Array, " k"]  # the centres in use; the rest are padding
Labels = Int[Array, " rows"]

BLOCK_ROWS = 4096  # enough to share among cores, while the distances still fit the cache
PASS_COLUMNS = 4  # with more, XLA merges the distances into their `argmin`, and does not vectorise


class Move(NamedTuple):
    centres: Runs
    inertia: Float[Array, "*restarts"]  # after the move, or a little above it
    gain: Float[Array, "*restarts"]  # about how much the move lowered it
    first_rows: Int[Array, "*restarts k"]  # known only to an exact step


class Run(NamedTuple):
    centres: Runs
    inertia: Float[Array, "*restarts"]
    first_rows: Int[Array, "*restarts k"]
    steps: Int[Array, "*restarts"]
    settled: Bool[Array, "*restarts"]


Step = Callable[[Any], Move]
Tally = Callable[[Any], Any]  # from each cluster's plane to the sum of its rows, and their mass


def run(
    step: Step,
    centres: Runs,
    *,
    limit: ArrayLike,
    tolerance: float,
    floor: ArrayLike = -1,
    loop: Callable = jax.lax.while_loop,
) -> Run:
    """Step until the gain is a negligible share of the inertia, or the inertia is below `floor`.

    The arrays are JAX's, or NumPy's under a `loop` of Python's.
    """
    xp = centres.__array_namespace__()
    tolerance = max(tolerance, float(xp.finfo(centres.dtype).eps) ** 2 * 1e6)

    def advance(state: Run) -> Run:
        move, done = step(state.centres), state.settled
        return Run(
            xp.where(done[..., None, None], state.centres, move.centres),
            xp.where(done, state.inertia, move.inertia),
            move.first_rows,
            xp.where(done, state.steps, state.steps + 1),
            done | (move.gain <= tolerance * move.inertia) | ~(move.inertia > floor),
        )

    return loop(lambda s: (~s.settled & (s.steps < limit)).any(), advance, _unrun(centres))


def best_of(run: Callable[[Points], Run], starts: Runs, count: ArrayLike) -> Run:
    """Run the first `count` starts in turn, and keep the one with the least inertia."""

    def attempt(index: Array, best: Run) -> Run:
        new = run(starts[index])
        better = (index == 0) | (new.inertia < best.inertia)
        return jax.tree.map(partial(jnp.where, better), new, best)

    return jax.lax.fori_loop(0, count, attempt, _unrun(starts[0]))


def rough_step(tally: Tally, active: Active, total: ArrayLike) -> Step:
    """A step of all restarts at once. The rows lie around the origin, with `total` squared size.

    A centre's plane, (-2 centre, |centre|²), times (row, 1) is least for the row's nearest centre.
    """

    def step(centres: Runs) -> Move:
        xp = centres.__array_namespace__()
        height = xp.where(active[None], (centres**2).sum(2), xp.inf)
        sums = tally(xp.concat([-2 * centres, height[..., None]], axis=2))
        sums, mass = sums[..., :-1], sums[..., -1:]
        means = xp.where(mass > 0, sums / xp.where(mass > 0, mass, 1), centres)
        explained, gain = ((mass * gap**2).sum((1, 2)) for gap in (means, means - centres))
        return Move(means, total - explained, gain, _unrun(means).first_rows)

    return step


def as_blocks(x: Float[Array, "rows features"]) -> Float[Array, "blocks block_rows features+1"]:
    """The rows as the planes take them."""
    with_ones = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    return split(with_ones, math.ceil(len(x) / BLOCK_ROWS), fill=0)


def lowest_plane(planes: Array, block: Array) -> Int[Array, "restarts block_rows"]:
    return jax.lax.argmin(matmul(planes, block.T), 1, jnp.int32)


def tally_by_products(rows: Rows) -> Tally:
    """One matrix product finds each row's cluster, and a second adds up each cluster's rows."""
    blocks = as_blocks(rows.x)
    weighted = blocks * split(rows.weight, len(blocks), fill=0)[..., None]

    def tally(planes: Array) -> Array:
        def add(sums: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
            labels = lowest_plane(planes, block[0])
            members = jax.nn.one_hot(labels, planes.shape[1], dtype=planes.dtype, axis=1)
            return sums + matmul(members, block[1]), None

        return jax.lax.scan(add, jnp.zeros_like(planes), (blocks, weighted))[0]

    return tally


def exact_step(rows: Rows, active: Active, power: int) -> Step:
    """A step by differences. An empty cluster restarts at the row that is worst served."""
    x, _, weight = rows
    middles = _means(rows) if power == 2 else _medians(rows)

    def step(centres: Points) -> Move:
        labels, gaps = assign(x, centres, active, power)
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
    labels, _ = assign(rows.x, centres, active, power)

    def middles(rows: Rows) -> Points:
        return (_means if power == 2 else _medians)(rows)(centres, labels)

    return following(rows, active, power, centres), jax.jvp(middles, (rows,), tangents[:1])[1]


def assign(x: Array, centres: Points, active: Active, power: int) -> tuple[Labels, Array]:
    """Each row's nearest centre, and its distance from it."""

    def nearest(block: Array) -> tuple[Labels, Array]:
        distances = pairwise(centres, block, power, PASS_COLUMNS)
        distances = jnp.where(active[:, None], distances, jnp.inf)
        return jax.lax.argmin(distances, 0, jnp.int32), distances.min(0)

    return in_blocks(nearest, x, len(centres), BLOCK_ROWS // 2)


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


def _unrun(centres: Runs) -> Run:
    xp, runs = centres.__array_namespace__(), centres.shape[:-2]
    inertia, first = xp.full(runs, xp.inf, centres.dtype), xp.zeros(centres.shape[:-1], xp.int32)
    return Run(centres, inertia, first, xp.zeros(runs, xp.int32), xp.zeros(runs, bool))

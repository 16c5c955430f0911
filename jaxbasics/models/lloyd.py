"""Lloyd's algorithm: give each row to its nearest centre, move each centre to its rows, repeat.

Each step lowers the inertia, which is the weighted sum of the rows' distances to their centres.
With `power=2` these are squared distances, and a centre moves to its rows' mean. With `power=1`
they are L1 distances, and it moves to their median.

`run` repeats either of two steps. `rough_step` moves all the restarts at once by matrix products,
which is quick, but loses digits. `exact_step` moves one restart, and subtracts before it squares.
"""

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
Planes = Float[Array, "restarts k features_and_one"]
Active = Bool[Array, " k"]  # the centres in use; the rest are padding
Labels = Int[Array, " rows"]

BLOCK_ROWS = 4096  # enough to share among cores, while the distances still fit the cache
PASS_COLUMNS = 4  # with more, XLA merges the distances into their `argmin`, and does not vectorise
# Rounding alone gains about eps² of the inertia, so the tolerance is at least this many times that.
ROUNDING_MARGIN = 1e6
TIE_ROUNDINGS = 4  # two halves of a cluster balance if their weights differ by so many roundings


class Move(NamedTuple):
    """The result of one step."""

    centres: Runs
    inertia: Float[Array, "*restarts"]  # after the move, or a little above it
    gain: Float[Array, "*restarts"]  # about how much the move lowered it
    first_rows: Int[Array, "*restarts k"]  # known only to an exact step


class Run(NamedTuple):
    """The state of one restart, or of several that advance together."""

    centres: Runs
    inertia: Float[Array, "*restarts"]
    first_rows: Int[Array, "*restarts k"]
    steps: Int[Array, "*restarts"]
    settled: Bool[Array, "*restarts"]


Step = Callable[[Runs], Move]


def run(
    step: Step,
    centres: Runs,
    *,
    limit: ArrayLike,
    tolerance: float,
    floor: ArrayLike = -1,
) -> Run:
    """Repeat `step` until every restart has settled, or has taken `limit` steps.

    A restart settles when a step gains at most the share `tolerance` of its inertia, or when its
    inertia is NaN or no more than `floor`. From then on it stays as it is.
    """
    tolerance = max(tolerance, float(jnp.finfo(centres.dtype).eps) ** 2 * ROUNDING_MARGIN)

    def any_unfinished(state: Run) -> Array:
        return (~state.settled & (state.steps < limit)).any()

    def advance(state: Run) -> Run:
        move = step(state.centres)
        done = state.settled
        return Run(
            centres=jnp.where(done[..., None, None], state.centres, move.centres),
            inertia=jnp.where(done, state.inertia, move.inertia),
            first_rows=move.first_rows,
            steps=jnp.where(done, state.steps, state.steps + 1),
            settled=done | (move.gain <= tolerance * move.inertia) | ~(move.inertia > floor),
        )

    return jax.lax.while_loop(any_unfinished, advance, _not_started(centres))


def best_of(run: Callable[[Points], Run], starts: Runs, count: ArrayLike) -> Run:
    """Run the first `count` starts in turn, and keep the one with the least inertia."""

    def attempt(index: Array, best: Run) -> Run:
        new = run(starts[index])
        better = (index == 0) | (new.inertia < best.inertia)
        return jax.tree.map(partial(jnp.where, better), new, best)

    return jax.lax.fori_loop(0, count, attempt, _not_started(starts[0]))


def rough_step(rows: Rows, active: Active, total: ArrayLike) -> Step:
    """A step of all restarts at once, for centred rows whose Σ weight · |row|² is `total`.

    In |row - centre|² = |row|² - 2 row · centre + |centre|², the first term is the same for every
    centre. The rest is the product of (row, 1) with (-2 centre, |centre|²), which we call the
    centre's *plane*. So the nearest centre is the one whose plane is lowest at the row. One matrix
    product finds each row's cluster, and a second adds up each cluster's rows.
    """
    with_ones = jnp.pad(rows.x, ((0, 0), (0, 1)), constant_values=1)
    blocks = split(with_ones, math.ceil(len(with_ones) / BLOCK_ROWS), fill=0)
    weighted_blocks = blocks * split(rows.weight, len(blocks), fill=0)[..., None]

    def cluster_totals(planes: Planes) -> Planes:
        """Each cluster's weighted sum of rows, followed by their total weight."""

        def add(totals: Planes, block: tuple[Array, Array]) -> tuple[Planes, None]:
            plain_rows, weighted_rows = block
            labels = jax.lax.argmin(matmul(planes, plain_rows.T), 1, jnp.int32)
            members = jax.nn.one_hot(labels, planes.shape[1], dtype=planes.dtype, axis=1)
            return totals + matmul(members, weighted_rows), None

        return jax.lax.scan(add, jnp.zeros_like(planes), (blocks, weighted_blocks))[0]

    def step(centres: Runs) -> Move:
        height = jnp.where(active[None], (centres**2).sum(2), jnp.inf)
        planes = jnp.concat([-2 * centres, height[..., None]], axis=2)
        totals = cluster_totals(planes)
        sums, mass = totals[..., :-1], totals[..., -1:]
        means = jnp.where(mass > 0, sums / jnp.where(mass > 0, mass, 1), centres)
        between_clusters = (mass * means**2).sum((1, 2))
        gain = (mass * (means - centres) ** 2).sum((1, 2))
        inertia = jnp.subtract(total, between_clusters)
        return Move(means, inertia, gain, _not_started(means).first_rows)

    return step


def exact_step(rows: Rows, active: Active, power: int) -> Step:
    """A step of one restart, which measures distances by subtraction and so keeps its digits."""
    x, weight = rows.x, rows.weight
    middles = _middles(rows, power)

    def step(centres: Points) -> Move:
        labels, gaps = assign(x, centres, active, power)
        gaps = jnp.where(weight > 0, gaps, 0)
        mass = jax.ops.segment_sum(weight, labels, len(centres))
        moved = jnp.where(mass[:, None] > 0, middles(centres, labels), centres)
        gain = matmul(mass, paired(moved, centres, power))
        inertia = jnp.maximum(matmul(weight, gaps) - (gain if power == 2 else 0), 0)

        # The first empty cluster restarts at the row that is farthest from its centre. The gain is
        # then infinite, so that the run goes on.
        empty = active & (mass == 0)
        refill = empty & (empty.cumsum() == 1) & (gaps.max() > 0)
        moved = jnp.where(refill[:, None], x[gaps.argmax()][None], moved)
        gain = jnp.where(refill.any(), jnp.inf, gain)
        return Move(moved, inertia, gain, first_rows(labels, weight, len(centres)))

    return step


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def with_derivative(rows: Rows, active: Active, power: int, centres: Points) -> Points:
    """The centres as they are, with the derivative of their rows' means or medians.

    `jax.grad` cannot go back through a `while_loop`, and need not. A small change of the rows
    leaves each in its cluster, so the final centres move just as those means or medians do.
    """
    return centres


@with_derivative.defjvp
def _with_derivative_jvp(power: int, primals: Any, tangents: Any) -> tuple[Points, Points]:
    rows, active, centres = primals
    labels, _ = assign(rows.x, centres, active, power)

    def middles(rows: Rows) -> Points:
        return _middles(rows, power)(centres, labels)

    value = with_derivative(rows, active, power, centres)
    _, tangent = jax.jvp(middles, (rows,), tangents[:1])
    return value, tangent


def assign(x: Array, centres: Points, active: Active, power: int) -> tuple[Labels, Array]:
    """Each row's nearest centre, and its distance from it."""

    def nearest(block: Array) -> tuple[Labels, Array]:
        distances = pairwise(centres, block, power, PASS_COLUMNS)
        distances = jnp.where(active[:, None], distances, jnp.inf)
        return jax.lax.argmin(distances, 0, jnp.int32), distances.min(0)

    return in_blocks(nearest, x, len(centres), BLOCK_ROWS // 2)


def _middles(rows: Rows, power: int) -> Callable[[Points, Labels], Points]:
    """The function from the old centres and the rows' labels to the new centres."""
    return _means(rows) if power == 2 else _medians(rows)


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
    last = len(ordered) - 1

    def medians(centres: Points, labels: Labels) -> Points:
        members = jax.nn.one_hot(labels, len(centres), dtype=rows.x.dtype, axis=0)
        members *= rows.weight[None]
        tie = TIE_ROUNDINGS * jnp.finfo(rows.x.dtype).eps * members.sum(1, keepdims=True)

        def first_value_past(margin: Array) -> Points:
            """The least value at which the weight up to it exceeds the rest by `margin`."""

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
        return jax.vmap(first_value_past)(jnp.stack([-tie, tie])).mean(0)

    return medians


def _not_started(centres: Runs) -> Run:
    restarts = centres.shape[:-2]
    return Run(
        centres=centres,
        inertia=jnp.full(restarts, jnp.inf, centres.dtype),
        first_rows=jnp.zeros(centres.shape[:-1], jnp.int32),
        steps=jnp.zeros(restarts, jnp.int32),
        settled=jnp.zeros(restarts, bool),
    )

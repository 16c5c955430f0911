"""Each column as a few basis functions, which are called modes, as a string's vibrations are.

Every feature is a product of two modes. For a column's own curve, the second is the constant.

A *factor* is something that has an effect of its own: a number, a category, or a part of a date.

- A number has a straight line, a mark for its blank cells, and waves. Wave k is a cosine of the
  knot's index, with k half turns and an amplitude of about 1/k, interpolated between the knots.
  So independent coefficients on the waves make a random walk from knot to knot, and L2 on them
  penalises the squared steps of the curve.
- A category has its dummies, which are not standardised. So under L2 a rare level stays near the
  mean of its column.

All modes are centred on the training rows, but for the first, which is the constant 1.
"""

import dataclasses
from functools import cached_property
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.numerics.arrays import divide, matmul, safe_sqrt

Table = Float[Array, "rows features"]
Weights = Float[Array, " rows"]
Modes = Float[Array, "modes rows"]  # rows last, so that picking a mode copies one run of memory

CONSTANT = 0  # the index of that mode
LINE, BLANK, FIRST_WAVE = range(3)  # places among the modes of a number
LINE_SPREAD = 0.5  # the line's standard deviation, which is about that of the first wave
TAIL = 0.005  # the share of the rows, at each end, that may be mistyped


class Factor(NamedTuple):
    """A run of input features. A trend is a number whose line goes on beyond the training rows."""

    kind: Literal["number", "trend", "levels"]
    start: int
    stop: int


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each factor's modes lie: the constant, then the numbers' modes, then the dummies."""

    factors: tuple[Factor, ...]
    waves: int  # of each number

    @cached_property
    def numbers(self) -> Int[np.ndarray, " numbers"]:
        """The input features that are numbers or trends."""
        return np.array([each.start for each in self.factors if each.kind != "levels"], int)

    @cached_property
    def is_trend(self) -> Bool[np.ndarray, " numbers"]:
        kinds = [each.kind for each in self.factors if each.kind != "levels"]
        return np.array([kind == "trend" for kind in kinds], bool)

    @cached_property
    def dummies(self) -> Int[np.ndarray, " dummies"]:
        """The input features that are levels."""
        categories = [each for each in self.factors if each.kind == "levels"]
        return np.array([j for each in categories for j in range(each.start, each.stop)], int)

    @property
    def modes_of_a_number(self) -> int:
        return FIRST_WAVE + self.waves

    @cached_property
    def modes_of(self) -> list[range]:
        """Each factor's modes."""
        next_number = CONSTANT + 1
        next_dummy = next_number + len(self.numbers) * self.modes_of_a_number
        found = []
        for factor in self.factors:
            if factor.kind == "levels":
                found.append(range(next_dummy, next_dummy + factor.stop - factor.start))
                next_dummy = found[-1].stop
            else:
                found.append(range(next_number, next_number + self.modes_of_a_number))
                next_number = found[-1].stop
        return found

    @cached_property
    def is_line(self) -> Bool[np.ndarray, " modes"]:
        lines = CONSTANT + 1 + LINE + self.modes_of_a_number * np.arange(len(self.numbers))
        return np.isin(np.arange(len(self.factor_of)), lines)

    @cached_property
    def half_turns(self) -> Int[np.ndarray, " modes"]:
        """k for a number's wave k, and 0 for any other mode."""
        of_a_number = [0] * FIRST_WAVE + list(range(1, self.waves + 1))
        return np.array([0] + of_a_number * len(self.numbers) + [0] * len(self.dummies))

    @cached_property
    def factor_of(self) -> Int[np.ndarray, " modes"]:
        """Each mode's factor, and -1 for the constant."""
        found = np.full(1 + sum(map(len, self.modes_of)), -1)
        for factor, modes in enumerate(self.modes_of):
            found[modes] = factor
        return found


class Basis(NamedTuple):
    """What the modes learn from the training rows. A mode is (its raw value - mean) * scale."""

    knots: Float[Array, "numbers knots"]  # ascending; a column with few values repeats some
    mean: Float[Array, " modes"]
    scale: Float[Array, " modes"]


def modes_at(layout: Layout, basis: Basis, x: Table) -> Modes:
    """A blank number or date is 0, the mean, in every mode but its mark."""
    raw = jnp.concatenate([_number_modes(layout, basis.knots, x), x.T[layout.dummies]])
    return jnp.where(jnp.isnan(raw), 0, (raw - basis.mean[:, None]) * basis.scale[:, None])


def learn_basis(
    layout: Layout,
    sample: Float[Array, "sample features"],
    counted: Bool[Array, " sample"],
    x: Table,
    weight: Weights,
) -> tuple[Basis, Float[Array, " modes"]]:
    """The basis, and each mode's variance.

    The numbers are measured on the `counted` rows of a sample. The dummies are measured on all
    rows, so that no rare level is missed.
    """
    knots = jax.vmap(_knots, (1, None, None))(sample[:, layout.numbers], counted, layout.waves + 1)
    number_mean, number_variance = _moments(_number_modes(layout, knots, sample), counted)
    is_line = layout.is_line[: len(number_mean)]
    number_scale = jnp.where(is_line, divide(LINE_SPREAD, safe_sqrt(number_variance)), 1)

    # Dividing by the range undoes any scaler that came before, and leaves 0 and 1 as they are.
    dummies = x.T[layout.dummies]
    dummy_mean, dummy_variance = _moments(dummies, weight > 0)
    is_known = (weight > 0)[None] & ~jnp.isnan(dummies)
    highest = jnp.where(is_known, dummies, -jnp.inf).max(1)
    lowest = jnp.where(is_known, dummies, jnp.inf).min(1)
    dummy_scale = divide(1, jnp.maximum(highest - lowest, 0))

    mean = jnp.concatenate([number_mean.at[CONSTANT].set(0), dummy_mean])
    scale = jnp.concatenate([number_scale, dummy_scale])
    variance = jnp.concatenate([number_variance.at[CONSTANT].set(1), dummy_variance]) * scale**2
    return Basis(knots, mean, scale), variance


def _moments(
    raw: Modes, counted: Bool[Array, " rows"]
) -> tuple[Float[Array, " modes"], Float[Array, " modes"]]:
    """The mean of the cells that are not blank, and the variance once the blank ones have it."""
    is_known = counted[None] & ~jnp.isnan(raw)
    mean = divide(jnp.where(is_known, raw, 0).sum(1), is_known.sum(1, dtype=raw.dtype))
    squares = jnp.where(is_known, raw - mean[:, None], 0) ** 2
    return mean, squares.sum(1) / counted.sum(dtype=raw.dtype)


def _number_modes(layout: Layout, knots: Float[Array, "numbers knots"], x: Table) -> Modes:
    """The constant, and then the raw modes of each number."""
    each = jax.vmap(_modes_of_a_number)(knots, x.T[layout.numbers], jnp.asarray(layout.is_trend))
    return jnp.concatenate([jnp.ones((1, len(x)), x.dtype), each.reshape(-1, len(x))])


def _modes_of_a_number(
    knots: Float[Array, " knots"], values: Float[Array, " rows"], is_trend: Bool[Array, ""]
) -> Modes:
    """All but a trend's line are level beyond the outer knots, to bound a mistyped cell."""
    line = jnp.where(is_trend, values, jnp.clip(values, knots[0], knots[-1])) - knots[0]
    blank = jnp.isnan(values).astype(values.dtype)

    # A ramp rises from 0 to 1 between two knots. A wave is a sum of ramps: its steps are a sine.
    gaps = jnp.diff(knots)
    ramps = jnp.clip((values[None] - knots[:-1, None]) * divide(1, gaps)[:, None], 0, 1)
    place = jnp.cumsum(gaps > 0, dtype=knots.dtype)  # of each ramp, among those that have a gap
    turns = jnp.arange(1, len(knots), dtype=knots.dtype)
    angle = jnp.pi / (place[-1] + 1)
    height = angle * 0.5**0.5  # which gives wave k a standard deviation of about 0.5 / k
    steps = height * jnp.sin(angle * turns[:, None] * place[None])
    steps = jnp.where(turns[:, None] <= place[-1], steps, 0)
    return jnp.concatenate([line[None], blank[None], matmul(steps, ramps)])


def _knots(
    values: Float[Array, " rows"], counted: Bool[Array, " rows"], count: int
) -> Float[Array, " knots"]:
    """Every distinct value if there are few. Otherwise quantiles, closer together in the tails."""
    is_known = counted & ~jnp.isnan(values)
    ordered = jnp.sort(jnp.where(is_known, values, jnp.inf))
    rank = jnp.cumsum(jnp.diff(ordered, prepend=-jnp.inf) > 0, dtype=jnp.int32) - 1  # ties share it
    last_row = jnp.maximum(is_known.sum(dtype=jnp.int32) - 1, 0)
    last_rank = rank[last_row]

    # Half of a value's share is by rows and half by distinct values, so ties take few knots.
    def as_share(place: Array, last: Array) -> Array:
        return place.astype(values.dtype) / jnp.maximum(last, 1).astype(values.dtype)

    row = jnp.arange(len(values), dtype=jnp.int32)
    share = (as_share(row, last_row) + as_share(rank, last_rank)) / 2
    even = np.linspace(0, 1, count)
    chebyshev = (1 - np.cos(np.pi * even)) / 2
    wanted = ((even + chebyshev) / 2).astype(values.dtype)
    by_share = (share[None] < wanted[:, None]).sum(1, dtype=jnp.int32)
    by_rank = (rank[None] < np.arange(count, dtype=np.int32)[:, None]).sum(1, dtype=jnp.int32)
    knots = ordered[jnp.minimum(jnp.where(last_rank < count, by_rank, by_share), last_row)]

    # No knot lies further beyond the bulk of the rows than the bulk is wide.
    tail_rows = (TAIL * last_row.astype(values.dtype)).astype(jnp.int32)
    low, high = ordered[tail_rows], ordered[last_row - tail_rows]
    knots = jnp.where(high > low, jnp.clip(knots, 2 * low - high, 2 * high - low), knots)
    return jnp.where(is_known.any(), knots, 0)

"""The model's terms, and the features that stand for them.

A *term* is a set of features whose coefficients share one prior variance, which is the inverse of
a penalty. Each factor has a term for its line, one for its waves, and one for its levels or its
blank mark. Each pair has a term too, whose features are products of its two factors' modes.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.additive.modes import BLANK, CONSTANT, LINE, Layout, Modes


class Kind(enum.IntEnum):
    LINE = 0
    CURVE = 1
    LEVELS = 2
    PAIR = 3


TERMS_PER_FACTOR = int(Kind.PAIR)  # one of each kind before that


class Terms(NamedTuple):
    """The factors' own terms come first, and then a slot for each pair."""

    variance: Float[Array, " terms"]  # zero for a slot that is empty
    pairs: Int[Array, "slots 2"]  # the two factors in each slot


class Leading(NamedTuple):
    """The modes of each factor that may enter a pair, from the one that varies most."""

    mode: Int[Array, "factors depth"]
    variance: Float[Array, "factors depth"]  # zero where a factor has no more modes


class Features(NamedTuple):
    """Feature j is the product of the modes `first[j]` and `second[j]`."""

    first: Int[Array, " width"]
    second: Int[Array, " width"]  # the constant, unless the term is a pair
    term: Int[Array, " width"]
    signal: Float[Array, " width"]  # the variance that the prior expects it to add to the logits

    def at(self, modes: Modes) -> Float[Array, "width rows"]:
        return modes[self.first] * modes[self.second]


def kind_of_each_term(layout: Layout, slots: int) -> Int[np.ndarray, " terms"]:
    own = np.tile(np.arange(TERMS_PER_FACTOR), len(layout.factors))
    return np.concatenate([own, np.full(slots, Kind.PAIR.value)])


def leading_modes(layout: Layout, mode_variance: Float[Array, " modes"]) -> Leading:
    """No line is among them: a product of two long tails would swamp every other row."""
    depth = layout.modes_of_a_number
    table = np.full((len(layout.factors), max(depth, *map(len, layout.modes_of))), CONSTANT)
    for row, modes in zip(table, layout.modes_of, strict=True):
        distinct = modes[:1] if len(modes) == 2 else modes  # two dummies mirror each other
        row[: len(distinct)] = distinct
    is_allowed = (table != CONSTANT) & ~layout.is_line[table]
    variance, place = jax.lax.top_k(jnp.where(is_allowed, mode_variance[table], 0), depth)
    return Leading(jnp.take_along_axis(jnp.asarray(table, jnp.int32), place, axis=1), variance)


def strongest_features(
    layout: Layout,
    terms: Terms,
    leading: Leading,
    mode_variance: Float[Array, " modes"],
    width: int,
) -> Features:
    """Of every mode alone, and every product within a pair, the `width` with the most signal.

    So a strong term gets fine detail, and a weak one only its broadest shapes.
    """
    alone = np.arange(CONSTANT + 1, len(mode_variance), dtype=np.int32)

    # The products have the axes (slots, modes of the one factor, modes of the other).
    one, other = terms.pairs.T
    slots = np.arange(len(terms.variance) - len(one), len(terms.variance), dtype=np.int32)
    first, second, term, variance = jnp.broadcast_arrays(
        leading.mode[one][:, :, None],
        leading.mode[other][:, None, :],
        slots[:, None, None],
        leading.variance[one][:, :, None] * leading.variance[other][:, None, :],
    )

    first = jnp.concatenate([alone, first.ravel()])
    second = jnp.concatenate([np.full_like(alone, CONSTANT), second.ravel()])
    term = jnp.concatenate([_term_of_each_mode(layout)[alone], term.ravel()])
    variance = jnp.concatenate([mode_variance[alone], variance.ravel()])
    signal, chosen = jax.lax.top_k(terms.variance[term] * variance, min(width, len(term)))
    return Features(first[chosen], second[chosen], term[chosen], signal)


def _term_of_each_mode(layout: Layout) -> Int[np.ndarray, " modes"]:
    kind = np.full(len(layout.factor_of), Kind.LEVELS.value)
    for factor, modes in zip(layout.factors, layout.modes_of, strict=True):
        if factor.kind != "levels":
            kind[modes] = Kind.CURVE
            kind[modes[LINE]] = Kind.LINE
            kind[modes[BLANK]] = Kind.LEVELS
    return (TERMS_PER_FACTOR * layout.factor_of + kind).astype(np.int32)

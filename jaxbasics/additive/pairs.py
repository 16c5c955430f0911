"""The step `Pairs`, and the rounds in which it learns.

- A *factor* is anything with an effect of its own: a number, a category, or one part of a date.
- A *mode* is one basis function of a factor, as in a string's modes of vibration (`modes.py`). A
  category's modes are its dummies. A number's are a line, a mark for blanks, and *waves*: cosines
  of rising frequency, which add up to its curve.
- A feature is one mode, or the product of two. The features of one line, curve, category or pair
  are a *term*, and share a prior variance (`terms.py`). A feature's *signal* is the variance that
  this prior expects it to add to the logits.
- A `Parabola` is the loss to second order, about the present logits (`evidence.py`). Its `mass` is
  its curvature summed over the rows, and its `dispersion` measures the noise, as in a generalised
  linear model. So dispersion / mass is the variance of the intercept's estimate.

Learning goes:

    repeat:  admit the pairs that would gain most from the residuals     (`screening.py`)
             take the features to which the priors give the most signal  (`terms.py`)
             fit them by a Newton step, and update each term's variance  (`evidence.py`)

The step's output is those features, each multiplied by its term's prior standard deviation.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.additive.evidence import Parabola, Targets, null_parabola, refit
from jaxbasics.additive.modes import Basis, Factor, Layout, Table, learn_basis, modes_at
from jaxbasics.additive.screening import admit_pairs
from jaxbasics.additive.terms import (
    TERMS_PER_FACTOR,
    Features,
    Terms,
    kind_of_each_term,
    leading_modes,
    strongest_features,
)
from jaxbasics.core.estimator import Estimator, Info, Traits, checked_fit, checked_rows
from jaxbasics.core.settings import static
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.logistic import LogisticRegression
from jaxbasics.linear.loss import Loss, as_cells
from jaxbasics.linear.model import Linear
from jaxbasics.linear.regression import LinearRegression
from jaxbasics.numerics.arrays import Rows, as_float, cast, divide, safe_sqrt

# Every round refits the model. Those in the middle first admit their share of the pairs.
ROUNDS_BEFORE, SCREENING_ROUNDS, ROUNDS_AFTER = 2, 4, 1
SAMPLE_ROWS = 8192  # the most from which the pairs and the penalties are learned
SAMPLE_CELLS = 2**24  # of the sample's modes, so that a wide table gets a smaller sample
MOST_WAVES = 2400  # of all numbers together
FEWEST_WAVES = 3  # that this limit leaves to each number
BLOCK_ROWS = 512  # `apply` holds the modes of only so many rows at a time
NEGLIGIBLE = 1e-3  # a feature's signal, as a share of the variance of the intercept's estimate
GOLDEN_RATIO = (1 + 5**0.5) / 2
# `verbs/default_grid.py` sweeps these as the l2 of a linear model that follows this step.
STRENGTHS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)


class PairsParams(NamedTuple):
    """Output j is `scale[j]` times the product of the modes `first[j]` and `second[j]`."""

    basis: Basis
    first: Int[Array, " width"]
    second: Int[Array, " width"]
    scale: Float[Array, " width"]  # zero for an output that is not used


class Round(NamedTuple):
    terms: Terms
    parabola: Parabola


class Pairs(Estimator):
    """Let a linear model learn a curve for each column, and a surface for a few pairs of columns.

    Put it directly before the model, with no scaler after it. It fits the training rows under that
    model's loss, to choose the pairs and a penalty for each line, curve, category and pair. Its
    features carry those penalties in their scales, so the model wants an `l2` near 1. It takes
    numbers with blanks, and under a verb a frame's categories and dates.

    Args:
        pairs: the most pairs to choose. Or else the pairs themselves, by the names of a frame's
            columns or by the positions of features, as in `[("hour", "weekend")]`.
        knots: the most points at which a curve may turn.
        width: how many features to make, beyond one for each feature of the input.
        factors: the input features of each column, as ("number", "trend" or "levels", start, stop).
            A trend is a number, such as a date, whose line goes on beyond the training rows, and
            levels are a category's dummies. A verb sets this from a frame. By default each feature
            is a number.

    >>> import jaxbasics as jb, numpy as np
    >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    >>> model = jb.Pipeline(jb.Pairs(), jb.LinearRegression(l2=1))
    >>> fitted = jb.fit(model, X, X[:, 0] * X[:, 2] + X[:, 1] ** 2)
    >>> next(iter(fitted.effects(X).pairs))
    ('x0', 'x2')
    """

    task = "transform"

    pairs: Any = static(24, kw_only=False, simpler="lower")
    knots: int = static(25, at_least=2, simpler="lower")
    width: int = static(384, at_least=0, simpler="lower")
    factors: tuple[tuple[str, int, int], ...] | None = static(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        is_count = type(self.pairs) is int and self.pairs >= 0
        is_list = isinstance(self.pairs, tuple) and all(
            isinstance(pair, tuple) and len(pair) == 2 for pair in self.pairs
        )
        if not (is_count or is_list):
            raise ValueError(
                f"pairs is {self.pairs!r}. Give the most pairs to choose, such as 10, or a list of "
                'pairs, such as [("hour", "weekend")].'
            )
        # A verb replaces names by positions, so only here can the message quote the user's own.
        for first, second in self.pairs if is_list else ():
            if first == second:
                raise ValueError(f"pairs holds {(first, second)!r}. Give two different columns.")

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(fills_missing=True, reads_loss=True)

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[PairsParams, Info]:
        """Outside a pipeline, the loss is the squared error."""
        return self._solve_before(LinearRegression(), checked_rows(self, x, y, weight), key)

    def _solve_before(
        self, model: Estimator, train: Rows, key: PRNGKeyArray | None
    ) -> tuple[PairsParams, Info]:
        if train.y is None:
            raise ValueError(
                "Pairs learns from y. Put it in a Pipeline, before a regression or a classifier."
            )
        rows = checked_rows(self, *train)
        return checked_fit(self._learn(_loss_of(model), rows), Info())

    @jax.jit
    def apply(self, params: PairsParams, x: Table) -> Float[Array, "rows width"]:
        x = as_float(x)
        layout = self._layout(x.shape[1])

        def features_of(block: Table) -> Array:
            modes = modes_at(layout, params.basis, block)
            return (modes[params.first] * modes[params.second] * params.scale[:, None]).T

        size = min(max(len(x), 1), BLOCK_ROWS)
        blocks = jnp.pad(x, ((0, -len(x) % size), (0, 0))).reshape(-1, size, x.shape[1])
        return jax.lax.map(features_of, blocks).reshape(-1, len(params.scale))[: len(x)]

    @jax.jit
    def _learn(self, loss: Loss, rows: Rows) -> PairsParams:
        layout = self._layout(rows.x.shape[1])
        sample = _sample(rows, min(SAMPLE_ROWS, SAMPLE_CELLS // len(layout.factor_of)))
        is_counted = sample.weight > 0
        basis, mode_variance = learn_basis(layout, sample.x, is_counted, rows.x, rows.weight)
        modes = jnp.where(is_counted[None], modes_at(layout, basis, sample.x), 0)
        leading = leading_modes(layout, mode_variance)

        # The weights are rescaled to a mean of 1, so that their unit cannot pass for more evidence.
        unit = sample.weight.sum() / is_counted.sum(dtype=sample.weight.dtype)
        y = as_cells(sample.y)
        offset = jnp.zeros_like(y) if sample.offset is None else as_cells(sample.offset)
        targets = Targets(cast(loss, y.dtype), y, offset, sample.weight / unit)

        start = null_parabola(targets)
        mean_curvature = start.mass / targets.weight.sum()
        terms = self._first_terms(layout, divide(start.dispersion, mean_curvature))
        kind = kind_of_each_term(layout, len(terms.pairs))
        new_each_round = math.ceil(len(terms.pairs) / SCREENING_ROUNDS)

        def features_for(terms: Terms) -> Features:
            width = self.width + rows.x.shape[1]
            return strongest_features(layout, terms, leading, mode_variance, width)

        def one_round(number: Int[Array, ""], state: Round) -> Round:
            """`number` counts from the first round that screens."""
            terms, parabola = state
            if isinstance(self.pairs, int) and new_each_round:
                slots = number * new_each_round + jnp.arange(new_each_round, dtype=number.dtype)
                terms = jax.lax.cond(
                    (number >= 0) & (number < SCREENING_ROUNDS),
                    lambda: admit_pairs(terms, slots, modes, leading, parabola),
                    lambda: terms,
                )
            features = features_for(terms)
            x = features.at(modes)
            parabola, variance = refit(targets, parabola, x, features.term, terms.variance, kind)
            return Round(terms._replace(variance=variance), parabola)

        first, stop = np.int32(-ROUNDS_BEFORE), np.int32(SCREENING_ROUNDS + ROUNDS_AFTER)
        terms, parabola = jax.lax.fori_loop(first, stop, one_round, Round(terms, start))

        # Under l2 = 1, the next model's coef has the prior variance dispersion * unit. So with this
        # scale, scale * coef has the variance of its term.
        features = features_for(terms)
        scale = safe_sqrt(divide(terms.variance[features.term], parabola.dispersion * unit))
        is_negligible = features.signal * parabola.mass <= NEGLIGIBLE * parabola.dispersion
        return PairsParams(
            basis, features.first, features.second, jnp.where(is_negligible, 0, scale)
        )

    def _first_terms(self, layout: Layout, variance: Float[Array, ""]) -> Terms:
        """Each term begins with the null fit's residual `variance`, over the number of factors.

        A factor has several terms, so together they exceed it. The rounds correct this first guess.
        """
        factors = len(layout.factors)
        guess = variance / factors
        if isinstance(self.pairs, int):  # empty slots, each marked by the pair (0, 0)
            pairs = np.zeros((min(self.pairs, math.comb(factors, 2)), 2), np.int32)
        else:
            pairs = _named_pairs(self.pairs, layout)
        is_filled = np.r_[np.ones(TERMS_PER_FACTOR * factors, bool), pairs[:, 0] != pairs[:, 1]]
        return Terms(jnp.where(is_filled, guess, 0), jnp.asarray(pairs))

    def _layout(self, features: int) -> Layout:
        given: Any = self.factors or [("number", j, j + 1) for j in range(features)]
        factors = tuple(itertools.starmap(Factor, given))
        needed = max(factor.stop for factor in factors)
        if needed > features:
            raise ValueError(
                f"These factors are for {needed} features, but x has {features}. "
                "Give the same columns, or leave factors as None."
            )
        numbers = sum(factor.kind != "levels" for factor in factors)
        affordable = max(MOST_WAVES // max(numbers, 1), FEWEST_WAVES)
        return Layout(factors, waves=min(self.knots - 1, affordable))


def directly_before_linear(model: Estimator) -> bool:
    """Whether the model ends in `Pairs` and a linear model, and so is a sum of terms."""
    *steps, last = steps_of(model)
    return bool(steps) and isinstance(steps[-1], Pairs) and isinstance(last, Linear)


def _loss_of(model: Estimator) -> Loss:
    """A linear model's own loss, if it is a sum over the rows. Otherwise that of the task."""
    if isinstance(model, Linear) and model._loss.form != "whole":
        return model._loss
    if model.task == "regression":
        return LinearRegression()._loss
    return LogisticRegression(multilabel=model.task == "multilabel")._loss


def _named_pairs(
    positions: tuple[tuple[Any, Any], ...], layout: Layout
) -> Int[np.ndarray, "slots 2"]:
    """From the positions of features to the factors that hold them."""
    factor_at = {
        position: index
        for index, factor in enumerate(layout.factors)
        for position in range(factor.start, factor.stop)
    }
    pairs = []
    for pair in positions:
        factors = {factor_at.get(position) for position in pair}
        if None in factors or len(factors) < 2:
            raise ValueError(
                f"pairs holds {pair!r}. Give two different columns, by positions from 0 to "
                f"{max(factor_at)}. The verbs, such as jb.fit, also take the names of a frame's."
            )
        pairs.append(tuple(sorted(factor_at[position] for position in pair)))
    return np.array(list(dict.fromkeys(pairs)), np.int32).reshape(-1, 2)


def _sample(rows: Rows, size: int) -> Rows:
    """At most `size` of the rows that have weight, from all parts of the table.

    They are cut into `size` runs, and each gives one row. Its place in the run moves on by the
    golden ratio, so that it cannot fall in step with a cycle, such as the hours of a day.
    """
    if len(rows.weight) <= size:
        return rows
    counted_so_far = jnp.cumsum(rows.weight > 0, dtype=jnp.int32)
    count = counted_so_far[-1]
    run_length = jnp.maximum(count, size).astype(rows.weight.dtype) / size
    edges = (jnp.arange(size + 1, dtype=run_length.dtype) * run_length).astype(jnp.int32)
    within = (np.arange(size) * GOLDEN_RATIO % 1).astype(run_length.dtype)
    place = edges[:-1] + (within * jnp.diff(edges).astype(within.dtype)).astype(jnp.int32)
    index = jnp.searchsorted(counted_so_far, jnp.minimum(place + 1, count))
    sample = jax.tree.map(lambda part: part[index], rows)
    return sample._replace(weight=jnp.where(place < count, sample.weight, 0))

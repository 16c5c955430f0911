"""A fitted `Pairs` and its linear model as a sum: an intercept, curves, and pairs' surfaces.

Where two columns are correlated, a product of their modes is partly a function of each alone. That
part is found by least squares on the training rows, and moves from the surface to the two curves,
as in a functional analysis of variance (Hooker, 2007). No prediction changes.
"""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.additive.modes import CONSTANT, Layout, modes_at
from jaxbasics.additive.pairs import SAMPLE_ROWS
from jaxbasics.core.estimator import Params
from jaxbasics.data.dataset import Dataset
from jaxbasics.features.pipeline import fitted_steps
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.search.blocks import in_blocks
from jaxbasics.storage.learned import Learned

Modes = Float[np.ndarray, "rows modes"]
Contribution = Float[np.ndarray, "rows outputs"]

OVERLAP = "pair_overlap"  # the name of the fact, which is (pairs, modes, outputs)
BLOCK_ROWS = 1024  # one size, so that one program serves every use
RIDGE = 0.01  # it settles how two columns that are copies share what moves
# Waves beyond the broad ones overlap a surface mostly by chance, and would make the curves jagged.
BROAD_WAVES, FINE_WAVE_RIDGE = 8, 1.0


class Pair(NamedTuple):
    factors: tuple[int, int]
    first: Int[np.ndarray, " features"]  # modes of the first factor
    second: Int[np.ndarray, " features"]
    coef: Float[np.ndarray, "features outputs"]
    overlap: Float[np.ndarray, "modes outputs"]  # what has moved to the intercept and the curves

    def at(self, modes: Modes) -> Contribution:
        return (modes[:, self.first] * modes[:, self.second]) @ self.coef - modes @ self.overlap


class Decomposition(NamedTuple):
    layout: Layout
    coef: Float[np.ndarray, "modes outputs"]  # that of the constant mode is the intercept
    pairs: list[Pair]

    def curve(self, factor: int, modes: Modes) -> Contribution:
        own = self.layout.modes_of[factor]
        return modes[:, own] @ self.coef[own]

    def contributions(self, modes: Modes) -> Float[np.ndarray, "terms rows outputs"]:
        """Each factor's, and then each pair's."""
        curves = [self.curve(factor, modes) for factor in range(len(self.layout.factors))]
        return np.array(curves + [pair.at(modes) for pair in self.pairs])


def decompose(fitted: Learned) -> Decomposition:
    """For a model that ends in `Pairs` and a linear model."""
    steps: Any = fitted_steps(fitted.model, fitted.params)
    (step, made), (_, linear) = steps[-2:]
    layout = step._layout(_width_before_pairs(fitted))
    of_features = np.atleast_2d(linear.coef).T * made.scale[:, None].astype(float)

    coef = np.zeros((len(layout.factor_of), of_features.shape[1]))
    coef[CONSTANT] = linear.intercept
    is_alone = made.second == CONSTANT
    np.add.at(coef, made.first[is_alone], of_features[is_alone])

    factors = np.c_[layout.factor_of[made.first], layout.factor_of[made.second]]
    is_paired = ~is_alone & of_features.any(1)
    pairs = []
    for index, (one, other) in enumerate(np.unique(factors[is_paired], axis=0).tolist()):
        own = is_paired & (factors == (one, other)).all(1)
        overlap = fitted.facts[OVERLAP][index] if OVERLAP in fitted.facts else np.zeros_like(coef)
        pairs.append(
            Pair((one, other), made.first[own], made.second[own], of_features[own], overlap)
        )
    return Decomposition(layout, coef + sum(pair.overlap for pair in pairs), pairs)


def with_overlap(fitted: Learned, dataset: Dataset) -> Learned:
    """Add the fact that says how much of each pair belongs to its two curves."""
    model = decompose(fitted)
    if not (model.pairs and np.isfinite(model.coef).all()):
        return fitted
    rows = np.random.default_rng(0).permutation(np.flatnonzero(dataset.weight))[:SAMPLE_ROWS]
    modes = np.concatenate(list(modes_in_blocks(fitted, dataset.x[rows])))
    weight = dataset.weight[rows] / dataset.weight[rows].mean()

    ridge = np.where(model.layout.half_turns > BROAD_WAVES, FINE_WAVE_RIDGE, RIDGE)
    overlap = np.zeros((len(model.pairs), *model.coef.shape))
    for moved, pair in zip(overlap, model.pairs, strict=True):
        own = [CONSTANT, *(mode for each in pair.factors for mode in model.layout.modes_of[each])]
        weighted = modes[:, own].T * weight
        gram = weighted @ modes[:, own] + np.diag(ridge[own])
        moved[own] = np.linalg.solve(gram, weighted @ pair.at(modes))
    return dataclasses.replace(fitted, facts=fitted.facts | {OVERLAP: overlap})


def modes_in_blocks(fitted: Learned, x: Float[np.ndarray, "rows features"]) -> Iterator[Modes]:
    for block in in_blocks(fitted, _modes, x, BLOCK_ROWS):
        yield block.astype(float)


def _modes(model: Any, params: Params, x: Array) -> Float[Array, "rows modes"]:
    x = _before_pairs(model, params, x)
    return modes_at(model.steps[-2]._layout(x.shape[1]), params[-2].basis, x).T


def _before_pairs(model: Any, params: Params, x: Array) -> Array:
    for step, learned in fitted_steps(model, params)[:-2]:
        x = step.apply(learned, x)
    return x


def _width_before_pairs(fitted: Learned) -> int:
    x = jax.ShapeDtypeStruct((1, *fitted.input_shape), fitted.dtype)
    with precision_scope(fitted.dtype):
        return jax.eval_shape(partial(_before_pairs, fitted.model), fitted.params, x).shape[1]

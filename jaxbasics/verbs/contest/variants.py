"""The models that `auto` tries, which are all variants of one linear model.

`auto` starts from the task's default family, such as "linear". If the target is a skewed amount, it
tries "poisson" too, for its log link. A name that ends in "+pairs" has a `Pairs` step, which fits
curves and interactions. One that ends in "+words" also reads the table's free text.

The plain linear model stays beside them, so that the result shows what the curves have gained.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

import jaxbasics as jb
from jaxbasics.additive.pairs import Pairs, directly_before_linear
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.targets import is_skewed_amount
from jaxbasics.features.pipeline import steps_of
from jaxbasics.verbs.contest.families import Family

# With `Pairs`, each fold gets a dense matrix of its own. These two bound its size.
MOST_FEATURES = 2500
MOST_CELLS = 10**8
LEAST_WIDTH = 32  # with room for fewer new features, curves are not worth trying


def with_variants(families: list[Family], dataset: Dataset, *, pairs: bool = True) -> list[Family]:
    """The families, and then the others that `auto` tries on the same features."""
    by_name = {family.name: family for family in families}
    adds_pairs = pairs and not sparse.issparse(dataset.x) and has_room_for_pairs(dataset.x)
    for plain in _under_each_link(families, dataset):
        variant = _with_pairs(plain, dataset.x) if adds_pairs else plain
        by_name[variant.name] = variant
    return list(by_name.values())


def with_words(families: list[Family], dataset: Dataset) -> list[Family]:
    """The models that `auto` tries with free text. They are plain, to take a sparse matrix."""
    return [
        dataclasses.replace(plain, name=f"{plain.name}+words")
        for plain in _under_each_link(families, dataset)
    ]


def has_room_for_pairs(x: Any) -> bool:
    """Whether the table is small enough for each fold to have its curves as a dense matrix."""
    return _spare_features(x) >= LEAST_WIDTH


def in_words(family: Family) -> str:
    """A description of one of the models that `auto` tries.

    >>> in_words(Family("poisson+words", jb.PoissonRegression(), {}, {}, []))
    'a linear model with a log link and the words of the free text'
    """
    parts = []
    if family.model._traits.log_link:
        parts.append("a log link")
    if directly_before_linear(family.model):
        parts += ["a smooth curve for each number", "the pairs of columns that help"]
    if family.name.endswith("+words"):
        parts.append("the words of the free text")
    if not parts:
        return "the plain linear model"
    *others, last = parts
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"a linear model with {listed}"


def _under_each_link(families: list[Family], dataset: Dataset) -> list[Family]:
    """The family that `auto` starts from, if any, and for a skewed amount its Poisson form too."""
    automatic = [family for family in families if family.automatic]
    if [family.name for family in automatic] != ["linear"]:
        return automatic
    if dataset.offset is not None:  # it would mean something else under another link
        return automatic
    if not is_skewed_amount(np.asarray(dataset.y), dataset.weight):
        return automatic
    (linear,) = automatic
    preparation = steps_of(linear.model)[:-1]
    poisson = jb.Pipeline(*preparation, jb.PoissonRegression().replace(**linear.fixed))
    return [linear, dataclasses.replace(linear, name="poisson", model=poisson)]


def _with_pairs(plain: Family, x: Any) -> Family:
    """`Pairs` replaces the imputer and the scaler. It needs an l2 to keep its curves smooth."""
    pairs = Pairs(width=min(Pairs().width, _spare_features(x)))
    last = steps_of(plain.model)[-1].replace(l2=plain.fixed.get("l2", 1.0))
    return dataclasses.replace(plain, name=f"{plain.name}+pairs", model=jb.Pipeline(pairs, last))


def _spare_features(x: Any) -> int:
    """How many features can be added before the matrix is too large."""
    return min(MOST_FEATURES, MOST_CELLS // x.shape[0]) - x.shape[1]

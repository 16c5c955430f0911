"""What `auto` tries: the linear model with `Pairs`, under each link that suits the target.

The plain linear model stays beside them, so that the result shows what the curves have gained.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

import jaxbasics as jb
from jaxbasics.additive.pairs import Pairs, directly_before_linear
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.skew import is_skewed_amount
from jaxbasics.features.pipeline import steps_of
from jaxbasics.results.prediction.outputs import outputs
from jaxbasics.results.sweeps.comparison import Entry
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.verbs.contest.families import Family

MOST_FEATURES, MOST_CELLS = 2500, 10**8  # each fold gets a dense matrix of its own
LEAST_WIDTH = 32  # with room for fewer features, curves are not worth trying


def with_variants(families: list[Family], dataset: Dataset, *, pairs: bool = True) -> list[Family]:
    """The families, and after the automatic one the others that `auto` tries."""
    found = {family.name: family for family in families}
    takes_pairs = pairs and not sparse.issparse(dataset.x) and has_room(dataset.x)
    for link in _links(families, dataset):
        variant = _with_pairs(link, dataset.x) if takes_pairs else link
        found[variant.name] = variant
    return list(found.values())


def with_words(families: list[Family], dataset: Dataset) -> list[Family]:
    """The plain models, which take a sparse matrix, to be tried with free text too."""
    links = _links(families, dataset)
    return [dataclasses.replace(family, name=f"{family.name}+words") for family in links]


def has_room(x: Any) -> bool:
    """Whether the table is small enough for each fold to have its curves as a dense matrix."""
    return _spare_features(x) >= LEAST_WIDTH


def positive_first(ranked: list[Entry]) -> list[Entry]:
    """`auto` gives up a standard error rather than predict below zero what never is."""
    best = ranked[0]
    logs = [e for e in ranked if e.description and e.result._search.model._traits.log_link]
    if not (best.description and logs and logs[0] is not best):
        return ranked
    mean, standard_error = best.estimates[best.result.metric]
    close = abs(logs[0].result.best_score - mean) <= standard_error
    if close and rows_below_zero(best.result):
        return [logs[0], *(entry for entry in ranked if entry is not logs[0])]
    return ranked


def rows_below_zero(result: SweepResult) -> int:
    """The number of training rows for which a regression's refit predicts a negative value."""
    if result._search.model._traits.log_link:
        return 0
    data = result._search.dataset
    return int((outputs(result.fitted, data.x, offset=data.offset) < 0).sum())


def in_words(family: Family) -> str:
    """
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
    return "a linear model with " + " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _links(families: list[Family], dataset: Dataset) -> list[Family]:
    """The automatic family, and for a skewed amount the same under a log link."""
    links = [family for family in families if family.automatic]
    if [family.name for family in links] != ["linear"]:
        return links
    # An offset would mean something else under another link.
    if dataset.offset is not None or not is_skewed_amount(np.asarray(dataset.y), dataset.weight):
        return links
    (plain,) = links
    last = jb.PoissonRegression().replace(**plain.fixed)
    model = jb.Pipeline(*steps_of(plain.model)[:-1], last)
    return [plain, dataclasses.replace(plain, name="poisson", model=model)]


def _with_pairs(plain: Family, x: Any) -> Family:
    step = Pairs(width=min(Pairs().width, _spare_features(x)))
    last = steps_of(plain.model)[-1].replace(l2=plain.fixed.get("l2", 1.0))
    return dataclasses.replace(plain, name=f"{plain.name}+pairs", model=jb.Pipeline(step, last))


def _spare_features(x: Any) -> int:
    return min(MOST_FEATURES, MOST_CELLS // x.shape[0]) - x.shape[1]

"""What `--model auto` tries: the linear model, with curves, products and a log link."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

import jaxbasics as jb
from jaxbasics.cli.families import Family, pipeline
from jaxbasics.cli.problem import Problem
from jaxbasics.cli.sample import Sample
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.spans import spans
from jaxbasics.data.tables import Schema
from jaxbasics.features.pipeline import steps_of

Table = Float[np.ndarray, "rows features"]

SKEWED = 0.5  # where statisticians begin to call a distribution moderately skewed
FEWEST_KNOTS, MOST_KNOTS = 3, 12
MOST_FACTORS = 8
MOST_FEATURES, MOST_CELLS = 2000, 5 * 10**7  # each fold gets a dense matrix of its own
PENALTIES = np.logspace(-3, 4, 22)

WORDS = {
    "poisson": "a log link",
    "curves": "a smooth curve for each number",
    "products": "products of the strongest columns",
}


class Recipe(NamedTuple):
    name: str
    steps: tuple[Estimator, ...]  # to put before a linear model


def with_variants(
    families: list[Family], sample: Sample, schema: Schema, *, products: bool = True
) -> list[Family]:
    """The families, and after the automatic one each richer model that these rows can bear."""
    found = {family.name: family for family in families}
    for plain in (family for family in families if family.automatic):
        links = [plain]
        if plain.name == "linear" and _is_skewed_amount(sample):
            _, *steps, _ = steps_of(plain.model)
            model = jb.PoissonRegression().replace(**plain.fixed)
            log = dataclasses.replace(plain, name="poisson", model=model)
            links.append(_enrich(log, Recipe("", tuple(steps)), sample))
        recipes = _recipes(sample.x, schema, products)
        richer = [_enrich(link, recipe, sample) for recipe in recipes for link in links]
        found |= {family.name: family for family in links + richer}
    return list(found.values())


def dense_if_small(problem: Problem) -> Problem:
    """Curves and products need dense rows."""
    x = problem.train.x
    if not sparse.issparse(x) or _spare_features(x) < 0:
        return problem
    train, test = (dataclasses.replace(s, x=s.x.toarray()) for s in (problem.train, problem.test))
    return dataclasses.replace(problem, train=train, test=test)


def in_words(family: Family) -> str:
    """
    >>> in_words(Family("logistic+curves", jb.LogisticRegression(), {}, {}, []))
    'a linear model with a smooth curve for each number'
    """
    parts = [WORDS[part] for part in family.name.split("+") if part in WORDS]
    if not parts:
        return "the plain linear model"
    return "a linear model with " + " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _is_skewed_amount(sample: Sample) -> bool:
    """Whether the target is never negative, and skewed to the right, as prices and counts are."""
    y, weight = sample.y, sample.weight
    centred = (y - np.average(y, weights=weight)) / (np.ptp(y) or 1)
    variance, third = (np.average(centred**power, weights=weight) for power in (2, 3))
    return bool(y.min() >= 0 and third > SKEWED * variance**1.5)


def _recipes(x: Any, schema: Schema, with_products: bool) -> list[Recipe]:
    if sparse.issparse(x) or _spare_features(x) < 0:
        return []
    # Dummies keep their 0 and 1, so that the penalty draws a rare category toward the rest.
    scaler = jb.StandardScaler(skip_binary=True, skip=schema.word_spans)
    # Penalised splines need only enough knots, and that number grows as a low power of the rows.
    detail = int(np.clip(round(len(x) ** 0.25), FEWEST_KNOTS, MOST_KNOTS))
    curves = _curves(x, schema, detail)
    found = [Recipe("+curves", (scaler, *curves))] if curves else []
    if with_products and len(schema.columns) > 1:
        products = jb.Interactions(strongest=min(detail, MOST_FACTORS))
        found.append(Recipe("+curves" * len(curves) + "+products", (scaler, products, *curves)))
    return found


def _curves(x: Table, schema: Schema, most_knots: int) -> list[Estimator]:
    """Splines for the numbers and the dates' trends, if each bend can have two rows."""
    amounts = [s.features.start for s in spans(schema, x.shape[1]) if s.kind in ("number", "date")]
    values = {j: len(np.unique(x[~np.isnan(x[:, j]), j])) for j in amounts}
    room = min(len(x) // 2, _spare_features(x))
    for knots in range(most_knots, FEWEST_KNOTS - 1, -1):
        columns = tuple(j for j in amounts if values[j] > knots)
        if 0 < knots * len(columns) <= room:
            return [jb.SplineFeatures(knots=knots, columns=columns, extrapolation="constant")]
    return []


def _spare_features(x: Any) -> int:
    return min(MOST_FEATURES, MOST_CELLS // x.shape[0]) - x.shape[1]


def _enrich(plain: Family, recipe: Recipe, sample: Sample) -> Family:
    # A penalty pulls against the loss's curvature, which under Poisson's loss is the mean.
    curvature = np.mean(sample.weight * (sample.y if plain.name == "poisson" else 1))
    l2 = [float(f"{each:.3g}") for each in PENALTIES * 10 ** np.round(np.log10(curvature))]
    return dataclasses.replace(
        plain,
        name=plain.name + recipe.name,
        model=pipeline(*recipe.steps, steps_of(plain.model)[-1]),
        grid=plain.grid or ({} if "l2" in plain.fixed else {"l2": l2}),
    )

"""Each row's prediction, split into what each column and each pair of columns adds to it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from jaxbasics.additive.modes import CONSTANT
from jaxbasics.core.estimator import Params
from jaxbasics.data.names import has_named_terms
from jaxbasics.data.spans import named_factors, spans
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import Pipeline, fitted_steps, steps_of
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.results.inference.coefficients import INTERCEPT, output_names
from jaxbasics.results.prediction.outputs import run
from jaxbasics.search.linear.terms import decompose, modes_in_blocks
from jaxbasics.storage.learned import Learned

Parts = list[tuple[str, Float[np.ndarray, "#rows outputs"]]]

OFFSET = "(offset)"
BLOCK_CELLS = 2**22  # of the features that are held at a time


def contribution_table(fitted: Learned, x: Any, offset: np.ndarray | None) -> pl.DataFrame:
    last = steps_of(fitted.model)[-1]
    if not (isinstance(last, Linear) and last._is_plain):
        raise ValueError(
            f"{last!r} is no sum over its columns, so its predictions cannot be split exactly. "
            "Use importance or effects, or a linear model."
        )
    rows = x.shape[0]
    parts = _of_terms(fitted, x) if has_named_terms(fitted.model) else _of_features(fitted, x)
    if offset is not None:
        parts.insert(1, (OFFSET, offset.reshape(rows, -1)))

    columns: dict[str, Any] = {}
    for kind, outputs in output_names(fitted).items():
        columns["(row)"] = np.arange(rows).repeat(len(outputs))
        columns[f"({kind})"] = outputs * rows
    for name, values in parts:
        each_row = np.broadcast_to(values, (rows, np.size(fitted.intercept))).ravel()
        columns[name] = columns.get(name, 0) + each_row  # a column may be named as a pair is
    return pl.DataFrame(columns)


def pair_name(*names: str) -> str:
    return " × ".join(names)


def _of_terms(fitted: Learned, x: np.ndarray) -> Parts:
    model = decompose(fitted)
    names = [each.name for each in named_factors(fitted.schema, x.shape[1])]
    names += [pair_name(*(names[factor] for factor in pair.factors)) for pair in model.pairs]
    terms = np.concatenate([model.contributions(modes) for modes in modes_in_blocks(fitted, x)], 1)
    return [(INTERCEPT, model.coef[[CONSTANT]]), *zip(names, terms, strict=True)]


def _of_features(fitted: Learned, x: Any) -> Parts:
    """Each of the last step's features times its coefficient, summed by where it comes from."""
    sources, coef = np.array(_sources(fitted)), np.atleast_2d(fitted.coef).T
    members = {name: np.flatnonzero(sources == name) for name in dict.fromkeys(sources.tolist())}
    blocks = [
        [features[:, own] @ coef[own] for own in members.values()]
        for features in _features_in_blocks(fitted, x, len(coef))
    ]
    terms = np.concatenate(blocks, axis=1)
    return [(INTERCEPT, np.reshape(fitted.intercept, (1, -1))), *zip(members, terms, strict=True)]


def _features_in_blocks(fitted: Learned, x: Any, width: int) -> Iterator[np.ndarray]:
    size = max(BLOCK_CELLS // width, 1)
    for start in range(0, x.shape[0], size):
        block = x[start : start + size]
        yield run(fitted, _last_steps_input, block.toarray() if sparse.issparse(block) else block)


def _last_steps_input(model: Any, params: Params, x: Array) -> Array:
    return model._features(params, x) if isinstance(model, Pipeline) else x


def _sources(fitted: Learned) -> list[str]:
    """For each of the last step's features, the column or the product of columns behind it."""
    columns = spans(fitted.schema, *fitted.input_shape)
    sources = [{index} for index, span in enumerate(columns) for _ in np.r_[span.features]]
    for step, params in fitted_steps(fitted.model, fitted.params)[:-1]:
        made_of: Any
        if isinstance(step, Imputer | Scaler):
            continue
        if isinstance(step, SplineFeatures):
            made_of = [[each] for each in step._sources(len(sources))]
        elif isinstance(step, PolynomialFeatures):
            made_of = step._terms(len(sources))
        elif isinstance(step, Interactions):
            made_of = [[each] for each in range(len(sources))]
            made_of += itertools.combinations(params.column, 2)
        else:
            raise ValueError(
                f"The features of {step!r} cannot be traced to the columns here. Use importance or "
                "effects. For Pairs, put it last before the model, after at most scalers."
            )
        sources = [set().union(*(sources[each] for each in inputs)) for inputs in made_of]
    return [pair_name(*(columns[index].name for index in sorted(each))) for each in sources]

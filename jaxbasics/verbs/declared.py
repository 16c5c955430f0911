"""Warnings for what a model declares, where a verb would otherwise set it aside in silence."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.spans import spans
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.table import listing
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.search.grid import Candidate, as_key
from jaxbasics.verbs.default_grid import PENALTIES

# Their first outputs are their inputs, in order, so a later step's positions are those of X.
KEEP_POSITIONS = (Imputer, Scaler, SplineFeatures, Interactions, PolynomialFeatures)
NAMED = 10  # the most columns whose positions a message gives


def overridden(
    model: Estimator, dataset: Dataset, candidates: Sequence[Candidate] = ({},)
) -> list[str]:
    """A message for each penalty pattern that the grid replaces, and each stray position."""
    messages = list(_replaced_patterns(model, candidates))
    for variant in _with_each_choice_of_columns(model, candidates):
        messages += _stray_positions(variant, dataset)
    return list(dict.fromkeys(messages))


def is_pattern(setting: Setting) -> bool:
    """Whether this is a penalty that differs from feature to feature."""
    is_vector = setting.field.name in PENALTIES and np.ndim(setting.value) == 1
    return is_vector and len(np.unique(setting.value)) > 1


def _replaced_patterns(model: Estimator, candidates: Sequence[Candidate]) -> Iterator[str]:
    for key in dict.fromkeys(key for candidate in candidates for key in candidate):
        setting = model._find(key)
        if not is_pattern(setting):
            continue
        values = [candidate.get(key) for candidate in candidates]
        if any(np.isscalar(value) and value != 0 for value in values):  # 0 is a multiple of any
            name = setting.field.name
            yield (
                f"The model has an {name} for each feature, but a number in the grid (or in the "
                "default grid) replaces it, so that all features are penalised alike. To scale the "
                f"pattern, give the grid {{{key!r}: [scale * model.{name} for scale in scales]}}."
            )


def _with_each_choice_of_columns(
    model: Estimator, candidates: Sequence[Candidate]
) -> Iterator[Estimator]:
    choices = {}
    for candidate in candidates:
        choice = {key: value for key, value in candidate.items() if key.endswith("columns")}
        choices[as_key(choice)] = choice
    return (model.replace(**choice) for choice in choices.values())


def _stray_positions(model: Estimator, dataset: Dataset) -> Iterator[str]:
    x, schema = dataset.x, dataset.schema
    if not isinstance(x, np.ndarray) or x.ndim != 2:
        return
    for step in steps_of(model):
        if isinstance(step, SplineFeatures):
            positions = _positions(step.columns, x.shape[1])
            unbent = [j for j in positions if len(np.unique(x[:, j])) <= step.knots]
            if unbent:
                yield (
                    f"SplineFeatures cannot bend {_features_at(unbent, schema)}: a dummy, or any "
                    f"feature with no more than {step.knots} values, is passed through. "
                    + (_how_to_count(schema) or "Leave it out of columns, or use fewer knots.")
                )
        if isinstance(step, Interactions) and schema is not None:
            dummies = _doubtful_dummies(_positions(step.columns, x.shape[1]), schema)
            if dummies:
                yield (
                    f"Interactions takes {_features_at(dummies, schema)}, where a position is one "
                    f"dummy and not a whole column. {_how_to_count(schema)}"
                )
        if not isinstance(step, KEEP_POSITIONS):
            return


def _positions(columns: Any, width: int) -> list[int]:
    """Those that name a feature of X. The step itself refuses any that name nothing."""
    given = columns if isinstance(columns, tuple | range) else ()
    return [int(j) for j in given if isinstance(j, int | np.integer) and 0 <= j < width]


def _doubtful_dummies(positions: list[int], schema: Schema) -> list[int]:
    """A dummy is a fair factor, so it is in doubt only if the frame's columns may be meant."""
    if max(positions, default=0) >= len(schema.columns) + len(schema.dropped):
        return []
    coded = [
        span.features
        for span in spans(schema, len(schema.feature_names))
        if span.kind in ("category", "text")
    ]
    return [j for j in positions if any(each.start <= j < each.stop for each in coded)]


def _features_at(positions: list[int], schema: Schema | None) -> str:
    names = [f"x{j}" if schema is None else schema.feature_names[j] for j in positions]
    return f"{listing(names)} (at {listing(positions)} in columns)"


def _how_to_count(schema: Schema | None) -> str:
    """Nothing, where the features are the columns."""
    if schema is None or (len(schema.feature_names) == len(schema.columns) and not schema.dropped):
        return ""
    numbers = [column.name for column in schema.columns if column.kind == "number"]
    places = ", ".join(f"{name!r} is at {schema.spans[name][0]}" for name in numbers[:NAMED])
    rule = "Positions count the encoded features, as fitted.schema.feature_names does"
    return f"{rule}: {places}." if places else f"{rule}."

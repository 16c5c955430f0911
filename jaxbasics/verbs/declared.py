"""Warnings for settings of a model that a grid replaces, or that do not do what they seem to."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxbasics.additive.pairs import Pairs, directly_before_linear
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.names import for_dataset
from jaxbasics.data.spans import spans
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.table import listing
from jaxbasics.features.batching import PENALTIES
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.search.arguments.grid import Candidate, as_key

# Their first outputs are their inputs, in order, so a later step's positions are those of X.
KEEP_POSITIONS = (Imputer, Scaler, SplineFeatures, Interactions, PolynomialFeatures)
NAMED = 10  # the most columns whose positions a message gives


def overridden(
    model: Estimator, dataset: Dataset, candidates: Sequence[Candidate] = ({},)
) -> list[str]:
    """A message for each penalty pattern that the grid replaces, and each stray position."""
    messages = list(_replaced_patterns(model, candidates))
    messages += _undone_pairs(model, candidates)
    for variant in _with_each_choice_of_columns(model, candidates):
        messages += _stray_positions(variant, dataset)
    return list(dict.fromkeys(messages))


def is_pattern(setting: Setting) -> bool:
    """Whether this is a penalty that differs from feature to feature."""
    if setting.field.name not in PENALTIES:
        return False
    is_uneven = np.ndim(setting.value) == 1 and len(np.unique(setting.value)) > 1
    return is_uneven or isinstance(setting.value, Mapping)


def how_to_scale(setting: Setting) -> str:
    """The advice for someone who wants to vary a penalty that differs by feature."""
    name = setting.field.name
    advice = f"To scale the pattern, vary {name}_scale in its place"
    if isinstance(setting.value, Mapping):
        return f"{advice}."
    return f"{advice}, which is like the grid [scale * model.{name} for scale in scales]."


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
                "default grid) replaces it, so that all features are penalised alike. "
                + how_to_scale(setting)
            )


def _undone_pairs(model: Estimator, candidates: Sequence[Candidate]) -> Iterator[str]:
    """The penalties that `Pairs` chooses lie in its features' scales, and act only through l2."""
    *steps, last = steps_of(model)
    if not (isinstance(last, Linear) and any(isinstance(step, Pairs) for step in steps)):
        return
    if not directly_before_linear(model):
        yield (
            f"{steps[-1]!r} comes after Pairs, and so changes the penalties that Pairs chose. "
            "Put Pairs directly before the model. It makes its own curves, and needs no scaler."
        )
    elif not last._is_penalised and not any(key.endswith(PENALTIES) for key in candidates[0]):
        yield (
            "Pairs makes many features, and relies on the model's penalty to keep its curves "
            "smooth, but l2 is 0. Set l2=1, or sweep it."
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
    """Warnings for positions in a step's `columns` that probably name the wrong feature."""
    x, schema = dataset.x, dataset.schema
    if not isinstance(x, np.ndarray) or x.ndim != 2:
        return
    for count, step in enumerate(steps_of(model), 1):
        if isinstance(step, SplineFeatures):
            so_far = for_dataset(Pipeline(*steps_of(model)[:count]), dataset)
            positions = _positions(steps_of(so_far)[-1]._children()["columns"], x.shape[1])
            discrete = [j for j in positions if len(np.unique(x[:, j])) <= step.knots]
            if discrete:
                yield (
                    f"SplineFeatures cannot fit a curve to {_features_at(discrete, schema)}: a "
                    f"dummy, or any feature with no more than {step.knots} values, is passed "
                    "through. "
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
    rule = "Give the columns by name, since positions count the encoded features"
    return f"{rule}: {places}." if places else f"{rule}."

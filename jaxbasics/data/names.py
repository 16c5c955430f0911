"""Settings that name a frame's columns, turned into the positions and arrays that the core takes.

A model keeps its names until it is about to be fitted, since a grid may change the steps before
it, and with them the features that each column has.
"""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxbasics.additive.pairs import Pairs, directly_before_linear
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.spans import named_factors, spans
from jaxbasics.data.tables import Schema
from jaxbasics.data.tables.table import listing
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.interactions import Interactions
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler, StandardScaler
from jaxbasics.features.selection import chosen_columns
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.penalties import GroupLasso

NEAREST = 3  # names that the refusal of an unknown one suggests


class Features(NamedTuple):
    """Which of the user's columns the features that a step is given come from."""

    column: list[str | None]  # that each feature comes from; None for a product of several
    known: list[str]  # every column, even one that was set aside and so has no feature
    is_frame: bool

    def positions(self, name: Any, setting: str) -> list[int]:
        if str(name) not in self.known:
            raise ValueError(f"{setting} names {name!r}, but {self._what_there_is(str(name))}")
        return [position for position, column in enumerate(self.column) if column == str(name)]

    def _what_there_is(self, name: str) -> str:
        if not self.is_frame:
            return "X has no column names. Give X as a pandas or Polars frame, or give positions."
        if nearest := difflib.get_close_matches(name, self.known, NEAREST, cutoff=0.5):
            return f"X has no such column. Did you mean {' or '.join(map(repr, nearest))}?"
        return f"X has no such column. It has {listing(self.known)}."


def for_dataset(model: Estimator, dataset: Dataset) -> Estimator:
    return with_names_resolved(model, dataset.schema, dataset.x.shape[-1])


def with_names_resolved(model: Estimator, schema: Schema | None, width: int) -> Estimator:
    """The model for a table of `width` features. One that names no column is returned as it is."""
    model = _with_factors(model, schema, width)
    steps = steps_of(model)
    naming = [index for index, step in enumerate(steps) if _named_settings(step)]
    if not naming:
        return model
    features = _table_features(schema, width)
    for index, step in enumerate(steps[: naming[-1] + 1]):
        for name in _named_settings(step):
            path = f"{index}.{name}" if isinstance(model, Pipeline) else name
            model = model._with(path, _resolved(step, name, features))
        if index < naming[-1]:
            features = _outputs(steps_of(model)[index], features, steps[naming[-1]])
    return model


def has_named_terms(model: Estimator) -> bool:
    """Whether the model is a sum of curves and pairs that belong to the columns of X."""
    keep_columns = all(isinstance(step, Imputer | Scaler) for step in steps_of(model)[:-2])
    return directly_before_linear(model) and keep_columns


def _with_factors(model: Estimator, schema: Schema | None, width: int) -> Estimator:
    """Tell any `Pairs` which features belong together, and where its named pairs are."""
    steps = steps_of(model)
    sees_columns = True  # for as long as the steps keep each feature in its place
    for index, step in enumerate(steps):
        if isinstance(step, Pairs):
            if sees_columns:
                step = _pairs_for_table(step, schema, width)
            elif isinstance(step.pairs, tuple) and any(map(_has_text, step.pairs)):
                raise ValueError(
                    f"{step!r} names columns, but {steps[index - 1]!r} comes before it. Pairs "
                    "makes its own curves, so put only an Imputer or a scaler before it."
                )
            model = model._with_child(str(index), step) if isinstance(model, Pipeline) else step
        sees_columns = sees_columns and isinstance(step, Imputer | Scaler)
    return model


def _pairs_for_table(step: Pairs, schema: Schema | None, width: int) -> Pairs:
    factors = named_factors(schema, width)
    if schema is not None:
        step = step.replace(factors=[tuple(each.factor) for each in factors])
    if not isinstance(step.pairs, tuple):
        return step
    starts = {each.name: each.factor.start for each in factors}
    names = Features([], list(starts), is_frame=schema is not None)

    def position(column: Any) -> Any:
        if not isinstance(column, str):
            return column
        if schema is not None and column in schema.dropped:
            raise ValueError(
                f"pairs names {column!r}, which is set aside as {schema.dropped[column]}. "
                "Leave out that pair."
            )
        if schema is None or column not in starts:
            raise ValueError(f"pairs names {column!r}, but {names._what_there_is(column)}")
        return starts[column]

    return step.replace(pairs=[tuple(map(position, pair)) for pair in step.pairs])


def _named_settings(step: Estimator) -> list[str]:
    """The step's settings whose values name columns."""
    values = step._children()
    named = [name for name in step._by_column if isinstance(values.get(name), Mapping)]
    if isinstance(step, SplineFeatures | Interactions) and _has_text(step.columns):
        named.append("columns")
    if isinstance(step, StandardScaler) and _has_text(step.skip):
        named.append("skip")
    if isinstance(penalty := values.get("penalty"), GroupLasso) and penalty._names_columns:
        named.append("penalty")
    return named


def _has_text(value: Any) -> bool:
    return isinstance(value, str | tuple) and any(isinstance(item, str) for item in value)


def _resolved(step: Estimator, name: str, features: Features) -> Any:
    """The value of the step's setting `name`, with positions in place of columns' names."""
    value = step._children()[name]
    if isinstance(value, GroupLasso):
        return _groups(value, features)
    if isinstance(value, Mapping):
        each = np.full(len(features.column), step._by_column[name])
        for column, number in value.items():
            each[features.positions(column, name)] = number
        return each

    found: list[Any] = []
    for item in [value] if isinstance(value, str) else value:
        if not isinstance(item, str):
            found.append(item)
        elif name == "skip":
            found += _as_ranges(features.positions(item, name))
        else:
            found += features.positions(item, name)
    return tuple(found)


def _as_ranges(positions: Iterable[int]) -> list[tuple[int, int]]:
    """Runs of positions as (start, stop): 1, 2, 5 gives (1, 3) and (5, 6)."""
    ranges: list[tuple[int, int]] = []
    for position in positions:
        start = position
        if ranges and ranges[-1][1] == position:
            start, _ = ranges.pop()
        ranges.append((start, position + 1))
    return ranges


def _groups(penalty: GroupLasso, features: Features) -> GroupLasso:
    """A label for each feature: its group's first column, or for a product its own position."""
    first_of_group = {}
    for group in penalty._listed:
        for name in group:
            features.positions(name, "group_lasso")  # which refuses an unknown name
            first_of_group[name] = group[0]
    labels = [
        position if column is None else first_of_group.get(column, column)
        for position, column in enumerate(features.column)
    ]
    return GroupLasso(groups="each" if len(set(labels)) == len(labels) else labels)


def _table_features(schema: Schema | None, width: int) -> Features:
    column: list[str | None] = [None] * width
    for span in spans(schema, width):
        column[span.features] = [span.name] * len(column[span.features])
    if schema is None:
        return Features(column, known=[], is_frame=False)
    return Features(column, [*schema.spans, *schema.dropped], is_frame=True)


def _outputs(step: Estimator, inputs: Features, naming: Estimator) -> Features:
    """The column that each of the step's outputs comes from.

    A column's splines and powers belong to it. A product of two columns belongs to neither.
    """
    column, width = inputs.column, len(inputs.column)
    if isinstance(step, Imputer | Scaler):
        return inputs
    if isinstance(step, SplineFeatures):
        return inputs._replace(column=[column[source] for source in step._sources(width)])
    if isinstance(step, PolynomialFeatures):
        factors = [{column[factor] for factor in term} for term in step._terms(width)]
        return inputs._replace(column=[own.pop() if len(own) == 1 else None for own in factors])
    if isinstance(step, Interactions):
        count = min(step.strongest, len(chosen_columns(step.columns, width)))
        return inputs._replace(column=column + [None] * (count * (count - 1) // 2))
    raise ValueError(
        f"{naming!r} refers to the columns of X, but the features that {step!r} gives it belong "
        "to no one column. Give positions, or one value or label for each feature."
    )

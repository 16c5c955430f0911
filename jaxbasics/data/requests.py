"""The dates and text that a model asks for by name, and the model once they are encoded."""

from collections.abc import Iterator, Mapping
from typing import Any

from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.source import Features, Reading, Source
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.requests import ColumnRequest, DateFeatures, TextFeatures
from jaxbasics.features.scalers import Scaler, StandardScaler
from jaxbasics.linear.shortcuts import takes_sparse

STEP_FOR = {"free text": "TextFeatures", "dates": "DateFeatures"}  # by the reason to set aside


def read_frame(model: Estimator, source: Source) -> Features:
    """The features that this model asks for, with a warning for each column that is left out."""
    reading = reading_for(model, source.table)
    schema = source.schema(reading)
    features = source.encode(schema, reading)
    for note in source.table.notes + set_aside_notes(source, schema):
        warn(note)
    return features


def set_aside_notes(source: Source, schema: tables.Schema) -> list[str]:
    notes = []
    for name, reason in schema.dropped.items():
        if name in source.aside or name in source.offset_columns.values():
            continue
        note = f"Set aside {name!r}: {reason}."
        if reason in STEP_FOR and name not in source.table.aside:
            note += f" To use it, put jb.{STEP_FOR[reason]}({name!r}) first in a Pipeline."
        notes.append(note)
    return notes


def reading_for(model: Estimator, table: tables.Table) -> Reading:
    """A model asks for a column with a step made for that, or by naming it in any setting."""

    def names_in(kind: type[ColumnRequest]) -> tuple[str, ...]:
        steps = [step for step in steps_of(model) if isinstance(step, kind)]
        return tuple(name for step in steps for name in step._names)

    plain = without_requests(model)
    mentioned = {name for setting in plain._settings() for name in _named_by(setting)}
    return Reading(
        text=names_in(TextFeatures),
        dates=names_in(DateFeatures),
        named=tuple(name for name in table.names if name in mentioned),
        sparse=takes_sparse(plain),
    )


def without_requests(model: Estimator) -> Estimator:
    """The steps that are left to fit, once the frame has been read."""
    requests = [step for step in steps_of(model) if isinstance(step, ColumnRequest)]
    if not requests:
        return model
    for step in requests:
        names = step.columns if isinstance(step.columns, tuple) else (step.columns,)
        if not names or not all(isinstance(name, str) for name in names):
            name = type(step).__name__
            raise ValueError(f"{step!r} takes the names of columns, as in jb.{name}(['a', 'b']).")
    remaining = [step for step in steps_of(model) if not isinstance(step, ColumnRequest)]
    first, *others = remaining or [Imputer()]  # requests alone still need a step to be fitted
    return Pipeline(first, *others) if others else first


def check_no_requests(model: Estimator) -> None:
    """Refuse a step that asks for columns by name, when X has no names."""
    for step in steps_of(model):
        if isinstance(step, ColumnRequest):
            raise ValueError(
                f"{step!r} names columns, but X has none. Pass a pandas or Polars frame."
            )


def sparing_words(model: Estimator, schema: tables.Schema | None) -> Estimator:
    """Have the first scalers skip the words, since standardising would blow up the rarest."""
    if schema is None or not schema.word_spans or not isinstance(model, Pipeline):
        return model
    for index, step in enumerate(model.steps):
        if not isinstance(step, Imputer | Scaler):  # after it, the words may be elsewhere
            break
        if isinstance(step, StandardScaler):
            own: Any = (step.skip,) if isinstance(step.skip, str) else step.skip
            skip = tuple(dict.fromkeys(own + schema.word_spans))
            model = model._with_child(str(index), step.replace(skip=skip))
    return model


def _named_by(setting: Setting) -> Iterator[str]:
    """The columns that a setting may name. Elsewhere a bare string is a choice, such as a loss."""
    takes_columns = setting.field.name in ("columns", "skip")
    return _names((setting.value,) if takes_columns else setting.value)


def _names(value: Any) -> Iterator[str]:
    """The strings in nested tuples, and among a mapping's keys."""
    if not isinstance(value, Mapping | tuple):
        return
    for item in value:
        if isinstance(item, str):
            yield item
        else:
            yield from _names(item)

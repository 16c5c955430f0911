"""`exposure=` and `offset=`, read into the one array that is added to a linear model's logits.

An exposure is the offset log(exposure). Under a log link, that multiplies the mean by it.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Estimator, is_overridden
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.inputs import as_numbers, check_finite
from jaxbasics.features.batching import is_plain_pipeline
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.model import Linear

Given = dict[str, Any]  # by kind, "exposure" or "offset": the values, or a column's name
Offset = Float[np.ndarray, "rows *outputs"]

LARGEST_LOGARITHM = np.log(np.finfo(np.float64).max)


def given_offsets(exposure: Any, offset: Any) -> Given:
    both = {"exposure": exposure, "offset": offset}
    return {kind: values for kind, values in both.items() if values is not None}


def offset_columns(given: Given, table: tables.Table) -> dict[str, str]:
    """The columns that were named, by kind, as the table spells them."""
    for kind, values in given.items():
        name = getattr(values, "name", None)  # a pandas or Polars series has one
        if isinstance(name, str) and name in table.columns:
            warn(
                f"The {kind} is the column {name!r}, which is also in X, and so is a feature too. "
                f"Write {kind}={name!r} to leave it out of the features. If you mean it to be "
                "both, pass its values as an array."
            )
    return {kind: table.find(name) for kind, name in given.items() if isinstance(name, str)}


def check_takes_offsets(model: Estimator, kinds: Collection[str]) -> None:
    if not kinds:
        return
    last = steps_of(model)[-1]
    argument = " and ".join(f"{kind}=" for kind in kinds)
    if not isinstance(last, Linear):
        raise ValueError(
            f"Only the linear models take {argument}, and {last!r} is not one. Use one of those, "
            "or give the values to this model as a feature."
        )
    is_own_pipeline = isinstance(model, Pipeline) and not is_plain_pipeline(model)
    if is_own_pipeline or is_overridden(last, "_solve", ("solve", "objective")):
        raise ValueError(
            f"{model!r} is a subclass with a fit of its own, which might ignore {argument}. "
            "Use the class that it derives from, with a loss of your own if need be."
        )
    if "exposure" in kinds and not last._traits.log_link:
        raise ValueError(
            f"An exposure needs a log link, which {last!r} lacks. Use PoissonRegression, "
            "GammaRegression or TweedieRegression, or add to this model's logits with offset=."
        )


def read_offset(
    model: Estimator,
    given: Given,
    shape: tuple[int, ...],
    table: tables.Table | None = None,
    schema: tables.Schema | None = None,
    *,
    zero: bool = False,
) -> Offset | None:
    """log(exposure) + offset, in the `shape` of the logits, or None if neither is given.

    A name is looked up in the `table`, and read as the `schema` reads numbers. With `zero`, an
    exposure may be zero, which suits a prediction but leaves nothing to learn from.
    """
    if not given:
        return None
    total = np.zeros(shape)
    for kind, values in given.items():
        if isinstance(values, str):
            values = read_column(kind, values, table, schema, zero)
        values = _in_shape(kind, values, shape)
        if kind == "exposure":
            values = _logarithm(values, zero)
        elif steps_of(model)[-1]._traits.log_link:
            _check_is_logarithm(values)
        total += values
    _check_softmax_sees(model, total)
    return total


def read_column(
    kind: str,
    name: str,
    table: tables.Table | None,
    schema: tables.Schema | None,
    zero: bool = False,
) -> Float[np.ndarray, " rows"]:
    if table is None or schema is None:
        raise ValueError(
            f"{kind} is the name {name!r}, but X has no named columns for this model. Give the "
            "values themselves, or use a frame."
        )
    if kind == "exposure":
        return tables.read_amounts(table, name, kind, schema.missing, schema.decimal, zero=zero)
    return tables.read_offsets(table, name, schema.missing, schema.decimal)


def _in_shape(kind: str, given: Any, shape: tuple[int, ...]) -> Offset:
    """From one number for all rows, one for each row, or one for each of a row's logits."""
    values = as_numbers(given, kind).astype(float)
    rows, *outputs = shape
    if values.shape not in ((), (rows,), (rows, 1), shape):
        alternative = f", or the shape {shape}" if outputs else ""
        raise ValueError(
            f"The lengths differ: X has {rows} rows but {kind} has shape {values.shape}. "
            f"Give one {kind} for each row{alternative}."
        )
    check_finite(np.atleast_1d(values), kind)
    if values.shape != shape:
        values = values.reshape(-1, *[1] * len(outputs))
    return np.broadcast_to(values, shape)


def _logarithm(exposure: Offset, zero: bool) -> Offset:
    outside = exposure < 0 if zero else exposure <= 0
    if outside.any():
        raise ValueError(
            f"An exposure must be {'zero or more' if zero else 'above zero'}, but that of row "
            f"{np.argwhere(outside)[0, 0]} is {exposure[outside][0]:g}. Drop such rows. If these "
            "are logarithms already, pass them as offset=."
        )
    with np.errstate(divide="ignore"):
        return np.log(exposure)


def _check_is_logarithm(offset: Offset) -> None:
    """Refuse an offset whose factors, exp(offset), differ by more than any float can hold."""
    if offset.size and min(offset.max(), np.ptp(offset)) > LARGEST_LOGARITHM:
        raise ValueError(
            f"The offset reaches {offset.max():g}, but it is added to the logarithm of the mean. "
            "If these are times or populations, pass them as exposure=."
        )


def _check_softmax_sees(model: Estimator, offset: Offset) -> None:
    """Refuse an offset that a softmax would ignore, being the same for all classes.

    Zeros are allowed, since they are the way to ask for no offset.
    """
    last: Any = steps_of(model)[-1]
    is_softmax = offset.ndim == 2 and last._loss.ignores_shift(offset.shape[1])
    if is_softmax and offset.any() and not np.ptp(offset, axis=1).any():
        raise ValueError(
            "The offset is the same for all of a row's classes, and so changes no probability. "
            f"Give it the shape {offset.shape}, with a column for each class, in sorted order."
        )

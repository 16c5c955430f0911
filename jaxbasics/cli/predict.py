"""The command `predict`."""

from typing import Any

import numpy as np
import polars as pl

from jaxbasics.cli import output, reading
from jaxbasics.cli.options import Predict
from jaxbasics.data.offsets import read_column
from jaxbasics.results.prediction.intervals import has_intervals


def run(options: Predict, warnings: list[str]) -> None:
    if options.out is not None:
        output.spare_inputs([options.out], options.file, reading.model_path(options))
    fitted, schema, table = reading.open_for_model(options)
    if options.interval is not None and not has_intervals(fitted):
        raise ValueError(
            f"{options.model} has no prediction intervals. --interval needs a regression model "
            "that this release's sweep saved, or in Python one from with_intervals()."
        )
    columns = reading.kept_columns(table, options.keep)
    x = reading.encode(schema, table, fitted.model).x
    offsets: dict[str, Any] = {
        kind: read_column(kind, name, table, schema, zero=True)
        for kind, name in reading.offset_columns(fitted).items()
    }

    predictions = fitted.predict(x, **offsets)
    columns += _named("prediction", predictions)
    if options.interval is not None:
        low, high = fitted.predict_interval(x, options.interval, **offsets)
        columns += _named("low", low) + _named("high", high)
    if fitted.classes is not None and fitted.model._traits.has_probabilities:
        pairs = zip(fitted.classes.tolist(), fitted.predict_proba(x, **offsets).T, strict=True)
        columns += [pl.Series(f"probability_{label}", each) for label, each in pairs]
    output.write_csv(columns, options.out)


def _named(name: str, values: np.ndarray) -> list[pl.Series]:
    """One column, or a numbered one for each target."""
    if values.ndim == 1:
        return [pl.Series(name, values)]
    return [pl.Series(f"{name}_{n}", each) for n, each in enumerate(values.T, 1)]

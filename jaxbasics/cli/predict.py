"""The command `predict`."""

import polars as pl

from jaxbasics.cli import output, reading
from jaxbasics.cli.options import Predict


def run(options: Predict, warnings: list[str]) -> None:
    if options.out is not None:
        output.spare_inputs([options.out], options.file, reading.model_path(options))
    fitted, schema, table = reading.open_for_model(options)
    columns = reading.kept_columns(table, options.keep)
    x = reading.encode(schema, table, fitted.model).x

    predictions = fitted.predict(x)
    if schema.exposure is not None:
        predictions = predictions * schema.exposures(table, zero=True)
    if predictions.ndim == 1:
        columns.append(pl.Series("prediction", predictions))
    else:
        columns += [pl.Series(f"prediction_{n}", each) for n, each in enumerate(predictions.T, 1)]
    if fitted.classes is not None and fitted.model._traits.has_probabilities:
        pairs = zip(fitted.classes.tolist(), fitted.predict_proba(x).T, strict=True)
        columns += [pl.Series(f"probability_{label}", each) for label, each in pairs]
    output.write_csv(columns, options.out)

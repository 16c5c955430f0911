"""From a command's arguments to a table, and from the table to features."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

import jaxbasics as jb
from jaxbasics.cli.options import Applying, Learning, Reading, Texts, split_commas
from jaxbasics.cli.output import MODEL
from jaxbasics.cli.values import parse_size
from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.memory import require_memory
from jaxbasics.data.tables.table import count, listing
from jaxbasics.examples import example_path
from jaxbasics.results.outputs import encode_for

Matrix = Any  # (rows, features), as a NumPy array or a SciPy CSR array
LARGE_BYTES = 50_000_000
PLAIN = {"encoding": "utf-8", "header": True, "skip": 0}


def open_table(options: Learning) -> tables.Table:
    if options.example is not None and options.file is None:
        table = tables.read_table(example_path(options.example))
        return dataclasses.replace(table, path=options.example)
    if options.file is None or options.example is not None:
        raise ValueError("Give either a FILE or --example NAME, such as --example iris.")
    return tables.read_table(options.file, **_dialect(options, PLAIN))


def columns(table: tables.Table, names: Texts) -> list[str]:
    return list(dict.fromkeys(map(table.find, split_commas(names, whole=table.names))))


def kept_columns(table: tables.Table, names: Texts) -> list[pl.Series]:
    return [table.cells(name).alias(name) for name in columns(table, names)]


def learn_schema(
    table: tables.Table,
    options: Learning,
    reserved: dict[str, str],
    target: str | None = None,
    **settings: Any,
) -> tables.Schema:
    """Type every column but the target, the dropped ones and those `reserved`."""
    aside = dict.fromkeys(columns(table, options.drop), "as asked") | reserved
    if target in aside:
        raise ValueError(f"{target!r} is the target, so it can't be set aside too.")
    schema = tables.infer_schema(
        table,
        exclude=[*aside, *([] if target is None else [target])],
        categorical=columns(table, options.categorical),
        missing=options.missing or (),
        **settings,
    )
    return dataclasses.replace(schema, dropped=aside | schema.dropped)


def training_matrix(
    schema: tables.Schema, table: tables.Table, options: Learning, *, linear: bool = False
) -> Matrix:
    """Sparse where that pays and the model is linear; otherwise the dense size is said first."""
    if schema.is_sparse and not linear:
        size = 8 * len(table) * len(schema.feature_names)
        why = "Only a linear model keeps words and many categories sparse."
        if limit := parse_size(options.max_memory):
            require_memory(size, limit, "As a dense matrix, the table", "is allowed", why)
        if schema.word_spans or size > LARGE_BYTES:
            table.note(f"{why} As a dense matrix, this table takes {size / 1e6:,.1f} MB.")
    x = schema.encode(table, sparse=linear and schema.is_sparse).x
    _warn_all(table.notes)
    return x


def how_read(options: Learning, table: tables.Table) -> dict[str, Any]:
    """What a model keeps about its training file, so that the next one is read alike."""
    return {"reading": _dialect(options, PLAIN), "columns": len(table.names)}


def model_path(options: Applying) -> Path:
    return options.model / MODEL if options.model.is_dir() else options.model


def open_for_model(options: Applying) -> tuple[jb.Fitted, tables.Schema, tables.Table]:
    """A saved model, its columns, and a table read as its training file was."""
    fitted = jb.load(model_path(options))
    if fitted.schema is None:
        raise ValueError(
            f"{options.model} was fitted on arrays, so it has no column names to match. "
            "Fit it on a data frame, or use it from Python."
        )
    learned = PLAIN | fitted.metadata.get("reading", {})
    if not _dialect(options, learned)["header"]:
        learned["skip"] = 0  # with no names to check, a wrong count would lose rows unnoticed
    dialect = _dialect(options, learned)
    flags = {"encoding": "--encoding {}", "header": "--no-header", "skip": "--skip {}"}
    if reused := [
        flags[key].format(value)
        for key, value in dialect.items()
        if value != PLAIN[key] and getattr(options, key) is None
    ]:
        warn(f"Reading {options.file} with {' '.join(reused)}, as in training.")
    table = tables.read_table(options.file, **dialect)
    if not dialect["header"]:
        _check_positions(table, fitted.metadata)
    markers = (*fitted.schema.missing, *(options.missing or ()))
    return fitted, dataclasses.replace(fitted.schema, missing=markers), table


def encode(schema: tables.Schema, table: tables.Table, model: Estimator) -> tables.Encoded:
    encoded = encode_for(model, schema, table)
    _warn_all(table.notes)
    _warn_all(
        f"Column {name!r} has categories that training never saw in "
        f"{count(sum(rows.values()), 'row')}: {listing(list(rows))}. They count as none."
        for name, rows in encoded.unseen.items()
    )
    return encoded


def _dialect(options: Reading, defaults: dict[str, Any]) -> dict[str, Any]:
    given = {key: getattr(options, key) for key in PLAIN}
    return {key: defaults[key] if value is None else value for key, value in given.items()}


def _check_positions(table: tables.Table, metadata: dict[str, Any]) -> None:
    """Columns without names are matched by position, so only a last target may be absent."""
    width = metadata.get("columns", len(table.names))
    if len(table.names) not in (width, width - (metadata.get("target") == f"column_{width}")):
        raise ValueError(
            f"{table.path} has {len(table.names)} columns and no header, but the training file had "
            f"{width}. Give the same columns in the same order; the target's may be filled with 0."
        )


def _warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)

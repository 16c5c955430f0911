"""From a command's arguments to a table, and from the table to features."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float

import jaxbasics as jb
from jaxbasics.cli.options import Applying, Learning, Reading, Texts, split_commas
from jaxbasics.cli.output import MODEL
from jaxbasics.cli.wording import FLAGS
from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.source import Source
from jaxbasics.data.tables.table import count, listing
from jaxbasics.examples import example_path
from jaxbasics.results.prediction.outputs import encode_for

# A file's *dialect* is these three arguments of `read_table`. Here are their defaults.
PLAIN = {"encoding": "utf-8", "header": True, "skip": 0}


def open_table(options: Learning) -> tables.Table:
    if options.example is not None and options.file is None:
        table = tables.read_table(example_path(options.example), wording=FLAGS)
        return dataclasses.replace(table, path=options.example)
    if options.file is None or options.example is not None:
        raise ValueError("Give either a FILE or --example NAME, such as --example iris.")
    return tables.read_table(options.file, wording=FLAGS, **_dialect(options, PLAIN))


def columns(table: tables.Table, names: Texts) -> list[str]:
    return list(dict.fromkeys(map(table.find, split_commas(names, whole=table.names))))


def kept_columns(table: tables.Table, names: Texts) -> list[pl.Series]:
    return [table.cells(name).alias(name) for name in columns(table, names)]


def read_source(
    table: tables.Table, options: Learning, reserved: dict[str, str], target: str | None = None
) -> Source:
    """Any column may be a feature but the target, the dropped ones and those `reserved`."""
    aside = dict.fromkeys(columns(table, options.drop), "as asked") | reserved
    if target in aside:
        raise ValueError(f"{target!r} is the target, so it can't be set aside too.")
    categorical = tuple(columns(table, options.categorical))
    return Source(table, aside, target, categorical, tuple(options.missing or ()))


def read_weight(
    table: tables.Table, name: str | None, missing: Iterable[str]
) -> Float[np.ndarray, " rows"]:
    if name is None:
        return np.ones(len(table))
    weight = tables.read_amounts(table, name, "weight", missing, zero=True)
    if not weight.any():
        raise ValueError(f"The weights in {name!r} are all zero. Give some rows a weight.")
    return weight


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
    flags = {"encoding": FLAGS.encoding, "header": FLAGS.no_header, "skip": FLAGS.skip}
    reused = [
        flags[key].format(value)
        for key, value in dialect.items()
        if value != PLAIN[key] and getattr(options, key) is None
    ]
    if reused:
        warn(f"Reading {options.file} with {' '.join(reused)}, as in training.")
    table = tables.read_table(options.file, wording=FLAGS, **dialect)
    if not dialect["header"]:
        _check_positions(table, fitted.metadata)
    markers = (*fitted.schema.missing, *(options.missing or ()))
    return fitted, dataclasses.replace(fitted.schema, missing=markers), table


def offset_columns(fitted: jb.Fitted) -> dict[str, str]:
    """The columns from which a table gives the model its exposure or offset."""
    named = {} if fitted.schema is None else fitted.schema.offset_columns
    for kind in set(fitted.offset_kinds) - named.keys():
        raise ValueError(
            f"This model was given its {kind} as values, so no column is known to hold it. "
            f"Fit it with {kind}= the name of a column, or use it from Python."
        )
    return named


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
    target_is_last = metadata.get("target") == f"column_{width}"
    allowed = (width, width - 1) if target_is_last else (width,)
    if len(table.names) not in allowed:
        raise ValueError(
            f"{table.path} has {len(table.names)} columns and no header, but the training file had "
            f"{width}. Give the same columns in the same order; the target's may be filled with 0."
        )


def _warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)

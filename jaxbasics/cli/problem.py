"""What a sweep learns from: features and targets, divided into folds and a test split."""

import dataclasses
from typing import Any

import numpy as np

from jaxbasics.cli.families import Family, all_linear
from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.reading import columns, learn_schema, training_matrix
from jaxbasics.cli.sample import Sample
from jaxbasics.cli.weights import check_rate_models, read_weight
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.tables.dates import calendar_kind
from jaxbasics.data.tables.levels import match_levels
from jaxbasics.data.tables.table import count, listing
from jaxbasics.data.tables.units import read_unit
from jaxbasics.results.exposure import as_rates

SLOW_FEATURES = 1000


@dataclasses.dataclass(frozen=True)
class Problem:
    train: Sample
    test: Sample
    schema: tables.Schema
    target: str
    reason: str  # why it is that task
    without_target: int
    positive: Any = None

    def as_rates(self, families: list[Family]) -> "Problem":
        """With an exposure, the targets and weights that these families are to be given."""

        def convert(rows: Sample) -> Sample:
            assert rows.exposure is not None
            y, weight = as_rates(families[0].model, rows.y, rows.weight, rows.exposure)
            return dataclasses.replace(rows, y=y, weight=weight)

        if self.train.exposure is None:
            return self
        check_rate_models(families)
        return dataclasses.replace(self, train=convert(self.train), test=convert(self.test))


def read_problem(table: tables.Table, options: Sweep) -> Problem:
    if options.group is not None and options.time is not None:
        raise ValueError("--group and --time each decide how the rows are divided. Give one.")
    if options.leaves_one_out and (options.group is not None or options.time is not None):
        raise ValueError(
            "--folds loo predicts each row from all the others, so it can keep neither a --group "
            "together nor the order of --time. Give a number of folds."
        )
    if not 0 <= options.test_size < 1:
        raise ValueError(f"--test-size is {options.test_size:g}. Give a share from 0 to below 1.")
    name, target = _read_target(table, options)
    table = table if target.present.all() else table.take(target.present)

    everything, reserved = _read_rows(table, options, target)
    train, _, test = everything.split(options.test_size, options.seed)
    text, linear = columns(table, options.text), all_linear(options)
    auto = "auto" in split_commas(options.model)
    if auto and options.time is not None and _holds_dates(table, options.time, everything.times):
        del reserved[table.find(options.time)]  # its seasons and weekdays are known in advance
    settings = {"text": text, "training": train, "sparse": linear, "dates": auto, "blanks": auto}
    schema = learn_schema(table, options, reserved, name, **settings)
    if target.task == "regression" and (unit := read_unit(table, name)):
        schema = dataclasses.replace(schema, units=(schema.units or {}) | {name: unit})
    schema = dataclasses.replace(schema, exposure=options.exposure and table.find(options.exposure))
    _note_slow_models(table, options, schema)
    x = training_matrix(schema, table, options, linear=linear)
    everything = dataclasses.replace(everything, x=x)
    problem = Problem(
        train=everything.take(train),
        test=everything.take(test),
        schema=schema,
        target=name,
        reason=target.reason,
        without_target=int((~target.present).sum()),
    )
    if target.task == "regression":
        return _checked_regression(problem, options)
    return _checked_classification(problem, options)


def _read_rows(
    table: tables.Table, options: Sweep, target: tables.Target
) -> tuple[Sample, dict[str, str]]:
    """All about the rows but their features, and the use of each column that it came from."""
    missing = options.missing or ()
    given = {
        "the groups": options.group,
        "the times": options.time,
        "the weights": options.weight,
        "the exposure": options.exposure,
    }
    reserved = {table.find(name): use for use, name in given.items() if name is not None}
    if (
        options.weight
        and options.exposure
        and table.find(options.weight) == table.find(options.exposure)
    ):
        raise ValueError("The exposure already weights the rows. Leave out --weight.")
    rows = Sample(
        x=None,
        y=target.values,
        task=target.task,
        weight=read_weight(table, options.weight, missing),
        exposure=None
        if options.exposure is None
        else tables.read_amounts(table, options.exposure, "exposure", missing),
        groups=None if options.group is None else tables.read_keys(table, options.group),
        times=None if options.time is None else tables.read_times(table, options.time),
    )
    return rows, reserved


def _note_slow_models(table: tables.Table, options: Sweep, schema: tables.Schema) -> None:
    """Under a loss with a kink, the candidates share no work."""
    features = len(schema.feature_names)
    for name, smooth in {"svm": "logistic", "quantile": "huber"}.items():
        if schema.is_sparse and features > SLOW_FEATURES and name in split_commas(options.model):
            table.note(
                f"With {features:,} features, a sweep of {name} can take minutes. "
                f"--model {smooth} is far quicker."
            )


def _holds_dates(table: tables.Table, name: str, times: Any) -> bool:
    written = table.glance(table.find(name), 200)
    return times.dtype.kind == "M" and (not written or calendar_kind(written) == "dates")


def _read_target(table: tables.Table, options: Sweep) -> tuple[str, tables.Target]:
    if options.target is None and options.example is None:
        raise ValueError(
            f"Name the column to predict with --target. The columns are {listing(table.names, 30)}."
        )
    name = table.names[-1] if options.target is None else table.find(options.target)
    # The digits are the one example whose classes look like amounts.
    task = options.task or (
        "classification" if (options.example, name) == ("digits", "digit") else None
    )
    if options.exposure is not None:
        if task == "classification":
            raise ValueError("--exposure is for counts and amounts, not for classes.")
        task = "regression"  # even if no row has more than one event
    target = tables.read_target(table, name, task=task, missing=options.missing or ())
    if options.exposure is not None:
        target = dataclasses.replace(target, reason="a rate")
    for note in target.notes:
        warn(note)
    return name, target


def _checked_regression(problem: Problem, options: Sweep) -> Problem:
    for flag in ("positive", "balanced", "threshold"):
        if getattr(options, flag) not in (None, False):
            raise ValueError(
                f"--{flag} is for classes, but {problem.target!r} makes a regression "
                f"({problem.reason}). If it holds classes, pass --task classification."
            )
    if np.ptp(problem.train.y) == 0:
        raise ValueError(
            f"{problem.target!r} is {problem.train.y[0]:g} in every training row, so there is "
            "nothing to learn. Choose another target."
        )
    return problem


def _checked_classification(problem: Problem, options: Sweep) -> Problem:
    classes = np.unique(problem.train.y)
    if len(unseen := np.setdiff1d(problem.test.y, classes)):
        raise ValueError(
            f"Only test rows have the labels {listing(unseen.tolist())}, so no model could learn "
            "them. Remove those rows, divide the rows another way, or pass --test-size 0."
        )
    for flag in ("positive", "threshold"):
        if getattr(options, flag) is not None and len(classes) != 2:
            raise ValueError(
                f"--{flag} needs exactly two classes, but {problem.target!r} has "
                f"{count(len(classes), 'different value')}."
            )
    if options.positive is None:
        return problem
    labels = classes.tolist()
    (index,) = match_levels([options.positive.strip()], [str(label) for label in labels])
    if index < 0:
        raise ValueError(f"--positive is {options.positive!r}. Choose from {listing(labels)}.")
    return dataclasses.replace(problem, positive=labels[index])

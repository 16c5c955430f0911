"""From the columns that the flags name to a sweep's training rows and test rows."""

import dataclasses
from typing import Any

import numpy as np

from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.reading import read_source, read_weight
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.offsets import given_offsets, offset_columns
from jaxbasics.data.tables.dates import calendar_kind
from jaxbasics.data.tables.levels import match_levels
from jaxbasics.data.tables.scales import read_unit
from jaxbasics.data.tables.table import count, listing
from jaxbasics.features.pipeline import steps_of
from jaxbasics.metrics import Metric
from jaxbasics.verbs.contest.families import AUTO, Family
from jaxbasics.verbs.contest.sample import Sample

DEVIANCE_POWERS = {"poisson_deviance": 1.0, "tweedie_deviance": 1.5, "gamma_deviance": 2.0}


@dataclasses.dataclass(frozen=True)
class Problem:
    """What `sweep` is to learn: a table's rows, divided for training and for the test."""

    table: tables.Table  # its rows that have a target
    train: Sample
    test: Sample
    target: str
    reason: str  # why it is that task
    without_target: int  # rows that were left out
    positive: Any = None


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

    train, test = _read_rows(table, options, name, target).split(options.test_size, options.seed)
    problem = Problem(table, train, test, name, target.reason, int((~target.present).sum()))
    if target.task == "regression":
        return _checked_regression(problem, options)
    return _checked_classification(problem, options)


def check_range(problem: Problem, families: list[Family], metrics: tuple[Metric, ...]) -> None:
    """Refuse, by its line in the file, a target that a family or a deviance has no value for."""
    powers = {
        f"--model {family.name}": max(family.grid.get("power", [_variance_power(family)]))
        for family in families
        if family.model._traits.log_link
    }
    powers |= {m.name: DEVIANCE_POWERS[m.name] for m in metrics if m.name in DEVIANCE_POWERS}
    if not powers:
        return
    strictest = max(powers, key=powers.__getitem__)
    positive = powers[strictest] >= 2
    y = np.r_[problem.train.y, problem.test.y]
    rows = np.r_[problem.train.rows, problem.test.rows]
    outside = y <= 0 if positive else y < 0
    if outside.any():
        instead = "poisson or tweedie, which take zeros" if y.min() == 0 else "linear"
        raise ValueError(
            f"{problem.table.quote(problem.target, rows[outside].min())}, but {strictest} takes "
            f"targets {'above zero' if positive else 'of zero or more'}. Drop such rows, or use "
            f"{instead}."
        )


def _variance_power(family: Family) -> float:
    last: Any = steps_of(family.model)[-1]
    return float(last._loss.variance_power)


def _read_rows(table: tables.Table, options: Sweep, name: str, target: tables.Target) -> Sample:
    missing = options.missing or ()
    times = None if options.time is None else tables.read_times(table, options.time)
    source = read_source(table, options, _reserved(table, options, times), name)
    if target.task == "regression" and (unit := read_unit(table, name)):
        source = dataclasses.replace(source, units={name: unit})
    named = offset_columns(given_offsets(options.exposure, options.offset), table)
    source = dataclasses.replace(source, offset_columns=named)
    offsets = {}
    if options.exposure is not None:
        offsets["exposure"] = tables.read_amounts(table, options.exposure, "exposure", missing)
    if options.offset is not None:
        offsets["offset"] = tables.read_offsets(table, options.offset, missing)
    return Sample(
        source=source,
        rows=np.arange(len(table)),
        y=target.values,
        task=target.task,
        weight=read_weight(table, options.weight, missing),
        offsets=offsets,
        groups=None if options.group is None else tables.read_keys(table, options.group),
        times=times,
    )


def _reserved(table: tables.Table, options: Sweep, times: Any) -> dict[str, str]:
    """The use of each column that is no feature."""
    given = {
        "the groups": options.group,
        "the times": options.time,
        "the weights": options.weight,
        "the exposure": options.exposure,
        "the offset": options.offset,
    }
    columns = {use: table.find(name) for use, name in given.items() if name is not None}
    if "the weights" in columns and columns["the weights"] == columns.get("the exposure"):
        raise ValueError("The exposure already weights the rows. Leave out --weight.")
    is_automatic = AUTO in split_commas(options.model)
    if is_automatic and options.time is not None and _holds_dates(table, options.time, times):
        del columns["the times"]  # its seasons and weekdays are known in advance
    return {name: use for use, name in columns.items()}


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
    is_digits = options.example == "digits" and name == "digit"
    task = options.task or ("classification" if is_digits else None)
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

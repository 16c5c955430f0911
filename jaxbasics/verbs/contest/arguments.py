"""The arguments of `compare` and `auto`, read and checked: the models, the task and the rows."""

import dataclasses
import numbers
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import check_model
from jaxbasics.data.dataset import read_values, read_weight, refuse_leak, shared_index
from jaxbasics.data.inputs import as_numbers
from jaxbasics.data.labels import SoftLabels, distinct_labels
from jaxbasics.data.offsets import Given, offset_columns, read_column
from jaxbasics.data.source import Source
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.pipeline import steps_of
from jaxbasics.search.arguments.grid import expand
from jaxbasics.verbs.contest import families
from jaxbasics.verbs.contest.families import AUTO, Custom, Family
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample

TASKS = ("regression", "classification")


class Choice(NamedTuple):
    """One item of the argument `models`."""

    name: str | None  # its key, if the models came as a dict
    model: str | Estimator  # a family's name, or an estimator
    grid: Any  # None for the model's default


def read_choices(models: Any) -> list[Choice]:
    """From a list, or a dict by name. Each item is a model, or a pair of a model and its grid."""
    if not (isinstance(models, Mapping | list | tuple) and models):
        raise ValueError(
            "models must be a list of models, such as ['linear', 'knn'], or a dict of them by "
            "name. A model is an estimator or a family's name, alone or as (model, grid)."
        )
    items = models.items() if isinstance(models, Mapping) else [(None, each) for each in models]
    choices = []
    for key, given in items:
        is_pair = isinstance(given, tuple) and len(given) == 2
        model, grid = given if is_pair else (given, None)
        if not isinstance(model, str):
            check_model(model)
        choices.append(Choice(name=None if key is None else str(key), model=model, grid=grid))
    return choices


def read_task(task: Any, choices: list[Choice], y: Any, offsets: Given) -> tuple[str, str]:
    """The task, and the reason for it: what was asked, what the models do, or else what y holds."""
    if task is not None and task not in TASKS:
        raise ValueError(f'task is {task!r}. Choose "regression" or "classification".')
    tasks = {choice.model.task for choice in choices if isinstance(choice.model, Estimator)}
    if task is not None:
        tasks.add(task)
    if len(tasks) > 1 or not tasks.issubset(TASKS):
        raise ValueError(
            f"These models are for {' and '.join(sorted(tasks))}. "
            "Compare regressions with regressions, or classifiers with classifiers."
        )
    if tasks:
        return tasks.pop(), "as asked"
    if "exposure" in offsets:
        return "regression", "a rate"
    dtype_name = str(getattr(y, "dtype", "")).lower()
    is_categorical = dtype_name.startswith(("categor", "enum"))  # in pandas or in Polars
    if is_categorical or not _are_numbers(np.asarray(y)):
        return "classification", "labels"
    values = np.asarray(y, float)
    if len(np.unique(values[~np.isnan(values)])) == 2:
        return "classification", "two different values"
    return "regression", "numbers"


def read_families(choices: list[Choice], task: str, usual: str) -> list[Family | Custom]:
    """The models, each with a name of its own. `usual` is the family from which `auto` starts.

    An estimator without a name takes that of its class, with a number from the second one on.
    """
    found: list[Family | Custom] = []
    seen: Counter[str] = Counter()
    for choice in choices:
        if isinstance(choice.model, Estimator):
            class_name = type(steps_of(choice.model)[-1]).__name__
            seen[class_name] += 1
            numbered = class_name if seen[class_name] == 1 else f"{class_name} {seen[class_name]}"
            found.append(Custom(choice.name or numbered, choice.model, choice.grid))
        else:
            found.append(_read_named_family(choice, task, usual))
    for name, times in Counter(family.name for family in found).items():
        if times > 1:
            has_auto = any(each.automatic for each in found)
            hint = f" {AUTO!r} already tries {usual!r}." if has_auto else ""
            raise ValueError(
                f"{times} of the models are called {name!r}. Give a dict of them, with a name "
                f"for each.{hint}"
            )
    return found


def read_sample(
    X: Any, y: Any, task: str, weight: Any, offsets: Given, groups: Any, times: Any
) -> Sample:
    """All rows, checked before any are set aside."""
    by_row = {"y": y, "weight": weight, "groups": groups, "times": times}
    for name, values in by_row.items():
        if isinstance(values, str):
            raise ValueError(f"{name} takes values, not a name. Pass frame[{values!r}].")
    shared_index(None, X=X, **by_row, **offsets)
    source = _read_source(X, y, offsets)
    rows = len(source.table) if isinstance(source, Source) else source.shape[0]

    def each_row(name: str, values: Any) -> np.ndarray:
        if np.shape(values)[:1] != (rows,):
            raise ValueError(
                f"The lengths differ: X has {rows} rows but {name} has shape {np.shape(values)}. "
                "Give one value for each row."
            )
        return np.asarray(values)

    def each_offset(kind: str, values: Any) -> np.ndarray:
        if isinstance(values, str):
            table = source.table if isinstance(source, Source) else None
            return read_column(kind, values, table, tables.Schema(()))
        values = as_numbers(values, kind)
        return each_row(kind, np.full(rows, values) if values.ndim == 0 else values)

    return Sample(
        source=source,
        rows=np.arange(rows),
        y=each_row("y", _read_targets(y, task)),
        task=task,
        weight=read_weight(weight, rows),
        offsets={kind: each_offset(kind, values) for kind, values in offsets.items()},
        groups=None if groups is None else _as_keys(each_row("groups", groups)),
        times=None if times is None else each_row("times", times),
    )


def check_options(options: Options, sample: Sample, test_size: float) -> None:
    """Refuse the options that do not suit these rows, or each other."""
    if options.text and not isinstance(sample.source, Source):
        raise ValueError("text names columns, but X has none. Pass a pandas or Polars frame.")
    has_two_classes = sample.task == "classification" and len(np.unique(sample.y)) == 2
    if options.threshold is not None and not has_two_classes:
        raise ValueError("A threshold needs a classifier with exactly two classes.")
    if not (isinstance(test_size, numbers.Real) and 0 <= float(test_size) < 1):
        raise ValueError(f"test_size is {test_size!r}. Give a share from 0 to below 1.")
    has_groups_or_times = sample.groups is not None or sample.times is not None
    if options.leaves_one_out and has_groups_or_times:
        raise ValueError(
            'folds="loo" predicts each row from all the others, so it can keep neither groups '
            "together nor the order of times. Give a number of folds."
        )
    folds = options.folds
    is_splitter = hasattr(folds, "get_n_splits")
    divides_any_rows = folds is None or isinstance(folds, numbers.Real | str) or is_splitter
    if (test_size or options.nested) and not divides_any_rows:
        raise ValueError(
            "These folds are for all the rows, but test_size and nested hold some rows back. "
            "Give folds as a count, or as a scikit-learn splitter."
        )


def _read_named_family(choice: Choice, task: str, usual: str) -> Family:
    asked = str(choice.model)
    is_auto = asked == AUTO
    family_name = usual if is_auto else families.SYNONYMS.get(asked, asked)
    suitable = families.names_for(task)
    if family_name not in suitable:
        is_for_other_task = family_name in families.FAMILIES
        hint = f" The task is {task}; task= changes it." if is_for_other_task else ""
        raise ValueError(f"{choice.model!r} is not one of {', '.join(suitable)}, {AUTO}.{hint}")

    grid = {} if choice.grid is None else choice.grid
    if not isinstance(grid, Mapping):
        raise ValueError(
            f"The grid of {choice.model!r} must be a dict of lists, such as {{'l2': [1, 10]}}."
        )
    # Expanding one setting at a time checks its values, and makes a plain list of them.
    values = {key: [candidate[key] for candidate in expand({key: grid[key]})] for key in grid}
    if is_auto and ("degree" in values or choice.name not in (None, AUTO)):
        raise ValueError(f"{AUTO!r} chooses its own curves, and names its own models.")

    family = families.named_family(family_name, task, values, automatic=is_auto)
    if is_auto:
        return family
    return dataclasses.replace(family, name=choice.name or family_name)


def _read_source(X: Any, y: Any, offsets: Given) -> Source | Any:
    """A frame as a table that is yet to be encoded, and anything else as a matrix."""
    if sparse.issparse(X):
        return sparse.csr_array(X)
    if not tables.is_frame(X):
        x = as_numbers(X, "X", "Pass a pandas or Polars frame to have text columns encoded.")
        return np.atleast_1d(x)
    X = X.collect() if hasattr(type(X), "collect") else X  # a lazy frame
    table = tables.from_frame(X)
    refuse_leak(X, y)
    return Source(table, offset_columns=offset_columns(offsets, table))


def _as_keys(groups: np.ndarray) -> np.ndarray:
    """Numeric groups as text, which is how the command reads them.

    The groups' sorted order decides the folds, and as text 10 comes before 2. So this gives Python
    and the command the same folds.
    """
    if groups.dtype.kind not in "iuf" or groups.ndim != 1:
        return groups
    return tables.read_keys(tables.from_frame(pl.DataFrame({"groups": groups})), "groups")


def _read_targets(y: Any, task: str) -> np.ndarray:
    if y is None:
        raise ValueError("Models are compared by how well they predict y. Give it.")
    if isinstance(y, SoftLabels):
        raise ValueError("A comparison takes one label a row. Give soft labels to jb.sweep.")
    if task == "regression":
        return read_values(y)
    classes, codes = distinct_labels(y)
    return classes[codes]


def _are_numbers(values: np.ndarray) -> bool:
    if values.dtype != object:
        return values.dtype.kind in "iuf"
    return not any(isinstance(value, str | bytes | bool) for value in values.ravel())

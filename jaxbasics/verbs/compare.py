"""The verb `compare`."""

import os
from pathlib import Path
from typing import Any, Literal

from jaxbasics.data.dataset import ClassWeight
from jaxbasics.data.offsets import given_offsets
from jaxbasics.data.requests import set_aside_notes
from jaxbasics.data.sampling import ErrorKind
from jaxbasics.data.source import Source
from jaxbasics.report.setup import describe
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.verbs.contest import arguments
from jaxbasics.verbs.contest.contest import Contest
from jaxbasics.verbs.contest.entrants import Entrant
from jaxbasics.verbs.contest.families import model_for_metrics, usual_name
from jaxbasics.verbs.contest.judging import choose_metrics, metric_name
from jaxbasics.verbs.contest.options import Options
from jaxbasics.verbs.contest.sample import Sample


def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se"] = "best",
    groups: Any = None,
    times: Any = None,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    errors: ErrorKind = None,
    task: Literal["regression", "classification"] | None = None,
    text: Any = (),
    threshold: float | str | None = None,
    test_size: float = 0.0,
    nested: bool = False,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Sweep several models on the same folds, and refit the best. A tie goes to the first.

    Args:
        models: a list, or a dict by name. A model is an estimator, or the name of a family such
            as "lasso", "knn" or "auto", which comes behind an `Imputer` and a `StandardScaler`.
            It sweeps its default grid, unless it is given as a pair, (model, grid).
        X: the features, as in `fit`. Every model reads a frame's columns in its own way.
        y: the targets, as in `fit`.
        metric: as in `sweep`. By default it is one that is fair to all the models.
        times: each row's time. Folds then train on the past, and any test rows are the latest.
        task: by default that of the estimators. Without any, labels or exactly two different
            numbers make a classification, and other numbers make a regression.
        text: the names of columns that every model is to read as words.
        threshold: a probability for `fitted` to decide at, or a metric to tune that by.
        test_size: the share of the rows to hold back, on which only the winner is scored.
        nested: also cross-validate the whole search, which repeats it for each fold.
        checkpoint: a folder that keeps each model's scores so far. The same call resumes from it.

    The other arguments are those of `sweep`.

    Returns:
        A `Comparison`, whose table has each model's paired difference from the winner.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> result = jb.compare([("linear", {"l2": [1]}), ("knn", {"k": [1]})], X, y)
    >>> result.winner, result.table()["model"].to_list()
    ('linear', ['linear', 'knn'])
    """
    options = Options(
        folds=folds,
        select=select,
        class_weight=class_weight,
        positive=positive,
        errors=errors,
        threshold=threshold,
        text=(text,) if isinstance(text, str) else tuple(text or ()),
        nested=nested,
        seed=seed,
        dtype=dtype,
        max_memory=max_memory,
        progress=progress,
        checkpoints=None if checkpoint is None else Path(checkpoint),
    )
    choices = arguments.read_choices(models)
    offsets = given_offsets(exposure, offset)
    found_task, reason = arguments.read_task(task, choices, y, offsets)
    sample = arguments.read_sample(X, y, found_task, weight, offsets, groups, times)
    arguments.check_options(options, sample, test_size)

    given_metrics = _as_list(metric)
    first_metric = metric_name(given_metrics[0]) if given_metrics else ""
    usual = usual_name(found_task, has_exposure=exposure is not None, metric=first_metric)
    families = arguments.read_families(choices, found_task, usual)
    scored_models = [model_for_metrics(family) for family in families]
    metrics = choose_metrics(given_metrics, scored_models, balanced=isinstance(class_weight, str))

    train, test = sample.split(test_size, seed)
    contest = Contest(families, metrics, options)
    entrants = contest.entrants(train)
    if options.checkpoints is not None:
        options.checkpoints.mkdir(parents=True, exist_ok=True)
    setup = describe(y, folds, select, groups=groups, times=times, weight=weight)
    setup = setup._replace(
        reason=reason, threshold=threshold, groups=train.groups, times=train.times
    )
    return contest.run(entrants, train, test, setup, _notes(sample, entrants))


def _as_list(metric: Any) -> list[Any]:
    if metric is None:
        return []
    return list(metric) if isinstance(metric, list | tuple) else [metric]


def _notes(sample: Sample, entrants: list[Entrant]) -> list[str]:
    """What reading a frame brought up, and the columns that no model uses."""
    source = sample.source
    if not isinstance(source, Source):
        return []
    schemas = [entrant.features.schema for entrant in entrants if entrant.features.schema]
    first, *others = (set_aside_notes(source, schema) for schema in schemas)
    return source.table.notes + [note for note in first if all(note in each for each in others)]

"""The verb `sweep`."""

import dataclasses
import os
from functools import partial
from typing import Any, Literal

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.dataset import ClassWeight, read_dataset, watched
from jaxbasics.data.sampling import ErrorKind
from jaxbasics.metrics import Metric
from jaxbasics.report.setup import describe
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.runtime.placement import Placement
from jaxbasics.search.arguments.folds import (
    SweepFolds,
    missing_classes,
    read_sweep_folds,
    with_sampling,
    without_test_rows,
)
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.arguments.hosts import check_row_sharding
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.repeats import ONCE, Repeats, read_grid, summarise_repeats
from jaxbasics.search.arguments.scoring import choose, edge_warnings, incomparable, read_metrics
from jaxbasics.search.compiled.keeping import NO_RECORDS, SCORES_ONLY, Keep, read_keep
from jaxbasics.search.halving import score_by_halving
from jaxbasics.search.leave_one_out.scores import LeaveOneOut
from jaxbasics.search.pooling import pool_scores
from jaxbasics.search.search import Results, Search
from jaxbasics.verbs.declared import overridden
from jaxbasics.verbs.default_grid import default_grid as default_grid
from jaxbasics.verbs.default_grid import sweep_default_grid
from jaxbasics.verbs.each_target import sweep_each_target
from jaxbasics.verbs.leave_one_out import (
    check_some_score,
    leave_one_out_warnings,
    quicker_way,
    ranking_warnings,
)
from jaxbasics.verbs.report import report_sweep


def sweep(
    model: Estimator,
    grid: Any,
    X: Any,
    y: Any = None,
    *,
    samples: int | None = None,
    halving: bool = False,
    average: str | None = None,
    keep: str | tuple[str, ...] = (),
    folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se", "each_target"] = "best",
    groups: Any = None,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    errors: ErrorKind = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    shard: Literal["candidates", "rows"] = "candidates",
) -> SweepResult:
    """Cross-validate every candidate in a grid, and choose one.

    A candidate is one combination of settings, such as {"l2": 1}. The fits of many candidates and
    folds run together as a batch.

    Args:
        model: an estimator or a `jb.Pipeline`. It supplies the settings that the grid leaves out.
        grid: a dict of lists (their product), a list of dicts, or None for the model's default.
            A key is a setting's name, or `step.setting` where two steps share that name.
        X: the features, as in `fit`.
        y: the targets, as in `fit`.
        samples: draw this many candidates at random. A value may then be a SciPy distribution.
        halving: train networks in rounds, and drop the worse half of the candidates after each.
        average: a key of the grid, such as "seed", to average over instead of choosing from. Every
            candidate is fitted with each of its values, and gets their mean score.
        keep: "params" for each fit's params, and "history" for its curves over the epochs.
        folds: a count (5 by default; shuffled by `seed`, and stratified for classes), each row's
            fold, folds or a split from `jb.splits`, a scikit-learn splitter, or its (train, test)
            pairs. "loo" leaves out each row in turn, from one fit of a smooth linear model.
        metric: a name from `jb.metrics`, or a list whose first chooses the winner.
        select: "best" takes the best mean score. "one_se" takes the simplest candidate within one
            standard error of it. "each_target" gives each column of y its own best penalty, in one
            linear model.
        groups: each row's group. A group stays in one fold, and the refit's standard errors are
            clustered by group.
        weight: each row counts as this many copies, in training and in scoring.
        exposure: as in `fit`. The predictions that are scored include it.
        offset: as in `fit`. The predictions that are scored include it.
        class_weight: "balanced", or a dict from each label to its weight. It affects training only.
        positive: which of two classes counts as 1, as in `fit`.
        errors: "classical" or "robust", for the standard errors of the refit, as in `fit`.
        seed: the seed for the folds, for `samples`, and for whatever the model draws at random.
        dtype: by default the search uses float32 where that keeps each mean score within 0.1%.
        max_memory: a bound, in bytes, on the working memory together with what `keep` holds.
        progress: whether to show a bar on standard error. By default only a terminal gets one.
        checkpoint: a file that records the scores so far. The same call resumes from it.
        shard: whether several devices divide the "candidates" or the "rows" among them. With
            "rows", each host passes only its own rows.

    Returns:
        A `SweepResult`. Its `best` is the winner's settings, `fitted` is the winner refitted on
        all the rows, and `table()` and `plot()` show every candidate's score.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> result = jb.sweep(jb.LinearRegression(), {"l2": [0, 1e6]}, X, y)
    >>> result.best
    {'l2': 0}
    >>> result.scores.shape  # candidates, folds
    (2, 5)
    """
    placement = Placement(shard)
    if y is None and hasattr(grid, "shape"):
        raise ValueError(
            "The second argument is the grid, but it is a table. Write sweep(model, grid, X, y), "
            "with None as the grid if you want the model's default."
        )
    wanted = read_keep(keep)
    setup = describe(y, folds, select, groups=groups, weight=weight)
    labels = check_row_sharding(model, X, y, class_weight, placement) if shard == "rows" else None
    model, dataset = read_dataset(
        model,
        X,
        y,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
        all_labels=labels,
    )
    dataset = with_sampling(model, without_test_rows(dataset, folds), errors, groups)
    search = Search(model, dataset, seed, dtype, max_memory, progress, checkpoint, placement)
    folds = read_sweep_folds(folds, dataset, model.task, groups, seed)
    if isinstance(folds, Folds) and not placement.rows_elsewhere:
        for message in quicker_way(model, dataset, folds, 'folds="loo"'):
            warn(message)  # now, while the wait can still be saved
    if any(wanted) or average is not None:
        _check_has_each_fit(folds, select)

    def sweep_grid(grid: Any) -> SweepResult:
        candidates, repeats = read_grid(grid, average, samples, seed)
        metrics = read_metrics(metric, model, candidates)
        if select == "each_target":
            return sweep_each_target(search, candidates, folds, metrics, halving)
        return run_sweep(search, candidates, folds, metrics, select, halving, wanted, repeats)

    result = sweep_default_grid(search, sweep_grid) if grid is None else sweep_grid(grid)
    for message in result.warnings:
        warn(message)
    # The result refits only when asked, so it must notice if the user changes X before then.
    search = dataclasses.replace(search, dataset=watched(dataset))
    watching = dataclasses.replace(result, _search=search, _reporter=partial(report_sweep, setup))
    # All hosts must refit together, and an X that was not copied may change: neither can wait.
    if placement.rows_elsewhere or search.dataset.checksum is not None:
        vars(watching)["_refit"] = result._refit
    return watching


def run_sweep(
    search: Search,
    candidates: list[Candidate],
    folds: SweepFolds,
    metrics: tuple[Metric, ...],
    select: str = "best",
    halving: bool = False,
    keep: Keep = SCORES_ONLY,
    repeats: Repeats = ONCE,
) -> SweepResult:
    """Sweep checked inputs. The warnings are left in the result, for the caller to show."""
    if select not in ("best", "one_se"):
        raise ValueError(f'select is {select!r}. Choose "best", "one_se" or "each_target".')
    model = search.model
    if isinstance(folds, Folds):
        results, messages = _score_folds(search, candidates, folds, metrics, halving, keep, repeats)
        scores, status, records = results
    elif halving:
        raise ValueError('halving is for networks, and folds="loo" for linear models. Drop one.')
    else:
        scored = LeaveOneOut.of(search).score_rows(candidates, metrics)
        scores = scored.scores
        status = scored.status
        records = NO_RECORDS
        _check_some_finite(model, status)
        check_some_score(scored)
        messages = []
    messages = overridden(model, search.dataset, candidates) + messages
    messages += _undefined_folds(model, scores[..., 0], metrics[0].name)

    by_metric = {metric.name: scores[..., index] for index, metric in enumerate(metrics)}
    repeat_scores = {name: repeats.apart(each) for name, each in by_metric.items()}
    summary = summarise_repeats(repeat_scores[metrics[0].name], folds)
    if not np.isfinite(summary.mean).any():
        raise ValueError(
            f"No candidate has a finite {metrics[0].name}. Choose another metric or grid."
        )
    winner = choose(model, candidates, summary, metrics[0], select)
    # The warning about the grid's edge is for the best score, since "one_se" may well choose the
    # grid's last value.
    top = choose(model, candidates, summary, metrics[0], "best")
    if not isinstance(folds, Folds):
        messages += leave_one_out_warnings(search.dataset, scored, np.array([winner]))
        messages += ranking_warnings(metrics[0])
    return SweepResult(
        candidates=candidates,
        folds=folds,
        all_scores={name: repeats.mean(each) for name, each in by_metric.items()},
        best_index=winner,
        warnings=messages
        + trouble(model, status)
        + edge_warnings(model, candidates, candidates[top]),
        _status=repeats.apart(status).max(2),
        _metrics=metrics,
        _search=search,
        _repeats=repeats,
        _repeat_scores=None if repeats == ONCE else repeat_scores,
        _records=records,
    )


def _score_folds(
    search: Search,
    candidates: list[Candidate],
    folds: Folds,
    metrics: tuple[Metric, ...],
    halving: bool,
    keep: Keep,
    repeats: Repeats,
) -> tuple[Results, list[str]]:
    """The results of each repeat of each candidate, and the warnings about these folds."""
    crossed = repeats.crossed(candidates)
    if halving:
        results = score_by_halving(search, crossed, folds, metrics, keep, repeats)
    else:
        results = search.record(crossed, folds, metrics, search.checkpoint, keep)
    scores, status, records = results
    _check_some_finite(search.model, repeats.apart(status).max(2))

    messages = missing_classes(folds, search.dataset, search.placement)
    kept = np.flatnonzero((status != Status.DROPPED).all(1))
    finalists = [crossed[index] for index in kept]
    scores[kept], pooling = pool_scores(search, finalists, folds, metrics, scores[kept])
    messages += incomparable(search.model, candidates) + leaks(search.dataset, folds) + pooling
    return (scores, status, records), messages


def _check_has_each_fit(folds: SweepFolds, select: str) -> None:
    if not isinstance(folds, Folds):
        raise ValueError(
            'keep and average need a fit for each fold, which folds="loo" does not make. '
            "Give a number of folds."
        )
    if select == "each_target":
        raise ValueError(
            'select="each_target" takes neither keep nor average. A sweep without it makes the '
            "same fits, and can keep their params."
        )


def _check_some_finite(model: Estimator, status: np.ndarray) -> None:
    if (status >= Status.NOT_FINITE).any(1).all():
        raise ValueError(f"No candidate's fits were all finite. {model._advice(Status.NOT_FINITE)}")


def _undefined_folds(model: Estimator, scores: np.ndarray, name: str) -> list[str]:
    """A warning about the folds on which no candidate has a score, or an error if that is all."""
    undefined = np.isnan(scores).all(0)
    cause = (
        "as when there is only one cluster. Try a k of 2 or more."
        if model.task == "clustering"
        else "as when its held-out rows are of one class or value. "
        "Use fewer folds or another metric."
    )
    if name.endswith("_deviance"):
        cause = (
            "as when a target is out of its range, or a prediction is not positive or overflows. "
            "Use a model with a log link, look for outlying rows, or choose another metric."
        )
    if undefined.all():
        raise ValueError(f"{name} is undefined on every fold, {cause}")
    if not undefined.any():
        return []
    return [f"The means leave out {undefined.sum()} folds where {name} is undefined, {cause}"]

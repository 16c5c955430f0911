"""The verb `sweep`."""

import dataclasses
import os
from typing import Any, Literal

import numpy as np

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.dataset import ClassWeight, read_dataset, watched
from jaxbasics.metrics import Metric
from jaxbasics.results.sweep import SweepResult
from jaxbasics.runtime.placement import Placement
from jaxbasics.search.folds import SweepFolds, missing_classes, read_sweep_folds
from jaxbasics.search.grid import Candidate, expand
from jaxbasics.search.halving import score_by_halving
from jaxbasics.search.hosts import check_row_sharding
from jaxbasics.search.leaks import leaks
from jaxbasics.search.leave_one_out import LeaveOneOut
from jaxbasics.search.pooling import pool_scores
from jaxbasics.search.scoring import choose, edge_warnings, incomparable, read_metrics, summarise
from jaxbasics.search.search import Search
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


def sweep(
    model: Estimator,
    grid: Any,
    X: Any,
    y: Any = None,
    *,
    samples: int | None = None,
    halving: bool = False,
    folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se", "each_target"] = "best",
    groups: Any = None,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    shard: Literal["candidates", "rows"] = "candidates",
) -> SweepResult:
    """Cross-validate every candidate in a grid, and choose one.

    Args:
        grid: a dict of lists (their product), a list of dicts, or None for the model's own.
            A key is a setting's name, or `step.setting` where two steps share it.
        samples: draw this many candidates, by `seed`. A value may be a SciPy distribution.
        halving: train networks in rounds, and drop the worse half of the candidates after each.
        folds: a count (5 by default; shuffled by `seed`, and stratified for classes), each row's
            fold, a `Folds`, a scikit-learn splitter, or its (train, test) pairs. "loo" leaves out
            each row in turn, from one fit of a linear model with a smooth loss.
        metric: a name from `jb.metrics`, or a list whose first chooses the winner.
        select: "one_se" takes the simplest candidate within one standard error of the best.
            "each_target" gives each column of y its own best penalty, in one linear model.
        groups: rows that share a value stay in one fold.
        weight: a row counts as this many copies, in training and in scoring.
        class_weight: "balanced" or a dict by label. It affects training only.
        dtype: by default the search uses float32 where that keeps each mean score within 0.1%.
        max_memory: a bound, in bytes, on the working memory.
        progress: a bar on standard error; by default only on a terminal.
        checkpoint: a file that keeps each finished chunk, from which the same call goes on.
        shard: what several devices divide. With "rows", each host passes only its own.
    """
    placement = Placement(shard)
    labels = check_row_sharding(model, X, y, class_weight, placement) if shard == "rows" else None
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive, all_labels=labels
    )
    search = Search(model, dataset, seed, dtype, max_memory, progress, checkpoint, placement)
    folds = read_sweep_folds(folds, dataset, model.task, groups, seed)
    if isinstance(folds, Folds) and not placement.rows_elsewhere:
        for message in quicker_way(model, dataset, folds, 'folds="loo"'):
            warn(message)  # now, while the wait can still be saved
    run = sweep_each_target if select == "each_target" else run_sweep

    def sweep_grid(grid: Any) -> SweepResult:
        candidates = expand(grid, samples, seed)
        metrics = read_metrics(metric, model, candidates)
        return run(search, candidates, folds, metrics, select, halving)

    result = sweep_default_grid(search, sweep_grid) if grid is None else sweep_grid(grid)
    for message in result.warnings:
        warn(message)
    search = dataclasses.replace(search, dataset=watched(dataset))
    watching = dataclasses.replace(result, _search=search)
    # All hosts must refit together, and an X that was not copied may change: neither can wait.
    if placement.rows_elsewhere or search.dataset.checksum is not None:
        vars(watching)["fitted"] = result.fitted
    return watching


def run_sweep(
    search: Search,
    candidates: list[Candidate],
    folds: SweepFolds,
    metrics: tuple[Metric, ...],
    select: str = "best",
    halving: bool = False,
) -> SweepResult:
    """Sweep checked inputs. The warnings are left in the result, for the caller to show."""
    if select not in ("best", "one_se"):
        raise ValueError(f'select is {select!r}. Choose "best", "one_se" or "each_target".')
    model = search.model
    if isinstance(folds, Folds):
        scores, status, messages = _score_folds(search, candidates, folds, metrics, halving)
    elif halving:
        raise ValueError('halving is for networks, and folds="loo" for linear models. Drop one.')
    else:
        scored = LeaveOneOut.of(search).score_rows(candidates, metrics)
        scores, status = scored.scores, scored.status
        _check_some_finite(model, status)
        check_some_score(scored)
        messages = []
    messages = overridden(model, search.dataset, candidates) + messages
    messages += _undefined_folds(model, scores[..., 0], metrics[0].name)

    summary = summarise(scores[..., 0])
    if not np.isfinite(summary.mean).any():
        raise ValueError(
            f"No candidate has a finite {metrics[0].name}. Choose another metric or grid."
        )
    # The edge matters for the best score: a simpler winner may well be the grid's last.
    top, winner = (choose(model, candidates, summary, metrics[0], how) for how in ("best", select))
    if not isinstance(folds, Folds):
        messages += leave_one_out_warnings(search.dataset, scored, np.array([winner]))
        messages += ranking_warnings(metrics[0])
    return SweepResult(
        candidates=candidates,
        folds=folds,
        all_scores={metric.name: scores[..., index] for index, metric in enumerate(metrics)},
        best_index=winner,
        warnings=messages
        + trouble(model, status)
        + edge_warnings(model, candidates, candidates[top]),
        _status=status,
        _metrics=metrics,
        _search=search,
    )


def _score_folds(
    search: Search,
    candidates: list[Candidate],
    folds: Folds,
    metrics: tuple[Metric, ...],
    halving: bool,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each fit's scores and status, and the warnings about these folds."""
    if halving:
        scores, status = score_by_halving(search, candidates, folds, metrics)
    else:
        scores, status = search.score(candidates, folds, metrics, search.checkpoint)
    _check_some_finite(search.model, status)

    messages = missing_classes(folds, search.dataset, search.placement)
    kept = np.flatnonzero((status != Status.DROPPED).all(1))
    finalists = [candidates[index] for index in kept]
    scores[kept], pooling = pool_scores(search, finalists, folds, metrics, scores[kept])
    messages += incomparable(search.model, candidates) + leaks(search.dataset, folds) + pooling
    return scores, status, messages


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

"""The verb `nested_cv`."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.dataset import ClassWeight, read_dataset
from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import html_table
from jaxbasics.results.sweeps.overview import setting_columns
from jaxbasics.search.arguments.folds import DEFAULT_FOLDS, missing_classes, without_test_rows
from jaxbasics.search.arguments.grid import Candidate, expand
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.repeats import summarise_folds
from jaxbasics.search.arguments.scoring import choose, read_metrics, summarise
from jaxbasics.search.arguments.timeline import grow, read_timed_folds
from jaxbasics.search.pooling import pool_scores
from jaxbasics.search.search import Search
from jaxbasics.verbs.declared import overridden
from jaxbasics.verbs.default_grid import default_grid


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NestedResult:
    """What `jb.nested_cv` returns: the candidate that each outer fold chose, and how it scored.

    Attributes:
        metric: the name of the metric that chose.
        best: the winning settings of each outer fold.
        all_scores: by metric, each winner's score on rows that its choice never saw.
        inner_scores: each winner's mean over its inner folds, which is optimistic.
        folds: the outer folds.
        warnings: the text of the warnings that were shown.
    """

    metric: str
    best: list[Candidate]
    all_scores: dict[str, Float[np.ndarray, " folds"]]
    inner_scores: Float[np.ndarray, " folds"]
    folds: Folds
    warnings: list[str]
    _model: Estimator

    @property
    def scores(self) -> Float[np.ndarray, " folds"]:
        """Each outer fold's score, by the metric that chose."""
        return self.all_scores[self.metric]

    @property
    def mean(self) -> float:
        """The mean of `scores`, which estimates how the tuned model does on new rows."""
        return float(summarise(self.scores[None]).mean[0])

    @property
    def standard_error(self) -> float:
        """The standard error of `mean`."""
        return float(summarise_folds(self.scores[None], self.folds).standard_error[0])

    def table(self) -> pl.DataFrame:
        """One row for each outer fold."""
        columns = {"fold": range(len(self.best)), **setting_columns(self._model, self.best)}
        scores = {f"inner_{self.metric}": self.inner_scores, **self.all_scores}
        return pl.DataFrame(columns | scores, strict=False)

    def __repr__(self) -> str:
        return (
            f"NestedResult({self.metric}={self.mean:.4g} ± {self.standard_error:.2g}, "
            f"{len(self.best)} outer folds)"
        )

    def _repr_html_(self) -> str:
        table = self.table()
        return html_table(repr(self), table.columns, table.rows(), self.warnings)


def nested_cv(
    model: Estimator,
    grid: Any,
    X: Any,
    y: Any = None,
    *,
    folds: Any = DEFAULT_FOLDS,
    inner_folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se"] = "best",
    groups: Any = None,
    times: Any = None,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
) -> NestedResult:
    """Score the whole procedure of sweeping and choosing, on rows that the choice never saw.

    A sweep's best score is optimistic, because the same rows chose the winner. Here each outer
    fold sweeps the grid within its training rows, and scores its winner on its held-out rows.

    Args:
        folds: the outer folds, as in `sweep`.
        inner_folds: a count or a scikit-learn splitter, for each outer fold's training rows.
            By default `folds` if that is one of these, and otherwise 5.
        times: each row's time. Outer and inner folds then train on the past only.

    The other arguments are those of `sweep`.

    Returns:
        A `NestedResult`, with the `mean` score, its `standard_error`, and each fold's `best`.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> jb.nested_cv(jb.LinearRegression(), {"l2": [0, 1e6]}, X, y, folds=2).best
    [{'l2': 0}, {'l2': 0}]
    """
    if select not in ("best", "one_se"):
        raise ValueError(f'select is {select!r}. Choose "best" or "one_se".')
    model, dataset = read_dataset(
        model,
        X,
        y,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
    )
    dataset = without_test_rows(dataset, folds)
    candidates = expand(default_grid(model, dataset) if grid is None else grid)
    metrics = read_metrics(metric, model, candidates)
    folds = DEFAULT_FOLDS if folds is None else folds
    outer, moments = read_timed_folds(folds, dataset, model.task, groups, times, seed)
    if moments is None and grow(outer):
        raise ValueError(
            "These folds follow time, but the rows are not in its order. Pass times=, so that "
            "the inner folds can follow it too."
        )
    if inner_folds is None:
        inner_folds = folds if _divides_any_rows(folds) else DEFAULT_FOLDS
    if not _divides_any_rows(inner_folds):
        raise ValueError(
            'inner_folds must be a count or a scikit-learn splitter. Only jb.sweep takes "loo".'
        )
    search = Search(model, dataset, seed, dtype, max_memory, progress)
    inner = [
        _inner_folds(search, inner_folds, train, groups, moments)
        for train in np.asarray(outer.train)
    ]

    # A fold is only a weight vector, so the outer and all the inner ones make a single sweep.
    every = Folds(*map(np.concatenate, zip(outer, *inner, strict=True)))
    scores, status = search.score(candidates, every, metrics)
    bounds = np.cumsum([len(np.asarray(part.train)) for part in (outer, *inner[:-1])])
    outer_scores, *inner_scores = np.split(scores, bounds, axis=1)
    summaries = []
    inner_pooling: list[str] = []
    for part, part_scores in zip(inner, inner_scores, strict=True):
        pooled, notes = pool_scores(search, candidates, part, metrics[:1], part_scores[..., :1])
        summaries.append(summarise_folds(pooled[..., 0], part))
        inner_pooling += notes
    name = metrics[0].name
    if not all(np.isfinite(summary.mean).any() for summary in summaries):
        raise ValueError(
            f"In some outer fold no candidate has a finite {name}. Use fewer folds, or another "
            "metric or grid."
        )
    winners = [choose(model, candidates, summary, metrics[0], select) for summary in summaries]
    chosen = outer_scores[winners, np.arange(len(winners))][None]
    (winners_scores,), pooling = pool_scores(search, candidates, outer, metrics, chosen, winners)

    messages = overridden(model, dataset, candidates)
    messages += missing_classes(every, dataset) + trouble(model, status)
    messages += leaks(dataset, outer) + pooling
    if inner_pooling:
        messages.append(f"Within the outer folds: {inner_pooling[0]}")
    if undefined := np.isnan(winners_scores[:, 0]).sum():
        messages.append(f"The mean leaves out {undefined} outer folds where {name} is undefined.")
    for message in messages:
        warn(message)
    return NestedResult(
        metric=name,
        best=[dict(candidates[winner]) for winner in winners],
        all_scores={metric.name: winners_scores[:, index] for index, metric in enumerate(metrics)},
        inner_scores=np.array([s.mean[w] for s, w in zip(summaries, winners, strict=True)]),
        folds=outer,
        warnings=messages,
        _model=model,
    )


def _divides_any_rows(folds: Any) -> bool:
    """Whether this is a rule for making folds, and so can be applied to a part of the rows."""
    return isinstance(folds, numbers.Real) or hasattr(folds, "get_n_splits")


def _inner_folds(
    search: Search, folds: Any, outer_train: Float[np.ndarray, " rows"], groups: Any, times: Any
) -> Folds:
    """Folds of one outer fold's training rows, as weights on all the rows."""
    dataset = search.dataset
    rows = np.flatnonzero(outer_train)

    def within(values: Any) -> Any:
        return None if values is None else np.asarray(values)[rows]

    # Only a scikit-learn splitter may look at the features, so otherwise they are not copied.
    x = dataset.x[rows] if hasattr(folds, "get_n_splits") else np.empty((len(rows), 0))
    subset = dataclasses.replace(
        dataset,
        x=x,
        y=within(dataset.y),
        weight=within(dataset.weight),
        codes=within(dataset.codes),
    )
    task = search.model.task
    built, _ = read_timed_folds(folds, subset, task, within(groups), within(times), search.seed)
    on_all_rows = np.zeros((2, len(np.asarray(built.train)), len(outer_train)), np.float32)
    on_all_rows[..., rows] = np.array(built) * outer_train[rows]
    return Folds(*on_all_rows)

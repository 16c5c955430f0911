"""The verb `learning_curve`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics import plots, splits
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.dataset import ClassWeight, Dataset, read_dataset
from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import html_table
from jaxbasics.results.overview import score_columns
from jaxbasics.search.folds import DEFAULT_FOLDS, missing_classes
from jaxbasics.search.leaks import leaks
from jaxbasics.search.pooling import pool_scores
from jaxbasics.search.scoring import read_metrics
from jaxbasics.search.search import Search
from jaxbasics.search.timeline import read_timed_folds
from jaxbasics.verbs.declared import overridden

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scores = Float[np.ndarray, "sizes folds"]
Order = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearningCurve:
    """A model's scores when each fold trains on only some of its rows."""

    metric: str
    rows: Int[np.ndarray, "sizes folds"]  # how many each fit trained on
    all_scores: dict[str, Scores]
    train_scores: Scores
    warnings: list[str]

    @property
    def scores(self) -> Scores:
        return self.all_scores[self.metric]

    @property
    def sizes(self) -> Int[np.ndarray, " sizes"]:
        """The mean number of training rows."""
        return self.rows.mean(1).round().astype(int)

    def table(self) -> pl.DataFrame:
        columns = {"rows": self.sizes} | score_columns(f"train_{self.metric}", self.train_scores)
        for name, scores in self.all_scores.items():
            columns |= score_columns(name, scores)
        return pl.DataFrame(columns)

    def plot(self, *, ax: Any = None) -> Figure:
        return plots.learning_curve(
            self.sizes, self.scores, self.train_scores, metric=self.metric, ax=ax
        )

    def __repr__(self) -> str:
        return f"LearningCurve({self.metric} at {self.sizes.tolist()} rows)"

    def _repr_html_(self) -> str:
        table = self.table()
        return html_table("Learning curve", table.columns, table.rows(), self.warnings)


def learning_curve(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    sizes: Any = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0),
    folds: Any = DEFAULT_FOLDS,
    metric: Any = None,
    groups: Any = None,
    times: Any = None,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
) -> LearningCurve:
    """Cross-validate one model on growing parts of each fold's training rows.

    The held-out rows stay the same, and each part contains the smaller ones. The arguments are
    as in `sweep`, but for:

    Args:
        sizes: shares of the training rows (floats up to 1), or numbers of rows (integers).
        times: each row's time. Folds then train on the past, and a part is its latest rows.
    """
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    metrics = read_metrics(metric, model)
    built, moments = read_timed_folds(folds, dataset, model.task, groups, times, seed)
    train, test = map(np.asarray, built)
    rng = np.random.default_rng(seed)
    orders = [_order(share, dataset, groups, moments, rng) for share in train]
    fewest = max(model._traits.fewest_rows, 2 if dataset.classes is None else len(dataset.classes))
    counts = _counts(sizes, np.array([len(order) for order in orders]), fewest)

    parts = np.zeros((*counts.shape, train.shape[1]), np.float32)
    for (size, fold), count in np.ndenumerate(counts):
        rows = orders[fold][:count]
        parts[size, fold, rows] = train[fold, rows]
    parts = parts.reshape(counts.size, -1)
    # Each part is listed twice, to be scored on the held-out rows and on itself, in one sweep.
    held_out = Folds(parts, np.tile(test, (len(counts), 1)))
    every = Folds(*map(np.concatenate, zip(held_out, (parts, parts), strict=True)))
    search = Search(model, dataset, seed, dtype, max_memory, progress)
    scores, status = search.score([{}], every, metrics)
    outside, inside = scores.reshape(2, *counts.shape, len(metrics))
    pooling: list[str] = []
    for size, part in enumerate(parts.reshape(*counts.shape, -1)):
        each = outside[size][None]
        (outside[size],), said = pool_scores(search, [{}], Folds(part, test), metrics, each)
        pooling = pooling or said

    messages = overridden(model, dataset)
    messages += missing_classes(held_out, dataset) + trouble(model, status[:, : counts.size])
    messages += leaks(dataset, built) + pooling
    for message in messages:
        warn(message)
    return LearningCurve(
        metric=metrics[0].name,
        rows=counts,
        all_scores={metric.name: outside[..., index] for index, metric in enumerate(metrics)},
        train_scores=inside[..., 0],
        warnings=messages,
    )


def _order(
    share: np.ndarray, dataset: Dataset, groups: Any, moments: Any, rng: np.random.Generator
) -> Order:
    """A fold's training rows in the order that they join, so that any start is a fair sample."""
    rows = rng.permutation(np.flatnonzero(dataset.training_weight(share)))
    if moments is not None:
        rank = -moments[rows]
    elif groups is not None:  # more data means more groups, not more rows of the same ones
        group = splits.codes(groups)
        rank = rng.permutation(group.max() + 1)[group[rows]]
    elif dataset.codes is not None:  # one row of each class, then each at its own pace
        codes, rank = dataset.codes[rows], np.empty(len(rows))
        for code in np.unique(codes):
            rank[codes == code] = np.linspace(0, 1, (codes == code).sum(), endpoint=False)
    else:
        return rows
    return rows[np.argsort(rank, kind="stable")]


def _counts(sizes: Any, available: np.ndarray, fewest: int) -> Int[np.ndarray, "sizes folds"]:
    """A share is raised to the fewest rows that the model can be fitted on."""
    given = np.asarray(sizes)
    whole = given.dtype.kind in "iu"
    limit = available.min() if whole else 1
    numbers = given.ndim == 1 and given.size and given.dtype.kind in "iuf"
    if not numbers or not ((given > 0) & (given <= limit)).all():
        raise ValueError(
            f"sizes is {sizes!r}. Give a list of shares above 0 and up to 1.0, or of whole numbers "
            f"of rows up to {available.min()}, which the smallest fold trains on."
        )
    if whole:
        return np.unique(given)[:, None].repeat(len(available), axis=1)
    counts = np.round(given[:, None] * available).astype(int)
    return np.unique(np.minimum(np.maximum(counts, fewest), available), axis=0)

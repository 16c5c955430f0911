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
from jaxbasics.metrics import Metric
from jaxbasics.results.display import html_table
from jaxbasics.results.sweeps.overview import band, score_columns
from jaxbasics.search.arguments.folds import DEFAULT_FOLDS, missing_classes
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.repeats import summarise_folds
from jaxbasics.search.arguments.scoring import read_metrics
from jaxbasics.search.arguments.timeline import read_timed_folds
from jaxbasics.search.pooling import pool_scores
from jaxbasics.search.search import Search
from jaxbasics.verbs.declared import overridden

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Scores = Float[np.ndarray, "sizes folds"]
Order = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearningCurve:
    """What `jb.learning_curve` returns: a model's scores for each size of training set.

    Attributes:
        metric: the name of the first metric.
        rows: how many rows each fit trained on.
        all_scores: by metric, each fit's score on its fold's held-out rows.
        train_scores: each fit's score on its own training rows, by the first metric.
        warnings: the text of the warnings that were shown.
    """

    metric: str
    rows: Int[np.ndarray, "sizes folds"]
    all_scores: dict[str, Scores]
    train_scores: Scores
    warnings: list[str]
    _folds: Folds

    @property
    def scores(self) -> Scores:
        """The held-out scores by the first metric, for each size and fold."""
        return self.all_scores[self.metric]

    @property
    def sizes(self) -> Int[np.ndarray, " sizes"]:
        """The number of training rows at each size, as a mean over the folds."""
        return self.rows.mean(1).round().astype(int)

    def table(self) -> pl.DataFrame:
        """A row for each size, with the mean and standard error of each score."""
        columns = {"rows": self.sizes}
        for name, scores in ({f"train_{self.metric}": self.train_scores} | self.all_scores).items():
            columns |= score_columns(name, summarise_folds(scores, self._folds))
        return pl.DataFrame(columns)

    def plot(self, *, ax: Any = None) -> Figure:
        """The training and held-out scores against the number of rows, drawn on `ax` if given."""
        held_out = band(summarise_folds(self.scores, self._folds))
        training = band(summarise_folds(self.train_scores, self._folds))
        return plots.learning_curve(self.sizes, held_out, training, metric=self.metric, ax=ax)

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
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
) -> LearningCurve:
    """Cross-validate one model on growing parts of each fold's training rows.

    It shows whether more rows would help. The held-out rows stay the same, and each part contains
    the smaller ones.

    Args:
        sizes: shares of the training rows (floats up to 1), or numbers of rows (integers).
        times: each row's time. Folds then train on the past, and a part is its latest rows.

    The other arguments are those of `sweep`.

    Returns:
        A `LearningCurve`, with `scores` and `train_scores` for each size, and a `plot()`.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> jb.learning_curve(jb.LinearRegression(), X, y, sizes=[50, 200], folds=2)
    LearningCurve(mse at [50, 200] rows)
    """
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
    metrics = read_metrics(metric, model)
    built, moments = read_timed_folds(folds, dataset, model.task, groups, times, seed)
    search = Search(model, dataset, seed, dtype, max_memory, progress)
    return measure_curve(search, built, metrics, sizes, groups, moments)


def measure_curve(
    search: Search, built: Folds, metrics: tuple[Metric, ...], sizes: Any, groups: Any, moments: Any
) -> LearningCurve:
    """The curve for checked inputs. `moments` are the rows' ranks in time, if they have times."""
    model = search.model
    dataset = search.dataset
    train, test = map(np.asarray, built)
    rng = np.random.default_rng(search.seed)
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
    every = Folds(np.concatenate([parts, parts]), np.concatenate([held_out.test, parts]))
    scores, status = search.score([{}], every, metrics)
    test_scores, train_scores = scores.reshape(2, *counts.shape, len(metrics))
    pooling: list[str] = []
    for size, part in enumerate(parts.reshape(*counts.shape, -1)):
        plain = test_scores[size][None]
        pooled, notes = pool_scores(search, [{}], Folds(part, test), metrics, plain)
        test_scores[size] = pooled[0]
        pooling = pooling or notes

    messages = overridden(model, dataset)
    messages += missing_classes(held_out, dataset) + trouble(model, status[:, : counts.size])
    messages += leaks(dataset, built) + pooling
    for message in messages:
        warn(message)
    return LearningCurve(
        metric=metrics[0].name,
        rows=counts,
        all_scores={metric.name: test_scores[..., index] for index, metric in enumerate(metrics)},
        train_scores=train_scores[..., 0],
        warnings=messages,
        _folds=built,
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
        codes = dataset.codes[rows]
        rank = np.empty(len(rows))
        for code in np.unique(codes):
            rank[codes == code] = np.linspace(0, 1, (codes == code).sum(), endpoint=False)
    else:
        return rows
    return rows[np.argsort(rank, kind="stable")]


def _counts(sizes: Any, available: np.ndarray, fewest: int) -> Int[np.ndarray, "sizes folds"]:
    """How many rows each fit trains on. A share is raised to the `fewest` that a fit needs."""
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

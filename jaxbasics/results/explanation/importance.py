"""Permutation importance: how much worse a model scores when one column is shuffled."""

from __future__ import annotations

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from jaxbasics import plots
from jaxbasics.core.estimator import SUPERVISED
from jaxbasics.core.weight_check import check_weight_is_used
from jaxbasics.data.checks import check_seed
from jaxbasics.data.dataset import read_values, read_weight, shared_index
from jaxbasics.data.labels import SoftLabels, as_targets, distinct_labels
from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.table import listing
from jaxbasics.data.targets import read_multilabel, read_shares
from jaxbasics.metrics import Metric
from jaxbasics.results.display import Tabular
from jaxbasics.results.explanation.correlation import correlated_groups
from jaxbasics.results.explanation.variants import columns_of, varied_outputs
from jaxbasics.results.prediction.offsets import offset_for
from jaxbasics.results.prediction.outputs import read_rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.search.arguments.scoring import read_metrics
from jaxbasics.storage.learned import Learned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Weights = Float[np.ndarray, " rows"]

DECISION_METRICS = ("accuracy", "balanced_accuracy", "precision", "recall", "f1")
PLOTTED = 20
FEWEST_DRAWS = 1000  # among which one shuffle of weighted rows divides their weight


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Importance(Tabular):
    """What `Fitted.importance` returns: the columns, from the one that the model relies on most.

    It prints as a table. Start with `mean`, `table()` and `plot()`.

    Attributes:
        columns: the columns' names.
        losses: how much worse each shuffle scored, with the axes (columns, repeats).
        metric: the name of the metric.
        score: the score with nothing shuffled.
        groups: lists of correlated columns. The columns of a group were shuffled together, and
            each of them shows the whole group's loss.

    >>> import jaxbasics as jb
    >>> X, y = [[0, 0], [1, 0], [0, 1]], [1, 3, 6]
    >>> importance = jb.fit(jb.LinearRegression(), X, y).importance(X, y)
    >>> importance.columns, importance.metric, importance.losses.shape
    (['x1', 'x0'], 'mse', (2, 5))
    """

    columns: list[str]
    losses: Float[np.ndarray, "columns repeats"]
    metric: str
    score: float
    groups: list[list[str]] = dataclasses.field(default_factory=list)

    @property
    def mean(self) -> Float[np.ndarray, " columns"]:
        """Each column's importance: how much worse the score gets, as a mean over the shuffles."""
        return self.losses.mean(1)

    @property
    def spread(self) -> Float[np.ndarray, " columns"]:
        """The standard deviation over the shuffles. Other rows would vary it further."""
        return self.losses.std(1, ddof=1)

    def table(self) -> pl.DataFrame:
        """A row for each column. If some were shuffled together, `group` numbers those."""
        table = pl.DataFrame(
            {"column": self.columns, "importance": self.mean, "spread": self.spread}
        )
        if not self.groups:
            return table
        number = {name: index for index, group in enumerate(self.groups, 1) for name in group}
        return table.with_columns(group=pl.Series([number.get(name) for name in self.columns]))

    def plot(self, *, ax: Any = None) -> Figure:
        """The first twenty columns, as bars. A group has one bar."""
        merged = self._merged()
        return plots.importance(
            merged.columns[:PLOTTED],
            merged.mean[:PLOTTED],
            merged.spread[:PLOTTED],
            metric=self.metric,
            ax=ax,
        )

    def _merged(self) -> Importance:
        """With one entry for each group, under a name such as "height + weight"."""
        names = dict(zip(self.columns, self.columns, strict=True))
        for first, *rest in self.groups:
            others = rest[0] if len(rest) == 1 else f"{len(rest)} more"
            names[first] = f"{first} + {others}"
            for name in rest:
                del names[name]
        kept = [name in names for name in self.columns]
        return dataclasses.replace(
            self, columns=list(names.values()), losses=self.losses[kept], groups=[]
        )

    @property
    def _notes(self) -> list[str]:
        return [
            f"{listing(group, 10)} are strongly correlated, so they were shuffled together, and "
            "their importance is that of the whole group."
            for group in self.groups
        ]

    @property
    def _title(self) -> str:
        return f"How much shuffling each column worsens {self.metric}, from {self.score:.4g}"


def measure_importance(
    fitted: Learned,
    X: Any,
    y: Any,
    metric: Any,
    repeats: int,
    weight: Any,
    exposure: Any,
    offset: Any,
    seed: int,
    max_correlation: float,
) -> Importance:
    columns, (chosen, *others) = columns_of(fitted), read_metrics(metric, fitted.model)
    if others and metric is not None:
        raise ValueError(f"metric is {metric!r}. Give one metric.")
    if not isinstance(repeats, numbers.Integral) or repeats < 2:
        raise ValueError(f"repeats is {repeats!r}. Give 2 or more, so that there is a spread.")
    if not isinstance(max_correlation, numbers.Real) or not 0 <= max_correlation <= 1:
        raise ValueError(f"max_correlation is {max_correlation!r}. Give a number from 0 to 1.")
    shared_index(None, X=X, y=y, weight=weight)
    x = read_rows(fitted, X)
    rows, targets = x.shape[0], _read_targets(fitted, x, y)
    if not len(targets) == rows > 1:
        raise ValueError(
            f"X has {rows} rows and y has {len(targets)}. Give two or more, and equally many."
        )
    weight = read_weight(weight, rows)
    if np.ptp(weight[weight > 0]):  # otherwise no row is idle, and all count alike
        check_weight_is_used(chosen, fitted.model.task, targets.shape[1:])
    offset = offset_for(fitted, X, rows, exposure, offset, zero=False)
    x, targets, weight, offset = _take(np.flatnonzero(weight), x, targets, weight, offset)

    groups = correlated_groups(x, weight, columns, max_correlation)
    if np.ptp(weight) and fitted.model.task != "clustering":  # whose score compares rows
        copied, weight = _split_heavy_rows(weight)
        x, targets, offset = _take(copied, x, targets, offset)

    # Every group gets the same shuffles, so that chance favours none. The first moves nothing.
    generator = np.random.default_rng(check_seed(seed))
    orders = [_shuffle(weight, generator) for _ in range(repeats)]
    moved = [np.concatenate([np.r_[column.features] for column in group]) for group in groups]
    plan = [(moved[0], np.arange(len(weight)))]
    plan += [(features, order) for features in moved for order in orders]
    changes = ((features, x[:, features][order]) for features, order in plan)
    cut = special.logit(fitted.threshold) if chosen.name in DECISION_METRICS else 0
    found = []
    for batch in varied_outputs(fitted, x, changes, len(plan), offset):
        with precision_scope(fitted.dtype):
            arguments = tuple(np.asarray(a, fitted.dtype) for a in (batch - cut, targets, weight))
            found.append(fetch(compiled(_scores, arguments, chosen, quickly=True).run(arguments)))
    score, *shuffled = np.concatenate(found)[: len(plan)].tolist()
    if not np.isfinite(score):
        raise ValueError(f"{chosen.name} is undefined on these rows. Give more, or another metric.")

    changed = np.reshape(shuffled, (-1, repeats))
    losses = score - changed if chosen.higher_is_better else changed - score
    ranking = np.argsort(-losses.mean(1), kind="stable")
    names = [[column.name for column in groups[index]] for index in ranking]
    return Importance(
        columns=[name for group in names for name in group],
        losses=losses[ranking].repeat([len(group) for group in names], axis=0),
        metric=chosen.name,
        score=score,
        groups=[group for group in names if len(group) > 1],
    )


def _take(rows: Int[np.ndarray, " taken"], *arrays: Any) -> list[Any]:
    return [None if array is None else array[rows] for array in arrays]


def _split_heavy_rows(
    weight: Weights,
) -> tuple[Int[np.ndarray, " parts"], Float[np.ndarray, " parts"]]:
    """Each part's row and weight. A row that stands for many needs more than one draw."""
    heaviest = weight.sum() / max(len(weight), FEWEST_DRAWS)
    parts = np.ceil(weight / heaviest).astype(int)
    return np.repeat(np.arange(len(weight)), parts), np.repeat(weight / parts, parts)


def _shuffle(weight: Weights, generator: np.random.Generator) -> Int[np.ndarray, " rows"]:
    """The row that lends its value to each. A row lends as often as its copies would."""
    if not np.ptp(weight):
        return generator.permutation(len(weight))
    return generator.choice(len(weight), len(weight), p=weight / weight.sum())


def _read_targets(fitted: Learned, x: Any, y: Any) -> np.ndarray:
    """y as the metrics take it. Without a target, they take the rows."""
    if fitted.model.task not in SUPERVISED:
        return x
    if y is None or isinstance(y, str):
        raise ValueError("importance scores the predictions, so it needs each row's target as y.")
    if fitted.model.task == "multilabel":
        return read_multilabel(y)
    if fitted.classes is None:
        return read_values(y)
    if isinstance(y, SoftLabels):
        return read_shares(y, fitted.classes)
    (labels, codes), known = distinct_labels(y), fitted.classes.tolist()
    if unknown := [label for label in labels.tolist() if label not in known]:
        raise ValueError(
            f"y has the labels {unknown[:10]}, but the model's classes are {known[:20]}. "
            "Write the labels as in training, or drop those rows."
        )
    return as_targets(np.array([*map(known.index, labels.tolist())])[codes], len(known))


def _scores(arguments: tuple[Array, Array, Array], metric: Metric) -> Float[Array, " batch"]:
    return jax.vmap(metric.__call__, (0, None, None))(*arguments)

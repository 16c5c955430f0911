"""Partial dependence: the mean prediction when every row is given one value of a column."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics import plots
from jaxbasics.data.dataset import _read_weight, shared_index
from jaxbasics.data.spans import Span
from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.table import listing
from jaxbasics.results.display import Tabular
from jaxbasics.results.exposure import quantity
from jaxbasics.results.outputs import probabilities, read_rows
from jaxbasics.results.variants import columns_of, varied_outputs
from jaxbasics.storage.learned import Learned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Weights = Float[np.ndarray, " rows"]

AVERAGED_ROWS = 500
POINTS = 25  # of a curve; also the most levels of a category, which are then its commonest
DATE_POINTS = 120  # enough to show the seasons of several years
TAIL = 0.01  # a curve leaves out this share of the rows at each end
PLOTTED = 12


class Effect(NamedTuple):
    values: list[Any]  # numbers, ascending, or levels; a date is in years
    mean: Float[np.ndarray, "values outputs"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Effects(Tabular):
    """Each column's curve or levels, by its name."""

    columns: dict[str, Effect]
    quantity: str  # what is averaged
    outputs: list[Any]  # the classes or targets, if there are several

    def table(self) -> pl.DataFrame:
        """A row for each `value` of a number or `level` of a category, and each output."""
        schema = {"column": str, "value": float, "level": str, "output": str, "prediction": float}
        rows = [
            (name, *((None, value) if isinstance(value, str) else (value, None)), str(output), mean)
            for name, effect in self.columns.items()
            for value, means in zip(effect.values, effect.mean.tolist(), strict=True)
            for output, mean in zip(self.outputs or [None], means, strict=True)
        ]
        table = pl.DataFrame(rows, schema, orient="row")
        return table if self.outputs else table.drop("output")

    def plot(self, column: str | None = None, *, ax: Any = None) -> Figure:
        """One column, or on one scale the twelve that move the prediction furthest."""
        if column is not None:
            _check_names([column], list(self.columns))
            values, mean = self.columns[column]
            return plots.effect(values, mean, self.outputs, name=column, label=self.quantity, ax=ax)
        if ax is not None:
            raise ValueError("Each column takes a panel. Name one column, or leave out ax.")
        from jaxbasics.plots.canvas import panels

        names = sorted(self.columns, key=lambda name: -np.ptp(self.columns[name].mean, 0).max())
        for name, panel in zip(names, panels(min(len(names), PLOTTED)), strict=False):
            figure = self.plot(name, ax=panel)
        return figure

    @property
    def _title(self) -> str:
        return f"The mean {self.quantity}, with every row given each value"


def measure_effects(fitted: Learned, X: Any, names: Sequence[str] | None, weight: Any) -> Effects:
    columns = {span.name: span for span in columns_of(fitted) if span.kind != "text"}
    names = list(columns) if names is None else [names] if isinstance(names, str) else list(names)
    _check_names(names, list(columns))
    shared_index(None, X=X, weight=weight)
    x = read_rows(fitted, X)
    weight = _read_weight(weight, x.shape[0])
    if not weight.all():
        x, weight = x[np.flatnonzero(weight)], weight[weight > 0]
    grids = {name: _grid(columns[name], x[:, columns[name].features], weight) for name in names}
    grids = {name: grid for name, grid in grids.items() if len(grid[0])}
    if not grids:
        raise ValueError("No number, date or category has a value in these rows. Give other rows.")
    rows, share = _averaged_rows(weight)
    sample = x[rows]
    changes = (
        (columns[name].features, np.broadcast_to(cells, (sample.shape[0], len(cells))))
        for name, (_, settings) in grids.items()
        for cells in settings
    )
    ends = np.cumsum([len(values) for values, _ in grids.values()])
    batches = varied_outputs(fitted, sample, changes, ends[-1])
    means = np.array([share @ _shown(fitted, each) for batch in batches for each in batch])
    pairs = zip(grids.items(), np.split(means, ends), strict=False)
    outputs = range(means.shape[1]) if fitted.classes is None else fitted.classes.tolist()
    return Effects(
        columns={name: Effect(values, mean) for (name, (values, _)), mean in pairs},
        quantity=_quantity(fitted),
        outputs=list(outputs) if means.shape[1] > 1 else [],
    )


def _averaged_rows(
    weight: Weights,
) -> tuple[Int[np.ndarray, " sample"], Float[np.ndarray, " sample"]]:
    """At most `AVERAGED_ROWS` rows, and each one's share of the average."""
    if len(weight) <= AVERAGED_ROWS:
        return np.arange(len(weight)), weight / weight.sum()
    rows = np.random.default_rng(0).permutation(len(weight))
    if np.ptp(weight):  # even steps through the total weight, which miss no heavy row
        steps = (np.arange(AVERAGED_ROWS) + 0.5) / AVERAGED_ROWS * weight.sum()
        rows = rows[np.searchsorted(weight[rows].cumsum(), steps)]
    return np.sort(rows[:AVERAGED_ROWS]), np.full(AVERAGED_ROWS, 1 / AVERAGED_ROWS)


def _quantiles(values: np.ndarray, weight: Weights, levels: np.ndarray) -> np.ndarray:
    if not np.ptp(weight):
        return np.quantile(values, levels)
    return np.quantile(values, levels, weights=weight, method="inverted_cdf")


def _grid(
    span: Span, cells: Any, weight: Weights
) -> tuple[list[Any], Float[np.ndarray, "values features"]]:
    """The values to try, and the column's features at each."""
    if span.levels:
        rows = cells.T @ weight
        tried = np.sort(np.argsort(-rows, kind="stable")[: min(POINTS, np.count_nonzero(rows))])
        return [span.levels[j] for j in tried], 1.0 * (tried[:, None] == np.arange(len(rows)))
    # Real rows lend their cells, so a date's trend, season and weekday belong together.
    cells = cells.toarray() if sparse.issparse(cells) else cells
    known = ~np.isnan(cells[:, 0])
    cells, weight = cells[known], weight[known]
    values, first = np.unique(cells[:, 0], return_index=True)
    points = DATE_POINTS if span.kind == "date" else POINTS
    if len(values) > points:
        # Half of the points follow the rows, and half are even, so that no stretch is skipped.
        common = _quantiles(cells[:, 0], weight, np.linspace(TAIL, 1 - TAIL, points // 2 + 1))
        low, high = common[[0, -1]] if np.ptp(common) else values[[0, -1]]
        wanted = np.r_[common, np.linspace(low, high, points // 2 + 1)]
        first = first[np.unique(np.searchsorted(values, wanted))]
    return cells[first, 0].tolist(), cells[first]


def _shown(fitted: Learned, output: np.ndarray) -> Float[np.ndarray, "rows outputs"]:
    if fitted.classes is None or not fitted.model._traits.has_probabilities:
        return output.reshape(len(output), -1)
    return probabilities(output)[:, 1:] if output.ndim == 1 else probabilities(output)


def _quantity(fitted: Learned) -> str:
    if fitted.classes is None:
        target = fitted.metadata.get("target")
        return "prediction" if target is None else f"predicted {quantity(target, fitted.schema)}"
    kind = "probability" if fitted.model._traits.has_probabilities else "score"
    label = fitted.classes.tolist()[1]
    event = f"{fitted.metadata['target']} = {label}" if "target" in fitted.metadata else label
    return kind + f" of {event}" * (len(fitted.classes) == 2)


def _check_names(names: list[str], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"There is no effect of {listing(unknown)}. Choose a number, a date or a category: "
            f"{listing(known, 30)}."
        )

"""Partial dependence: the mean prediction when every row is given one value of a column."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse, special

from jaxbasics import plots
from jaxbasics.data.dataset import read_weight, shared_index
from jaxbasics.data.spans import Span
from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.table import listing
from jaxbasics.results.display import Tabular
from jaxbasics.results.explanation.contributions import pair_name
from jaxbasics.results.explanation.variants import Change, columns_of, variant, varied_outputs
from jaxbasics.results.inference.bands import Band, band
from jaxbasics.results.inference.uncertainty import usable_uncertainty
from jaxbasics.results.prediction.offsets import offset_for, quantity
from jaxbasics.results.prediction.outputs import probabilities, read_rows
from jaxbasics.storage.learned import Learned

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbasics.plots.ticks import Side

Weights = Float[np.ndarray, " rows"]

AVERAGED_ROWS = 500
POINTS = 25  # of a curve; also the most levels of a category, which are then its commonest
DATE_POINTS = 120  # enough to show the seasons of several years
TAIL = 0.01  # a curve leaves out this share of the rows at each end
PLOTTED = 12
PANEL_INCHES = 4.6  # with room for a key, or for the names of the most levels
NO_VALUES = "No number, date or category has a value in these rows. Give other rows."
LOGARITHM = "logarithm of "


class Effect(NamedTuple):
    """One column's partial dependence, as `Effects.columns` holds it.

    Attributes:
        values: the ascending numbers, or the levels, that were tried. A date is in years.
        mean: the mean prediction at each value, with the axes (values, outputs).

    >>> import jaxbasics as jb
    >>> X, y = [[0, 0], [1, 0], [0, 1]], [1, 3, 6]
    >>> effect = jb.fit(jb.LinearRegression(), X, y).effects(X).columns["x1"]
    >>> effect.values, effect.mean[:, 0].round(2)
    ([0.0, 1.0], array([1.67, 6.67]))
    """

    values: list[Any]
    mean: Float[np.ndarray, "values outputs"]


class Surface(NamedTuple):
    """What a pair of columns adds to their two curves, as `Effects.pairs` holds it.

    Attributes:
        first_values: the first column's values, as in `Effect`. If a number has blanks, the last
            value is "(blank)".
        second_values: the second column's values, likewise.
        added: what the pair adds at each point, in `Effects.unit`, with the axes (first, second,
            outputs).
        rows: how many rows of X lie nearest to each point, with the axes (first, second).

    >>> import jaxbasics as jb, numpy as np
    >>> X = np.random.default_rng(0).uniform(-1, 1, (200, 3))
    >>> model = jb.Pipeline(jb.Pairs(), jb.LinearRegression(l2=1))
    >>> fitted = jb.fit(model, X, X[:, 0] * X[:, 2] + X[:, 1] ** 2)
    >>> surface = fitted.effects(X).pairs["x0", "x2"]
    >>> np.sign(surface.added[-1, [0, -1], 0]).tolist()  # x0 is highest; x2 is lowest, then highest
    [-1.0, 1.0]
    """

    first_values: list[Any]
    second_values: list[Any]
    added: Float[np.ndarray, "first second outputs"]
    rows: Int[np.ndarray, "first second"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Effects(Tabular):
    """What `Fitted.effects` returns: how the mean prediction changes with each column.

    It prints as a table. Only a model with `Pairs` has `pairs` and `sizes`. Those two and `columns`
    then begin with the largest.

    Attributes:
        columns: each column's `Effect`, by its name.
        bands: for a linear model with standard errors, each column's 95% confidence band. An array
            holds the lower edge and then the upper, each with the shape of the effect's `mean`.
        pairs: each pair's `Surface`, by its two names.
        sizes: the root mean square of what each column and pair contributes. A pair is named like
            "age × dose".
        quantity: what is averaged, such as "prediction" or "probability".
        unit: what the contributions add up to, such as the log odds.
        outputs: the classes or targets, if there are several.

    >>> import jaxbasics as jb
    >>> X, y = [[0, 0], [1, 0], [0, 1]], [1, 3, 6]
    >>> effects = jb.fit(jb.LinearRegression(), X, y).effects(X)
    >>> list(effects.columns), effects.quantity
    (['x0', 'x1'], 'prediction')
    >>> effects.table().columns[:4]
    ['column', 'value', 'level', 'prediction']
    """

    columns: dict[str, Effect]
    bands: dict[str, Band] = dataclasses.field(default_factory=dict)
    pairs: dict[tuple[str, str], Surface] = dataclasses.field(default_factory=dict)
    sizes: dict[str, float] = dataclasses.field(default_factory=dict)
    quantity: str
    unit: str = ""
    outputs: list[Any]
    _spans: dict[str, Span] = dataclasses.field(default_factory=dict)  # for the axes of plots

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
        if self.bands:
            low, high = np.concatenate([self.bands[name] for name in self.columns], axis=1)
            table = table.with_columns(low_95=low.ravel(), high_95=high.ravel())
        return table if self.outputs else table.drop("output")

    def plot(self, column: str | tuple[str, str] | None = None, *, ax: Any = None) -> Figure:
        """One column or pair, or else the twelve that matter most, the columns on one scale."""
        if column is None:
            if ax is not None:
                raise ValueError("Each column takes a panel. Name one column, or leave out ax.")
            return self._plot_panels()
        name = pair_name(*column) if isinstance(column, tuple | list) else column
        if pair := self._pairs_by_name.get(name):
            return self._plot_pair(pair, ax)
        check_names([name], [*self.columns, *(pair_name(*pair) for pair in self.pairs)])
        return self._plot_column(name, ax)

    def _plot_column(self, name: str, ax: Any) -> Figure:
        from jaxbasics.plots import ticks

        values, mean = self.columns[name]
        side, band = self._side(name, values), self.bands.get(name)
        figure = plots.effect(
            values, mean, self.outputs, band=band, name=side.name, label=self.quantity, ax=ax
        )
        if side.kind in ("date", "season"):
            ticks.mark((ax or figure.axes[0]).xaxis, side)
        return figure

    def _side(self, name: str, values: list[Any]) -> Side:
        from jaxbasics.plots.ticks import Side

        if name not in self._spans:
            return Side(name, values)
        span = self._spans[name]
        if len(values) == POINTS < len(span.levels):
            name += f" ({POINTS} commonest of {len(span.levels):,})"
        return Side(name, values, span.kind)

    def _with_blanks(self, names: list[str]) -> list[str]:
        """After each number, the effect of its blanks if it has any."""
        both = [each for name in names for each in (name, blank_name(name))]
        return [name for name in dict.fromkeys(both) if name in names or name in self.columns]

    def _plot_panels(self) -> Figure:
        from jaxbasics.plots.canvas import panels

        by_range = sorted(self.columns, key=lambda name: -np.ptp(self.columns[name].mean, 0).max())
        names = self._with_blanks((list(self.sizes) or by_range)[:PLOTTED])
        axes = panels([name in self.columns for name in names], PANEL_INCHES)
        for name, panel in zip(names, axes, strict=True):
            figure = self.plot(name, ax=panel)
        return figure

    def _plot_pair(self, pair: tuple[str, str], ax: Any) -> Figure:
        """Of several outputs, the one that the pair moves most."""
        from jaxbasics.plots.surfaces import surface

        first, second, added, rows = self.pairs[pair]
        output = np.tensordot(rows, added**2).argmax()
        is_logarithm = self.unit.startswith(LOGARITHM)
        label = f"factor on {self.quantity}" if is_logarithm else f"added to {self.unit}"
        if self.outputs:
            label += f" of {self.outputs[output]}"
        sides = self._side(pair[0], first), self._side(pair[1], second)
        return surface(
            *sides, added[..., output], rows, label=label, is_logarithm=is_logarithm, ax=ax
        )

    @property
    def _pairs_by_name(self) -> dict[str, tuple[str, str]]:
        """In either order."""
        return {pair_name(*names): pair for pair in self.pairs for names in (pair, pair[::-1])}

    @property
    def _notes(self) -> list[str]:
        names = [pair_name(*pair) for pair in self.pairs]
        return [f"The model also has the pairs {listing(names, 30)}."] if names else []

    @property
    def _title(self) -> str:
        return f"The mean {self.quantity}, with every row given each value"


def measure_effects(
    fitted: Learned, X: Any, names: Sequence[str] | None, weight: Any, offset: Any
) -> Effects:
    columns = {span.name: span for span in columns_of(fitted) if span.kind != "text"}
    names = list(columns) if names is None else [names] if isinstance(names, str) else list(names)
    check_names(names, list(columns))
    x, weight, offset = counted_rows(fitted, X, weight, offset)
    grids = {
        name: value_grid(columns[name], x[:, columns[name].features], weight) for name in names
    }
    grids = {name: grid for name, grid in grids.items() if len(grid[0])}
    if not grids:
        raise ValueError(NO_VALUES)
    rows, share = averaged_rows(weight)
    sample = x[rows]
    offset = None if offset is None else offset[rows]

    def changes_of(name: str) -> Iterator[Change]:
        for cells in grids[name][1]:
            yield columns[name].features, np.broadcast_to(cells, (sample.shape[0], len(cells)))

    bands = {}
    if uncertainty := usable_uncertainty(fitted):
        for name in grids:
            variants = (variant(sample, change) for change in changes_of(name))
            bands[name] = band(fitted, uncertainty, variants, share, offset)

    changes = (change for name in grids for change in changes_of(name))
    ends = np.cumsum([len(values) for values, _ in grids.values()])
    batches = varied_outputs(fitted, sample, changes, ends[-1], offset)
    means = np.array([share @ shown(fitted, each) for batch in batches for each in batch])
    pairs = zip(grids.items(), np.split(means, ends), strict=False)
    curves = {name: Effect(values, mean) for (name, (values, _)), mean in pairs}
    return effects_of(fitted, curves, bands=bands, _spans=columns)


def blank_name(name: str) -> str:
    return f"{name} is blank"


def effects_of(fitted: Learned, curves: dict[str, Effect], **extras: Any) -> Effects:
    if not curves:
        raise ValueError(NO_VALUES)
    count = next(iter(curves.values())).mean.shape[1]
    outputs = range(count) if fitted.classes is None else fitted.classes.tolist()
    return Effects(
        columns=curves,
        quantity=_quantity(fitted),
        unit=_unit(fitted),
        outputs=list(outputs) if count > 1 else [],
        **extras,
    )


def counted_rows(
    fitted: Learned, X: Any, weight: Any, offset: Any
) -> tuple[Any, Weights, np.ndarray | None]:
    """The rows that have weight, with their weights, and their offsets for one unit of exposure."""
    shared_index(None, X=X, weight=weight)
    x = read_rows(fitted, X)
    weight = read_weight(weight, x.shape[0])
    one_unit = 1 if "exposure" in fitted.offset_kinds else None
    offset = offset_for(fitted, X, x.shape[0], one_unit, offset)
    if not weight.all():
        offset = None if offset is None else offset[weight > 0]
        x, weight = x[np.flatnonzero(weight)], weight[weight > 0]
    return x, weight, offset


def averaged_rows(
    weight: Weights, most: int = AVERAGED_ROWS
) -> tuple[Int[np.ndarray, " sample"], Float[np.ndarray, " sample"]]:
    """At most so many rows, and each one's share of the average."""
    if len(weight) <= most:
        return np.arange(len(weight)), weight / weight.sum()
    rows = np.random.default_rng(0).permutation(len(weight))
    if np.ptp(weight):  # even steps through the total weight, which miss no heavy row
        steps = (np.arange(most) + 0.5) / most * weight.sum()
        rows = rows[np.searchsorted(weight[rows].cumsum(), steps)]
    return np.sort(rows[:most]), np.full(most, 1 / most)


def _quantiles(values: np.ndarray, weight: Weights, levels: np.ndarray) -> np.ndarray:
    if not np.ptp(weight):
        return np.quantile(values, levels)
    return np.quantile(values, levels, weights=weight, method="inverted_cdf")


def value_grid(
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


def shown(fitted: Learned, output: np.ndarray) -> Float[np.ndarray, "rows outputs"]:
    if fitted.model.task == "multilabel":
        return special.expit(output)
    if fitted.classes is None or not fitted.model._traits.has_probabilities:
        return output.reshape(len(output), -1)
    return probabilities(output)[:, 1:] if output.ndim == 1 else probabilities(output)


def _quantity(fitted: Learned) -> str:
    if fitted.model.task == "multilabel":
        return "probability"
    if fitted.classes is None:
        target = fitted.metadata.get("target")
        return quantity("prediction" if target is None else f"predicted {target}", fitted)
    kind = "probability" if fitted.model._traits.has_probabilities else "score"
    label = fitted.classes.tolist()[1]
    event = f"{fitted.metadata['target']} = {label}" if "target" in fitted.metadata else label
    return f"{kind} of {event}" if len(fitted.classes) == 2 else kind


def _unit(fitted: Learned) -> str:
    if fitted.model.task == "regression":
        prefix = LOGARITHM if fitted.model._traits.log_link else ""
        return prefix + _quantity(fitted)
    if fitted.model.task != "multilabel" and fitted.classes is not None and len(fitted.classes) > 2:
        return "class score"  # only the difference between two of them is a log odds
    return _quantity(fitted).replace("probability", "log odds", 1)


def check_names(names: list[str], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"There is no effect of {listing(unknown)}. Choose a number, a date or a category: "
            f"{listing(known, 30)}."
        )

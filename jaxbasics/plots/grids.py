"""Tables of numbers as coloured cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from jaxbasics.plots import canvas
from jaxbasics.plots.curves import grows_by_factors, place

MOST_WRITTEN_ROWS = 15  # a taller table has no room for a number in each cell
MOST_VECTOR_CELLS = 400  # an SVG gets more cells as one picture
LUMINANCE = (0.3, 0.59, 0.11)  # how bright red, green and blue look


def heat_map(
    scores: Float[ArrayLike, "rows columns"],
    rows: Sequence[Any],
    columns: Sequence[Any],
    *,
    settings: tuple[str, str] = ("", ""),
    metric: str = "score",
    higher_is_better: bool = True,
    chosen: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a score for each pair of two settings' values, and return the figure.

    Args:
        scores: The table of scores. Brighter is better, and NaN is left blank.
        rows: The first setting's values.
        columns: The second setting's values.
        settings: The names of the two settings.
        metric: The label of the colour bar.
        higher_is_better: Whether high scores are the bright ones.
        chosen: The (row, column) of a cell to frame.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = heat_map([[0.7, 0.8], [0.9, 0.6]], [1, 10], [2, 3], settings=("l2", "degree"))
    """
    table = np.ma.masked_invalid(np.asarray(scores, float))
    if table.shape != (len(rows), len(columns)):
        raise ValueError(f"scores has shape {table.shape}. Give ({len(rows)}, {len(columns)}).")
    ax = canvas.axes(ax, (6.4, 4.2))
    mesh = _cells(ax, table, rows, columns, *_shading(table, higher_is_better))
    _colour_bar(ax, mesh, metric)
    _write(ax, mesh, table, "{:.3g}", most_columns=8)
    if chosen is not None:
        corner = (chosen[1] - 0.5, chosen[0] - 0.5)
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, ec=canvas.ORANGE, lw=2.5, clip_on=False))
    return canvas.finish(ax, settings[1], settings[0])


def score_scatter(
    scores: Float[np.ndarray, " candidates"],
    settings: dict[str, Sequence[float]],
    metric: str,
    higher_is_better: bool,
    chosen: int,
    ax: Axes | None,
) -> Figure:
    """As `heat_map`, for candidates that were drawn and so lie on no grid."""
    ax = canvas.axes(ax, (6.4, 4.2))
    known = np.isfinite(scores)
    x, y = (np.array(values, float) for values in settings.values())
    place(ax, x.tolist())
    if y.min() > 0 and grows_by_factors(np.unique(y)):
        ax.set_yscale("log")
    dense = len(x) > canvas.DENSE
    (blank,) = ax.plot(x[~known], y[~known], "x", c=canvas.GREY, ms=4, rasterized=dense)
    shades, norm = _shading(np.ma.masked_invalid(scores), higher_is_better)
    dots = ax.scatter(x[known], y[known], c=scores[known], cmap=shades, norm=norm, rasterized=dense)
    (ring,) = ax.plot(x[chosen], y[chosen], "o", mfc="none", mec=canvas.ORANGE, ms=12, mew=2)
    _colour_bar(ax, dots, metric)
    entries = [(ring, "chosen")]
    if not known.all():
        entries.append((blank, "no score"))
    canvas.legend(ax, entries)
    return canvas.finish(ax, *settings)


def confusion_matrix(
    actual: Any,
    predicted: Any,
    *,
    classes: Sequence[Any] | None = None,
    weight: Float[ArrayLike, " rows"] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw how many rows of each class were predicted as each, and return the figure.

    Each cell is shaded by its share of the actual class.

    Args:
        actual: Each row's true label.
        predicted: Each row's predicted label.
        classes: All the labels, in the order to show them. By default they are sorted.
        weight: How much each row counts.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = confusion_matrix(["cat", "dog", "dog"], ["cat", "dog", "cat"])
    """
    canvas.same_length(actual=actual, predicted=predicted, weight=weight)
    actual = np.ravel(actual).tolist()
    predicted = np.ravel(predicted).tolist()
    seen = {*actual, *predicted}
    labels = sorted(seen) if classes is None else np.asarray(classes).tolist()
    if unknown := seen - set(labels):
        raise ValueError(f"The labels {list(unknown)[:10]} are not among the classes. Add them.")
    index = {label: code for code, label in enumerate(labels)}
    counts = np.zeros((len(labels), len(labels)))
    cells: Any = ([index[label] for label in actual], [index[label] for label in predicted])
    np.add.at(counts, cells, 1 if weight is None else np.asarray(weight))

    side = min(2.8 + 0.25 * len(labels), 6.5)
    ax = canvas.axes(ax, (side + 0.4, side))
    totals = counts.sum(1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    mesh = _cells(ax, shares, labels, labels, "Blues", Normalize(0, 1))
    _write(ax, mesh, counts, "{:,.1f}" if (counts % 1).any() else "{:,.0f}", most_columns=15)
    ax.invert_yaxis()
    return canvas.finish(ax, "predicted", "actual")


def _shading(scores: np.ma.MaskedArray, higher_is_better: bool) -> tuple[str, Normalize]:
    """The colours stop at three times the median shortfall, so that the good scores differ."""
    known = scores.compressed() if scores.count() else np.zeros(1)
    best = known.max() if higher_is_better else known.min()
    reach = 3 * np.median(np.abs(known - best)) or np.inf
    low, high = max(known.min(), best - reach), min(known.max(), best + reach)
    return "viridis" if higher_is_better else "viridis_r", Normalize(low, high)


def _colour_bar(ax: Axes, marks: Any, metric: str) -> None:
    scores, norm = marks.get_array(), marks.norm
    if scores.min() < norm.vmin:
        extend = "min"
    elif scores.max() > norm.vmax:
        extend = "max"
    else:
        extend = "neither"
    bar = ax.figure.colorbar(marks, ax=ax, label=canvas.literal(metric), extend=extend)
    if bar.solids is not None:
        bar.solids.set(rasterized=False, edgecolor="face")


def _cells(
    ax: Axes, table: Any, rows: Sequence[Any], columns: Sequence[Any], shades: str, norm: Normalize
) -> Any:
    edges = (np.arange(count + 1) - 0.5 for count in reversed(table.shape))
    palette = colormaps[shades].resampled(64)
    mesh = ax.pcolormesh(
        *edges, table, cmap=palette, norm=norm, rasterized=table.size > MOST_VECTOR_CELLS
    )
    canvas.name_ticks(ax.xaxis, columns)
    canvas.name_ticks(ax.yaxis, rows)
    ax.spines[:].set_visible(False)
    return mesh


def _write(ax: Axes, mesh: Any, table: Any, pattern: str, most_columns: int) -> None:
    """Each cell's number, if there is room, in black or white as its shade requires."""
    if table.shape[1] > most_columns or len(table) > MOST_WRITTEN_ROWS:
        return
    brightness = mesh.to_rgba(mesh.get_array())[..., :3] @ LUMINANCE
    for (row, column), value in np.ma.ndenumerate(table):
        ink = "black" if brightness[row, column] > 0.5 else "white"
        ax.text(column, row, pattern.format(value), ha="center", va="center", c=ink, size="small")

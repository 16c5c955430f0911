"""What a pair of columns adds to their two curves."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxbasics.plots import canvas, ticks
from jaxbasics.plots.ticks import Side

Heights = Float[np.ndarray, "across up"]

MOST_CURVES = 7  # a pair in which both columns have more values is a heat map
SHADED_SHARE = 0.98  # of the cells, which the colours span; a corner may be far larger
LEVEL_INCHES = 0.13  # the room for the name of a level
LABEL_LETTERS = 26  # on one line beside the plot
LABEL_LINES = 2
EMPTY_COLOUR = "#d9d9d9"  # of a heat map's cells that have no rows


class Priority(NamedTuple):
    """A column's claim to the x axis. Two claims are compared field by field."""

    has_many_values: bool  # few values are best as the curves
    is_number: bool  # names are best read down the side of a map
    values: int


def surface(
    across: Side,
    up: Side,
    heights: Heights,
    rows: Int[np.ndarray, "across up"],
    *,
    label: str,
    is_logarithm: bool,
    ax: Axes | None = None,
) -> Figure:
    """A curve for each value of one column if it has few, or else a heat map.

    `rows` counts the table's rows in each cell. A cell that is far from any row is left empty,
    since its height is only an extrapolation. Logarithms are labelled as factors, such as ×2.
    """
    if _priority_for_x_axis(across) < _priority_for_x_axis(up):
        across, up = up, across
        heights = heights.T
        rows = rows.T
    is_shown = _with_neighbours(rows > 0, across)
    is_shown = _with_neighbours(is_shown.T, up).T
    heights = np.where(is_shown, heights, np.nan)

    if len(up.values) <= MOST_CURVES:
        width = _inches(across, at_least=3.9, margin=1.8)
        height = 2.5
        ax = canvas.axes(ax, (width, height))
        scale = _draw_curves(ax, across, up, heights)
    else:
        width = _inches(across, at_least=4.4, margin=2.2)
        height = _inches(up, at_least=2.9, margin=1)
        ax = canvas.axes(ax, (width, height))
        scale = _draw_map(ax, across, up, heights)

    ticks.mark(ax.xaxis, across)
    if is_logarithm:
        low, high = scale.get_view_interval()
        places, factors = ticks.factor_ticks(low, high)
        scale.set_ticks(places, factors)
    figure = canvas.finish(ax, across.name, up.name)
    # For curves the scale is the y axis, so this replaces the label that it has just been given.
    shortened = canvas.literal(label, LABEL_LINES * LABEL_LETTERS)
    scale.set_label_text(textwrap.fill(shortened, LABEL_LETTERS))
    return canvas.with_fonts(figure)


def _priority_for_x_axis(side: Side) -> Priority:
    return Priority(
        has_many_values=len(side.values) > MOST_CURVES,
        is_number=not side.has_levels,
        values=len(side.values),
    )


def _inches(side: Side, *, at_least: float, margin: float) -> float:
    """The figure's length along one side, with room for the name of each level."""
    names = LEVEL_INCHES * len(side.values) if side.has_levels else 0
    return max(at_least, margin + names)


def _with_neighbours(
    has_rows: Bool[np.ndarray, "values others"], side: Side
) -> Bool[np.ndarray, "values others"]:
    """Along a number of many values, a cell also counts if it lies next to one that has rows."""
    count = len(side.numbers)  # the blanks, which come after these, have no neighbours
    if count <= MOST_CURVES:
        return has_rows
    near = has_rows.copy()
    near[1:count] |= has_rows[: count - 1]
    near[: count - 1] |= has_rows[1:count]
    return near


def _with_gap(
    side: Side, heights: Float[np.ndarray, "values others"]
) -> tuple[Float[np.ndarray, " places"], Float[np.ndarray, "places others"]]:
    """The places and the heights, with an empty stretch between the numbers and the blanks."""
    places = side.places
    if not side.has_blank:
        return places, heights
    last_number, blank = places[-2:]
    gap = (2 * last_number + blank) / 3  # a third of the way to the blanks
    places = np.insert(places, -1, gap)
    heights = np.insert(heights, -1, np.nan, axis=0)
    return places, heights


def _curve_style(across: Side) -> dict[str, Any]:
    """Levels get dots, a few numbers get joined dots, and many numbers get a line."""
    style: dict[str, Any] = {"linestyle": "-", "marker": "o", "markersize": 4}
    if across.has_levels:
        return style | {"linestyle": ""}
    if len(across.numbers) <= MOST_CURVES:
        return style
    if across.has_blank:
        return style | {"markevery": [-1]}  # no line reaches the blanks, so they need a dot
    return style | {"marker": ""}


def _draw_curves(ax: Axes, across: Side, up: Side, heights: Heights) -> Axis:
    """Draw a curve for each value of `up`, and return the axis on which the heights are read."""
    places, heights = _with_gap(across, heights)
    style = _curve_style(across)
    ax.axhline(0, color=canvas.GREY, linewidth=0.5)
    entries = []
    for index, name in enumerate(up.labels):
        (line,) = ax.plot(places, heights[:, index], color=canvas.colour(index), **style)
        entries.append((line, name))
    canvas.legend(ax, entries, outside=True, title=up.name)
    return ax.yaxis


def _draw_map(ax: Axes, across: Side, up: Side, heights: Heights) -> Axis:
    """Draw a heat map, and return the axis of its colour bar, on which the heights are read."""
    sizes = abs(heights[~np.isnan(heights)])
    limit = np.quantile(sizes, SHADED_SHARE) if sizes.any() else 1
    around_zero = Normalize(-limit, limit)
    x, heights = _with_gap(across, heights)
    y, by_row = _with_gap(up, heights.T)
    mesh = ax.pcolormesh(x, y, by_row, cmap="RdBu_r", norm=around_zero, rasterized=True)
    ax.set_facecolor(EMPTY_COLOUR)
    ticks.mark(ax.yaxis, up)
    bar = ax.figure.colorbar(mesh, ax=ax, extend="both")
    bar.ax.locator_params(nbins=4)
    return bar.ax.yaxis

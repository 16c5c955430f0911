"""What a pair of columns adds to their two curves."""

import textwrap
from typing import Any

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

    Where the table has no `rows`, nothing is drawn. Logarithms are labelled as factors.
    """
    if _priority_for_x_axis(across) < _priority_for_x_axis(up):
        across, up, heights, rows = up, across, heights.T, rows.T
    is_shown = _with_neighbours(_with_neighbours(rows > 0, across).T, up).T
    heights = np.where(is_shown, heights, np.nan)

    if len(up.values) <= MOST_CURVES:
        ax = canvas.axes(ax, (max(3.9, 1.8 + _inches_of_names(across)), 2.5))
        scale = _draw_curves(ax, across, up, heights)
    else:
        width = max(4.4, 2.2 + _inches_of_names(across))
        ax = canvas.axes(ax, (width, max(2.9, 1 + _inches_of_names(up))))
        scale = _draw_map(ax, across, up, heights)
    ticks.mark(ax.xaxis, across)
    if is_logarithm:
        scale.set_ticks(*ticks.factor_ticks(*scale.get_view_interval()))
    figure = canvas.finish(ax, across.name, up.name)
    scale.set_label_text(textwrap.fill(canvas.literal(label, 2 * LABEL_LETTERS), LABEL_LETTERS))
    return canvas.with_fonts(figure)


def _priority_for_x_axis(side: Side) -> tuple[bool, bool, int]:
    """Few values are best as the curves, and names are best read down the side of a map."""
    return len(side.values) > MOST_CURVES, not side.has_levels, len(side.values)


def _inches_of_names(side: Side) -> float:
    return LEVEL_INCHES * len(side.values) if side.has_levels else 0


def _with_neighbours(
    has_rows: Bool[np.ndarray, "values others"], side: Side
) -> Bool[np.ndarray, "values others"]:
    """Along a number of many values, a cell also counts if it lies next to one that has rows."""
    count = len(side.numbers)
    if count <= MOST_CURVES:
        return has_rows
    near = has_rows.copy()
    near[1:count] |= has_rows[: count - 1]
    near[: count - 1] |= has_rows[1:count]
    return near


def _with_gap(side: Side, heights: Heights) -> tuple[Float[np.ndarray, " places"], np.ndarray]:
    """The places and the heights, with an empty stretch between the numbers and the blanks."""
    places = side.places
    if not side.has_blank:
        return places, heights
    gap = (2 * places[-2] + places[-1]) / 3
    return np.insert(places, -1, gap), np.insert(heights, -1, np.nan, axis=0)


def _draw_curves(ax: Axes, across: Side, up: Side, heights: Heights) -> Axis:
    """Returns the axis on which the heights are read."""
    places, heights = _with_gap(across, heights)
    has_line = not across.has_levels
    has_dots = across.has_levels or len(across.numbers) <= MOST_CURVES
    style: Any = {"ls": "-" if has_line else "", "marker": "o", "ms": 4}
    if not has_dots:
        style |= {"markevery": [-1]} if across.has_blank else {"marker": ""}
    ax.axhline(0, c=canvas.GREY, lw=0.5)
    lines = [
        ax.plot(places, curve, c=canvas.colour(index), **style)[0]
        for index, curve in enumerate(heights.T)
    ]
    canvas.legend(ax, list(zip(lines, up.labels, strict=True)), outside=True, title=up.name)
    return ax.yaxis


def _draw_map(ax: Axes, across: Side, up: Side, heights: Heights) -> Axis:
    """Returns the axis on which the heights are read."""
    sizes = abs(heights[~np.isnan(heights)])
    reach = np.quantile(sizes, SHADED_SHARE) if sizes.any() else 1
    colours: Any = {"cmap": "RdBu_r", "norm": Normalize(-reach, reach)}
    x, heights = _with_gap(across, heights)
    y, by_row = _with_gap(up, heights.T)
    mesh = ax.pcolormesh(x, y, by_row, rasterized=True, **colours)
    ax.set_facecolor("#d9d9d9")
    ticks.mark(ax.yaxis, up)
    bar = ax.figure.colorbar(mesh, ax=ax, extend="both")
    bar.ax.locator_params(nbins=4)
    return bar.ax.yaxis

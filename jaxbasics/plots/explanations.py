"""What a model makes of each column."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas, ticks

MOST_DOTS = 7  # a curve through more values is a plain line


def importance(
    columns: Sequence[str],
    mean: Float[ArrayLike, " columns"],
    spread: Float[ArrayLike, " columns"] | None = None,
    *,
    metric: str = "score",
    ax: Axes | None = None,
) -> Figure:
    """Draw a bar for each column's permutation importance, and return the figure.

    Args:
        columns: The columns' names, from the top down.
        mean: How much the score worsens when each column is shuffled.
        spread: The length of each bar's error bar, each way.
        metric: The name of the score.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = importance(["age", "dose"], [0.3, 0.1], [0.05, 0.02], metric="accuracy")
    """
    canvas.same_length(columns=columns, mean=mean, spread=spread)
    ax = canvas.axes(ax, (6, 1 + 0.28 * len(columns)))
    ax.barh(range(len(columns)), mean, xerr=spread, color=canvas.BLUE, ecolor=canvas.ORANGE)
    ax.set_yticks(range(len(columns)), [canvas.literal(name) for name in columns])
    ax.set_ylim(len(columns) - 0.4, -0.6)
    return canvas.finish(ax, f"worsening of {metric} when shuffled")


def effect(
    values: Sequence[Any],
    mean: Float[ArrayLike, "values *outputs"],
    outputs: Sequence[Any] = (),
    *,
    band: Float[ArrayLike, "2 values *outputs"] | None = None,
    name: str = "",
    label: str = "prediction",
    ax: Axes | None = None,
) -> Figure:
    """Draw a prediction against one column, and return the figure.

    Args:
        values: The column's values. Numbers get a curve, and the names of levels a dot each.
        mean: The prediction at each value, with a column for each output if there are several.
        outputs: The names of those outputs.
        band: The lower and the upper edge of a strip around a curve, or of a bar through a dot.
        name: The label of the x axis.
        label: The label of the y axis.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = effect([20, 40, 60], [0.1, 0.2, 0.5], name="age")
    """
    canvas.same_length(values=values, mean=mean)
    levels = isinstance(values[0], str)
    width = max(3.1, 0.21 * len(values)) if levels else 3.1
    ax = canvas.axes(ax, (width, 2.5))
    curves = np.reshape(mean, (len(values), -1))
    order = np.arange(len(values))
    if levels and len(values) > ticks.MOST_SLANTED:
        order = curves[:, 0].argsort(kind="stable")
        curves = curves[order]
        values = [values[j] for j in order.tolist()]
        ax.grid(axis="x", color="#eeeeee")
    ax.margins(x=0.5 / len(values) + 0.03)
    if levels:
        style = "o"
    elif len(values) <= MOST_DOTS:
        style = "o-"
    else:
        style = "-"
    places = range(len(values)) if levels else values
    lines = [
        ax.plot(places, each, style, c=canvas.colour(j), ms=5)[0] for j, each in enumerate(curves.T)
    ]
    if levels or all(isinstance(value, Real) and math.isfinite(value) for value in values):
        ticks.mark(ax.xaxis, ticks.Side(name, values))
    if band is not None:
        low, high = np.reshape(band, (2, *curves.shape))[:, order]
        for j in range(curves.shape[1]):
            if levels:
                ax.vlines(places, low[:, j], high[:, j], color=canvas.colour(j), alpha=0.6)
            else:
                ax.fill_between(places, low[:, j], high[:, j], fc=canvas.colour(j), alpha=0.2)
    if 1 < len(outputs) <= len(canvas.COLOURS):
        canvas.legend(ax, list(zip(lines, outputs, strict=True)), outside=len(outputs) > 3)
    return canvas.finish(ax, name, label)

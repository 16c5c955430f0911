"""What a model makes of each column."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas


def importance(
    columns: Sequence[str],
    mean: Float[ArrayLike, " columns"],
    spread: Float[ArrayLike, " columns"] | None = None,
    *,
    metric: str = "score",
    ax: Axes | None = None,
) -> Figure:
    """A bar for each column, from the top down, with its spread each way."""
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
    name: str = "",
    label: str = "prediction",
    ax: Axes | None = None,
) -> Figure:
    """A curve over numbers, or a dot for each level. `outputs` names several curves."""
    canvas.same_length(values=values, mean=mean)
    levels = isinstance(values[0], str)
    ax = canvas.axes(ax, (max(3.1, 0.21 * len(values) * levels), 2.5))
    curves = np.reshape(mean, (len(values), -1))
    if levels and len(values) > 8:
        order = curves[:, 0].argsort(kind="stable")
        curves, names = curves[order], [canvas.literal(values[j], 18) for j in order]
        ax.set_xticks(range(len(values)), names, rotation=90, size="x-small")
        ax.grid(axis="x", color="#eeeeee")
    elif levels:
        canvas.name_ticks(ax.xaxis, values, room=22)
    else:
        ax.locator_params(axis="x", nbins=3)
    ax.margins(x=0.5 / len(values) + 0.03)
    style = "o" if levels else "o-" if len(values) < 8 else "-"
    lines = [
        ax.plot(range(len(values)) if levels else values, each, style, c=canvas.colour(j), ms=5)[0]
        for j, each in enumerate(curves.T)
    ]
    if 1 < len(outputs) <= len(canvas.COLOURS):
        canvas.legend(ax, list(zip(lines, outputs, strict=True)), outside=len(outputs) > 3)
    return canvas.finish(ax, name, label)

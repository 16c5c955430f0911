"""A sweep's candidates, epoch by epoch."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from jaxbasics.plots import canvas

Curves = Float[np.ndarray, "candidates epochs"]

MOST_NAMED = 6  # each gets a colour, and two lines
WIDE_RANGE = 20  # curves that span this factor get a logarithmic axis
MANY_DECADES = 1000  # and from this one, ticks only at the powers of ten


def training_curves(
    training: Curves,
    held_out: Curves,
    gradient_norm: Curves,
    settings: dict[str, list[Any]],
    metric: str,
    scored: int,
    ax: Axes | None,
) -> Figure:
    """The scores, beside the gradient's norm if no `ax` is given.

    The candidates come from best to worst. Only the first `scored` have a score, and can be named.
    """
    named = min(scored, MOST_NAMED)
    if ax is None:
        figure = canvas.Figure(figsize=(10, 3.8), layout="constrained")
        ax, last = figure.subplots(1, 2)
        _draw(last, gradient_norm, named)
        canvas.finish(last, "epoch", "gradient norm")
    else:
        last = ax
    lines = _draw(ax, held_out, named, dashed=training)

    entries = [(line, _label(settings, index)) for index, line in enumerate(lines)]
    if len(held_out) > named:
        entries.append((Line2D([], [], color="#cccccc"), f"{len(held_out) - named} more"))
    entries.append((Line2D([], [], color=canvas.GREY), "held out"))
    entries.append((Line2D([], [], color=canvas.GREY, ls="--", lw=1), "training"))
    key = canvas.legend(last, entries, outside=True)
    title = canvas.literal(", ".join(settings), 40)
    key.set_title(title, prop=FontProperties(size="small"))
    return canvas.finish(ax, "epoch", metric)


def _draw(ax: Axes, curves: Curves, named: int, dashed: Curves | None = None) -> list[Line2D]:
    """The first candidates in colour, and the rest in grey behind them."""
    epochs = np.arange(1, curves.shape[1] + 1)
    marker = "o" if len(epochs) == 1 else ""
    lines = []
    for index, curve in enumerate(curves[:named]):
        style: Any = {"color": canvas.colour(index), "marker": marker, "zorder": 3 + named - index}
        lines += ax.plot(epochs, curve, lw=2.2 if index == 0 else 1.3, **style)
        if dashed is not None:
            ax.plot(epochs, dashed[index], ls="--", lw=1, **style)

    # The grey curves do not set the limits, so that one that diverges cannot flatten the others.
    faint = [np.c_[epochs, curve] for curve in curves[named:]]
    dense = curves[named:].size > canvas.DENSE
    ax.add_collection(LineCollection(faint, color="#cccccc", lw=0.7, rasterized=dense), False)

    shown = np.concatenate([np.asarray(line.get_ydata()) for line in ax.get_lines()])
    shown = shown[np.isfinite(shown)]
    if len(shown) and 0 < WIDE_RANGE * shown.min() < shown.max():
        ax.set_yscale("log")
        has_room = shown.max() < MANY_DECADES * shown.min()
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if has_room else (1,)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(ticker.NullLocator())
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    ax.spines[["top", "right"]].set_visible(False)
    return lines


def _label(settings: dict[str, list[Any]], index: int) -> str:
    values = [each[index] for each in settings.values()]
    text = ", ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
    return f"{text} (chosen)".lstrip() if index == 0 else text

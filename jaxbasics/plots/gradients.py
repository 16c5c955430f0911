"""Pictures of descent: of a model's parameters, and of its settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas


def contours(
    u: Float[np.ndarray, " u"],
    v: Float[np.ndarray, " v"],
    cost: Float[np.ndarray, "v u"],
    path: Float[np.ndarray, "steps 2"],
    names: Sequence[str],
    *,
    diverges: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """A path over the contours of a cost. Darker is higher."""
    ax = canvas.axes(ax, (5, 4))
    # Bands of equal area show the valley's floor as clearly as its walls.
    levels = np.unique(np.quantile(cost[np.isfinite(cost)], np.linspace(0, 1, 12) ** 1.5))
    if len(levels) > 1:
        shades = colors.BoundaryNorm(levels, 256)
        ax.contourf(u, v, cost, levels, cmap="Blues", norm=shades, alpha=0.55)
    ax.plot(*path.T, ".-", color=canvas.ORANGE, lw=1, ms=4, rasterized=len(path) > canvas.DENSE)
    start = ax.plot(*path[0], "o", color="black", mfc="white")[0]
    end = ax.plot(*path[-1], "*", color="black", ms=9)[0]
    end_label = f"step {len(path) - 1}"
    if diverges:
        end_label += ", diverging"
    canvas.legend(ax, [(start, "start"), (end, end_label)])
    return canvas.finish(ax, *names)


def tuning(
    history: Float[np.ndarray, " steps"],
    nested: Float[np.ndarray, " tried"] | None,
    path: Float[np.ndarray, "steps groups"],
    labels: Sequence[Any],
    metric: str,
    setting: str,
) -> Figure:
    """The scores of a descent on a setting, beside each group's value."""
    figure = canvas.Figure(figsize=(9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for ax in (left, right):
        ax.spines[["top", "right"]].set_visible(False)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    entries = [(left.plot(history, "o-", color=canvas.BLUE, ms=4)[0], "the folds it descends")]
    if nested is not None:
        entries.append((left.plot(nested, "o-", color=canvas.ORANGE, ms=4)[0], "nested folds"))
        stop = left.axvline(len(history) - 1, color=canvas.GREY, ls="--", lw=1)
        entries.append((stop, "the guard stops here" if len(path) > 1 else "it keeps one value"))
    canvas.legend(left, entries)
    canvas.finish(left, "step", metric)

    if len(labels) > len(canvas.COLOURS):
        right.semilogy(path, ".-", color=canvas.GREY, lw=0.5, ms=2, alpha=0.5)
    else:
        lines = [right.semilogy(v, ".-", color=canvas.colour(i))[0] for i, v in enumerate(path.T)]
        if len(lines) > 1:
            canvas.legend(right, list(zip(lines, labels, strict=True)), outside=True)
    return canvas.finish(right, "step", setting)

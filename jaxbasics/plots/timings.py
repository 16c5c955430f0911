"""How the time of a call grows with its size."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas


def timings(
    curves: Mapping[str, Sequence[tuple[int, float, float]]],
    compiling: Sequence[tuple[int, float]],
    *,
    ax: Axes | None = None,
) -> Figure:
    """A line of (size, seconds, spread) for each runner, and a dotted one of (size, seconds)."""
    ax = canvas.axes(ax, (7, 3.8))
    entries = []
    for index, (runner, points) in enumerate(curves.items()):
        sizes, seconds, spread = np.array(sorted(points)).T
        half = np.minimum(spread, seconds) / 2
        shade = canvas.colour(index)
        ax.vlines(sizes, seconds - half, seconds + half, color=shade, lw=1)
        entries.append((ax.loglog(sizes, seconds, "o-", color=shade, ms=4)[0], runner))
    once = ax.loglog(*np.array(sorted(compiling)).T, ".:", color=canvas.GREY)[0]
    canvas.legend(ax, [*entries, (once, "compiling, once")], outside=True)
    return canvas.finish(ax, "size", "seconds a call")

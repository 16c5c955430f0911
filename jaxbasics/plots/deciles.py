"""A model's mean prediction beside the actual mean, in groups of rows."""

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxbasics.plots import canvas


def actual_against_expected(
    actual: Float[np.ndarray, " groups"], expected: Float[np.ndarray, " groups"], name: str
) -> Figure:
    """The groups run from the lowest predictions to the highest."""
    places = np.arange(1, len(actual) + 1)
    ax = canvas.axes(None)
    bars = ax.bar(places, actual, color=canvas.BLUE, alpha=0.45)
    (line,) = ax.plot(places, expected, "o-", color=canvas.ORANGE, ms=5)
    ax.set_xticks(places)
    canvas.legend(ax, [(bars, "actual"), (line, "expected")])
    return canvas.finish(ax, "decile of the prediction", name)

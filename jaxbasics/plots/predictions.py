"""A model's predictions beside the truth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas

RESOLUTION = 250  # points along each side of a decision boundary's grid


def decision_boundary(
    predict: Callable[[np.ndarray], Any],
    x: Float[ArrayLike, "rows 2"],
    y: Any,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The rows, over the regions where `predict` (such as `fitted.predict`) gives each label."""
    points, names = canvas.plane(x, names)
    canvas.same_length(x=points, y=y)
    low, high = np.nanmin(points, 0), np.nanmax(points, 0)
    margin = np.where(high > low, 0.06 * (high - low), 0.5)
    across, up = np.linspace(low - margin, high + margin, RESOLUTION).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    both = np.concatenate([np.ravel(y), np.asarray(predict(grid))])
    labels, codes = np.unique(both, return_inverse=True)
    regions = codes[len(points) :].reshape(RESOLUTION, RESOLUTION)

    ax = canvas.axes(ax, (6, 4.2))
    for code in np.unique(regions):
        shade = [canvas.colour(code)]
        ax.contourf(across, up, 1.0 * (regions == code), [0.5, 1.5], colors=shade, alpha=0.18)
    ax.set_rasterization_zorder(1.5)  # the regions' outlines can be long
    canvas.scatter_groups(ax, points, codes[: len(points)], labels.tolist())
    return canvas.finish(ax, *names)


def roc_curve(
    positive: Bool[ArrayLike, " rows"],
    scores: Float[ArrayLike, " rows"],
    *,
    weight: Float[ArrayLike, " rows"] | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """The share of positives found against that of false alarms, as the threshold falls.

    `positive` is true or 1 for the positive rows. `threshold`, in the scores' units, is marked.
    """
    truth, score = np.asarray(positive), np.asarray(scores, float)
    if score.ndim != 1 or truth.shape != score.shape or set(np.unique(truth).tolist()) != {0, 1}:
        raise ValueError(
            "roc_curve takes a true or false for each row, with some of both, and one score a row: "
            "roc_curve(y == label, probabilities[:, column])."
        )
    canvas.same_length(scores=score, weight=weight)
    mass = np.ones(len(score)) if weight is None else np.asarray(weight, float)
    cuts, rank = np.unique(-score, return_inverse=True)  # rows that tie make one slanted step
    alarms, hits = (
        np.r_[0, np.bincount(rank, mass * (truth == side)).cumsum()] / mass[truth == side].sum()
        for side in (0, 1)
    )
    # The curve is two units long, so this many points draw it to within a pixel.
    kept = np.unique(np.searchsorted(alarms + hits, np.linspace(0, 2, canvas.DENSE)[:-1]))

    ax = canvas.axes(ax, (4.4, 4.2))
    ax.plot([0, 1], [0, 1], color=canvas.GREY, ls=":", lw=1)
    (curve,) = ax.plot(np.r_[alarms[kept], 1], np.r_[hits[kept], 1], color=canvas.BLUE)
    entries = [(curve, f"area {np.trapezoid(hits, alarms):.3f}")]
    if threshold is not None:
        at = np.searchsorted(cuts, -threshold, side="right")
        (point,) = ax.plot(alarms[at], hits[at], "o", color=canvas.ORANGE)
        entries.append((point, f"threshold {threshold:.3g}"))
    canvas.legend(ax, entries)
    return canvas.finish(ax, "false positive rate", "true positive rate")


def residuals(
    actual: Float[ArrayLike, " rows"],
    predicted: Float[ArrayLike, " rows"],
    *,
    name: str = "",
    ax: Axes | None = None,
) -> Figure:
    """Each row's error against its prediction. A curve or a funnel shows what the model misses."""
    truth, guess = (np.asarray(part, float).ravel() for part in (actual, predicted))
    canvas.same_length(actual=truth, predicted=guess)
    ax = canvas.axes(ax)
    ax.axhline(0, color=canvas.GREY, lw=1)
    canvas.dots(ax, np.c_[guess, truth - guess], canvas.BLUE, len(guess))
    return canvas.finish(ax, f"predicted {name}".strip(), "actual − predicted")


def calibration(
    happened: Bool[ArrayLike, " rows"],
    probability: Float[ArrayLike, " rows"],
    *,
    ax: Axes | None = None,
) -> Figure:
    """How often something happened against its predicted probability, in up to ten groups of rows.

    The bars are Wilson's 95% intervals. Honest probabilities lie along the diagonal.
    """
    truth, chance = np.asarray(happened), np.asarray(probability, float)
    canvas.same_length(happened=truth, probability=chance)
    if not (chance.ndim == 1 and np.isin(truth, (0, 1)).all() and (abs(chance - 0.5) <= 0.5).all()):
        raise ValueError(
            "calibration takes a true or false and a probability for each row: "
            "calibration(y == label, probabilities[:, column])."
        )
    edges = np.quantile(chance, np.linspace(0, 1, np.clip(len(chance) // 10, 2, 10) + 1)[1:-1])
    _, group, rows = np.unique(edges.searchsorted(chance), return_inverse=True, return_counts=True)
    predicted, share = (np.bincount(group, each) / rows for each in (chance, 1.0 * truth))
    pull = 1.96**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)

    ax = canvas.axes(ax, (4.4, 4.2))
    top = min(1, max(predicted.max(), (centre + reach).max()))
    ax.plot([0, top], [0, top], color=canvas.GREY, ls=":", lw=1)
    ax.vlines(predicted, centre - reach, centre + reach, color=canvas.BLUE, alpha=0.35)
    ax.plot(predicted, share, "o-", color=canvas.BLUE, ms=4)
    return canvas.finish(ax, "predicted probability", "observed share")

"""A model's predictions beside the truth."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbasics.plots import canvas

RESOLUTION = 250  # points along each side of a decision boundary's grid
Z_95 = 1.96  # 95% of a normal distribution lies within this many standard deviations
FEWEST_GROUP_ROWS = 10  # in each group of a calibration plot, if there are enough for two
MOST_GROUPS = 10


def decision_boundary(
    predict: Callable[[np.ndarray], Any],
    x: Float[ArrayLike, "rows 2"],
    y: Any,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the rows over the regions where a classifier gives each label, and return the figure.

    Args:
        predict: A function from rows to labels, such as `fitted.predict`.
        x: The rows, in two columns.
        y: Each row's true label.
        names: The labels of the two axes. By default they are a frame's columns, or x0 and x1.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = decision_boundary(lambda x: x[:, 0] > 1, [[0, 0], [2, 1]], [False, True])
    """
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
    """Draw the true positive rate against the false positive rate, and return the figure.

    Args:
        positive: True or 1 for each positive row.
        scores: Each row's score or probability, which is higher for a likelier positive.
        weight: How much each row counts.
        threshold: A threshold to mark, in the units of the scores.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = roc_curve([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9], threshold=0.5)
    """
    truth = np.asarray(positive)
    score = np.asarray(scores, float)
    if score.ndim != 1 or truth.shape != score.shape or set(np.unique(truth).tolist()) != {0, 1}:
        raise ValueError(
            "roc_curve takes a true or false for each row, with some of both, and one score a row: "
            "roc_curve(y == label, probabilities[:, column])."
        )
    canvas.same_length(scores=score, weight=weight)
    mass = np.ones(len(score)) if weight is None else np.asarray(weight, float)
    cuts, rank = np.unique(-score, return_inverse=True)  # rows that tie make one slanted step

    def share_above_each_cut(is_member: np.ndarray) -> np.ndarray:
        return np.r_[0, np.bincount(rank, mass * is_member).cumsum()] / mass[is_member].sum()

    alarms = share_above_each_cut(truth == 0)
    hits = share_above_each_cut(truth == 1)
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
    """Draw each row's error against its prediction, and return the figure.

    A curve or a funnel in the dots shows what the model misses.

    Args:
        actual: Each row's target.
        predicted: Each row's prediction.
        name: The target's name, for the label of the x axis.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = residuals([1.0, 2.0, 4.0], [1.2, 2.1, 3.5], name="price")
    """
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
    """Draw how often something happened against its predicted probability, and return the figure.

    The rows are put in up to ten groups, and the bars are Wilson's 95% intervals. Honest
    probabilities lie along the diagonal.

    Args:
        happened: True or 1 for each row in which it happened.
        probability: Each row's predicted probability of that.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = calibration([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9])
    """
    truth = np.asarray(happened)
    chance = np.asarray(probability, float)
    canvas.same_length(happened=truth, probability=chance)
    if not (chance.ndim == 1 and np.isin(truth, (0, 1)).all() and (abs(chance - 0.5) <= 0.5).all()):
        raise ValueError(
            "calibration takes a true or false and a probability for each row: "
            "calibration(y == label, probabilities[:, column])."
        )
    groups = np.clip(len(chance) // FEWEST_GROUP_ROWS, 2, MOST_GROUPS)
    edges = np.quantile(chance, np.linspace(0, 1, groups + 1)[1:-1])
    _, group, rows = np.unique(edges.searchsorted(chance), return_inverse=True, return_counts=True)
    predicted = np.bincount(group, chance) / rows
    share = np.bincount(group, 1.0 * truth) / rows
    # Wilson's interval is centred on the share after z² rows are added, half of them positive.
    added = Z_95**2 / rows
    centre = (share + added / 2) / (1 + added)
    reach = np.sqrt(added * share * (1 - share) + added**2 / 4) / (1 + added)

    ax = canvas.axes(ax, (4.4, 4.2))
    top = min(1, max(predicted.max(), (centre + reach).max()))
    ax.plot([0, top], [0, top], color=canvas.GREY, ls=":", lw=1)
    ax.vlines(predicted, centre - reach, centre + reach, color=canvas.BLUE, alpha=0.35)
    ax.plot(predicted, share, "o-", color=canvas.BLUE, ms=4)
    return canvas.finish(ax, "predicted probability", "observed share")


def actual_against_expected(
    actual: Float[np.ndarray, " groups"], expected: Float[np.ndarray, " groups"], name: str
) -> Figure:
    """Each group's actual mean beside its mean prediction, from the lowest predictions upward."""
    places = np.arange(1, len(actual) + 1)
    ax = canvas.axes(None)
    bars = ax.bar(places, actual, color=canvas.BLUE, alpha=0.45)
    (line,) = ax.plot(places, expected, "o-", color=canvas.ORANGE, ms=5)
    ax.set_xticks(places)
    canvas.legend(ax, [(bars, "actual"), (line, "expected")])
    return canvas.finish(ax, "decile of the prediction", name)

"""Scores and coefficients against one quantity."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxbasics.plots import canvas

Scores = Float[ArrayLike, "values *folds"]

WIDE_SCORES = 100  # scores that span this factor get a logarithmic axis
WIDE_VALUES = 20  # a setting's values may get one if they span this factor
MOST_DOTS = 30  # a curve through more points is a plain line


def validation_curve(
    values: Sequence[Any],
    held_out: Scores,
    training: Scores | None = None,
    *,
    setting: str = "setting",
    metric: str = "score",
    chosen: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw mean scores against a setting, one standard error each way, and return the figure.

    Where both curves are poor the model underfits; where they part, it overfits.

    Args:
        values: The setting's values, as numbers or names.
        held_out: A score for each value, or a row of scores with one for each fold.
        training: The same, on the training rows.
        setting: The label of the x axis.
        metric: The label of the y axis.
        chosen: The index in `values` to mark.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = validation_curve([0.1, 1, 10], [0.7, 0.9, 0.8], setting="l2", chosen=1)
    """
    canvas.same_length(values=values, held_out=held_out, training=training)
    ax = canvas.axes(ax)
    x, joined = place(ax, values)
    ax.update_datalim(np.c_[x, x], updatey=False)  # values without a score keep their place
    entries = [(draw_scores(ax, x, held_out, canvas.BLUE, joined), "held out")]
    if training is not None:
        entries.append((draw_scores(ax, x, training, canvas.ORANGE, joined), "training"))
    # One diverged candidate must not flatten the rest of the curve.
    means = mean_and_error(held_out)[0]
    finite = means[np.isfinite(means)]
    if len(finite) and 0 < WIDE_SCORES * finite.min() < finite.max():
        ax.set_yscale("log")
    elif len(finite) and finite.min() < -WIDE_SCORES * max(
        abs(finite.max()), 1
    ):  # a log-likelihood
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(max(abs(finite.max()), 1))))
    if chosen is not None:
        entries.append(mark_chosen(ax, x[chosen], values[chosen]))
    canvas.legend(ax, entries)
    return canvas.finish(ax, setting, metric)


def null_distribution(
    null: Float[np.ndarray, " permutations"],
    score: float,
    p_value: float,
    metric: str,
    ax: Axes | None,
) -> Figure:
    """The scores on shuffled targets, and the real one."""
    ax = canvas.axes(ax)
    bars: Any = ax.hist(null[np.isfinite(null)], 30, color=canvas.BLUE)[2]
    line = ax.axvline(score, color=canvas.ORANGE, linewidth=2)
    canvas.legend(ax, [(bars[0], "shuffled targets"), (line, f"real targets, p = {p_value:.3g}")])
    return canvas.finish(ax, metric, "searches")


def learning_curve(
    rows: Float[ArrayLike, " values"],
    held_out: Scores,
    training: Scores | None = None,
    *,
    metric: str = "score",
    ax: Axes | None = None,
) -> Figure:
    """Draw scores against the number of training rows, and return the figure.

    While the two curves still close, more rows help. `rows` holds the sizes of the training sets,
    and the other arguments are those of `validation_curve`.

    >>> figure = learning_curve([50, 100, 200], [0.7, 0.8, 0.85], [1.0, 0.95, 0.9])
    """
    sizes = np.asarray(rows).tolist()
    return validation_curve(
        sizes, held_out, training, setting="training rows", metric=metric, ax=ax
    )


def coefficient_path(
    values: Sequence[float],
    coef: Float[ArrayLike, "values features"],
    names: Sequence[str] | None = None,
    *,
    setting: str = "penalty",
    chosen: int | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw each coefficient against a penalty, and return the figure.

    Args:
        values: The penalty's values.
        coef: A row of coefficients for each value.
        names: The features' names. The ten largest at `chosen`, or else anywhere, are named.
        setting: The label of the x axis.
        chosen: The index in `values` to mark.
        ax: The axes to draw on, in place of a new figure.

    >>> figure = coefficient_path([0.1, 1, 10], [[2, -1], [1, 0], [0, 0]], ["age", "dose"])
    """
    paths = np.asarray(coef, float).reshape(np.shape(coef)[0], -1).T
    names = [f"x{j}" for j in range(len(paths))] if names is None else names
    canvas.same_length(values=values, coef=coef)
    canvas.same_length(features=paths, names=names)
    ax = canvas.axes(ax, (7, 3.8))
    x, _ = place(ax, values)
    order = np.argsort(x)
    size = np.abs(np.nan_to_num(paths))
    sort_keys = [-size.max(1)]
    if chosen is not None:
        sort_keys.append(-size[:, chosen])  # `lexsort` sorts by its last key first
    ranked = np.lexsort(sort_keys)
    named, rest = np.split(ranked, [len(canvas.COLOURS)])

    faint = [np.c_[x[order], path[order]] for path in paths[rest]]
    dense = paths[rest].size > canvas.DENSE
    ax.add_collection(LineCollection(faint, color="#cccccc", lw=0.7, rasterized=dense))
    ax.axhline(0, color=canvas.GREY, lw=0.6)
    entries = [
        (ax.plot(x[order], paths[j, order], color=shade)[0], names[j])
        for j, shade in zip(named, canvas.COLOURS, strict=False)
    ]
    if chosen is not None:
        entries.append(mark_chosen(ax, x[chosen], values[chosen]))
    canvas.legend(ax, entries, outside=True)
    return canvas.finish(ax, setting, "coefficient")


def place(ax: Axes, values: Sequence[Any]) -> tuple[np.ndarray, bool]:
    """Set up the x axis. Returns each value's position, and whether a line may join them."""
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if not all(is_number(value) for value in values):
        canvas.name_ticks(ax.xaxis, values)
        ax.set_xlim(-0.5, len(values) - 0.5)
        return np.arange(len(values)), False

    x = np.array(values, float)
    positive = np.unique(x[x > 0])
    if x.min() >= 0 and grows_by_factors(positive):
        if x.min() == 0:  # which a logarithm cannot place: the axis starts with a linear stretch
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=0.7)
            locator = ax.xaxis.get_major_locator()
            if isinstance(locator, ticker.SymmetricalLogLocator):
                locator.set_params(numticks=8)
        else:
            ax.set_xscale("log")
        ax.xaxis.set_major_formatter(_short)
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    elif (x % 1 == 0).all():
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    if x.min() == x.max():
        ax.set_xticks(x[:1])
    return x, True


def _short(value: float, _: Any) -> str:
    """Rows of zeros would make neighbouring labels collide."""
    if value == 0 or 0.01 <= value <= 1000:
        return f"{value:g}"
    return np.format_float_scientific(value, 2, trim="-", exp_digits=1).replace("+", "")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def mean_and_error(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Each value's mean score and standard error, over the folds on which any has a score."""
    table = np.asarray(scores, float).reshape(np.shape(scores)[0], -1)
    table = np.where(np.isfinite(table), table, np.nan)
    defined = ~np.isnan(table).all(0)
    table = table[:, defined] if defined.any() else table
    with np.errstate(over="ignore"):
        return table.mean(1), table.std(1) / np.sqrt(max(table.shape[1] - 1, 1))


def draw_scores(ax: Axes, x: np.ndarray, scores: Scores, shade: str, joined: bool = True) -> Any:
    order = np.argsort(x)
    x, mean, error = (part[order] for part in (x, *mean_and_error(scores)))
    dense = len(x) > canvas.DENSE
    if not joined or len(x) == 1:
        return ax.errorbar(x, mean, error, fmt="o", color=shade, capsize=3, rasterized=dense)[0]
    ax.fill_between(x, mean - error, mean + error, color=shade, alpha=0.15, lw=0, rasterized=dense)
    style = "o-" if np.isfinite(mean).sum() <= MOST_DOTS else "-"
    return ax.plot(x, mean, style, color=shade, ms=4, rasterized=dense)[0]


def mark_chosen(ax: Axes, position: float, value: Any) -> tuple[Any, str]:
    line = ax.axvline(position, color=canvas.GREY, ls="--", lw=1, zorder=1)
    return line, f"chosen: {value:.4g}" if is_number(value) else "chosen"


def grows_by_factors(x: np.ndarray) -> bool:
    """Whether these sorted values span a wide range, and lie more evenly on a logarithmic axis."""
    if len(x) < 2 or x[-1] < WIDE_VALUES * x[0]:
        return False
    widest_gap_if_log = np.diff(np.log(x)).max() / np.log(x[-1] / x[0])
    widest_gap_if_linear = np.diff(x).max() / (x[-1] - x[0])
    return widest_gap_if_log <= widest_gap_if_linear

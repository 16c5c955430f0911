"""A sweep at a glance: as a table, as HTML, and as the plot that suits its grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics import plots
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import as_text, html_table
from jaxbasics.results.sweeps.sweep_scores import SweepScores
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.arguments.repeats import summarise_folds
from jaxbasics.search.arguments.scoring import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_CANDIDATES = 10

# A penalty for each feature is plotted as one number: its multiple of a common pattern.
Pattern = Float[np.ndarray, "*features"]


class Levels(NamedTuple):
    """The distinct values that one setting takes in a grid."""

    values: list[Any]
    codes: np.ndarray  # for each candidate, the position of its value among them


def setting_values(model: Estimator, candidates: list[Candidate]) -> dict[str, list[Any]]:
    """Each key's value in each candidate. One that leaves a key out has the model's own."""
    keys = dict.fromkeys(key for candidate in candidates for key in candidate)
    own = {key: model._find(key).value for key in keys}
    return {key: [c.get(key, own[key]) for c in candidates] for key in keys}


def setting_columns(model: Estimator, candidates: list[Candidate]) -> dict[str, Any]:
    return {key: _column(values) for key, values in setting_values(model, candidates).items()}


def score_columns(name: str, summary: Summary) -> dict[str, np.ndarray]:
    return {f"{name}_mean": summary.mean, f"{name}_se": summary.standard_error}


def table(result: SweepScores) -> pl.DataFrame:
    columns = setting_columns(result._search.model, result.candidates)
    for name, summary in result._summaries.items():
        columns |= score_columns(name, summary)
    columns["status"] = [Status(worst).label for worst in result._status.max(1)]
    return pl.DataFrame(columns, strict=False)


def as_html(result: SweepScores) -> str:
    frame = table(result)
    others = [index for index in ranking(result).tolist() if index != result.best_index]
    shown = [result.best_index, *others][:SHOWN_CANDIDATES]
    rows = [("chosen" if index == result.best_index else "", *frame.row(index)) for index in shown]
    caption = (
        f"The best {len(shown)} of {len(frame):,} candidates, by {result.metric} "
        f"over {result._folds_in_words}"
    )
    return html_table(caption, ["", *frame.columns], rows, result.warnings)


def plot(result: SweepScores, training: bool, ax: Any) -> Figure:
    """Choose the kind of plot by the number of settings that vary, and draw it."""
    columns = setting_columns(result._search.model, result.candidates) | _scaled_patterns(result)
    varied = _settings_to_plot(columns)
    if len(varied) == 2 and all(_looks_drawn(*levels) for levels in varied.values()):
        from jaxbasics.plots.grids import score_scatter

        drawn = {key: columns[key] for key in varied}
        higher = result._metrics[0].higher_is_better
        return score_scatter(result.mean, drawn, result.metric, higher, result.best_index, ax)
    if len(varied) == 2:
        return _heat_map(result, varied, ax)
    if len(varied) > 2 and ax is not None:
        raise ValueError(f"{len(varied)} settings take a panel each. Leave out ax.")
    if len(varied) > 2:
        from jaxbasics.plots.canvas import panels

        for key, panel in zip(varied, panels([True] * len(varied)), strict=True):
            figure = _curve(result, key, *varied[key], training=False, ax=panel)
        figure.suptitle("Each value's best candidate", size="medium")
        return figure
    ((key, (levels, codes)),) = varied.items()
    return _curve(result, key, levels, codes, training, ax)


def _settings_to_plot(columns: dict[str, list[Any]]) -> dict[str, Levels]:
    """The settings that vary. If none does, the first one, or else a blank for the one model."""
    every = {key: _levels(column) for key, column in columns.items()}
    varied = {key: levels for key, levels in every.items() if len(levels.values) > 1}
    if varied:
        return varied
    if every:
        first = next(iter(every))
        return {first: every[first]}
    return {"": Levels(["model"], np.zeros(1, int))}


def common_pattern(swept: list[Any], best: Any, own: Any) -> Pattern:
    """What the winner's value is a multiple of. For a number, that is 1.

    For an array it is the model's `own` if that fits, and otherwise has a largest entry of 1.
    """
    values = [value for value in swept if value is not None]
    pattern = np.asarray(best if np.any(best) else max(values, key=np.sum), float)
    if not (pattern.ndim and pattern.any()):
        return np.ones(())
    if np.ndim(own) and multiple_of(own, pattern):
        return own
    return pattern / pattern.max()


def multiple_of(value: Any, pattern: Pattern) -> float | None:
    """How many times the pattern the value is, or None if it is no multiple of it."""
    if value is None or (np.ndim(value) and pattern.ndim and np.shape(value) != pattern.shape):
        return None
    multiple = float(np.max(value) / pattern.max())
    return multiple if np.allclose(value, multiple * pattern, rtol=1e-6, atol=0) else None


def _scaled_patterns(result: SweepScores) -> dict[str, list[Any]]:
    """Where a setting's values are all multiples of one array, those multiples."""
    model = result._search.model
    found = {}
    for key, values in setting_values(model, result.candidates).items():
        setting = model._find(key)
        if setting.rule.static or not any(isinstance(v, np.ndarray | tuple) for v in values):
            continue
        pattern = common_pattern(values, values[result.best_index], setting.value)
        multiples = [multiple_of(value, pattern) for value in values]
        if None not in multiples:
            found[key] = multiples
    return found


def _curve(
    result: SweepScores, key: str, levels: list[Any], codes: np.ndarray, training: bool, ax: Any
) -> Figure:
    """The score against one setting, taking the best candidate at each of its values."""
    _, best = _best_of_each(result, codes)
    chosen = int(codes[result.best_index])
    scores = {name: band(each)[best] for name, each in result._summaries.items()}
    alone = len(levels) == len(codes)
    if "inertia" in scores and key.rpartition(".")[2] == "k" and alone:
        return plots.elbow(
            levels, scores["inertia"], scores.get("silhouette"), chosen=chosen, ax=ax
        )
    held_out = not (isinstance(result.folds, Folds) and np.array_equal(*result.folds))
    on_training_rows = None
    if training and held_out:
        on_training_rows = band(summarise_folds(result.train_scores, result.folds))[best]
    figure = plots.validation_curve(
        levels,
        scores[result.metric],
        on_training_rows,
        setting=key,
        metric=result.metric,
        chosen=chosen,
        ax=ax,
    )
    if not held_out:  # as in clustering, which is scored on the rows that it was fitted on
        legend = (ax or figure.axes[0]).get_legend()
        assert legend is not None
        legend.get_texts()[0].set_text("all rows")
    return figure


def band(summary: Summary) -> np.ndarray:
    """Two made-up scores for each candidate, whose mean and standard error are the summary's.

    The plots take scores and summarise them, so this is how to hand them a finished summary.
    """
    error = np.nan_to_num(summary.standard_error)
    return np.c_[summary.mean - error, summary.mean + error]


def _heat_map(result: SweepScores, varied: dict[str, Levels], ax: Any) -> Figure:
    up, across = sorted(varied, key=lambda key: len(varied[key].values))
    rows, row = varied[up]
    columns, column = varied[across]
    means = np.full((len(rows), len(columns)), np.nan)
    cells, best = _best_of_each(result, row * len(columns) + column)
    means.flat[cells] = result.mean[best]
    return plots.heat_map(
        means,
        rows,
        columns,
        settings=(up, across),
        metric=result.metric,
        higher_is_better=result._metrics[0].higher_is_better,
        chosen=(row[result.best_index], column[result.best_index]),
        ax=ax,
    )


def _looks_drawn(levels: list[Any], codes: np.ndarray) -> bool:
    """Whether the values seem drawn at random: numbers that most candidates do not share."""
    numbers = all(type(level) in (int, float) and np.isfinite(level) for level in levels)
    return numbers and len(levels) > len(codes) / 2


def ranking(result: SweepScores) -> np.ndarray:
    """The candidates from best to worst, with those that have no score last."""
    sign = -1 if result._metrics[0].higher_is_better else 1
    return np.argsort(sign * result.mean, kind="stable")


def _best_of_each(result: SweepScores, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, and the best candidate that has each."""
    order = ranking(result)
    distinct, first = np.unique(codes[order], return_index=True)
    return distinct, order[first]


def _levels(column: list[Any]) -> Levels:
    """The distinct values, and each one's index among them. Numbers are sorted."""
    distinct = list(dict.fromkeys(column))
    if all(type(value) in (int, float) for value in distinct):
        distinct.sort()
    index = {value: code for code, value in enumerate(distinct)}
    return Levels(distinct, np.array([index[value] for value in column]))


def _column(values: list[Any]) -> list[Any]:
    """Values that one column can hold: as they are if of one plain type, and otherwise as text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        return values
    # Different values can read alike, as two lambdas do. Number them, so that none is merged.
    alike: dict[str, list[Any]] = {}
    texts = []
    for value in values:
        text = as_text(value)
        seen = alike.setdefault(text, [])
        place = next((i for i, other in enumerate(seen) if np.array_equal(value, other)), len(seen))
        if place == len(seen):
            seen.append(value)
        texts.append(f"{text} ({place + 1})" if place > 0 else text)
    return texts

"""A sweep at a glance: as a table, as HTML, and as the plot that suits its grid."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxbasics import plots
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.tables._polars import pl
from jaxbasics.results.display import as_text, html_table
from jaxbasics.results.multiples import common_pattern, multiple_of
from jaxbasics.results.sweep_scores import SweepScores
from jaxbasics.search.grid import Candidate
from jaxbasics.search.scoring import summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_CANDIDATES = 10


def setting_values(model: Estimator, candidates: list[Candidate]) -> dict[str, list[Any]]:
    """Each key's value in each candidate. One that leaves a key out has the model's own."""
    keys = dict.fromkeys(key for candidate in candidates for key in candidate)
    own = {key: model._find(key).value for key in keys}
    return {key: [c.get(key, own[key]) for c in candidates] for key in keys}


def setting_columns(model: Estimator, candidates: list[Candidate]) -> dict[str, Any]:
    return {key: _column(values) for key, values in setting_values(model, candidates).items()}


def score_columns(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    mean, standard_error = summarise(scores)
    return {f"{name}_mean": mean, f"{name}_se": standard_error}


def table(result: SweepScores) -> pl.DataFrame:
    columns = setting_columns(result._search.model, result.candidates)
    for name, scores in result.all_scores.items():
        columns |= score_columns(name, scores)
    columns["status"] = [Status(worst).label for worst in result._status.max(1)]
    return pl.DataFrame(columns, strict=False)


def as_html(result: SweepScores) -> str:
    frame = table(result)
    others = [index for index in _ranking(result).tolist() if index != result.best_index]
    shown = [result.best_index, *others][:SHOWN_CANDIDATES]
    rows = [("chosen" * (index == result.best_index), *frame.row(index)) for index in shown]
    caption = (
        f"The best {len(shown)} of {len(frame):,} candidates, by {result.metric} "
        f"over {result._folds_in_words}"
    )
    return html_table(caption, ["", *frame.columns], rows, result.warnings)


def plot(result: SweepScores, training: bool, ax: Any) -> Figure:
    columns = setting_columns(result._search.model, result.candidates) | _scaled_patterns(result)
    every = {key: _levels(column) for key, column in columns.items()}
    varied = {key: pair for key, pair in every.items() if len(pair[0]) > 1}
    varied = varied or dict(list(every.items())[:1]) or {"": (["model"], np.zeros(1, int))}
    if len(varied) == 2 and all(_looks_drawn(*pair) for pair in varied.values()):
        from jaxbasics.plots.grids import score_scatter

        drawn, higher = {key: columns[key] for key in varied}, result._metrics[0].higher_is_better
        return score_scatter(result.mean, drawn, result.metric, higher, result.best_index, ax)
    if len(varied) == 2:
        return _heat_map(result, varied, ax)
    if len(varied) > 2 and ax is not None:
        raise ValueError(f"{len(varied)} settings take a panel each. Leave out ax.")
    if len(varied) > 2:
        from jaxbasics.plots.canvas import panels

        for key, panel in zip(varied, panels(len(varied)), strict=True):
            figure = _curve(result, key, *varied[key], False, panel)
        figure.suptitle("Each value's best candidate", size="medium")
        return figure
    ((key, (levels, codes)),) = varied.items()
    return _curve(result, key, levels, codes, training, ax)


def _scaled_patterns(result: SweepScores) -> dict[str, list[Any]]:
    """Where a setting's values are all multiples of one array, those multiples."""
    model, found = result._search.model, {}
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
    best, chosen = _best_of_each(result, codes)[1], int(codes[result.best_index])
    scores = {name: each[best] for name, each in result.all_scores.items()}
    alone = len(levels) == len(codes)
    if "inertia" in scores and key.rpartition(".")[2] == "k" and alone:
        return plots.elbow(
            levels, scores["inertia"], scores.get("silhouette"), chosen=chosen, ax=ax
        )
    held_out = not (isinstance(result.folds, Folds) and np.array_equal(*result.folds))
    figure = plots.validation_curve(
        levels,
        scores[result.metric],
        result.train_scores[best] if training and held_out else None,
        setting=key,
        metric=result.metric,
        chosen=chosen,
        ax=ax,
    )
    if not held_out:  # as in clustering, which is scored on the rows that it was fitted on
        (ax or figure.axes[0]).get_legend().get_texts()[0].set_text("all rows")  # type: ignore[union-attr]
    return figure


def _heat_map(result: SweepScores, varied: dict[str, tuple[list[Any], Any]], ax: Any) -> Figure:
    up, across = sorted(varied, key=lambda key: len(varied[key][0]))
    (rows, row), (columns, column) = varied[up], varied[across]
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
    """Whether these are numbers that most candidates do not share."""
    numbers = all(type(level) in (int, float) and np.isfinite(level) for level in levels)
    return numbers and len(levels) > len(codes) / 2


def _ranking(result: SweepScores) -> np.ndarray:
    """The candidates from best to worst, with those that have no score last."""
    sign = -1 if result._metrics[0].higher_is_better else 1
    return np.argsort(sign * result.mean, kind="stable")


def _best_of_each(result: SweepScores, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, and the best candidate that has each."""
    ranking = _ranking(result)
    distinct, first = np.unique(codes[ranking], return_index=True)
    return distinct, ranking[first]


def _levels(column: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct values, and each one's index among them. Numbers are sorted."""
    distinct = list(dict.fromkeys(column))
    if all(type(value) in (int, float) for value in distinct):
        distinct.sort()
    index = {value: code for code, value in enumerate(distinct)}
    return distinct, np.array([index[value] for value in column])


def _column(values: list[Any]) -> list[Any]:
    """Values that one column can hold: as they are if of one plain type, and otherwise as text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        return values
    # Different values can read alike, as two lambdas do. Number them, so that none is merged.
    alike: dict[str, list[Any]] = {}
    texts = []
    for value in values:
        seen = alike.setdefault(text := as_text(value), [])
        place = next((i for i, other in enumerate(seen) if np.array_equal(value, other)), len(seen))
        seen[place : place + 1] = [value]
        texts.append(text + f" ({place + 1})" * (place > 0))
    return texts

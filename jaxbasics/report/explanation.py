"""The opening of a report: how good the model is, which columns matter, and what they do."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxbasics import metrics
from jaxbasics.data.checks import FitWarning
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.names import has_named_terms
from jaxbasics.data.tables.table import count, listing
from jaxbasics.data.vocabulary import for_fold
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.scalers import Scaler
from jaxbasics.linear.model import Linear
from jaxbasics.metrics import Metric
from jaxbasics.report import deciles
from jaxbasics.report.page import Bar, Explanation, Listing, Picture
from jaxbasics.report.summary import estimate, number
from jaxbasics.report.supervised import HeldOut, optional, text_columns
from jaxbasics.report.verdict import verdict
from jaxbasics.results.explanation.effects import Effects
from jaxbasics.results.explanation.importance import Importance
from jaxbasics.results.explanation.variants import columns_of
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.inference.coefficients import output_names
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.results.sweeps.scores import Labelled
from jaxbasics.results.sweeps.sweep import SweepResult

SHUFFLED_ROWS = 2000
RANKED = 10  # columns that are shown as bars
DRAWN = 6  # columns whose effects are drawn
NAMED = 3  # columns that the answer names
TELLING_WORDS = 15
DRAWN_TERMS = 18  # curves and pairs, at most
LEAST_DRAWN_SHARE, LEAST_NAMED_SHARE = 0.03, 0.2  # of the largest effect

EFFECTS_NOTE = (
    "The mean prediction when every row is given one value of a column, and keeps its other cells. "
    "Columns that move together can offset each other, so read those as a group."
)
TERMS_NOTE = (
    "The model is a sum of these, the largest first. A column's curve shows the mean prediction at "
    "each of its values. A pair shows only what it adds to its two curves, on a scale of its own, "
    "and is left out or grey where the table has no rows. Columns that move together can offset "
    "each other, so read those as a group."
)


def explain(comparison: Comparison, held_out: HeldOut, target: str, is_amount: bool) -> Explanation:
    """The report's opening, from the test rows, or without any from the sweep's last fold."""
    fitted = comparison.fitted
    answer = verdict(comparison, held_out, target, is_amount)
    totals = deciles.section(fitted, held_out, target) if is_amount else None
    words = list(_telling_words(fitted))
    explanation = Explanation(answer, totals, caption="", bars=[], effects=[], words=words)
    if has_named_terms(fitted.model):
        return _with_terms(explanation, fitted, comparison._winning._search.dataset)
    if comparison._test is not None:
        judged = fitted
        rows = comparison._test.rows
        what = "test"
    else:
        judged, rows = _without_last_fold(fitted, comparison._winning)
        what = "held-out"
    if np.count_nonzero(rows.weight) < 2:
        return explanation

    with optional("ranking of the columns"):
        metric = _ranking_metric(fitted, comparison._winning._metrics[0])
        counted = np.flatnonzero(rows.weight)
        chosen = np.random.default_rng(0).permutation(counted)[:SHUFFLED_ROWS]
        importance = judged.importance(
            rows.x[chosen],
            rows.y[chosen],
            metric=metric,
            weight=rows.weight[chosen],
            **_offsets(fitted, None if rows.offset is None else rows.offset[chosen]),
        )
        merged = importance._merged()
        ranked = explanation._replace(
            answer=f"{answer} {_reliance(_clear_leaders(merged))}",
            caption=_ranking_caption(importance, metric, count(len(chosen), f"{what} row")),
            bars=_bars(merged),
        )
        return _with_effects(ranked, fitted, rows, importance)
    return explanation  # without the ranking


def _with_terms(explanation: Explanation, fitted: Fitted, data: Dataset) -> Explanation:
    """A model with `Pairs` is a sum, so its terms are ranked by their size on the training rows."""
    with optional("curves"):
        offset = _offset_for_effects(fitted, data.offset)
        effects = fitted.effects(data.x, weight=data.weight, offset=offset)
        largest = max(*effects.sizes.values(), np.finfo(float).tiny)
        shares = {name: size / largest for name, size in effects.sizes.items()}
        drawn = [name for name in shares if shares[name] >= LEAST_DRAWN_SHARE][:DRAWN_TERMS]
        leaders = [name for name in drawn if shares[name] > LEAST_NAMED_SHARE]

        caption = f"The typical size of what each column or pair adds to the {effects.unit}."
        if len(shares) > RANKED:
            caption += f" These are the first {RANKED} of {len(shares):,}."
        note = TERMS_NOTE
        if small := [name for name in shares if name not in drawn]:
            note += f" These matter less, and are not drawn: {listing(small, 30)}."
        return explanation._replace(
            answer=f"{explanation.answer} {_reliance(leaders)}",
            caption=caption,
            bars=[Bar(name, shares[name], number(effects.sizes[name])) for name in shares][:RANKED],
            effects=_on_one_scale(effects, effects._with_blanks(drawn)),
            effects_caption=note,
        )
    return explanation


def _without_last_fold(fitted: Fitted, result: SweepResult) -> tuple[Fitted, Labelled]:
    """The winner, fitted again without the last fold's rows; and those rows."""
    train, test = (np.asarray(part)[-1] for part in result._refitted_folds)
    data = for_fold(result._search.dataset, train)
    search = dataclasses.replace(
        result._search, dataset=dataclasses.replace(data, weight=train * data.weight)
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the sweep has told them
        refit = Fitted(**vars(search.fit(result.best)))
    y: Any = data.y if data.classes is None else data.classes[data.codes]
    rows = np.flatnonzero(test)
    offset = None if data.offset is None else data.offset[rows]
    refit = dataclasses.replace(refit, threshold=fitted.threshold)
    return refit, Labelled(data.x[rows], y[rows], data.weight[rows], offset)


def _offsets(fitted: Fitted, total: np.ndarray | None) -> dict[str, Any]:
    """The arguments that give the model this sum of log(exposure) and offset."""
    if total is None:
        return {}
    if "offset" not in fitted.offset_kinds:
        return {"exposure": np.exp(total)}
    return {"offset": total} | ({"exposure": 1} if "exposure" in fitted.offset_kinds else {})


def _ranking_metric(fitted: Fitted, chooser: Metric) -> Metric:
    """A smooth score ranks the columns more steadily than one that counts rows."""
    if fitted.classes is None:
        return chooser if chooser.name not in ("mse", "r2") else metrics.rmse
    return metrics.log_loss if fitted.model._traits.has_probabilities else metrics.accuracy


def _ranking_caption(importance: Importance, metric: Metric, rows: str) -> str:
    caption = (
        f"How much {metric.name} worsens when a column is shuffled among {rows}, "
        "with the spread over five shuffles."
    )
    if (columns := len(importance._merged().columns)) > RANKED:
        caption += f" These are the first {RANKED} of {columns:,}."
    return " ".join([caption, *importance._notes[:RANKED]])


def _clear_leaders(importance: Importance) -> list[str]:
    clear = importance.mean > np.maximum(importance.spread, LEAST_NAMED_SHARE * importance.mean[0])
    return list(itertools.compress(importance.columns, clear))


def _reliance(leaders: list[str]) -> str:
    names = leaders[:NAMED]
    if not names:
        return "No column clearly helps it."
    *others, last = names
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"It relies most on {listed}."


def _bars(importance: Importance) -> list[Bar]:
    shares = np.maximum(importance.mean, 0) / max(importance.mean[0], np.finfo(float).tiny)
    each = zip(importance.columns, shares, importance.mean, importance.spread, strict=True)
    return [
        Bar(name, share, estimate(float(f"{mean:.2g}"), spread))
        for name, share, mean, spread in each
    ][:RANKED]


def _with_effects(
    explanation: Explanation, fitted: Fitted, rows: Labelled, importance: Importance
) -> Explanation:
    texts = {span.name for span in columns_of(fitted) if span.kind == "text"}
    names = [name for name in importance.columns if name not in texts][:DRAWN]
    if not names:
        return explanation
    with optional("effects"):
        offset = _offset_for_effects(fitted, rows.offset)
        effects = fitted.effects(rows.x, names, weight=rows.weight, offset=offset)
        bands = " Bands and bars are 95% confidence intervals." if effects.bands else ""
        pictures = _on_one_scale(effects, list(effects.columns))
        return explanation._replace(effects=pictures, effects_caption=EFFECTS_NOTE + bands)
    return explanation


def _offset_for_effects(fitted: Fitted, total: np.ndarray | None) -> np.ndarray | None:
    """The effects are for one unit of any exposure, which cannot be told apart within the total."""
    if total is None or "offset" not in fitted.offset_kinds:
        return None
    return np.zeros_like(total) if "exposure" in fitted.offset_kinds else total


def _on_one_scale(effects: Effects, names: list[str]) -> list[Picture]:
    """The columns share a vertical scale, so that a small effect looks small."""
    drawn = [effect.mean for effect in effects.columns.values()] + [*effects.bands.values()]
    heights = np.concatenate([each[np.isfinite(each)] for each in drawn])
    pictures = []
    for name in names:
        figure = effects.plot(name)
        if name in effects.columns:
            figure.axes[0].update_datalim([(0, heights.min()), (0, heights.max())], updatex=False)
            figure.axes[0].autoscale(axis="y")
        pictures.append(Picture(f"Effect of {name}", "", figure))
    return pictures


def _telling_words(fitted: Fitted) -> Iterator[Listing]:
    """For each text column of a linear model, the words that count most towards each outcome."""
    texts = text_columns(fitted)
    *steps, last = steps_of(fitted.model)
    plain = all(isinstance(step, Scaler | Imputer) for step in steps)
    if fitted.schema is None or not (texts and plain and isinstance(last, Linear)):
        return
    if fitted.coef.ndim > 1:
        (outputs,) = output_names(fitted).values()
        sides = dict(zip(map(str, outputs), fitted.coef, strict=True))
    else:
        down, up = ("lower", "higher") if fitted.classes is None else map(str, fitted.classes)
        sides = {up: fitted.coef, down: -fitted.coef}
    for column in texts:
        start, _ = fitted.schema.spans[column.name]
        rows = [["towards", "words"]]
        for side, coef in sides.items():
            own = coef[start : start + len(column.levels)]
            best = [j for j in np.argsort(-own, kind="stable")[:TELLING_WORDS] if own[j] > 0]
            rows.append([side, ", ".join(column.levels[j] for j in best)])
        caption = "Those with the largest coefficients, the strongest first."
        yield Listing(f"The most telling words of {column.name}", caption, rows)

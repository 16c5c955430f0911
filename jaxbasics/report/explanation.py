"""The opening of a report: how good the model is, which columns matter, and what they do."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.data.checks import FitWarning
from jaxbasics.data.tables.table import count
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.scalers import Scaler
from jaxbasics.linear.model import Linear
from jaxbasics.report.page import Bar, Explanation, Listing, Picture
from jaxbasics.report.summary import estimate, number
from jaxbasics.report.supervised import optional
from jaxbasics.results.coefficients import output_names
from jaxbasics.results.fitted import Fitted, decide
from jaxbasics.results.importance import Importance
from jaxbasics.results.outputs import quantile_of
from jaxbasics.results.sweep import SweepResult
from jaxbasics.results.variants import columns_of
from jaxbasics.search.folds import DEFAULT_FOLDS

SHUFFLED_ROWS = 2000
RANKED, DRAWN, NAMED = 10, 6, 3  # columns: as bars, with their effects, and in the answer
TELLING_WORDS = 15


def explain(
    fitted: Fitted, result: SweepResult, x: Any, y: np.ndarray, weight: np.ndarray, target: str
) -> Explanation:
    """Of the test rows. Without any, the columns are ranked on the sweep's last fold."""
    if len(y):
        judged, what = fitted, "test"
        quality = _quality(fitted, fitted.predict(x), y, weight, target, what)
    else:
        (judged, x, y, weight), what = _without_last_fold(fitted, result), "held-out"
        folded = result.out_of_fold()
        predicted = folded.logits
        if fitted.classes is not None:
            predicted = fitted.classes[decide(predicted, fitted.threshold)]
        quality = _quality(fitted, predicted, folded.actual, folded.weight, target, "out-of-fold")
    words = list(_telling_words(fitted))
    if np.count_nonzero(weight) < 2:
        return Explanation(quality, "", [], [], words)

    rows = np.random.default_rng(0).permutation(np.flatnonzero(weight))[:SHUFFLED_ROWS]
    # A smooth score ranks the columns more steadily than one that counts rows.
    has_probabilities = fitted.model._traits.has_probabilities
    metric = "rmse" if fitted.classes is None else "log_loss" if has_probabilities else "accuracy"
    if result.metric in fitted.model._traits.default_metrics and fitted.classes is None:
        metric = result.metric
    importance = judged.importance(x[rows], y[rows], metric=metric, weight=weight[rows])
    caption = (
        f"How much {metric} worsens when a column is shuffled among "
        f"{count(len(rows), f'{what} row')}, with the spread over five shuffles."
    )
    merged = importance._merged()
    if len(merged.columns) > RANKED:
        caption += f" These are the first {RANKED} of {len(merged.columns):,}."
    for note in importance._notes[:RANKED]:
        caption += f" {note}"
    pictures = list(_effect_pictures(fitted, x, weight, importance))
    return Explanation(f"{quality} {_reliance(merged)}", caption, _bars(merged), pictures, words)


def _without_last_fold(fitted: Fitted, result: SweepResult) -> tuple[Fitted, Any, Any, Any]:
    search, data = result._search, result._search.dataset
    folds = result.folds
    if not isinstance(folds, Folds):  # one left-out row has no column to shuffle
        strata = np.zeros(len(data.weight)) if data.codes is None else data.codes
        folds = splits.stratified(strata, min(DEFAULT_FOLDS, len(strata)), seed=search.seed)
    train, test = (np.asarray(part)[-1] for part in folds)
    search = dataclasses.replace(
        search, dataset=dataclasses.replace(data, weight=train * data.weight)
    )
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the sweep has told them
        refit = Fitted(**vars(search.fit(result.best)))
    y: Any = data.y if data.classes is None else data.classes[data.codes]
    rows = np.flatnonzero(test)
    refit = dataclasses.replace(refit, threshold=fitted.threshold)
    return refit, data.x[rows], y[rows], data.weight[rows]


def _quality(
    fitted: Fitted, predicted: Any, y: np.ndarray, weight: np.ndarray, target: str, what: str
) -> str:
    rows = count(len(y), f"{what} row")
    if (share := quantile_of(fitted.model)) is not None:
        below = np.average(y <= predicted, weights=weight)
        return (
            f"On {rows}, {target} is at or below the model's prediction {below:.1%} of the time, "
            f"where it aims at {100 * share:g}%."
        )
    if fitted.classes is None:
        guesses = predicted, np.average(y, weights=weight)
        error, spread = (np.average((each - y) ** 2, weights=weight) ** 0.5 for each in guesses)
        return (
            f"On {rows}, the model predicts {target} with a typical error (RMSE) of "
            f"{number(error)}, where guessing their mean would give {number(spread)}."
        )
    right = np.average(predicted == y, weights=weight)
    commonest = np.bincount(np.unique(y, return_inverse=True)[1], weight).max() / weight.sum()
    return (
        f"On {rows}, the model gets {target} right {right:.1%} of the time, where guessing their "
        f"commonest class would give {commonest:.1%}."
    )


def _reliance(importance: Importance) -> str:
    clear = importance.mean > np.maximum(importance.spread, 0.2 * importance.mean[0])
    names = list(itertools.compress(importance.columns, clear))[:NAMED]
    if not names:
        return "No column clearly helps it."
    return f"It relies most on {' and '.join(filter(None, [', '.join(names[:-1]), names[-1]]))}."


def _bars(importance: Importance) -> list[Bar]:
    shares = np.maximum(importance.mean, 0) / max(importance.mean[0], np.finfo(float).tiny)
    each = zip(importance.columns, shares, importance.mean, importance.spread, strict=True)
    return [
        Bar(name, share, estimate(float(f"{mean:.2g}"), spread))
        for name, share, mean, spread in each
    ][:RANKED]


def _effect_pictures(
    fitted: Fitted, x: Any, weight: np.ndarray, importance: Importance
) -> Iterator[Picture]:
    """On one vertical scale, so that a small effect looks small."""
    texts = {span.name for span in columns_of(fitted) if span.kind == "text"}
    names = [name for name in importance.columns if name not in texts][:DRAWN]
    if not names:
        return
    with optional("effects"):
        effects = fitted.effects(x, names, weight=weight)
        means = np.concatenate([effect.mean for effect in effects.columns.values()])
        for name in effects.columns:
            figure = effects.plot(name)
            figure.axes[0].update_datalim([(0, means.min()), (0, means.max())], updatex=False)
            figure.axes[0].autoscale(axis="y")
            grouped = any(name in group for group in importance.groups)
            caption = "A strongly correlated column is held fixed here, and may offset this effect."
            yield Picture(f"Effect of {name}", caption if grouped else "", figure)


def _telling_words(fitted: Fitted) -> Iterator[Listing]:
    texts = [c for c in (fitted.schema.columns if fitted.schema else ()) if c.kind == "text"]
    *steps, last = steps_of(fitted.model)
    plain = all(isinstance(step, Scaler) or step._traits.fills_missing for step in steps)
    if not (texts and plain and isinstance(last, Linear)):
        return
    if fitted.coef.ndim > 1:
        (outputs,) = output_names(fitted).values()
        sides = dict(zip(map(str, outputs), fitted.coef, strict=True))
    else:
        down, up = ("lower", "higher") if fitted.classes is None else map(str, fitted.classes)
        sides = {up: fitted.coef, down: -fitted.coef}
    for column in texts:
        start, rows = fitted.schema.spans[column.name][0], [["towards", "words"]]  # type: ignore[union-attr]
        for side, coef in sides.items():
            own = coef[start : start + len(column.levels)]
            best = [j for j in np.argsort(-own, kind="stable")[:TELLING_WORDS] if own[j] > 0]
            rows.append([side, ", ".join(column.levels[j] for j in best)])
        caption = "Those with the largest coefficients, the strongest first."
        yield Listing(f"The most telling words of {column.name}", caption, rows)

"""The plots and coefficients that explain a regression or a classifier."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxbasics import plots
from jaxbasics.data.checks import FitWarning, warn
from jaxbasics.data.tables.table import count
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.report.page import Listing, Picture
from jaxbasics.report.summary import number
from jaxbasics.results.fitted import Fitted, decide
from jaxbasics.results.outputs import probabilities
from jaxbasics.results.sweep import SweepResult
from jaxbasics.verbs.learning_curve import LearningCurve

MOST_FEATURES = 2000  # that the page lists


class HeldOut(NamedTuple):
    """Rows that the model behind these outputs did not train on."""

    what: str
    actual: np.ndarray
    outputs: np.ndarray


def sweep_pictures(results: dict[str, SweepResult]) -> Iterator[Picture]:
    """Each family's scores over its grid. Only the first, the winner, gets training scores."""
    for rank, (name, result) in enumerate(results.items()):
        if len(result.candidates) > 1:
            caption = f"Cross-validated {result.metric} across the grid."
            yield Picture(f"Sweep of {name}", caption, result.plot(training=rank == 0))


def learning_picture(measure: Callable[[], LearningCurve]) -> Iterator[Picture]:
    # Its smallest samples are meant to be too small, so their troubles are no news.
    with optional("learning curve"), warnings.catch_warnings(action="ignore", category=FitWarning):
        curve = measure()
        caption = f"On {count(curve.rows.shape[1], 'fold')}. "
        caption += "While the two curves are still closing, more rows would help."
        yield Picture("Learning curve", caption, curve.plot())


def prediction_pictures(fitted: Fitted, held_out: HeldOut, target: str) -> Iterator[Picture]:
    what, actual, outputs = held_out
    if fitted.classes is None:
        caption = f"Of {what}. A curve or a funnel is something that the model misses."
        yield Picture("Residuals", caption, plots.residuals(actual, outputs, name=target))
        return
    classes = fitted.classes.tolist()
    predicted = fitted.classes[decide(outputs, fitted.threshold)]
    figure = plots.confusion_matrix(actual, predicted, classes=classes)
    yield Picture("Confusion matrix", f"Of {what}.", figure)
    if len(classes) == 2 == len(np.unique(actual)):
        marked: Any = fitted.threshold if fitted.model._traits.has_probabilities else None
        figure = plots.roc_curve(actual == classes[1], special.expit(outputs), threshold=marked)
        yield Picture("ROC curve", f"Of {what}, with {classes[1]!r} as positive.", figure)
    if fitted.model._traits.has_probabilities:
        chances = probabilities(outputs)
        if len(classes) == 2:
            figure, event = plots.calibration(actual == classes[1], chances[:, 1]), repr(classes[1])
        else:
            figure = plots.calibration(actual == predicted, chances.max(1))
            event = "the predicted class"
        caption = (
            f"Of {what}. On the diagonal, the probability of {event} can be taken at its word."
        )
        yield Picture("Calibration", caption, figure)


def path_picture(result: SweepResult) -> Iterator[Picture]:
    penalties = {(candidate.get("l1"), candidate.get("l2")) for candidate in result.candidates}
    # A curve's bends mean nothing one by one: its effect shows them together.
    if _is_linear(result.fitted) and not _has_curves(result.fitted) and len(penalties) > 1:
        with optional("coefficient path"):
            caption = "Of the scaled features, so that their sizes compare."
            yield Picture("Coefficient path", caption, result.coefficient_path().plot())


def coefficients(fitted: Fitted, target: str) -> Iterator[Listing]:
    if not _is_linear(fitted):
        return
    with optional("coefficients"):
        table = fitted.coefficients()
        outputs = fitted.classes.tolist() if "class" in table.columns else ["coefficient"]  # type: ignore[union-attr]
        values = table["coefficient"].to_numpy().reshape(len(outputs), -1).T
        texts = [c for c in (fitted.schema.columns if fitted.schema else ()) if c.kind == "text"]
        words = {name for column in texts for name in column.feature_names[: len(column.levels)]}
        listed = [
            pair for pair in zip(table["feature"], values, strict=False) if pair[0] not in words
        ]
        rows = [[feature, *map(number, each)] for feature, each in listed[:MOST_FEATURES]]
        caption = (
            f"What one more unit of each feature adds to {_quantity(fitted, target)}, with the "
            "others held fixed. Compare two categories of a column by their difference. "
            "They show association, not cause."
        )
        if _has_curves(fitted):
            caption += " A column with bends has its average slope here, and its curve above."
        if len(listed) > len(rows):
            caption += f" These are the first {len(rows):,} of {len(listed):,}."
        yield Listing("Coefficients", caption, [["feature", *map(str, outputs)], *rows])


def _quantity(fitted: Fitted, target: str) -> str:
    if fitted.classes is None:
        return "the logarithm of " * fitted.model._traits.log_link + f"the predicted {target}"
    if len(fitted.classes) > 2:
        return "each class's score"
    scale = "log odds of" if fitted.model._traits.has_probabilities else "margin towards"
    return f"the {scale} {fitted.classes.tolist()[1]!r}"


def _is_linear(fitted: Fitted) -> bool:
    return isinstance(steps_of(fitted.model)[-1], Linear)


def _has_curves(fitted: Fitted) -> bool:
    return any(isinstance(step, SplineFeatures) for step in steps_of(fitted.model))


@contextlib.contextmanager
def optional(part: str) -> Iterator[None]:
    """A part that this model or data cannot supply should not cost the rest of the report."""
    try:
        yield
    except ValueError as error:
        warn(f"The report has no {part}. {error}")

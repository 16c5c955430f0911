"""The plots and coefficients that explain a regression or a classifier."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jaxbasics import plots
from jaxbasics.data.checks import FitWarning, warn
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.report.page import Listing, Picture
from jaxbasics.report.summary import number
from jaxbasics.results.fitted import Fitted, decide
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
    with _optional("learning curve"), warnings.catch_warnings(action="ignore", category=FitWarning):
        figure = measure().plot()
        caption = "While the two curves are still closing, more rows would help."
        yield Picture("Learning curve", caption, figure)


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


def path_picture(result: SweepResult) -> Iterator[Picture]:
    penalties = {(candidate.get("l1"), candidate.get("l2")) for candidate in result.candidates}
    if _is_linear(result.fitted) and len(penalties) > 1:
        with _optional("coefficient path"):
            caption = "Of the standardised features, so that their sizes compare."
            yield Picture("Coefficient path", caption, result.coefficient_path().plot())


def coefficients(fitted: Fitted, target: str) -> Iterator[Listing]:
    if not _is_linear(fitted):
        return
    with _optional("coefficients"):
        table = fitted.coefficients()
        outputs = fitted.classes.tolist() if "class" in table.columns else ["coefficient"]  # type: ignore[union-attr]
        values = table["coefficient"].to_numpy().reshape(len(outputs), -1).T
        rows = [
            [feature, *map(number, each)]
            for feature, each in zip(table["feature"], values[:MOST_FEATURES], strict=False)
        ]
        caption = (
            f"What one more unit of each feature adds to {_quantity(fitted, target)}, with the "
            "others held fixed. Compare two categories of a column by their difference. "
            "They show association, not cause."
        )
        if len(values) > len(rows):
            caption += f" These are the first {len(rows):,} of {len(values):,}."
        yield Listing("Coefficients", caption, [["feature", *map(str, outputs)], *rows])


def _quantity(fitted: Fitted, target: str) -> str:
    if fitted.classes is None:
        return f"the predicted {target}"
    if len(fitted.classes) > 2:
        return "each class's score"
    scale = "log odds of" if fitted.model._traits.has_probabilities else "margin towards"
    return f"the {scale} {fitted.classes.tolist()[1]!r}"


def _is_linear(fitted: Fitted) -> bool:
    return isinstance(steps_of(fitted.model)[-1], Linear)


@contextlib.contextmanager
def _optional(part: str) -> Iterator[None]:
    """A part that this model or data cannot supply should not cost the rest of the report."""
    try:
        yield
    except ValueError as error:
        warn(f"The report has no {part}. {error}")

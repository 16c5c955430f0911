"""The plots and coefficients that explain a regression or a classifier."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from jaxbasics import plots
from jaxbasics.data.checks import FitWarning, warn
from jaxbasics.data.tables import Column
from jaxbasics.data.tables.table import count
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.model import Linear
from jaxbasics.report.page import Listing, Picture
from jaxbasics.report.summary import number
from jaxbasics.results.fitted import Fitted, decide
from jaxbasics.results.prediction.offsets import quantity
from jaxbasics.results.prediction.outputs import probabilities
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.results.sweeps.scores import predicted
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.arguments.grid import as_key

MOST_FEATURES = 2000  # that the page lists


class HeldOut(NamedTuple):
    """Rows that the model behind these outputs did not train on."""

    what: str
    actual: np.ndarray
    outputs: np.ndarray
    weight: np.ndarray
    offset: np.ndarray | None


class LearningCurve(Protocol):
    @property
    def rows(self) -> np.ndarray: ...

    def plot(self) -> Figure: ...


def held_out_of(comparison: Comparison) -> HeldOut:
    """The test rows, or without any the winner's out-of-fold predictions."""
    if comparison._test is not None:
        rows = comparison._test.rows
        outputs = predicted(comparison.fitted, rows).outputs
        return HeldOut("the test rows", rows.y, outputs, rows.weight, rows.offset)
    folded = comparison.out_of_fold()
    offset = comparison._winning._search.dataset.offset
    offset = None if offset is None else offset[folded.rows]
    what = "the out-of-fold predictions"
    return HeldOut(what, folded.actual, folded.logits, folded.weight, offset)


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
    what = held_out.what
    actual = held_out.actual
    outputs = held_out.outputs
    if fitted.classes is None:
        caption = f"Of {what}. A curve or a funnel is something that the model misses."
        if fitted.model._traits.log_link:
            caption = (
                f"Of {what}. A curve is something that the model misses. A funnel is not, since "
                "this model expects larger errors at larger predictions."
            )
        yield Picture("Residuals", caption, plots.residuals(actual, outputs, name=target))
        return
    classes = fitted.classes.tolist()
    decided = fitted.classes[decide(outputs, fitted.threshold)]
    figure = plots.confusion_matrix(actual, decided, classes=classes)
    yield Picture("Confusion matrix", f"Of {what}.", figure)
    if len(classes) == 2 == len(np.unique(actual)):
        marked: Any = fitted.threshold if fitted.model._traits.has_probabilities else None
        figure = plots.roc_curve(actual == classes[1], special.expit(outputs), threshold=marked)
        yield Picture("ROC curve", f"Of {what}, with {classes[1]!r} as positive.", figure)
    if fitted.model._traits.has_probabilities:
        chances = probabilities(outputs)
        if len(classes) == 2:
            figure = plots.calibration(actual == classes[1], chances[:, 1])
            event = repr(classes[1])
        else:
            figure = plots.calibration(actual == decided, chances.max(1))
            event = "the predicted class"
        caption = (
            f"Of {what}. On the diagonal, the probability of {event} can be taken at its word."
        )
        yield Picture("Calibration", caption, figure)


def path_picture(result: SweepResult) -> Iterator[Picture]:
    names = ("l1", "l2", "l1_scale", "l2_scale")
    penalties = {as_key({name: each.get(name) for name in names}) for each in result.candidates}
    # A spline's coefficients mean nothing one by one: its effect shows them together.
    if _is_linear(result.fitted) and not _has_curves(result.fitted) and len(penalties) > 1:
        with optional("coefficient path"):
            caption = "Of the scaled features, so that their sizes compare."
            yield Picture("Coefficient path", caption, result.coefficient_path().plot())


def coefficients(fitted: Fitted, target: str) -> Iterator[Listing]:
    if not _is_linear(fitted):
        return
    with optional("coefficients"):
        table = fitted.coefficients()
        outputs = ["coefficient"]
        if fitted.classes is not None and "class" in table.columns:
            outputs = fitted.classes.tolist()
        values = table["coefficient"].to_numpy().reshape(len(outputs), -1).T
        words: set[str] = set()  # which have a listing of their own
        for column in text_columns(fitted):
            words.update(column.feature_names[: len(column.levels)])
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
            caption += " A column with a spline has its average slope here, and its curve above."
        if len(listed) > len(rows):
            caption += f" These are the first {len(rows):,} of {len(listed):,}."
        yield Listing("Coefficients", caption, [["feature", *map(str, outputs)], *rows])


def text_columns(fitted: Fitted) -> list[Column]:
    """The columns that the model reads as words."""
    if fitted.schema is None:
        return []
    return [column for column in fitted.schema.columns if column.kind == "text"]


def _quantity(fitted: Fitted, target: str) -> str:
    if fitted.classes is None:
        logarithm = "the logarithm of " if fitted.model._traits.log_link else ""
        return f"{logarithm}the predicted {quantity(target, fitted)}"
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

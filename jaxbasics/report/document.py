"""The page about a sweep or a comparison: which parts it has, and in what order."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from jaxbasics.data.checks import FitWarning
from jaxbasics.data.names import has_named_terms
from jaxbasics.report import deciles, explanation, findings, supervised
from jaxbasics.report.errors import errors_of
from jaxbasics.report.page import Listing, write_page
from jaxbasics.report.setup import Setup
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps.comparison import Comparison, of_interest


def write_report(
    path: Path,
    comparison: Comparison,
    setup: Setup,
    learning_curve: Callable[[], supervised.LearningCurve],
) -> None:
    fitted = dataclasses.replace(comparison.fitted, metadata={"target": setup.target})  # for labels
    winner = comparison._winning
    comparison = dataclasses.replace(comparison, fitted=fitted)
    data = winner._search.dataset
    winner._search.require_all_rows()
    has_one_answer = data.codes is not None or (data.classes is None and not data.outputs)
    if not has_one_answer:
        raise ValueError(
            "A report is about one value or label for each row, and this y has several, or shares. "
            "Sweep the target that matters on its own, or use table() and plot()."
        )
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"Can't write {path}. Give the path of a file, in a folder that exists.")

    sweeps = {entry.name: entry.result for entry in of_interest(comparison._entries)}
    if data.y is None:
        summary = findings.unsupervised_summary(comparison)
        write_page(path, "", summary, comparison.warnings, list(supervised.sweep_pictures(sweeps)))
        return

    held_out = supervised.held_out_of(comparison)
    is_amount = deciles.suits(fitted, comparison.metric, np.asarray(data.y), data.weight)
    pictures = [*supervised.prediction_pictures(fitted, held_out, setup.target)]
    listings = []
    # The terms of `Pairs` say all that its coefficients would, and each further fit is slow.
    if not has_named_terms(fitted.model):
        pictures += supervised.sweep_pictures(sweeps)
        pictures += supervised.learning_picture(learning_curve)
        pictures += supervised.path_picture(winner)
        listings = [*supervised.coefficients(fitted, setup.target), *_error_listings(fitted, setup)]
    opening = explanation.explain(comparison, held_out, setup.target, is_amount)
    summary = findings.summary(comparison, setup)
    write_page(path, setup.source, summary, comparison.warnings, pictures, listings, opening)


def _error_listings(fitted: Fitted, setup: Setup) -> Iterator[Listing]:
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # it is among the notes
        errors = errors_of(fitted, setup.wording)
    if errors is None:
        return
    caption = " ".join(errors.notes)
    for title, rows in errors.shown().tables.items():
        yield Listing(title, caption, rows)
        caption = "A small p means that the model would fit clearly worse without the column."

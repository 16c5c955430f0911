"""What `sweep` writes for programs: its JSON, and its table of scores."""

from typing import Any

import polars as pl

from jaxbasics.cli.problem import Problem
from jaxbasics.results.sweeps.comparison import Comparison, Entry
from jaxbasics.results.sweeps.overview import setting_columns


def as_json(result: Comparison, problem: Problem) -> dict[str, Any]:
    fitted, winner = result.fitted, result._entries[0]
    assert fitted.schema is not None
    has_two_classes = fitted.classes is not None and len(fitted.classes) == 2
    return {
        "rows": len(problem.train.y) + len(problem.test.y),
        "features": len(fitted.schema.feature_names),
        "task": problem.train.task,
        "metric": result.metric,
        **_entry_json(winner),
        "baseline": result.baseline,
        "test_score": result.test_score,
        "nested_score": result.nested_score,
        "scores": {name: _metric_json(result, name) for name in winner.estimates},
        "models": [_entry_json(e) | _difference_json(e, winner) for e in result._entries],
        "target": problem.target,
        "classes": fitted.classes,
        "threshold": fitted.threshold if has_two_classes else None,
        "train_rows": len(problem.train.y),
        "test_rows": len(problem.test.y),
        "rows_without_target": problem.without_target,
        "fitted_on": "training rows" if len(problem.test.y) else "all rows",
        "dropped_columns": fitted.schema.dropped,
    }


def score_table(result: Comparison) -> pl.DataFrame:
    """Every family's candidates, with the settings before the scores."""
    parts = []
    for entry in result._entries:
        fixed = setting_columns(entry.result._search.model, [entry.fixed])
        constants = {key: pl.lit(value) for key, (value,) in fixed.items()}
        parts.append(entry.result.table().with_columns(model=pl.lit(entry.name), **constants))
    settings = dict.fromkeys(key for entry in result._entries for key in entry.best)
    table = pl.concat(parts, how="diagonal_relaxed")
    return table.select("model", *settings, pl.exclude("model", *settings))


def _entry_json(entry: Entry) -> dict[str, Any]:
    cv = entry.estimates[entry.result.metric]
    return {
        "model": entry.name,
        "description": entry.description,
        "best": entry.best,
        "cv_score": cv.mean,
        "cv_standard_error": cv.standard_error,
    }


def _difference_json(entry: Entry, winner: Entry) -> dict[str, float]:
    mean, standard_error = entry.difference(winner)
    return {"difference": mean, "difference_standard_error": standard_error}


def _metric_json(result: Comparison, name: str) -> dict[str, float | None]:
    cv = result._entries[0].estimates[name]
    nested = result._nested.get(name)
    test = result._test
    return {
        "cv_score": cv.mean,
        "cv_standard_error": cv.standard_error,
        "baseline": result._winning._baselines[name].mean,
        "nested_score": nested.mean if nested else None,
        "nested_standard_error": nested.standard_error if nested else None,
        "test_score": test.scores[name] if test else None,
        "test_baseline": test.baseline[name] if test else None,
    }

"""The command `evaluate`."""

import numpy as np

from jaxbasics.cli import console, reading
from jaxbasics.cli.options import Evaluate, split_commas
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.offsets import read_offset
from jaxbasics.data.tables.table import count
from jaxbasics.report.findings import weight_facts
from jaxbasics.report.summary import Summary, number
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps import baseline, scores
from jaxbasics.verbs.contest.judging import checked_metrics, regression_metrics


def run(options: Evaluate, warnings: list[str]) -> None:
    fitted, schema, table = reading.open_for_model(options)
    model = fitted.model
    task = model.task
    name = options.target or fitted.metadata.get("target")
    if task not in ("regression", "classification"):
        raise ValueError(f"A {task} model has no target to be scored against. Use predict.")
    if name is None:
        raise ValueError(f"{options.model} doesn't name its target. Pass --target COLUMN.")
    metrics = checked_metrics(split_commas(options.metric) or _usual(fitted), [fitted.model])

    target = tables.read_target(
        table, name, task=task, missing=schema.missing, classes=fitted.classes
    )
    for note in target.notes:
        warn(note)
    if task == "regression" and "target" in fitted.metadata:
        schema.check_unit(table, table.find(name), fitted.metadata["target"])
    scored = table.take(target.present)
    weighted_by = _weight_column(options, fitted, table)
    targets = scores.targets_of(fitted, target.values)
    weight = reading.read_weight(scored, weighted_by, schema.missing)
    offset = read_offset(model, reading.offset_columns(fitted), targets.shape, scored, schema)
    x, unseen = reading.encode(schema, scored, model)
    predicted = scores.predicted(fitted, scores.Labelled(x, target.values, weight, offset))
    found = scores.score(metrics, *predicted)
    # A model from Python keeps no baseline, so the best guess for these very rows is used.
    guess = fitted.metadata.get("baseline", baseline.best_guess(model, targets, weight, offset))
    guesses = baseline.with_offset(model, np.array(guess), offset)
    baselines = scores.score(metrics, guesses, targets, weight)

    first = metrics[0].name
    without_target = len(table) - len(targets)
    if options.json:
        answer = {
            "rows": len(targets),
            "rows_without_target": without_target,
            "task": task,
            "metric": first,
            "score": found[first],
            "baseline": baselines[first],
            "scores": found,
            "baselines": baselines,
            "unseen_categories": unseen,
            "warnings": warnings,
        }
        console.show_json(answer)
        return
    rows = [[metric, number(found[metric]), number(baselines[metric])] for metric in found]
    facts = {"Target": f"{name} ({task})"} | weight_facts(name, weighted_by, schema.offset_columns)
    if without_target:
        facts["Left out"] = f"{count(without_target, 'row')} without a target"
    if fitted.threshold != 0.5:
        facts["Threshold"] = number(fitted.threshold)
    headline = f"{first} {number(found[first])} on {count(len(targets), 'row')} of {table.path}"
    console.show(Summary(headline, {"Scores": [["metric", "score", "baseline"], *rows]}, facts))


def _weight_column(options: Evaluate, fitted: Fitted, table: tables.Table) -> str | None:
    """The column that --weight names, or else the one that weighted the training rows."""
    name = fitted.metadata.get("weight")
    if options.weight is not None or name is None:
        return options.weight
    try:
        return table.find(name)
    except ValueError:
        warn(f"The table lacks the weights, {name!r}, so its rows count alike. See --weight.")
        return None


def _usual(fitted: Fitted) -> list[str]:
    if fitted.model.task == "regression":
        usual = regression_metrics([fitted.model])
    elif fitted.model._traits.has_probabilities:
        usual = ["log_loss", "accuracy"]
    else:
        usual = ["accuracy"]
    return fitted.metadata.get("metrics", usual)

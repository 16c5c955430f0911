"""The command `evaluate`."""

import numpy as np

from jaxbasics.cli import console, reading, scores
from jaxbasics.cli.judging import checked_metrics, regression_metrics
from jaxbasics.cli.options import Evaluate, split_commas
from jaxbasics.cli.weights import read_weight, weight_facts
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.tables.table import count
from jaxbasics.report.summary import Summary, number
from jaxbasics.results.exposure import as_rates
from jaxbasics.results.fitted import Fitted


def run(options: Evaluate, warnings: list[str]) -> None:
    fitted, schema, table = reading.open_for_model(options)
    task, name = fitted.model.task, options.target or fitted.metadata.get("target")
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
    scored, weighted_by = table.take(target.present), _weight_column(options, fitted, table)
    targets = scores.targets_of(fitted, target.values)
    weight = read_weight(scored, weighted_by, schema.missing)
    if schema.exposure is not None:
        targets, weight = as_rates(fitted.model, targets, weight, schema.exposures(scored))
    x, unseen = reading.encode(schema, scored, fitted.model)
    found = scores.score(metrics, scores.outputs_of(fitted, x), targets, weight, fitted.threshold)
    # A model from Python keeps no baseline, and the best guess for these very rows stands in.
    guess = fitted.metadata.get("baseline", scores.best_guess(fitted, targets, weight))
    baselines = scores.score(metrics, np.array(guess), targets, weight)

    first, without_target = metrics[0].name, len(table) - len(targets)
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
    facts = {"Target": f"{name} ({task})"} | weight_facts(name, weighted_by, schema.exposure)
    if without_target:
        facts["Left out"] = f"{count(without_target, 'row')} without a target"
    if fitted.threshold != 0.5:
        facts["Threshold"] = number(fitted.threshold)
    headline = f"{first} {number(found[first])} on {count(len(targets), 'row')} of {table.path}"
    console.show(Summary(headline, {"Scores": [["metric", "score", "baseline"], *rows]}, facts))


def _weight_column(options: Evaluate, fitted: Fitted, table: tables.Table) -> str | None:
    if options.weight is not None or (name := fitted.metadata.get("weight")) is None:
        return options.weight
    try:
        return table.find(name)
    except ValueError:
        warn(f"The table lacks the weights, {name!r}, so its rows count alike. See --weight.")
        return None


def _usual(fitted: Fitted) -> list[str]:
    if fitted.model.task == "regression":
        usual = regression_metrics([fitted.model])
    else:
        usual = ["log_loss"] * fitted.model._traits.has_probabilities + ["accuracy"]
    return fitted.metadata.get("metrics", usual)

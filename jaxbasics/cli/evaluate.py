"""The command `evaluate`."""

import numpy as np

from jaxbasics.cli import console, reading, scores
from jaxbasics.cli.families import checked_metrics
from jaxbasics.cli.options import Evaluate, split_commas
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.tables.table import count
from jaxbasics.report.summary import Summary, number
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
    x, unseen = reading.encode(schema, table.take(target.present), fitted.model)
    targets = scores.targets_of(fitted, target.values)
    found = scores.score(metrics, scores.outputs_of(fitted, x), targets, fitted.threshold)
    # A model from Python keeps no baseline, and the best guess for these very rows stands in.
    guess = fitted.metadata.get("baseline", scores.best_guess(fitted, targets))
    baselines = scores.score(metrics, np.array(guess), targets)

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
    facts = {"Target": f"{name} ({task})"}
    if without_target:
        facts["Left out"] = f"{count(without_target, 'row')} without a target"
    if fitted.threshold != 0.5:
        facts["Threshold"] = number(fitted.threshold)
    headline = f"{first} {number(found[first])} on {count(len(targets), 'row')} of {table.path}"
    console.show(Summary(headline, {"Scores": [["metric", "score", "baseline"], *rows]}, facts))


def _usual(fitted: Fitted) -> list[str]:
    if fitted.model.task == "regression":
        usual = ["mse", "rmse", "r2"]
    else:
        usual = ["log_loss"] * fitted.model._traits.has_probabilities + ["accuracy"]
    return fitted.metadata.get("metrics", usual)

"""The metrics by which all the families of a sweep are judged, and the targets that they allow."""

import numpy as np

from jaxbasics.cli.families import Family
from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.problem import Problem
from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.metrics import Metric
from jaxbasics.results.exposure import variance_power
from jaxbasics.search.scoring import read_metrics

PROBABILITY_METRICS = ("log_loss", "brier")
DEVIANCE_POWERS = {"poisson_deviance": 1.0, "tweedie_deviance": 1.5, "gamma_deviance": 2.0}


def choose_metrics(options: Sweep, families: list[Family]) -> tuple[Metric, ...]:
    """The metrics to report. The first, which chooses the winner, is fair to every family."""
    models = [family.model for family in families]
    names = split_commas(options.metric)
    if not names and models[0].task == "regression":
        names = regression_metrics(models)
    elif not names and options.balanced:
        names = ["balanced_accuracy", "accuracy"]
    elif not names:
        # A margin is no probability, and a vote of a few neighbours is too coarse a one.
        coarse = any(family.name in ("svm", "knn") for family in families)
        names = ["accuracy", "balanced_accuracy"] if coarse else ["log_loss", "accuracy"]
    return checked_metrics(names, models)


def regression_metrics(models: list[Estimator]) -> list[str]:
    """A family's own metric leads only if no other family competes, since it would favour it."""
    own = {name for model in models for name in model._traits.default_metrics or ["mse"]}
    first = own.pop() if len(own) == 1 else "mae" if own == {"mae", "pinball"} else "mse"
    return [first, "mae"] if first == "pinball" else [first, "rmse", "r2"]


def checked_metrics(names: list[str], models: list[Estimator]) -> tuple[Metric, ...]:
    for name in set(names) & set(PROBABILITY_METRICS):
        if not all(model._traits.has_probabilities for model in models):
            raise ValueError(
                f"{name} judges probabilities, and an SVM gives none. "
                "Choose another --metric, such as accuracy or roc_auc."
            )
    # A metric takes its power or quantile from the family that has one.
    owners = {name: model for model in models for name in model._traits.default_metrics}
    return tuple(read_metrics(name, owners.get(name, models[0]))[0] for name in names)


def check_range(
    table: tables.Table, problem: Problem, families: list[Family], metrics: tuple[Metric, ...]
) -> None:
    """Refuse, by its line in the file, a target that a family or a deviance has no value for."""
    powers = {
        f"--model {family.name}": max(family.grid.get("power", [power]))
        for family in families
        if (power := variance_power(family.model)) is not None
    }
    powers |= {m.name: DEVIANCE_POWERS[m.name] for m in metrics if m.name in DEVIANCE_POWERS}
    if not powers:
        return
    strictest = max(powers, key=powers.__getitem__)
    positive = powers[strictest] >= 2
    target = tables.read_target(
        table, problem.target, task="regression", missing=problem.schema.missing
    )
    if (outside := target.values <= 0 if positive else target.values < 0).any():
        row = np.flatnonzero(target.present)[outside.argmax()]
        instead = "poisson or tweedie, which take zeros" if target.values.min() == 0 else "linear"
        raise ValueError(
            f"{table.quote(problem.target, int(row))}, but {strictest} takes targets "
            f"{'above zero' if positive else 'of zero or more'}. Drop such rows, or use {instead}."
        )

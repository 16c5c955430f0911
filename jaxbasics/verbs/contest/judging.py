"""The metrics by which several models are judged together."""

from typing import Any

import jaxbasics as jb
from jaxbasics.core.estimator import Estimator
from jaxbasics.features.pipeline import steps_of
from jaxbasics.metrics import Metric
from jaxbasics.search.arguments.scoring import read_metrics

PROBABILITY_METRICS = ("log_loss", "brier")


def choose_metrics(
    given: list[Any], models: list[Estimator], *, balanced: bool = False
) -> tuple[Metric, ...]:
    """Those given, or else a few whose first, which chooses the winner, is fair to every model."""
    if given:
        return checked_metrics(given, models)
    if models[0].task == "regression":
        names = regression_metrics(models)
    elif balanced:
        names = ["balanced_accuracy", "accuracy"]
    elif any(map(_is_coarse, models)):
        names = ["accuracy", "balanced_accuracy"]
    else:
        names = ["log_loss", "accuracy"]
    return checked_metrics(names, models)


def regression_metrics(models: list[Estimator]) -> list[str]:
    """A family's own metric leads only if no other family competes, since it would favour it."""
    own = {name for model in models for name in model._traits.default_metrics or ["mse"]}
    first = own.pop() if len(own) == 1 else "mae" if own == {"mae", "pinball"} else "mse"
    return [first, "mae"] if first == "pinball" else [first, "rmse", "r2"]


def checked_metrics(given: list[Any], models: list[Estimator]) -> tuple[Metric, ...]:
    """From names or objects. Each takes its power or quantile from the first model with one."""
    owners = {name: model for model in reversed(models) for name in model._traits.default_metrics}
    metrics = []
    for each in given:
        name = metric_name(each)
        if name in PROBABILITY_METRICS and not all(m._traits.has_probabilities for m in models):
            raise ValueError(
                f"{name} judges probabilities, and an SVM gives none. "
                "Choose another metric, such as accuracy or roc_auc."
            )
        metrics.append(read_metrics(each, owners.get(name, models[0]))[0])
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError(f"The metrics {metrics} repeat a name. Give each a name of its own.")
    return tuple(metrics)


def metric_name(given: Any) -> str:
    return given.name if isinstance(given, Metric) else str(given)


def _is_coarse(model: Estimator) -> bool:
    """A margin is no probability, and a vote of a few neighbours is too coarse a one."""
    if not model._traits.has_probabilities:
        return True
    return isinstance(steps_of(model)[-1], jb.KNeighborsClassifier)

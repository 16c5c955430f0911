"""The metrics by which several models are compared. The first of them chooses the winner."""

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
    """The metrics that were `given`, or else a few whose first is fair to every model.

    `balanced` says whether the models train with balanced class weights.
    """
    if given:
        return checked_metrics(given, models)
    if models[0].task == "regression":
        names = regression_metrics(models)
    elif balanced:
        names = ["balanced_accuracy", "accuracy"]
    elif any(map(_lacks_fine_probabilities, models)):
        names = ["accuracy", "balanced_accuracy"]
    else:
        names = ["log_loss", "accuracy"]
    return checked_metrics(names, models)


def regression_metrics(models: list[Estimator]) -> list[str]:
    """The names of the metrics for these regressions.

    A model's own metric, such as a deviance, comes first only if all the models share it, since it
    would favour that model.
    """
    own = {name for model in models for name in model._traits.default_metrics or ["mse"]}
    if own == {"pinball"}:
        return ["pinball", "mae"]
    if len(own) == 1:
        first = own.pop()
    elif own == {"mae", "pinball"}:  # all the models are robust to outliers, and mse is not
        first = "mae"
    else:
        first = "mse"
    return [first, "rmse", "r2"]


def checked_metrics(given: list[Any], models: list[Estimator]) -> tuple[Metric, ...]:
    """Metrics from names or objects.

    A metric takes any power or quantile from the first model whose default metric it is.
    """
    all_have_probabilities = all(model._traits.has_probabilities for model in models)
    metrics = []
    for each in given:
        name = metric_name(each)
        if name in PROBABILITY_METRICS and not all_have_probabilities:
            raise ValueError(
                f"{name} judges probabilities, and an SVM gives none. "
                "Choose another metric, such as accuracy or roc_auc."
            )
        owner = next((m for m in models if name in m._traits.default_metrics), models[0])
        metrics.append(read_metrics(each, owner)[0])
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError(f"The metrics {metrics} repeat a name. Give each a name of its own.")
    return tuple(metrics)


def metric_name(given: Any) -> str:
    return given.name if isinstance(given, Metric) else str(given)


def _lacks_fine_probabilities(model: Estimator) -> bool:
    """An SVM gives no probabilities, and a vote of a few neighbours is too coarse for log loss."""
    if not model._traits.has_probabilities:
        return True
    return isinstance(steps_of(model)[-1], jb.KNeighborsClassifier)

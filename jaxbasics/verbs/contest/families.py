"""The models that can be asked for by name, each as a pipeline with its grid."""

import dataclasses
from typing import Any

import jaxbasics as jb
from jaxbasics.core.estimator import Estimator
from jaxbasics.search.arguments.grid import expand

AUTO = "auto"
# Each family's class for each task. The classes are given by name, so that only the chosen ones are
# imported. The first family that has a class for a task is that task's default.
FAMILIES = {
    "linear": {"regression": "LinearRegression"},
    "logistic": {"classification": "LogisticRegression"},
    "lasso": {"regression": "LinearRegression", "classification": "LogisticRegression"},
    "svm": {"classification": "LinearSVM"},
    "knn": {"regression": "KNeighborsRegressor", "classification": "KNeighborsClassifier"},
    "mlp": {"regression": "MLPRegressor", "classification": "MLPClassifier"},
    "poisson": {"regression": "PoissonRegression"},
    "gamma": {"regression": "GammaRegression"},
    "tweedie": {"regression": "TweedieRegression"},
    "huber": {"regression": "HuberRegression"},
    "quantile": {"regression": "QuantileRegression"},
}
SYNONYMS = {"ridge": "linear"}
PRESETS: dict[str, dict[str, Any]] = {"lasso": {"l1": 1.0, "l2": 0.0}}


@dataclasses.dataclass(frozen=True)
class Family:
    """A model that was asked for by name."""

    name: str
    model: Estimator
    fixed: dict[str, Any]  # what the user set to one value, and `model` already holds
    grid: dict[str, list[Any]]  # empty for the model's own
    degrees: list[int]  # of polynomial features, if several are to be tried
    automatic: bool = False  # whether it is one of those that `auto` tries


@dataclasses.dataclass(frozen=True)
class Custom:
    """An estimator of the user's making, to be swept just as `jb.sweep` would."""

    name: str
    model: Estimator
    grid: Any = None
    automatic: bool = False  # always, since `auto` tries only named families


def names_for(task: str) -> list[str]:
    """The families that can do this task, the default first."""
    return [name for name, classes in FAMILIES.items() if task in classes]


def usual_name(task: str, *, has_exposure: bool, metric: str = "") -> str:
    """The default family, from which `auto` starts. A deviance needs positive predictions."""
    needs_log = task == "regression" and (has_exposure or metric.endswith("_deviance"))
    return "poisson" if needs_log else names_for(task)[0]


def last_step(name: str, task: str) -> Estimator:
    """The family's estimator, without the steps that prepare its features."""
    estimator_class = getattr(jb, FAMILIES[name][task])
    return estimator_class(**PRESETS.get(name, {}))


def named_family(
    name: str, task: str, values: dict[str, list[Any]], *, automatic: bool = False
) -> Family:
    """The family of this name, with the `values` that the user gave for some of its settings.

    A setting with one value is fixed, and the others make the grid. A `degree` adds polynomial
    features.
    """
    polynomial = [jb.PolynomialFeatures(), jb.StandardScaler()] if "degree" in values else []
    model = pipeline(jb.StandardScaler(), *polynomial, last_step(name, task))
    fixed = {key: each[0] for key, each in values.items() if len(each) == 1}
    grid = {key: each for key, each in values.items() if key not in fixed}
    degrees = grid.pop("degree", [])
    return Family(name, model.replace(**fixed), fixed, grid, degrees, automatic)


def model_for_metrics(family: Family | Custom) -> Estimator:
    """The model from which the pinball loss takes its quantile, or a Tweedie deviance its power.

    A value that all the candidates of the grid share replaces the model's own.
    """
    if isinstance(family, Family) or family.grid is None:
        return family.model
    first, *others = expand(family.grid)
    keys = [key for key in first if key.endswith(("quantile", "power"))]
    shared = [key for key in keys if all(other.get(key) == first[key] for other in others)]
    return family.model.replace(**{key: first[key] for key in shared})


def pipeline(*steps: Estimator) -> Estimator:
    """The imputer is there even if no cell is blank today, since one may be next month."""
    return jb.Pipeline(jb.Imputer(), *steps)

"""The models that can be asked for by name, each as a pipeline with its grid."""

import dataclasses
from typing import Any

import numpy as np

import jaxbasics as jb
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.dataset import Dataset
from jaxbasics.features.pipeline import steps_of
from jaxbasics.search.arguments.grid import expand
from jaxbasics.verbs.contest.residual_scale import residual_scale

AUTO = "auto"
# Classes by name, so that only the chosen ones are imported. The first for a task is its default.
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
HUBER_DEVIATIONS = 1.345  # on normal errors, this is 95% as efficient as least squares


@dataclasses.dataclass(frozen=True)
class Family:
    """A model that was asked for by name."""

    name: str
    model: Estimator
    fixed: dict[str, Any]  # what the user set to one value, and `model` already holds
    grid: dict[str, list[Any]]  # empty for the model's own
    degrees: list[int]  # if several are to be tried
    automatic: bool = False  # whether it is one of those that `auto` tries


@dataclasses.dataclass(frozen=True)
class Custom:
    """An estimator of the user's making, to be swept just as `jb.sweep` would."""

    name: str
    model: Estimator
    grid: Any = None
    automatic: bool = False


def names_for(task: str) -> list[str]:
    return [name for name, classes in FAMILIES.items() if task in classes]


def usual_name(task: str, *, has_exposure: bool, metric: str = "") -> str:
    """The default family, from which `auto` starts. A deviance needs positive predictions."""
    needs_log = task == "regression" and (has_exposure or metric.endswith("_deviance"))
    return "poisson" if needs_log else names_for(task)[0]


def last_step(name: str, task: str) -> Estimator:
    return getattr(jb, FAMILIES[name][task])(**PRESETS.get(name, {}))


def named_family(
    name: str, task: str, values: dict[str, list[Any]], *, automatic: bool = False
) -> Family:
    """A setting with one value is fixed, and the others make the grid. A `degree` adds powers."""
    powers = [jb.PolynomialFeatures(), jb.StandardScaler()] if "degree" in values else []
    model = pipeline(jb.StandardScaler(), *powers, last_step(name, task))
    fixed = {key: each[0] for key, each in values.items() if len(each) == 1}
    grid = {key: each for key, each in values.items() if key not in fixed}
    degrees = grid.pop("degree", [])
    return Family(name, model.replace(**fixed), fixed, grid, degrees, automatic)


def as_judged(family: Family | Custom) -> Estimator:
    """The model, with any quantile or power that its whole grid shares, for a metric to take."""
    if isinstance(family, Family) or family.grid is None:
        return family.model
    first, *others = expand(family.grid)
    keys = [key for key in first if key.endswith(("quantile", "power"))]
    shared = [key for key in keys if all(other.get(key) == first[key] for other in others)]
    return family.model.replace(**{key: first[key] for key in shared})


def in_units_of(family: Family, dataset: Dataset) -> Family:
    """Unless given, Huber's delta follows a robust standard deviation of the residuals."""
    is_huber = isinstance(steps_of(family.model)[-1], jb.HuberRegression)
    if not is_huber or "delta" in family.fixed | family.grid:
        return family
    y = np.asarray(dataset.y) - (0 if dataset.offset is None else dataset.offset)
    scale = residual_scale(dataset.x, y, dataset.weight)
    delta = {"delta": float(f"{HUBER_DEVIATIONS * scale:.2g}")}
    model = family.model.replace(**delta)
    return dataclasses.replace(family, model=model, fixed=family.fixed | delta)


def pipeline(*steps: Estimator) -> Estimator:
    """The imputer is there even if no cell is blank today, since one may be next month."""
    return jb.Pipeline(jb.Imputer(), *steps)

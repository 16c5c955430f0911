"""The models that `--model` names, each as a pipeline with its share of `--grid`."""

import dataclasses
import math
from typing import Any

import jaxbasics as jb
from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.sample import Sample
from jaxbasics.cli.values import parse_grid, parse_values
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data.checks import check_setting
from jaxbasics.data.tables import Schema
from jaxbasics.features.pipeline import steps_of
from jaxbasics.verbs.residual_scale import residual_scale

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
PRESETS: dict[str, dict[str, Any]] = {"lasso": {"l1": 1.0, "l2": 0.0}}
HUBER_DEVIATIONS = 1.345  # on normal errors, this is 95% as efficient as least squares


@dataclasses.dataclass(frozen=True)
class Family:
    name: str
    model: Estimator
    fixed: dict[str, Any]  # what the user set to one value, and `model` already holds
    grid: dict[str, list[Any]]  # empty for the model's own
    degrees: list[int]  # if several are to be tried
    automatic: bool = False  # whether it is one of those that `--model auto` tries


def read_families(options: Sweep, task: str, reason: str, schema: Schema) -> list[Family]:
    scaler = jb.StandardScaler(skip=schema.word_spans)
    suitable = [name for name, classes in FAMILIES.items() if task in classes]
    names = [{"ridge": "linear"}.get(name, name) for name in split_commas(options.model)]
    by_deviance = "".join(split_commas(options.metric)[:1]).endswith("_deviance")
    needs_log = options.exposure is not None or ("auto" in names and by_deviance)
    usual = "poisson" if needs_log else suitable[0]
    if "auto" in names and options.degree is not None:
        raise ValueError("--model auto chooses its own curves and products. Leave out --degree.")
    grid, used = parse_grid(options.grid), set()
    families = []
    for name in dict.fromkeys(usual if name == "auto" else name for name in names or [usual]):
        if name not in suitable:
            other = f" The task is {task} ({reason}); --task changes it." * (name in FAMILIES)
            raise ValueError(f"--model {name} is not one of {', '.join(suitable)}, auto.{other}")
        last = getattr(jb, FAMILIES[name][task])(**PRESETS.get(name, {}))
        own = {key: found for key in grid if (found := _find(last, key.removeprefix(f"{name}.")))}
        values = {s.field.name: _suited(s, grid[key]) for key, s in _general_first(own)}
        family = _family(name, scaler, last, values, options.degree)
        families.append(dataclasses.replace(family, automatic="auto" in names and name == usual))
        used |= set(own)
    if unused := [key for key in grid if key not in used]:
        raise ValueError(
            f"--grid {unused[0]} is not a setting. "
            + " ".join(f"{family.name} has {_setting_names(family)}." for family in families)
        )
    return families


def in_units_of(family: Family, sample: Sample) -> Family:
    """Unless given, Huber's delta follows a robust standard deviation of the residuals."""
    if family.name != "huber" or "delta" in family.fixed | family.grid:
        return family
    scale = residual_scale(sample.x, sample.y, sample.weight)
    delta = {"delta": float(f"{HUBER_DEVIATIONS * scale:.2g}")}
    model = family.model.replace(**delta)
    return dataclasses.replace(family, model=model, fixed=family.fixed | delta)


def all_linear(options: Sweep) -> bool:
    """Whether every family that is asked for can take a sparse matrix."""
    others = {"knn", "mlp"} & set(split_commas(options.model))
    solver = any(key.rpartition(".")[2] == "solver" for key in parse_grid(options.grid))
    return options.degree is None and not others and not solver


def pipeline(*steps: Estimator) -> Estimator:
    """The imputer is there even if no cell is blank today, since one may be next month."""
    return jb.Pipeline(jb.Imputer(), *steps)


def _family(
    name: str, scaler: Estimator, last: Estimator, values: dict[str, list], degree: str | None
) -> Family:
    if degree is None:
        model = pipeline(scaler, last)
    else:
        model = pipeline(scaler, jb.PolynomialFeatures(), jb.StandardScaler(), last)
        values = values | {"degree": _suited(model._find("degree"), parse_values(degree))}
    fixed = {key: each[0] for key, each in values.items() if len(each) == 1}
    grid = {key: each for key, each in values.items() if key not in fixed}
    degrees = grid.pop("degree", [])
    return Family(name, model.replace(**fixed), fixed, grid, degrees)


def _find(model: Estimator, key: str) -> Setting | None:
    return next((setting for setting in model._settings() if setting.field.name == key), None)


def _general_first(found: dict[str, Setting]) -> list[tuple[str, Setting]]:
    """So that `mlp.l2` overrides `l2`."""
    return sorted(found.items(), key=lambda item: "." in item[0])


def _suited(setting: Setting, values: list[Any]) -> list[Any]:
    """Numbers as this setting takes them: a count is whole, and `hidden=64` is one layer."""
    name, default = setting.field.name, setting.value
    if not setting.rule.static:
        if strays := [value for value in values if not isinstance(value, int | float | None)]:
            raise ValueError(f"--grid {name} takes numbers, not {strays[0]!r}.")
        values = [value if value is None else float(value) for value in values]
    elif type(default) in (int, tuple):
        whole = (round(v) if isinstance(v, float) and math.isfinite(v) else v for v in values)
        layered = isinstance(default, tuple)
        values = [(value,) if layered and isinstance(value, int) else value for value in whole]
    for value in values:
        check_setting(setting, value)
    return list(dict.fromkeys(values))


def _setting_names(family: Family) -> str:
    return ", ".join(setting.field.name for setting in steps_of(family.model)[-1]._settings())

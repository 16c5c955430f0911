"""From `--model`, `--grid` and `--degree` to families: the models to try, each with its grid."""

import math
from typing import Any

import jaxbasics as jb
from jaxbasics.cli.options import Sweep, split_commas
from jaxbasics.cli.values import parse_grid, parse_values
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting
from jaxbasics.data.checks import check_setting
from jaxbasics.features.pipeline import steps_of
from jaxbasics.verbs.contest.families import (
    AUTO,
    FAMILIES,
    SYNONYMS,
    Family,
    last_step,
    named_family,
    names_for,
    usual_name,
)


def read_families(options: Sweep, task: str, reason: str) -> list[Family]:
    """The families that the flags ask for. `reason` says why the target makes this `task`."""
    names = [SYNONYMS.get(name, name) for name in split_commas(options.model)]
    is_automatic = AUTO in names
    metrics = split_commas(options.metric)
    metric = metrics[0] if is_automatic and metrics else ""
    usual = usual_name(task, has_exposure=options.exposure is not None, metric=metric)
    if is_automatic and options.degree is not None:
        raise ValueError("--model auto chooses its own curves and pairs. Leave out --degree.")

    grid = parse_grid(options.grid)
    used_keys: set[str] = set()
    families = []
    for name in dict.fromkeys(usual if name == AUTO else name for name in names or [usual]):
        _check_suits(name, task, reason)
        settings = _settings_by_key(name, task, grid)
        values = {each.field.name: _suited(each, grid[key]) for key, each in settings.items()}
        if options.degree is not None:
            degree = jb.PolynomialFeatures()._find("degree")
            values["degree"] = _suited(degree, parse_values(options.degree))
        families.append(named_family(name, task, values, automatic=is_automatic and name == usual))
        used_keys.update(settings)
    if unused := [key for key in grid if key not in used_keys]:
        raise ValueError(
            f"--grid {unused[0]} is not a setting. "
            + " ".join(f"{family.name} has {_setting_names(family)}." for family in families)
        )
    return families


def _check_suits(name: str, task: str, reason: str) -> None:
    suitable = names_for(task)
    if name in suitable:
        return
    message = f"--model {name} is not one of {', '.join(suitable)}, auto."
    if name in FAMILIES:
        message += f" The task is {task} ({reason}); --task changes it."
    raise ValueError(message)


def _find(model: Estimator, key: str) -> Setting | None:
    return next((setting for setting in model._settings() if setting.field.name == key), None)


def _settings_by_key(name: str, task: str, grid: dict[str, Any]) -> dict[str, Setting]:
    """The grid's keys that this family has. `mlp.l2` comes after `l2`, and so overrides it."""
    model = last_step(name, task)
    settings = {}
    for key in sorted(grid, key=lambda key: "." in key):
        if setting := _find(model, key.removeprefix(f"{name}.")):
            settings[key] = setting
    return settings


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

"""How a linear model's coefficients move as one setting does."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics import plots
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.batching import batches
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.results.inference.coefficients import (
    feature_names,
    long_table,
    output_names,
    require_linear,
)
from jaxbasics.results.sweeps.overview import common_pattern, multiple_of, setting_values
from jaxbasics.results.sweeps.sweep_scores import SweepScores
from jaxbasics.search.arguments.grid import as_key
from jaxbasics.search.linear.fits import fit_path
from jaxbasics.search.single import fit_quietly

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CoefficientPath:
    """What `SweepResult.coefficient_path` returns: the coefficients at each value of a setting.

    They are the last step's own, as in `fitted.coef`, so after a scaler their sizes are comparable.

    Attributes:
        setting: the key of the grid that the path follows.
        values: the setting's values, ascending. If a penalty has a number for each feature, these
            are multiples of it.
        features: the names of the features.
        coef: the coefficients, with the axes (values, features), or (values, outputs, features) if
            there are several classes or targets.
        intercept: the intercept at each value, or one for each output.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> path = jb.sweep(jb.LinearRegression(), {"l2": [0, 1]}, X, y).coefficient_path()
    >>> path.setting, path.values, path.coef.shape
    ('l2', array([0., 1.]), (2, 10))
    """

    setting: str
    values: Float[np.ndarray, " values"]
    features: list[str]
    coef: Float[np.ndarray, "values *outputs features"]
    intercept: Float[np.ndarray, "values *outputs"]
    _outputs: dict[str, list[Any]]
    _chosen: int

    def table(self) -> pl.DataFrame:
        """One row for each value, output and feature."""
        return pl.concat(
            long_table(self._outputs, self.features, np.atleast_2d(coef)).select(
                pl.lit(value).alias(self.setting), pl.all()
            )
            for value, coef in zip(self.values.tolist(), self.coef, strict=True)
        )

    def plot(self, *, ax: Any = None) -> Figure:
        """Each coefficient against the setting, with the winner marked, drawn on `ax` if given."""
        outputs = [f"{name}: " for names in self._outputs.values() for name in names] or [""]
        return plots.coefficient_path(
            self.values.tolist(),
            self.coef,
            [output + feature for output in outputs for feature in self.features],
            setting=self.setting,
            chosen=self._chosen,
            ax=ax,
        )

    def __repr__(self) -> str:
        count = len(self.features)
        return f"CoefficientPath({len(self.values)} values of {self.setting} × {count} features)"


class Line(NamedTuple):
    """The values of a setting that differ from the winner's only in their size."""

    multiples: Float[np.ndarray, " values"]  # ascending
    values: list[Any]  # numbers, or arrays with a number for each feature
    chosen: int  # the winner's place among them


def coefficient_path(result: SweepScores, setting: str | None) -> CoefficientPath:
    require_linear(result._search.model)
    result._search.require_all_rows()
    winner = result.fitted
    search = result._search
    key, line = _swept_line(result, setting)
    found = winner.model._find(key)
    search.dataset.check_unchanged()
    if on_engine(winner.model) and batches(winner.model, found.path):
        keys = [as_key(result.best | {key: value}) for value in line.values]
        swept = {found.path: np.array(line.values)}
        coef, intercept, status = fit_path(search.linear, winner.model, swept, keys)
    else:
        fits = [fit_quietly(winner.model._with(found.path, v), search.linear) for v in line.values]
        each = ((fit.coef, fit.intercept, fit.info.status) for fit in fits)
        coef, intercept, status = map(np.array, zip(*each, strict=True))
    for message in trouble(winner.model, status):
        warn(message)
    return CoefficientPath(
        setting=key,
        values=line.multiples,
        features=feature_names(winner)[-1],
        coef=coef,
        intercept=intercept,
        _outputs=output_names(winner),
        _chosen=line.chosen,
    )


def _swept_line(result: SweepScores, setting: str | None) -> tuple[str, Line]:
    """The key to follow, by default the one with the most values, and those values."""
    model = result._search.model
    find = result.fitted.model._find
    lines = {
        key: _line(values, find(key).value, model._find(key).value)
        for key, values in setting_values(model, result.candidates).items()
        if not find(key).rule.static
        and isinstance(find(key).value, float | np.ndarray)
        and not any(isinstance(value, Mapping) for value in values)
    }
    usable = [key for key, line in lines.items() if len(line.values) > 1]
    named = [key for key in usable if setting is None or find(key).path == find(setting).path]
    if not named:
        raise ValueError(
            "A coefficient path follows a continuous setting that the grid varies, such as l2, or "
            "multiples of one penalty for each feature, as l2_scale makes. "
            + (f"Choose one of {usable}." if usable else "This sweep has none.")
        )
    key = max(named, key=lambda key: len(lines[key].values))
    return key, lines[key]


def _line(swept: list[Any], best: Any, own: Any) -> Line:
    pattern = common_pattern(swept, best, own)
    found = {multiple_of(value, pattern) for value in swept}
    multiples = sorted(each for each in found if each is not None)
    values = [each * pattern if pattern.ndim else each for each in multiples]
    chosen = int(np.searchsorted(multiples, np.max(best) / pattern.max()))
    return Line(np.array(multiples), values, chosen)

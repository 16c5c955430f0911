"""The grid that a verb sweeps when it is given none."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxbasics.additive.pairs import STRENGTHS, directly_before_linear
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import check_targets
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.names import for_dataset
from jaxbasics.features.batching import PENALTIES
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.search.linear.fits import zeroing_l1
from jaxbasics.search.linear.work import LinearWork
from jaxbasics.search.search import Search

MARGIN = 1e-6  # added to the largest l1, so that rounding leaves no coefficient just above zero

Result = TypeVar("Result")


def weight_unit(dataset: Dataset, placement: Placement | None = None) -> float:
    """The mean training weight of the rows that have any."""
    weight = dataset.training_weight()
    own = np.array([weight.sum(), np.count_nonzero(weight)])
    total, rows = own if placement is None else placement.pool(own).sum(0)
    return float(f"{total / rows:.12g}")  # so that balanced classes give exactly 1


def default_grid(model: Estimator, dataset: Dataset, unit: float | None = None) -> dict[str, Any]:
    """The model's own grid, which gives the same fits whatever the `unit` of the weights.

    A model suggests its grid for weights of about 1. So it sees them in that unit, and the
    penalties that it suggests, which are added to a weighted sum of losses, are converted back.
    """
    if directly_before_linear(model) and linear_step(model)._l1 is None:
        return {"l2": list(STRENGTHS)}  # `Pairs` has already put its features in the right unit
    unit = weight_unit(dataset) if unit is None else unit
    last = steps_of(model)[-1]
    model = for_dataset(model, dataset)
    grid = _suggested_grid(model, dataclasses.replace(dataset, weight=dataset.weight / unit))
    if isinstance(last, Linear):
        grid = {f"{key}_scale" if _is_scaled(last, key) else key: grid[key] for key in grid}
        if last._l1 is not None:
            return _lasso_grid(model, dataset, grid)
    for key, values in grid.items():
        if model._find(key).field.name in PENALTIES:
            grid[key] = [unit * value for value in values]
    return grid


def sweep_default_grid(search: Search, run: Callable[[dict[str, Any]], Result]) -> Result:
    """`run` the default grid, or the one that the search's checkpoint was begun with.

    An earlier release's checkpoint holds the grid for weights of 1, whatever the weights were.
    A checkpoint refuses any grid but its own before it fits anything, so both can be tried.
    """
    model, dataset = search.model, search.dataset
    unit = weight_unit(dataset, search.placement)
    resuming = search.checkpoint is not None and os.path.isfile(search.checkpoint)
    try:
        return run(default_grid(model, dataset, unit))
    except ValueError as refusal:
        if unit == 1 or not resuming:
            raise
        try:
            return run(default_grid(model, dataset, unit=1.0))
        except ValueError:
            raise refusal from None


def _is_scaled(model: Linear, key: str) -> bool:
    """Whether this penalty is a pattern to be kept: it names columns, or the model scales it."""
    name = key.rpartition(".")[2]
    has_scale = getattr(model, f"{name}_scale", None) is not None
    return has_scale or isinstance(getattr(model, name, None), Mapping)


def _suggested_grid(model: Estimator, dataset: Dataset) -> dict[str, Any]:
    dtype = resolve_dtype(None, model._traits.fit_dtype)
    with precision_scope(dtype):
        if model._traits.grid_needs_x:
            rows = dataset.training_rows(dtype)
        else:
            rows = Rows._make((dataset.x, dataset.y, dataset.weight, dataset.offset))
        grid = model._default_grid(rows)
    return {key: np.asarray(v).tolist() if hasattr(v, "shape") else v for key, v in grid.items()}


def _lasso_grid(model: Estimator, dataset: Dataset, shares: dict[str, Any]) -> dict[str, Any]:
    """Shares of the l1 that leaves every coefficient zero, which follows the weights by itself."""
    check_targets(model, dataset.y)
    top, features = zeroing_l1(LinearWork(dataset, is_for_sweep=True), model)
    if any(key.endswith("_scale") for key in shares) and np.any(top):
        top = float(np.max(top) / (np.max(model._find("l1").value) or 1))
    top = top * (1 + MARGIN) if np.any(top) else 1.0
    # A wide table is fitted exactly long before the penalty vanishes, so its path is half as long.
    wide = features >= np.count_nonzero(dataset.training_weight())
    power = 0.5 if wide else 1
    return {key: [top * share**power for share in values] for key, values in shares.items()}

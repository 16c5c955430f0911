"""A group of folds that share one table: their rows on the device, and each one's own features."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Params, Status
from jaxbasics.engine.columns import Columns, Moments, learn_columns
from jaxbasics.engine.layout import FoldedRows, Layout
from jaxbasics.engine.resources import Resources
from jaxbasics.engine.table import Pass, Table
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear import tiles
from jaxbasics.linear.intercepts import TargetSums, target_sums
from jaxbasics.linear.row_space import row_space
from jaxbasics.linear.tiles import Fit
from jaxbasics.runtime.precision import FLOAT32_SPREAD
from jaxbasics.solvers.driver import HOST

# A fold whose variance is a smaller share than this of its mean square lies too far from the
# table's origin: the subtraction that gives the variance would lose too many digits.
LEAST_VARIANCE = {np.dtype(np.float32): 1e-2, np.dtype(np.float64): 1e-6}
HOST_CELLS = 2**20  # of the table that the host reads at a time

OnArrival = Callable[[Table], None] | None


class Rotation(NamedTuple):
    """How a design in the span of the rows leads back to the features."""

    basis: Float[np.ndarray, "features size"]
    columns: Columns  # of the design before it was rotated


@dataclasses.dataclass
class Design:
    layout: Layout
    columns: Columns
    moments: Moments
    resources: Resources
    dtype: np.dtype  # the narrowest in which the table is safe
    tables: dict[np.dtype, Table]
    early_params: tuple[Params, ...] = ()  # of the steps that were applied to the rows
    early_status: int = Status.CONVERGED
    rotation: Rotation | None = None

    @property
    def folds(self) -> int:
        return len(self.layout.train)

    @property
    def width(self) -> int:
        """Of the solvers' theta."""
        return self.columns.features + 1

    @functools.cached_property
    def target_sums(self) -> TargetSums:
        """Each is (folds, target_sets, outputs)."""
        layout = self.layout
        each_fold = [target_sums(np, layout.y, weight, layout.offset) for weight in layout.train]
        return TargetSums(*self.resources.placement.total(np.array(each_fold)).swapaxes(0, 1))

    def table(self, dtype: Any) -> Table:
        """It goes to the device when it is first asked for."""
        if (dtype := np.dtype(dtype)) not in self.tables:
            self.tables[dtype] = Table(self.layout, dtype, self.resources)
        return self.tables[dtype]

    def host_rows(self, fold: int, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the layout's rows as a fold's dense features, a block at a time, for the host."""
        size = max(HOST_CELLS // self.layout.width, min(self.layout.width, 1024))
        for first in range(0, len(rows), size):
            block = rows[first : first + size]
            yield block, self.columns.from_table(np.array([fold]), self.layout.dense_rows(block))

    def step_params(self, fold: int) -> tuple[Params, ...]:
        columns = self.rotation.columns if self.rotation else self.columns
        return *self.early_params, *jax.tree.map(lambda each: each[fold], columns.step_params)

    def to_params(self, fold: int, theta: np.ndarray) -> np.ndarray:
        """The coefficients and the intercept that the model keeps."""
        params = self.columns.to_params(fold, theta)
        if self.rotation is None:
            return params
        coef = params[..., :-1] @ self.rotation.basis.T
        return self.rotation.columns.to_params(0, np.concatenate([coef, params[..., -1:]], -1))

    def from_params(self, fold: int, params: np.ndarray) -> np.ndarray:
        if self.rotation is not None:
            theta = self.rotation.columns.from_params(0, params)
            params = np.concatenate([theta[..., :-1] @ self.rotation.basis, theta[..., -1:]], -1)
        return self.columns.from_params(fold, params)


def designs(
    rows: FoldedRows,
    steps: tuple[Any, ...],
    has_intercept: bool,
    dtype: Any,
    resources: Resources,
    on_arrival: OnArrival = None,
) -> Iterator[Design]:
    """One design for all the folds, in `dtype` if that is safe; or else a design for each fold.

    `steps` are an `Imputer` and a `StandardScaler`, or fewer. `on_arrival` is told of the table
    as soon as it is on the device.
    """
    layout, centres = _layout(rows, steps, has_intercept, resources)
    if centres and not has_intercept:
        dtype = np.float64  # a fit would use the rounding of the means in place of an intercept

    for own_dtype in dict.fromkeys(map(np.dtype, (dtype, np.float64))):
        table = Table(layout, own_dtype, resources)
        if on_arrival is not None and own_dtype == dtype:
            on_arrival(table)
        moments = _measure(table)
        columns = learn_columns(steps, has_intercept, layout, moments, resources.placement)
        is_last_resort = own_dtype == np.float64 and len(rows.train) == 1
        if is_last_resort or _is_safe(table, moments, columns, centres):
            yield Design(layout, columns, moments, resources, own_dtype, {own_dtype: table})
            return
    del table, layout
    for fold in range(len(rows.train)):
        yield from designs(rows.of_folds([fold]), steps, has_intercept, dtype, resources)


def in_row_space(
    rows: FoldedRows,
    steps: tuple[Any, ...],
    has_intercept: bool,
    dtype: Any,
    resources: Resources,
    on_arrival: OnArrival = None,
) -> Design:
    """One fold's design, rotated into the span of its training rows; see `linear/row_space.py`.

    The host does the rotating, so only the rotated table goes to the device.
    """
    layout, _ = _layout(rows, steps, has_intercept, resources)
    table, weight = layout.dense_rows(slice(None)), layout.train[0]
    seen = np.where(weight[:, None] > 0, table, 0)
    moments = Moments(weight[None] @ seen, weight[None] @ seen**2, abs(seen).max(0)[None])
    columns = learn_columns(steps, has_intercept, layout, moments, resources.placement)

    x = columns.from_table(np.zeros(1, int), table)[:, :-1]
    training_x = x[weight > 0]
    if not np.isfinite(np.vdot(training_x, training_x)):
        training_x = np.zeros_like(training_x)  # the fit will not be finite, whatever the basis
        x[:] = np.nan
    basis = row_space(HOST, training_x)
    rotated = np.zeros((rows.x.shape[0], basis.shape[1]))
    rotated[layout.order] = x @ basis

    (found,) = designs(rows.with_features(rotated), (), has_intercept, dtype, resources, on_arrival)
    return dataclasses.replace(found, rotation=Rotation(basis, columns))


def _layout(
    rows: FoldedRows, steps: tuple[Any, ...], has_intercept: bool, resources: Resources
) -> tuple[Layout, bool]:
    """The layout, and whether it is centred."""
    centres = has_intercept or any(isinstance(step, StandardScaler) for step in steps)
    has_blanks = any(isinstance(step, Imputer) for step in steps)
    return Layout(rows, centres, has_blanks, resources.placement), centres


def _measure(table: Table) -> Moments:
    layout = table.layout
    folds = np.arange(len(layout.train))
    task = Pass(tiles.scaler_moments, None, layout.fits_per_call(len(folds)), logits=4)
    totals = table.run(task, (Fit(folds, None),), layout.train_spans)
    first, second = totals.sums.astype(float).swapaxes(0, 1)
    return Moments(first, second, totals.maxima.astype(float))


def _is_safe(table: Table, moments: Moments, columns: Columns, is_centred: bool) -> bool:
    """Whether this table keeps enough digits of every fold's features."""
    mean_square = moments.second[:, : columns.features] / moments.first[:, -1:]
    is_near = ~(columns.variance < LEAST_VARIANCE[table.dtype] * mean_square)
    if is_centred and not is_near.all():
        return False
    if table.dtype == np.float64:
        return True
    smallest, largest = FLOAT32_SPREAD
    in_range = (moments.largest == 0) | ((moments.largest > smallest) & (moments.largest < largest))
    has_underflowed = table.resources.placement.largest(table.layout.has_underflowed)
    return bool(in_range.all() and np.isfinite(moments.second).all() and not has_underflowed)

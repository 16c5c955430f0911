"""A group of folds that share one table: their rows on the device, and each one's own features."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Estimator, Params, Status
from jaxbasics.data.memory import require_memory
from jaxbasics.engine.columns import Columns, Moments, learn_columns
from jaxbasics.engine.layout import FOLD_SLOTS, FoldedRows, Layout
from jaxbasics.engine.resources import Resources, on_device, rounded_up
from jaxbasics.engine.table import Pass, Table
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear import tiles
from jaxbasics.linear.intercepts import TargetSums, target_sums
from jaxbasics.linear.row_space import row_space
from jaxbasics.linear.tiles import Fit
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.precision import FLOAT32_SPREAD, resolve_dtype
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
        each_fold = [target_sums(np, self.layout.y, weight) for weight in self.layout.train]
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
    centres = has_intercept or any(isinstance(step, StandardScaler) for step in steps)
    has_blanks = any(isinstance(step, Imputer) for step in steps)
    layout = Layout(rows, centres, has_blanks, resources.placement)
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


def in_row_space(design: Design, rows: FoldedRows, dtype: Any, on_arrival: OnArrival) -> Design:
    """One fold's design, rotated into the span of its training rows; see `linear/row_space.py`."""
    layout = design.layout
    blocks = design.host_rows(0, np.arange(layout.rows))
    x = np.concatenate([block[:, :-1] for _, block in blocks])
    training_x = x[layout.train[0] > 0]
    if not np.isfinite(np.vdot(training_x, training_x)):
        training_x = np.zeros_like(training_x)  # the fit will not be finite, whatever the basis
        x[:] = np.nan
    basis = row_space(HOST, training_x)
    rotated = np.zeros((rows.x.shape[0], basis.shape[1]))
    rotated[layout.order] = x @ basis

    has_intercept = design.columns.has_intercept
    (found,) = designs(
        rows.with_features(rotated), (), has_intercept, dtype, design.resources, on_arrival
    )
    return dataclasses.replace(found, rotation=Rotation(basis, design.columns))


def _measure(table: Table) -> Moments:
    layout = table.layout
    folds = np.arange(len(layout.train))
    block = next(size for size in FOLD_SLOTS if size >= len(folds))
    task = Pass(tiles.scaler_moments, None, block, logits=4)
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


def transformed(
    steps: tuple[Estimator, ...], rows: FoldedRows, seed: int, resources: Resources
) -> tuple[FoldedRows, tuple[Params, ...], int]:
    """One fold's rows after steps that are not affine, with the steps' params and worst status.

    One program serves every fold and the refit. Its rows are padded to one of a few sizes.
    """
    dtype, count = resolve_dtype(None, np.float64), rows.train.shape[1]
    index = np.arange(max(rounded_up(count, digits=4), -(-count // 32) * 32))
    y = rows.y.reshape(-1, count).T
    padded = Rows(
        rows.x.take(index, 0, mode="clip").astype(dtype, copy=False),
        (y[:, 0] if y.shape[1] == 1 else y).take(index, 0, mode="clip").astype(dtype),
        (rows.train[0].take(index, mode="clip") * (index < count)).astype(dtype),
    )
    # The last step is only a placeholder, so that its settings are in no program.
    pipeline = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), Pipeline(*steps, Estimator()))
    arguments = (pipeline, padded, np.uint32(seed))
    with on_device(resources.devices_for(dtype)[0], dtype):
        program = compiled(_features, arguments, quickly=True)
        remedy = "Use fewer rows or features."
        require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
        features, params, status = fetch(program.run(arguments), resources.stop)
    return rows.with_features(features[:count]), params, int(status)


def _features(arguments: tuple[Pipeline, Rows, Array]) -> tuple[Array, Params, Array]:
    pipeline, (x, y, weight), seed = arguments
    # Zero weight would not cancel a held-out row that overflows.
    seen = jnp.where(weight.reshape(-1, *[1] * (x.ndim - 1)) > 0, x, x[weight.argmax()][None])
    params, status, _ = pipeline._solve_transforms(Rows(seen, y, weight), jax.random.key(seed))
    return pipeline._features(params, x), params, status

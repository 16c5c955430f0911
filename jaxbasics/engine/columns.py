"""Each fold's `Imputer` and `StandardScaler`, applied to the coefficients and not to the rows.

Both steps are affine. A fold's standardised feature is

    multiplier · (x + fill · is_blank - shift),

where x and is_blank are columns of the table. So a coefficient of that feature is the same as
coefficients of those two columns and of the column of ones. All folds can then share one table and
one matrix product, and a sparse table stays sparse.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.core.estimator import Params
from jaxbasics.engine.layout import Layout
from jaxbasics.features.imputer import Filling, Imputer
from jaxbasics.features.scalers import Scaling, StandardScaler
from jaxbasics.linear.tiles import Selection
from jaxbasics.runtime.placement import Placement

ByFold = Float[np.ndarray, "folds features"]
Folds = Int[np.ndarray, " fits"]


class Moments(NamedTuple):
    """Of the table's columns, over each fold's training rows."""

    first: Float[np.ndarray, "folds width"]  # the weighted sums
    second: Float[np.ndarray, "folds width"]  # the weighted sums of squares
    largest: Float[np.ndarray, "folds width"]  # no value is larger in size

    @property
    def total_weight(self) -> Float[np.ndarray, " folds"]:
        """Of each fold's training rows. The table's last column is the ones."""
        return self.first[:, -1]


class Columns(NamedTuple):
    """How the solvers' features come from the table's columns.

    With an intercept, the solvers' dense features stay centred on the table's median, which keeps
    the most digits whatever the outliers. The steps' own features are those less `recentring`.
    """

    multiplier: ByFold
    shift: ByFold | None
    blank_columns: Int[np.ndarray, " blanks"]  # the features that have any
    fill: Float[np.ndarray, "folds blanks"]
    has_intercept: bool
    table_width: int
    recentring: ByFold
    variance: ByFold  # before the scaler
    step_params: tuple[Params, ...]  # each with a leading axis of folds

    @property
    def features(self) -> int:
        return self.multiplier.shape[1]

    @property
    def _blanks(self) -> slice:
        return slice(self.features, self.features + len(self.blank_columns))

    def to_table(self, folds: Folds, theta: np.ndarray) -> np.ndarray:
        """Coefficients that give the same logits on the table's columns."""
        found = np.zeros((*theta.shape[:-1], self.table_width), theta.dtype)
        coef = found[..., : self.features]
        np.multiply(theta[..., :-1], _of(self.multiplier, folds, theta), out=coef)
        if len(self.blank_columns):
            found[..., self._blanks] = coef[..., self.blank_columns] * _of(self.fill, folds, theta)
        if self.has_intercept:
            found[..., -1] = theta[..., -1]
        if self.shift is not None:
            found[..., -1] -= np.vecdot(coef, _of(self.shift, folds, theta))
        return found

    def from_table(self, folds: Folds, values: np.ndarray) -> np.ndarray:
        """The transpose of `to_table`: a row of the table, or a gradient, in a fold's terms."""
        # It is laid out in memory as the values are, so that a transposed matrix is copied quickly.
        found = np.empty_like(values, shape=(*values.shape[:-1], self.features + 1))
        own, ones = found[..., :-1], values[..., -1:]
        own[...] = values[..., : self.features]
        if len(self.blank_columns):
            fill = _of(self.fill, folds, values)
            own[..., self.blank_columns] += values[..., self._blanks] * fill
        if self.shift is not None:
            own -= ones * _of(self.shift, folds, values)
        own *= _of(self.multiplier, folds, values)
        found[..., -1:] = ones if self.has_intercept else 0
        return found

    def squares(self, folds: Folds, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A fold's weighted sums of squares, from the table's sums and sums of squares."""
        total = first[..., : self.features].copy()
        squares = second[..., : self.features].copy()
        mass = first[..., -1:]
        blank_mass = first[..., self._blanks]
        fill = _of(self.fill, folds, first)
        total[..., self.blank_columns] += fill * blank_mass
        squares[..., self.blank_columns] += fill**2 * blank_mass
        if self.shift is not None:
            shift = _of(self.shift, folds, first)
            squares = np.maximum(squares - shift * (2 * total - shift * mass), 0)
        squares = squares * _of(self.multiplier, folds, first) ** 2
        return np.concatenate([squares, mass * self.has_intercept], axis=-1)

    def selection(self, folds: Folds, features: Int[np.ndarray, "fits chosen"]) -> Selection:
        """The same map for a few features of each fit, to be applied to the rows in a pass."""
        is_intercept = features == self.features
        cells = folds[:, None], np.where(is_intercept, 0, features)
        found = Selection(
            source=np.where(is_intercept, self.table_width - 1, features),
            multiplier=np.where(is_intercept, float(self.has_intercept), self.multiplier[cells]),
            shift=np.zeros(features.shape),
        )
        if self.shift is not None:
            found = found._replace(shift=np.where(is_intercept, 0, self.shift[cells]))
        if not len(self.blank_columns):
            return found
        place = self.blank_columns.searchsorted(features).clip(max=len(self.blank_columns) - 1)
        has_blanks = self.blank_columns[place] == features
        fill = np.where(has_blanks, self.fill[folds[:, None], place], 0)
        return found._replace(blank=self.features + place, fill=fill)

    def to_params(self, fold: int, theta: np.ndarray) -> np.ndarray:
        """The coefficients and the intercept that the model keeps, after its steps."""
        params = np.array(theta, float)
        params[..., -1] += params[..., :-1] @ self.recentring[fold]
        return params

    def from_params(self, fold: int, params: np.ndarray) -> np.ndarray:
        theta = np.array(params, float)
        theta[..., -1] -= theta[..., :-1] @ self.recentring[fold]
        return theta

    def astype(self, dtype: Any) -> "Columns":
        """So that the map does not widen a solver's float32 arrays."""
        shift = None if self.shift is None else self.shift.astype(dtype)
        multiplier, fill = self.multiplier.astype(dtype), self.fill.astype(dtype)
        return self._replace(multiplier=multiplier, shift=shift, fill=fill)


def learn_columns(
    steps: tuple[Any, ...],
    has_intercept: bool,
    layout: Layout,
    moments: Moments,
    placement: Placement,
) -> Columns:
    """Fit the steps, an `Imputer` and a `StandardScaler` or fewer, on each fold's moments."""
    features, mass = layout.features, moments.first[:, -1:]
    first, second = moments.first[:, :features], moments.second[:, :features]
    observed = layout.is_observed.astype(float)
    known_mass = mass - layout.blank_weight
    # A blank is zero in the table, and is filled with the mean, so it adds to neither moment.
    gap = np.divide(first, known_mass, out=np.zeros_like(first), where=known_mass > 0)
    mean = (layout.origin + gap) * observed
    variance = np.maximum(second - first * gap, 0) / mass
    # A square that overflowed was held at the largest number, and so means nothing.
    overflowed = (moments.largest[:, :features] ** 2 == np.inf) & (second**2 == np.inf)
    variance[overflowed] = np.nan

    offset, scale = np.zeros_like(mean), np.ones_like(mean)
    step_params: list[Any] = []
    for step in steps:
        if isinstance(step, Imputer):
            step_params.append(Filling._make((mean, observed)))
        else:
            skipped = _skipped(step, layout, mean, placement)
            offset = np.where(skipped, 0, mean)
            scale = np.sqrt(np.where(skipped | (variance == 0), 1, variance))
            step_params.append(Scaling._make((offset, scale)))

    # The solvers' features are centred at the table's origin plus `shift`.
    if not has_intercept:
        shift = np.where(offset == mean, gap, offset - layout.origin)
    else:  # a sparse column's median is mostly zero, far from where its weight lies
        shift = gap if layout.is_sparse else np.zeros_like(gap)
    multiplier = observed / scale
    recentring = (offset - layout.origin - shift) * multiplier
    return Columns(
        multiplier=multiplier,
        shift=shift if shift.any() else None,
        blank_columns=layout.blank_columns,
        fill=gap[:, layout.blank_columns],
        has_intercept=has_intercept,
        table_width=layout.width,
        recentring=recentring if has_intercept else np.zeros_like(recentring),
        variance=variance,
        step_params=tuple(step_params),
    )


def _skipped(
    scaler: StandardScaler, layout: Layout, mean: ByFold, placement: Placement
) -> Bool[np.ndarray, "folds features"]:
    skipped = np.broadcast_to(scaler._skipped(layout.features), mean.shape)
    if not scaler.skip_binary:
        return skipped
    others = layout.count(lambda x: (x != 0) & (x != 1) & ~np.isnan(x), layout.train)
    fill_is_binary = (layout.blank_weight == 0) | np.isin(mean, (0, 1))
    return skipped | ((placement.total(others) == 0) & fill_is_binary)


def _of(by_fold: np.ndarray, folds: Folds, like: np.ndarray) -> np.ndarray:
    """From (folds, size) to (fits, ..., size), shaped to broadcast with `like`."""
    is_in_order = len(by_fold) == 1 or folds.tolist() == list(range(len(by_fold)))
    by_fit = by_fold if is_in_order else by_fold[folds]
    return by_fit.reshape(len(by_fit), *[1] * (like.ndim - 2), by_fit.shape[-1])

"""All that a linear model's solvers ask of the rows, as functions of one fit on one tile.

A *fit* is one set of coefficients, trained on one fold: 5 folds and 20 penalties make 100 fits. A
*tile* is a few hundred rows, with every fold's weights. Each function here is written for a single
fit, and returns sums over the tile's rows. A *pass* runs it under `vmap` for a batch of fits, and
adds up the tiles. Since the tile is not batched, `vmap` turns the fits' products with x into one
matrix product, and that is where a sweep's speed comes from. That `vmap` is in `sum_over_tiles`,
in `engine/table.py`. Read `gradient` first. The second derivatives are in `tile_hessians.py`.

`theta` is the coefficients with the intercept as the last, and x ends in a column of ones.
A row's logits are x · thetaᵀ, plus its offset if the table has offsets.
A held-out row is masked by `where` and not by its zero weight, since zero times infinity is NaN.
Every function of a pass takes the loss first, even if it has no use for it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.linear.params import LinearParams, Table, apply
from jaxbasics.numerics.arrays import is_sparse, less_offset, matmul, with_offset

Theta = Float[Array, "outputs width"]
Weight = Float[Array, " rows"]
Scalar = Float[Array, ""]

WHOLE_FOLD = -1  # as a part's number: all of the fit's training rows
ROUNDING_ULPS = 4  # the error of a computed logit, in units of its last place


class Tile(NamedTuple):
    """Some rows, with their targets and with every fold's weights for them."""

    x: Table
    y: Float[Any, "... target_sets outputs rows"]
    train: Float[Any, "... folds rows"]  # each fold's weights, which are zero for its held-out rows
    test: Float[Any, "... folds rows"] | None = None
    part: Int[Any, "... rows"] | None = None  # the first fold that holds the row out
    offset: Float[Any, "... target_sets outputs rows"] | None = None


class Fit(NamedTuple):
    """Which weights and targets a fit has. Shuffled or separate targets make several sets."""

    fold: Any
    target_set: Any


class Totals(NamedTuple):
    """A function's results on one tile, sorted by how those of several tiles combine."""

    sums: Any = None
    maxima: Any = None  # of values that matter only above zero, since the running one starts there
    per_row: Any = None  # with the rows as the last axis


class Selection(NamedTuple):
    """Some of a fold's features, each as multiplier · (x[source] + fill · x[blank] - shift)."""

    source: Int[Any, "... chosen"]
    multiplier: Float[Any, "... chosen"]
    shift: Float[Any, "... chosen"]
    blank: Int[Any, "... chosen"] | None = None  # a column that is 1 where the source was blank
    fill: Float[Any, "... chosen"] | None = None

    def of(self, x: Table) -> Float[Array, "rows chosen"]:
        """One fit's features, from a tile."""
        return self._gather(lambda index: _take_columns(x, index), lambda each: each[None])

    def of_columns(self, columns: Float[Any, "width rows"]) -> Float[Any, "fits chosen rows"]:
        """A batch of fits' features, from the table's transpose in NumPy."""
        has_shift = bool(self.shift.any())
        return self._gather(columns.__getitem__, lambda each: each[..., None], has_shift)

    def _gather(self, take: Callable, over_rows: Callable, has_shift: bool = True) -> Any:
        """`take` copies some columns, and `over_rows` gives a factor an axis for the rows."""
        values = take(self.source)
        if self.blank is not None and self.fill is not None:
            values += over_rows(self.fill) * take(self.blank)
        if has_shift:
            values -= over_rows(self.shift)
        values *= over_rows(self.multiplier)
        return values


# First derivatives


def gradient(loss: Loss, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    """The gradient of the training loss. A sweep spends most of its time here."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)

    def training_loss(theta: Theta) -> Scalar:
        counted_logits = masked(logits(theta, tile.x, offsets(tile, fit)), weight)
        return (loss.rows(counted_logits, y) * weight).sum()

    return Totals(sums=jax.grad(training_loss)(theta))


def evaluate(loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta) -> Totals:
    """For Newton's method: the training loss, its gradient, and what the last step did.

    The sums are the gradient and a vector of numbers, which `Passes.evaluate` unpacks. The maximum
    is the furthest that the step moved a training row's logit.
    """
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = logits_and_move(theta, step, tile.x, offsets(tile, fit))
    if loss.link == "logit":  # `stopping.logit_scale` is known to be 1
        value, slope = loss.value_and_slope(z, y)
        slope_size = stiffness = weight
    else:
        each = loss.derivatives(z, y)
        value, slope = each.value, each.slope
        slope_size = weighted(abs(slope), weight).sum(0)
        stiffness = weighted(each.stiffness, weight).sum(0)

    rows = [weighted(value[None], weight)[0], slope_size, stiffness]
    if tile.test is not None:
        rows += _held_out_change(value, slope, z, move, row_of(tile.test, fit.fold))
    sums = rmatvec(tile.x, weighted(slope, weight)), row_sums(rows)
    return Totals(sums, maxima=masked(abs(move), weight).max())


def effect(loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta) -> Totals:
    """What a step would do: to the held-out loss, and at most to a training row's logit."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = logits_and_move(theta, step, tile.x, offsets(tile, fit))
    value, slope = loss.value_and_slope(z, y)
    rows = _held_out_change(value, slope, z, move, row_of(tile.test, fit.fold))
    return Totals(row_sums(rows), maxima=masked(abs(move), weight).max())


# The table alone


def scaler_moments(_: Loss | None, tile: Tile, fit: Fit) -> Totals:
    """Each column's weighted sum and sum of squares, and a bound on its largest value."""
    weight = row_of(tile.train, fit.fold)
    if is_sparse(tile.x):
        largest = rmatvec(abs(tile.x), (weight > 0).astype(weight.dtype)[None])[0]
    else:
        largest = abs(tile.x).max(0)  # of the held-out rows too, so that all folds share the work
    return Totals(column_moments(tile.x, weight[None])[:, 0], maxima=largest)


def least_squares(
    _: Loss | None, tile: Tile, fit: Fit, part: Int[Array, ""], origin: Float[Array, " target_sets"]
) -> Totals:
    """xᵀx, yᵀx and each yᵀy, weighted, for all the target sets measured from their origins."""
    weight = part_weight(tile, fit, part)
    y = masked(less_offset(tile.y, tile.offset)[:, 0] - origin[:, None], weight)
    weighted_y = y * weight[None]
    xx = weighted_grams(tile.x, weight[None])[0]
    yx = rmatvec(tile.x, weighted_y)
    yy = (weighted_y * y).sum(-1)
    return Totals(sums=(xx, yx, yy))


def matvec(_: Loss | None, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    """x · thetaᵀ for each row, without the offset."""
    return Totals(per_row=logits(theta, tile.x))


def transposed_matvec(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    """values · x, the transpose of `matvec`."""
    return Totals(sums=rmatvec(tile.x, values))


def gram(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    """xᵀ · diag(values) · x."""
    return Totals(sums=weighted_grams(tile.x, values))


def gram_diagonal(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    """The column sums from which the diagonal of `gram` follows, in any fold's features."""
    return Totals(sums=column_moments(tile.x, values))


# Signs that an optimum is not a proper one


def margins(
    loss: Loss, tile: Tile, fit: Fit, direction: Theta, present: Bool[Array, " outputs"]
) -> Totals:
    """How far a move of theta goes the wrong way on any row, and the right way on any.

    `separation.py` uses this to show that a likelihood has no maximum.
    """
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    move = logits(direction, tile.x)
    if loss.link == "log":  # a count of zero gains from any fall; the others, from no long move
        margin = jnp.where(y == 0, -move, -abs(move))
    elif len(y) == 1 or loss.has_sigmoids:
        margin = jnp.where(y == 1, move, jnp.where(y == 0, -move, -abs(move)))
    else:
        margin = jnp.where(y > 0, move, jnp.inf).min(0, keepdims=True) - move
    margin = jnp.where(present[:, None], masked(margin, weight), 0)
    return Totals(maxima=jnp.stack([-margin.min(), margin.max()]))


def concavity(loss: Loss, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    """The loss of all rows, of those where it curves downward, and of the worst of those."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z = logits(theta, tile.x, offsets(tile, fit))
    each = weighted(loss.rows(z, y)[None], weight)[0]
    concave = jnp.where((loss.curvature(z, y) < 0).any(0), each, 0)
    return Totals(jnp.stack([each, concave]).sum(-1), maxima=concave.max())


# Shared steps


def logits(theta: Theta, x: Table, offset: Cells | None = None) -> Cells:
    """The model's own `apply`. The intercept is the coefficient of the column of ones."""
    params = LinearParams(theta, jnp.zeros(len(theta), theta.dtype))
    return with_offset(apply(params, x).T, offset)


def rmatvec(x: Table, values: Float[Array, "count rows"]) -> Float[Array, "count width"]:
    return values @ x if is_sparse(x) else matmul(values, x)


def targets(tile: Tile, fit: Fit) -> Cells:
    return row_of(tile.y, fit.target_set)


def offsets(tile: Tile, fit: Fit) -> Cells | None:
    """Each target set has its own, since an offset moves with its target when that is shuffled."""
    return None if tile.offset is None else row_of(tile.offset, fit.target_set)


def row_of(stack: Any, index: Any) -> Array:
    """`stack[index]`. A stack of one is not indexed, so `vmap` computes what follows just once."""
    if len(stack) == 1:
        return stack[0]
    return jax.lax.dynamic_index_in_dim(stack, index, keepdims=False, allow_negative_indices=False)


def part_weight(tile: Tile, fit: Fit, part: Int[Array, ""]) -> Weight:
    """The weights of the fit's training rows, or else of one part, which several folds share."""
    own = row_of(tile.train, fit.fold)
    if tile.part is None:
        return own
    return jnp.where(part == WHOLE_FOLD, own, jnp.where(tile.part == part, tile.train.max(0), 0))


def logits_and_move(
    theta: Theta, step: Theta, x: Table, offset: Cells | None
) -> tuple[Cells, Cells]:
    """The logits, and how far the step moves them, by one product, which reads x once."""
    both = logits(jnp.concatenate([theta, step]), x)
    return with_offset(both[: len(theta)], offset), both[len(theta) :]


def row_sums(rows: list[Weight]) -> Float[Array, " count"]:
    return jnp.stack([each.sum() for each in rows])


def masked(values: Cells, weight: Weight) -> Cells:
    """The values, with zeros for the rows that have no weight."""
    return jnp.where(weight[None] > 0, values, 0)


def weighted(values: Cells, weight: Weight) -> Cells:
    """The values times the weights. A row of no weight gives zero, even if its value is NaN."""
    return masked(values * weight[None], weight)


def _held_out_change(
    value: Weight, slope: Cells, z: Cells, move: Cells, weight: Weight
) -> list[Weight]:
    """Each row's terms of `stopping.HeldOut`."""
    change = weighted(slope * move, weight).sum(0)  # to first order
    logit_error = ROUNDING_ULPS * float(jnp.finfo(z.dtype).eps)
    rounding = logit_error * weighted(slope * z, weight).sum(0)
    size = weighted(abs(value)[None], weight)[0]
    return [size, change, change**2 + rounding**2, abs(change)]


def weighted_grams(
    x: Table, values: Float[Array, "count rows"]
) -> Float[Array, "count width width"]:
    """xᵀ · diag(values) · x for each row of values, by one product."""
    width = x.shape[1]
    dense = _take_columns(x, jnp.arange(width, dtype=jnp.int32)) if is_sparse(x) else x
    scaled = dense.T[None] * values[:, None]
    return rmatvec(x, scaled.reshape(len(values) * width, -1)).reshape(len(values), width, width)


def column_moments(x: Table, values: Float[Array, "count rows"]) -> Float[Array, "2 count width"]:
    """Σ values · x and Σ values · x². A square must stay finite, for a weight of 0 to cancel it."""
    squares = x**2 if is_sparse(x) else jnp.minimum(x**2, jnp.finfo(x.dtype).max)
    return jnp.stack([rmatvec(x, values), rmatvec(squares, values)])


def _take_columns(x: Table, index: Int[Array, " chosen"]) -> Float[Array, "rows chosen"]:
    if is_sparse(x):
        return x.take_columns(index)
    return x.at[:, index].get(mode="promise_in_bounds", wrap_negative_indices=False)

"""All that a linear model's solvers ask of the rows, as functions of one fit on one tile.

A *fit* is one set of coefficients, trained on one fold: 5 folds and 20 penalties make 100 fits. A
*tile* is a few hundred rows, with every fold's weights. Each function here is written for a single
fit, and returns sums over the tile's rows. A *pass* runs it under `vmap` for a batch of fits, and
adds up the tiles. Since the tile is not batched, `vmap` turns the fits' products with x into one
matrix product, and that is where a sweep's speed comes from.

`theta` is the coefficients with the intercept as the last, and x ends in a column of ones.
A held-out row is masked by `where` and not by its zero weight, since zero times infinity is NaN.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxbasics import losses
from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.linear.params import LinearParams, Table, apply
from jaxbasics.numerics.arrays import is_sparse, matmul

Theta = Float[Array, "outputs width"]
Weight = Float[Array, " rows"]
Scalar = Float[Array, ""]

WHOLE_FOLD = -1  # as a part's number: all of the fit's training rows
HEAVY_ROWS = 2  # times a class's share of the rows, that `class_grams` sums exactly
FEWEST_HEAVY_ROWS = 32
CONFIDENT = 0.75  # a probability that only one class can have
TINY = 1e-30  # a divisor in place of zero


class Tile(NamedTuple):
    x: Table
    y: Float[Any, "... target_sets outputs rows"]
    train: Float[Any, "... folds rows"]  # each fold's weights, which are zero for its held-out rows
    test: Float[Any, "... folds rows"] | None = None
    part: Int[Any, "... rows"] | None = None  # the first fold that holds the row out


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
        values = _take_columns(x, self.source)
        if self.blank is not None and self.fill is not None:
            values = values + self.fill[None] * _take_columns(x, self.blank)
        return self.multiplier[None] * (values - self.shift[None])


# First derivatives


def gradient(loss: Loss, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    """The gradient of the training loss. A sweep spends most of its time here."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)

    def training_loss(theta: Theta) -> Scalar:
        counted_logits = _masked(logits(theta, tile.x), weight)
        return (loss.rows(counted_logits, y) * weight).sum()

    return Totals(sums=jax.grad(training_loss)(theta))


def evaluate(loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta) -> Totals:
    """For Newton's method: the training loss, its gradient, and what the last step did."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = _logits_of_both(theta, step, tile.x)
    value, slope = loss.rows(z, y), loss.slope(z, y)

    rows = [_weighted(value[None], weight)[0], *_bending(loss, z, y, weight)]
    if tile.test is not None:
        rows += _held_out_change(value, slope, z, move, row_of(tile.test, fit.fold))
    sums = rmatvec(tile.x, _weighted(slope, weight)), _sums(rows)
    return Totals(sums, maxima=_masked(abs(move), weight).max())


def effect(loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta) -> Totals:
    """What a step would do: to the held-out loss, and at most to a training row's logit."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = _logits_of_both(theta, step, tile.x)
    rows = _held_out_change(loss.rows(z, y), loss.slope(z, y), z, move, row_of(tile.test, fit.fold))
    return Totals(_sums(rows), maxima=_masked(abs(move), weight).max())


# Second derivatives


def hessian(
    loss: Loss,
    tile: Tile,
    fit: Fit,
    coef: Float[Array, " chosen"],
    output: Int[Array, " chosen"],
    features: Selection,
    damping: Scalar,
) -> Totals:
    """The Hessian in some entries of theta, which are `coef`; all the others are zero.

    Entry i is feature i's coefficient for `output[i]`. With B a row's Hessian in its logits,
    H[i, j] = Σ weight · x[i] · B[output[i], output[j]] · x[j].
    """
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    x = features.of(tile.x)
    outputs = jnp.arange(len(y), dtype=output.dtype)
    z = logits(jnp.where(outputs[:, None] == output[None], coef[None], 0), x)
    extra = damping * loss.stiffness(z, y)

    def weighted_gram(each_output: Cells, right: Array = x) -> Array:
        values = _weighted(each_output, weight)
        return matmul(x.T * (values if len(y) == 1 else values[output]), right)

    if len(y) == 1:
        return Totals(sums=weighted_gram(loss.curvature(z, y) + extra))
    same_output = output[:, None] == output[None]
    if not loss.couples_outputs:
        return Totals(sums=jnp.where(same_output, weighted_gram(loss.curvature(z, y) + extra), 0))
    if loss.function is losses.log_loss:  # B = diag(p) - p · pᵀ, so two products do
        p = jax.nn.softmax(_masked(z, weight), axis=0)
        # For a confident class, 1 - p has lost the digits that make each row of B sum to zero.
        is_confident = p > CONFIDENT
        rest = jnp.where(is_confident, jnp.where(is_confident, 0, p).sum(0, keepdims=True), 1 - p)
        within = weighted_gram(p * rest + extra)
        between = weighted_gram(-p, x * p[output].T)
        return Totals(sums=jnp.where(same_output, within, between))

    def add_columns(own: Array, total: Array) -> Array:
        """Those of one output's entries, from that output's column of B."""
        unit = jnp.broadcast_to((outputs == own)[:, None], z.shape).astype(z.dtype)
        return jnp.where(
            (output == own)[None], weighted_gram(loss.hvp(z, y, unit) + unit * extra), total
        )

    empty = jnp.zeros(same_output.shape, z.dtype)
    with jax.disable_jit(False):  # the engine traces with it on, which would unroll the loop
        total, _ = jax.lax.scan(lambda h, own: (add_columns(own, h), None), empty, outputs)
    return Totals(sums=total)


def row_curvature(loss: Loss, tile: Tile, fit: Fit, theta: Theta, damping: Scalar) -> Totals:
    """Each row's weighted second derivative; or for a softmax, its weighted probabilities."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z = logits(theta, tile.x)
    each = loss.curvature(z, y) if len(y) == 1 else jax.nn.softmax(z, axis=0)
    return Totals(per_row=_weighted(each + damping * loss.stiffness(z, y), weight))


def hvp(
    loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta, damping: Scalar | None
) -> Totals:
    """The Hessian's product with a step, for where the Hessian is too large to hold."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = _logits_of_both(theta, step, tile.x)
    change = loss.hvp(z, y, move)
    if damping is not None:
        change = change + damping * loss.stiffness(z, y) * move
    return Totals(sums=rmatvec(tile.x, _weighted(change, weight)))


def curvature(
    loss: Loss,
    tile: Tile,
    fit: Fit,
    part: Int[Array, ""],
    probes: Fit,
    thetas: Float[Array, "probes outputs width"],
    damping: Scalar | None,
    *,
    blocks: int,
) -> Totals:
    """A Hessian that lies below those of several fits, the probes, and ignores pairs of outputs.

    Each row counts with the least curvature that it has under any probe that trains on it. The
    result is a Gram matrix for each output if `blocks` is their number, one for all if it is 1,
    and the moments that give the diagonal if it is 0.
    """

    def of_probe(probe: Fit, theta: Theta) -> tuple[Cells, Array]:
        y, own_weight = targets(tile, probe), row_of(tile.train, probe.fold)
        z = logits(theta, tile.x)
        each = loss.curvature(z, y)
        if damping is not None:
            each = each + damping * loss.stiffness(z, y)
        counted_weight = jnp.where(own_weight > 0, weight, 0)
        rows = [_weighted(abs(part), counted_weight).sum(0) for part in (loss.slope(z, y), each)]
        return jnp.where(own_weight[None] > 0, each, jnp.inf), _sums(rows)

    weight = part_weight(tile, fit, part)
    each, pull_and_stiffness = jax.vmap(of_probe)(probes, thetas)
    least = _weighted(each.min(0), weight)
    usable = jnp.maximum(least, 0)
    if blocks == 0:
        matrices = _column_moments(tile.x, usable)
    else:
        matrices = _grams(tile.x, usable if blocks > 1 else usable.mean(0, keepdims=True))
    return Totals((matrices, pull_and_stiffness), maxima=-least.min())


def class_grams(
    loss: Loss,
    tile: Tile,
    fit: Fit,
    theta: Theta,
    features: Selection,
    damping: Scalar | None,
    *,
    blocks: int,
) -> Totals:
    """Roughly the Hessian's block for each class, at the cost of three Gram matrices in all.

    A row is in doubt between only a few classes, so a few *heavy* rows hold nearly all of a class's
    curvature. Those are summed exactly, and the others count with their mean curvature. The tile
    should be large, so that there are rows to choose among. If `blocks` is 1, the result is the
    classes' mean block.
    """
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    x = features.of(tile.x)
    z = logits(theta, x)
    each = loss.curvature(z, y)
    if damping is not None:
        each = each + damping * loss.stiffness(z, y)
    each = jnp.maximum(_weighted(each, weight), 0)
    if blocks == 1:
        return Totals(sums=_grams(x, each.mean(0, keepdims=True)))

    count = min(max(HEAVY_ROWS * len(x) // blocks, FEWEST_HEAVY_ROWS), len(x))
    _, heavy = jax.lax.top_k(each.astype(jnp.float32), count)
    is_light = jnp.put_along_axis(jnp.ones(each.shape, bool), heavy, False, -1, inplace=False)
    light_mass = jnp.where(is_light, weight[None], 0).sum(-1, keepdims=True)
    light_mean = jnp.where(is_light, each, 0).sum(-1, keepdims=True) / jnp.maximum(light_mass, TINY)
    excess = jnp.maximum(jnp.take_along_axis(each, heavy, -1) - light_mean * weight[heavy], 0)

    def heavy_gram(of_class: tuple[Array, Array]) -> Float[Array, "width width"]:
        rows, own_excess = of_class
        return _grams(x[rows], own_excess[None])[0]

    with jax.disable_jit(False):  # the engine traces with it on, which would unroll the loop
        heavy_grams = jax.lax.map(heavy_gram, (heavy, excess))
    return Totals(sums=heavy_grams + light_mean[..., None] * _grams(x, weight[None]))


# The table alone


def scaler_moments(_: Loss | None, tile: Tile, fit: Fit) -> Totals:
    """Each column's weighted sum and sum of squares, and a bound on its largest value."""
    weight = row_of(tile.train, fit.fold)
    if is_sparse(tile.x):
        largest = rmatvec(abs(tile.x), (weight > 0).astype(weight.dtype)[None])[0]
    else:
        largest = abs(tile.x).max(0)  # of the held-out rows too, so that all folds share the work
    return Totals(_column_moments(tile.x, weight[None])[:, 0], maxima=largest)


def least_squares(
    _: Loss | None, tile: Tile, fit: Fit, part: Int[Array, ""], origin: Float[Array, " target_sets"]
) -> Totals:
    """xᵀx, yᵀx and each yᵀy, weighted, for all the target sets measured from their origins."""
    weight = part_weight(tile, fit, part)
    y = _masked(tile.y[:, 0] - origin[:, None], weight)
    weighted_y = y * weight[None]
    sums = _grams(tile.x, weight[None])[0], rmatvec(tile.x, weighted_y), (weighted_y * y).sum(-1)
    return Totals(sums)


def matvec(_: Loss | None, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    return Totals(per_row=logits(theta, tile.x))


def transposed_matvec(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    return Totals(sums=rmatvec(tile.x, values))


def gram(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    return Totals(sums=_grams(tile.x, values))


def gram_diagonal(_: Loss | None, tile: Tile, fit: Fit, values: Cells) -> Totals:
    return Totals(sums=_column_moments(tile.x, values))


# Signs that an optimum is not a proper one


def margins(
    loss: Loss, tile: Tile, fit: Fit, direction: Theta, present: Bool[Array, " outputs"]
) -> Totals:
    """How far a move of theta goes the wrong way on any row, and the right way on any."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    move = logits(direction, tile.x)
    if loss.link == "log":  # a count of zero gains from any fall; the others, from no long move
        margin = jnp.where(y == 0, -move, -abs(move))
    elif len(y) == 1:
        margin = jnp.where(y == 1, move, jnp.where(y == 0, -move, -abs(move)))
    else:
        margin = jnp.where(y > 0, move, jnp.inf).min(0, keepdims=True) - move
    margin = jnp.where(present[:, None], _masked(margin, weight), 0)
    return Totals(maxima=jnp.stack([-margin.min(), margin.max()]))


def concavity(loss: Loss, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    """The loss of all rows, of those where it curves downward, and of the worst of those."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z = logits(theta, tile.x)
    each = _weighted(loss.rows(z, y)[None], weight)[0]
    concave = jnp.where((loss.curvature(z, y) < 0).any(0), each, 0)
    return Totals(jnp.stack([each, concave]).sum(-1), maxima=concave.max())


# Shared steps


def logits(theta: Theta, x: Table) -> Cells:
    """The model's own `apply`. The intercept is the coefficient of the column of ones."""
    return apply(LinearParams(theta, jnp.zeros(len(theta), theta.dtype)), x).T


def rmatvec(x: Table, values: Float[Array, "count rows"]) -> Float[Array, "count width"]:
    return values @ x if is_sparse(x) else matmul(values, x)


def targets(tile: Tile, fit: Fit) -> Cells:
    return row_of(tile.y, fit.target_set)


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


def _logits_of_both(theta: Theta, step: Theta, x: Table) -> tuple[Cells, Cells]:
    """By one product, which reads x once."""
    both = logits(jnp.concatenate([theta, step]), x)
    return both[: len(theta)], both[len(theta) :]


def _sums(rows: list[Weight]) -> Float[Array, " count"]:
    return jnp.stack([each.sum() for each in rows])


def _masked(values: Cells, weight: Weight) -> Cells:
    return jnp.where(weight[None] > 0, values, 0)


def _weighted(values: Cells, weight: Weight) -> Cells:
    return _masked(values * weight[None], weight)


def _bending(loss: Loss, z: Cells, y: Cells, weight: Weight) -> list[Weight]:
    """Each row's pull and stiffness, from which `stopping.bending_unit` comes."""
    if loss.link == "logit":  # the unit is known to be 1
        return [weight, weight]
    return [
        _weighted(each, weight).sum(0) for each in (abs(loss.slope(z, y)), loss.stiffness(z, y))
    ]


def _held_out_change(
    value: Weight, slope: Cells, z: Cells, move: Cells, weight: Weight
) -> list[Weight]:
    """Each row's terms of `stopping.HeldOut`."""
    change = _weighted(slope * move, weight).sum(0)
    rounding = 4 * float(jnp.finfo(z.dtype).eps) * _weighted(slope * z, weight).sum(0)
    return [_weighted(abs(value)[None], weight)[0], change, change**2 + rounding**2, abs(change)]


def _grams(x: Table, values: Float[Array, "count rows"]) -> Float[Array, "count width width"]:
    """xᵀ · diag(values) · x for each row of values, by one product."""
    width = x.shape[1]
    dense = _take_columns(x, jnp.arange(width, dtype=jnp.int32)) if is_sparse(x) else x
    scaled = dense.T[None] * values[:, None]
    return rmatvec(x, scaled.reshape(len(values) * width, -1)).reshape(len(values), width, width)


def _column_moments(x: Table, values: Float[Array, "count rows"]) -> Float[Array, "2 count width"]:
    """Σ values · x and Σ values · x². A square must stay finite, for a weight of 0 to cancel it."""
    squares = x**2 if is_sparse(x) else jnp.minimum(x**2, jnp.finfo(x.dtype).max)
    return jnp.stack([rmatvec(x, values), rmatvec(squares, values)])


def _take_columns(x: Table, index: Int[Array, " chosen"]) -> Float[Array, "rows chosen"]:
    if is_sparse(x):
        return x.take_columns(index)
    return x.at[:, index].get(mode="promise_in_bounds", wrap_negative_indices=False)

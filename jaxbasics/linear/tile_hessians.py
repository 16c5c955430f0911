"""Second derivatives of the training loss, as functions of one fit on one tile.

They are written and run as those of `tiles.py` are, which also explains the words. From the most
exact to the cheapest:

hessian        the Hessian in some chosen entries of theta
hvp            its product with a vector, where it is too large to hold
row_curvature  each row's second derivative, from which the host builds a Hessian of its own
class_grams    a block for each class of a softmax, as a preconditioner
curvature      one lower bound for the Hessians of several fits

`damping` is Levenberg and Marquardt's: that multiple of `Derivatives.stiffness` is added to each
row's curvature.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbasics import losses
from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.linear.tiles import (
    Fit,
    Scalar,
    Selection,
    Theta,
    Tile,
    Totals,
    column_moments,
    logits,
    logits_and_move,
    masked,
    offsets,
    part_weight,
    rmatvec,
    row_of,
    row_sums,
    targets,
    weighted,
    weighted_grams,
)
from jaxbasics.numerics.arrays import matmul

HEAVY_ROWS = 2  # times a class's share of the rows, that `class_grams` sums exactly
FEWEST_HEAVY_ROWS = 32
CONFIDENT = 0.75  # a probability that only one class can have
TINY = 1e-30  # a divisor in place of zero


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
    theta = jnp.where(outputs[:, None] == output[None], coef[None], 0)
    z = logits(theta, x, offsets(tile, fit))
    each = loss.derivatives(z, y)
    extra = damping * each.stiffness

    def weighted_gram(each_output: Cells, right: Array = x) -> Array:
        values = weighted(each_output, weight)
        return matmul(x.T * (values if len(y) == 1 else values[output]), right)

    if len(y) == 1:
        return Totals(sums=weighted_gram(each.curvature + extra))
    same_output = output[:, None] == output[None]
    if not loss.couples_outputs:
        return Totals(sums=jnp.where(same_output, weighted_gram(each.curvature + extra), 0))
    if loss.function is losses.log_loss:  # B = diag(p) - p · pᵀ, so two products do
        p = jax.nn.softmax(masked(z, weight), axis=0)
        # For a confident class, 1 - p has lost the digits that make each row of B sum to zero.
        is_confident = p > CONFIDENT
        of_others = jnp.where(is_confident, 0, p).sum(0, keepdims=True)
        rest = jnp.where(is_confident, of_others, 1 - p)
        within = weighted_gram(p * rest + extra)
        between = weighted_gram(-p, x * p[output].T)
        return Totals(sums=jnp.where(same_output, within, between))

    # Nothing is known of a user's loss, so B is found a column at a time.
    def add_columns(own: Array, total: Array) -> Array:
        """Those of one output's entries, from that output's column of B."""
        unit = jnp.broadcast_to((outputs == own)[:, None], z.shape).astype(z.dtype)
        columns = weighted_gram(loss.hvp(z, y, unit) + unit * extra)
        return jnp.where((output == own)[None], columns, total)

    empty = jnp.zeros(same_output.shape, z.dtype)
    with jax.disable_jit(False):  # the engine traces with it on, which would unroll the loop
        total, _ = jax.lax.scan(lambda h, own: (add_columns(own, h), None), empty, outputs)
    return Totals(sums=total)


def row_curvature(loss: Loss, tile: Tile, fit: Fit, theta: Theta, damping: Scalar | None) -> Totals:
    """Each row's weighted second derivative; or for a softmax, its weighted probabilities."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z = logits(theta, tile.x, offsets(tile, fit))
    if len(y) == 1:
        return Totals(per_row=weighted(loss.curvature(z, y, damping), weight))
    each = jax.nn.softmax(z, axis=0)
    if damping is not None:
        each = each + damping * loss.stiffness(z, y)
    return Totals(per_row=weighted(each, weight))


def hvp(
    loss: Loss, tile: Tile, fit: Fit, theta: Theta, step: Theta, damping: Scalar | None
) -> Totals:
    """The Hessian's product with a step, for where the Hessian is too large to hold."""
    y, weight = targets(tile, fit), row_of(tile.train, fit.fold)
    z, move = logits_and_move(theta, step, tile.x, offsets(tile, fit))
    change = loss.hvp(z, y, move)
    if damping is not None:
        change = change + damping * loss.stiffness(z, y) * move
    return Totals(sums=rmatvec(tile.x, weighted(change, weight)))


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
        z = logits(theta, tile.x, offsets(tile, probe))
        own = loss.derivatives(z, y)
        each = own.curvature if damping is None else own.curvature + damping * own.stiffness
        counted_weight = jnp.where(own_weight > 0, weight, 0)
        rows = [weighted(abs(part), counted_weight).sum(0) for part in (own.slope, each)]
        return jnp.where(own_weight[None] > 0, each, jnp.inf), row_sums(rows)

    weight = part_weight(tile, fit, part)
    each, slope_and_curvature_sizes = jax.vmap(of_probe)(probes, thetas)
    least = weighted(each.min(0), weight)
    usable = jnp.maximum(least, 0)
    if blocks == 0:
        matrices = column_moments(tile.x, usable)
    else:
        matrices = weighted_grams(tile.x, usable if blocks > 1 else usable.mean(0, keepdims=True))
    return Totals((matrices, slope_and_curvature_sizes), maxima=-least.min())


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
    z = logits(theta, x, offsets(tile, fit))
    each = jnp.maximum(weighted(loss.curvature(z, y, damping), weight), 0)
    if blocks == 1:
        return Totals(sums=weighted_grams(x, each.mean(0, keepdims=True)))

    count = min(max(HEAVY_ROWS * len(x) // blocks, FEWEST_HEAVY_ROWS), len(x))
    _, heavy = jax.lax.top_k(each.astype(jnp.float32), count)
    is_light = jnp.put_along_axis(jnp.ones(each.shape, bool), heavy, False, -1, inplace=False)
    light_mass = jnp.where(is_light, weight[None], 0).sum(-1, keepdims=True)
    light_mean = jnp.where(is_light, each, 0).sum(-1, keepdims=True) / jnp.maximum(light_mass, TINY)
    excess = jnp.maximum(jnp.take_along_axis(each, heavy, -1) - light_mean * weight[heavy], 0)

    def heavy_gram(of_class: tuple[Array, Array]) -> Float[Array, "width width"]:
        rows, own_excess = of_class
        return weighted_grams(x[rows], own_excess[None])[0]

    with jax.disable_jit(False):  # the engine traces with it on, which would unroll the loop
        heavy_grams = jax.lax.map(heavy_gram, (heavy, excess))
    return Totals(sums=heavy_grams + light_mean[..., None] * weighted_grams(x, weight[None]))

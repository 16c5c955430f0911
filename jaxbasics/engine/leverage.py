"""The pass that predicts each row as if the fit had not seen it.

Let a row have the features x, the weight w and the logits z, and let its loss have the slope g and
the Hessian B in those logits. Let H be the Hessian of the whole objective at its optimum. Without
the row, the gradient there is -w · x · g and the Hessian is H - w · x · B · xᵀ. By Woodbury's
identity, one Newton step then moves the row's own logits to

    z + K · (I - w · B · K)⁻¹ · w · g,    where K = xᵀ · H⁻¹ · x.

w · B · K is the row's *leverage*: a number for one output, and a small matrix for a softmax. For
ridge the step is exact, and is Allen's PRESS (1974). For other losses it is the approximate
leave-one-out of Rad and Maleki (2020), who also show that under an L1 penalty H is to be taken
among the coefficients that are not zero.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxbasics.engine.scores import Scorer
from jaxbasics.linear import tiles
from jaxbasics.linear.loss import Cells, Loss, rows_first
from jaxbasics.linear.tiles import Fit, Selection, Tile, Totals, Weight
from jaxbasics.numerics.arrays import matmul, with_offset

Leverage = Float[Array, "1 rows"]
RowMatrices = Float[Array, "outputs outputs rows"]


class Optima(NamedTuple):
    """Fits whose inverse Hessians are all basisᵀ · diag(gains) · basis, each with its own gains.

    All the penalties of a ridge share one basis, so the rows are projected on it only once. Any
    other fit has a basis to itself. `chosen` counts the features that some coefficient uses.
    """

    basis: Float[Any, "... size outputs chosen"]
    gains: Float[Any, "... fits size"]
    theta: Float[Any, "... fits outputs chosen"]
    target_set: Int[Any, "... fits"]


def leave_one_out_tile(
    loss: Loss, tile: Tile, fit: Fit, features: Selection, optima: Optima, *, scorer: Scorer
) -> Totals:
    """For each fit and row: the leverage, then the held-out logits, then each metric of those.

    Where a leverage is 1, the other rows do not determine the logits, and they mean nothing.
    """
    x = features.of(tile.x)
    weight = tiles.row_of(tile.train, fit.fold)
    size, outputs, chosen = optima.basis.shape
    projected = matmul(optima.basis.reshape(size * outputs, chosen), x.T).reshape(size, outputs, -1)
    newton_step = _step_of_one_output if outputs == 1 else _step_of_coupled_outputs

    def of_fit(gains: Array, theta: Array, target_set: Array) -> Float[Array, "values rows"]:
        own = Fit(fit.fold, target_set)
        y = tiles.targets(tile, own)
        z = with_offset(matmul(theta, x.T), tiles.offsets(tile, own))
        move, leverage = newton_step(loss, z, y, weight, projected, gains)
        return jnp.concatenate([leverage, z + move, *_row_scores(scorer, z + move, y)])

    return Totals(per_row=jax.vmap(of_fit)(optima.gains, optima.theta, optima.target_set))


def _step_of_one_output(
    loss: Loss,
    z: Cells,
    y: Cells,
    weight: Weight,
    projected: Float[Array, "size 1 rows"],
    gains: Float[Array, " size"],
) -> tuple[Cells, Leverage]:
    """How far each row's logit moves, and its leverage."""
    reach = matmul(gains[None], projected[:, 0] ** 2) * weight[None]  # w · K
    if loss.form == "quadratic":  # known in closed form, which is quicker to trace
        return (z - y) * reach / (1 - reach), reach
    leverage = reach * loss.curvature(z, y)
    move = loss.slope(z, y) * reach / (1 - leverage)
    if loss.link != "identity":
        return move, leverage
    # Where a robust loss is straight, a row has no leverage, however far it moves. So it is given
    # the leverage that it would have if it were added to the fit with a parabola for its loss.
    odds = reach * loss.stiffness(z, y)
    return move, jnp.where(leverage > 0, leverage, odds / (1 + odds))


def _step_of_coupled_outputs(
    loss: Loss,
    z: Cells,
    y: Cells,
    weight: Weight,
    projected: Float[Array, "size outputs rows"],
    gains: Float[Array, " size"],
) -> tuple[Cells, Leverage]:
    """How far each row's logits move, and nearly the largest eigenvalue of its leverage."""
    by_row = projected.transpose(2, 1, 0)
    reach = matmul(by_row * gains[None, None], by_row.mT)
    reach = jnp.moveaxis(reach, 0, -1) * weight[None, None]  # w · K
    leverage = jax.vmap(lambda column: loss.hvp(z, y, column), 1, 1)(reach)
    identity = jnp.eye(len(z), dtype=z.dtype)[..., None]
    inverse = _inverses(identity - leverage)
    move = _times(reach, _times(inverse, loss.slope(z, y)))

    # An eigenvalue h of the leverage is one of h / (1 - h) here. The sum of their squares over
    # their sum is near the largest, when that stands out or when all are alike.
    odds = inverse - identity
    total = abs(jnp.trace(odds))
    largest = jnp.where(total == 0, 0, (odds * odds.swapaxes(0, 1)).sum((0, 1)) / total)
    return move, 1 - 1 / (1 + abs(largest[None]))


def _inverses(matrices: RowMatrices) -> RowMatrices:
    """By Gauss-Jordan elimination, on all rows at once. LAPACK would take them one at a time."""
    size = len(matrices)
    identity = jnp.broadcast_to(jnp.eye(size, dtype=matrices.dtype)[..., None], matrices.shape)

    def eliminate(pivot: Array, both: Array) -> Array:
        pivot_row = both[pivot] / both[pivot, pivot][None]
        cleared = both - both[:, pivot, None] * pivot_row[None]
        return cleared.at[pivot].set(pivot_row)

    with jax.disable_jit(False):  # a pass is traced without jit, which would unroll this loop
        both = jax.lax.fori_loop(0, size, eliminate, jnp.concatenate([matrices, identity], axis=1))
    return both[:, size:]


def _times(matrices: RowMatrices, vectors: Cells) -> Cells:
    return (matrices * vectors[None]).sum(1)


def _row_scores(scorer: Scorer, logits: Cells, y: Cells) -> list[Float[Array, "1 rows"]]:
    """Each metric of each row, as of a fold of its own."""
    predictions = rows_first(jnp.exp(logits) if scorer.log_link else logits)
    folds = predictions[:, None], rows_first(y)[:, None], jnp.ones(1, y.dtype)
    # These are the package's own metrics, and their arguments need no checking.
    return [jax.vmap(metric.function, (0, 0, None))(*folds)[None] for metric in scorer.metrics]

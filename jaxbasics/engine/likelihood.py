"""The pass that measures a likelihood at its optimum: row by row, and as a deviance and an AIC."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import xlogy
from jaxtyping import Array, Float
from scipy import special

from jaxbasics import losses
from jaxbasics.engine.design import Design
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.linear import tiles
from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.linear.plan import Method
from jaxbasics.linear.tiles import Fit, Theta, Tile, Totals

ByRow = Float[np.ndarray, "target_sets rows"]
ByTarget = Float[np.ndarray, " target_sets"]


class Likelihood(NamedTuple):
    """Each part is weighted. The derivatives are those of a row's loss in its own logit."""

    slope: ByRow
    curvature: ByRow
    information: ByRow  # the curvature that the model expects, before it sees y
    deviance: ByTarget
    pearson: ByTarget  # the sum of the squared Pearson residuals
    of_targets: ByTarget  # the part of the log likelihood that depends on y alone


def measure_likelihood(
    design: Design, loss: Loss, theta: Float[np.ndarray, "target_sets 1 width"]
) -> Likelihood:
    passes = CompiledPasses(design, loss, np.float64, Method.NEWTON)
    fits = Fit(np.zeros(len(theta), int), np.arange(len(theta)))
    totals = passes.run(likelihood_tile, fits, passes.to_table(fits, theta))
    return Likelihood(*totals.per_row.swapaxes(0, 1), *totals.sums.T)


def likelihood_tile(loss: Loss, tile: Tile, fit: Fit, theta: Theta) -> Totals:
    y, weight = tiles.targets(tile, fit), tiles.row_of(tile.train, fit.fold)
    z = tiles.logits(theta, tile.x, tiles.offsets(tile, fit))

    def weighted(*terms: Cells) -> Float[Array, "3 rows"]:
        return jnp.where(weight[None] > 0, jnp.concatenate(terms) * weight[None], 0)

    slope, curvature = loss.slope(z, y), loss.curvature(z, y)
    information = jnp.exp((2 - loss.variance_power) * z) if loss.link == "log" else curvature
    pearson = jnp.where(slope == 0, 0, slope**2 / information)
    of_targets = _of_targets(loss, y)
    deviance = 2 * loss.rows(z, y)[None]
    if loss.link == "logit":  # even a perfect fit of a proportion leaves its entropy as the loss
        deviance += 2 * of_targets
    return Totals(
        sums=weighted(deviance, pearson, of_targets).sum(1),
        per_row=weighted(slope, curvature, information),
    )


def aic(loss: Loss, found: Likelihood, rows: float, rank: int) -> ByTarget:
    """Akaike's criterion, -2 · log likelihood + 2 · rank. The dispersion is not counted.

    Tweedie's density has no closed form, so its criterion is NaN.
    """
    if loss.link == "identity":
        log_likelihood = -rows / 2 * (np.log(2 * np.pi * found.deviance / rows) + 1)
    elif loss.function is losses.gamma:
        shape = (rows - rank) / found.pearson
        of_shape = rows * (shape * np.log(shape) - shape - special.gammaln(shape))
        log_likelihood = of_shape + found.of_targets - shape * found.deviance / 2
    elif loss.function is losses.tweedie:
        log_likelihood = np.full_like(found.deviance, np.nan)
    else:
        log_likelihood = found.of_targets - found.deviance / 2
    return 2 * rank - 2 * log_likelihood


def _of_targets(loss: Loss, y: Cells) -> Cells:
    if loss.function is losses.poisson:  # the log probability of y, if its mean were y
        return y * jnp.log(jnp.where(y == 0, 1, y)) - y - jax.lax.lgamma(y + 1)
    if loss.function is losses.gamma:
        return -jnp.log(y)
    if loss.link == "logit":
        return xlogy(y, y) + xlogy(1 - y, 1 - y)
    return jnp.zeros_like(y)

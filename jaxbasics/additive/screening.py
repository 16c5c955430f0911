"""Which pairs would gain most from the last fit's residuals.

For one feature, let g and h be the slope and the curvature of the log likelihood along it. If it
joins the model with a prior variance v, a Newton step raises twice the log evidence by

    g² · v / (1 + v · h)  -  log(1 + v · h)

A pair's gain is the sum of that over the products of its leading modes, taken as uncorrelated, at
the best of a few variances. For all pairs at once, g and h are two matrix products.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.additive.evidence import Parabola, PerRow
from jaxbasics.additive.modes import Modes
from jaxbasics.additive.terms import Leading, Terms
from jaxbasics.numerics.arrays import cast, divide, matmul, safe_sqrt

ByPair = Float[Array, "factors factors"]

SCREENED_MODES = 192  # over all factors, though each has at least one
VARIANCES = 4.0 ** np.arange(1, 9)  # in units of the variance of the intercept's estimate


def admit_pairs(
    terms: Terms, slots: Int[Array, " new"], modes: Modes, leading: Leading, parabola: Parabola
) -> Terms:
    """Fill these slots with the best pairs that are not yet in the model, if they gain enough.

    The last round may name slots beyond those that exist, and their pairs are dropped.
    """
    factors = len(leading.mode)
    gain, variance = _gains(modes, leading, parabola)

    first_slot = len(terms.variance) - len(terms.pairs)
    one, other = terms.pairs.T  # an empty slot pairs factor 0 with itself
    is_open = jnp.asarray(~np.tri(factors, dtype=bool)).at[one, other].set(False)
    best, index = jax.lax.top_k(jnp.where(is_open, gain, 0).ravel(), len(slots))
    # By chance, a pair gains t with a probability below exp(-t / 2). This allows for their number.
    is_worthy = best > 2 * math.log(factors**2 / 2)

    pairs = jnp.where(is_worthy[:, None], jnp.stack(jnp.divmod(index, factors), axis=1), 0)
    variance = jnp.where(is_worthy, variance.ravel()[index], 0)
    return Terms(
        variance=terms.variance.at[first_slot + slots].set(variance, mode="drop"),
        pairs=terms.pairs.at[slots].set(pairs, mode="drop"),
    )


def _gains(modes: Modes, leading: Leading, parabola: Parabola) -> tuple[ByPair, ByPair]:
    """Each pair's gain, and the prior variance that gives it."""
    factors, depth = leading.mode.shape
    depth = min(depth, math.ceil(SCREENED_MODES / factors))
    is_real = leading.variance[:, :depth].ravel() > 0
    screened = jnp.where(is_real[:, None], modes[leading.mode[:, :depth].ravel()], 0)
    screened = screened.astype(jnp.float32)  # which is enough for a ranking, and twice as quick

    def over_products(modes: Modes, values: PerRow) -> Array:
        """For every two modes, the sum over the rows of their product times these values."""
        return matmul(modes * values[None], modes.T)

    def gains_of_output(
        slope: PerRow, curvature: PerRow
    ) -> Float[Array, "variances factors factors"]:
        g_squared = over_products(screened, slope) ** 2
        h = over_products(screened**2, curvature)
        # Where the residuals are noisier than the model assumes, g is large by chance. So it is
        # scaled down by its observed variance, as in a robust score test.
        g_squared *= jnp.minimum(divide(h, over_products(screened**2, slope**2)), 1)

        def gain_at(variance: Float[Array, ""]) -> ByPair:
            each = g_squared * variance / (1 + variance * h) - jnp.log1p(variance * h)
            return each.reshape(factors, depth, factors, depth).sum((1, 3))

        return jax.lax.map(gain_at, variances)

    # In these units, an intercept's curvature is 1.
    variances = jnp.asarray(VARIANCES, screened.dtype)
    slope = divide(parabola.slope, safe_sqrt(parabola.dispersion * parabola.mass))
    curvature = divide(parabola.curvature, parabola.mass)
    each_output = cast((slope, curvature), screened.dtype)
    gains = jax.lax.map(lambda own: gains_of_output(*own), each_output).sum(0)
    best_variance = variances[gains.argmax(0)].astype(modes.dtype)
    return gains.max(0), best_variance * divide(parabola.dispersion, parabola.mass)

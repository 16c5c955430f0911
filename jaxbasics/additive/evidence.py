"""One round of fitting: a Newton step on the loss, and a better prior variance for each term.

Near the present logits (the linear predictor, in a regression too) the loss is a parabola, so the
fit is a weighted ridge regression. With a normal prior on each term's coefficients, that regression
has a marginal likelihood, or evidence: how well each row, in any order, is predicted from the rows
before it. The fixed point of Fellner and Schall raises it (see Wood and Fasiolo, 2017):

    a term's variance  ←  the sum of its squared coefficients / its degrees of freedom

The number of updates is fixed. The held-out score changes little with a penalty's last digits, and
the linear model that follows this step solves for the coefficients exactly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from jaxbasics.additive.terms import Kind
from jaxbasics.linear.intercepts import null_model, target_sums
from jaxbasics.linear.loss import Cells, Loss
from jaxbasics.numerics.arrays import divide, matmul, safe_sqrt

Variances = Float[Array, " terms"]
PerRow = Float[Array, " rows"]

UPDATES = 2  # of the variances, for each Gram matrix
LARGEST_CHANGE = 10.0  # the factor by which one update may change a variance
POOLING, POOLING_LIMIT = 0.5, 2.0  # see `_fellner_schall`
STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 0.02, 0.0)
ALLOWANCE = 0.5  # by which a step's loss may exceed the least, in dispersions a degree of freedom
LARGEST_VARIANCE = 100.0  # under a logit or log link, where separation would raise it for ever
LEAST_FREE_SHARE = 0.1  # of the rows' degrees of freedom, that is left to measure the noise
JITTER = 100  # times the dtype's precision; it keeps an exact fit's Hessian positive definite


class Targets(NamedTuple):
    """The loss, and what it needs of the rows. The weights that are not zero have a mean of 1."""

    loss: Loss
    y: Cells
    offset: Cells
    weight: Float[Array, " rows"]

    def total_loss(self, logits: Cells) -> Float[Array, ""]:
        return self.loss.total(logits + self.offset, self.y, self.weight)


class Parabola(NamedTuple):
    """The weighted loss near some logits, with each output taken on its own."""

    logits: Cells  # without the offset
    slope: Cells
    curvature: Cells
    dispersion: Float[Array, ""]  # the variance of a slope, over its curvature

    @property
    def mass(self) -> Float[Array, ""]:
        """The curvature along an intercept, on average over the outputs."""
        return self.curvature.sum() / len(self.curvature)


class Ridge(NamedTuple):
    """A ridge regression's solution. Its coefficients are those of the features times a scale."""

    coef: Float[Array, "*outputs width"]
    freedom: Float[Array, "*outputs width"]  # each one's share of the effective degrees of freedom


class Moments(NamedTuple):
    """One output's weighted least squares problem, with the intercept taken out by centring."""

    gram: Float[Array, "*outputs width width"]
    products: Float[Array, "*outputs width"]  # of the features with the Newton step's targets
    centre: Float[Array, "*outputs width"]  # of the features
    level: Float[Array, "*outputs"]  # the mean of those targets


def null_parabola(targets: Targets) -> Parabola:
    """At the fit that has only an intercept."""
    with jax.default_matmul_precision("highest"):
        sums = target_sums(jnp, targets.y, targets.weight, targets.offset)
    intercept = null_model(jnp, targets.loss, sums, has_intercept=True).intercept
    logits = jnp.broadcast_to(intercept[:, None], targets.y.shape)
    return parabola_at(targets, logits, freedom=jnp.ones((), logits.dtype))


def parabola_at(targets: Targets, logits: Cells, freedom: Float[Array, ""]) -> Parabola:
    """`freedom` is that of the fit which gave these logits."""
    loss, weight = targets.loss, targets.weight
    is_counted = (weight > 0)[None]
    each = loss.derivatives(jnp.where(is_counted, logits + targets.offset, 0), targets.y)
    slope = each.slope * weight[None]
    squares = (slope * each.slope).sum()
    curvature = jnp.maximum(each.curvature, 0) * weight[None]
    if not loss.is_likelihood:
        # A loss with straight parts curves only on average, by about slope² / (2 · loss).
        on_average = divide(squares, abs(2 * matmul(weight, each.value)))
        level = jnp.maximum(curvature.sum(1) / weight.sum(), on_average)
        curvature = level[:, None] * weight[None]

    if loss.link == "logit":  # a class's probability settles its variance
        return Parabola(logits, slope, curvature, jnp.ones_like(squares))
    free_share = jnp.maximum(1 - freedom / weight.sum(), LEAST_FREE_SHARE)
    return Parabola(logits, slope, curvature, divide(squares, curvature.sum() * free_share))


def refit(
    targets: Targets,
    parabola: Parabola,
    x: Float[Array, "width rows"],
    term: Int[Array, " width"],
    variance: Variances,
    kind: Int[np.ndarray, " terms"],
) -> tuple[Parabola, Variances]:
    """The parabola after a Newton step on the features x, and the terms' new variances."""
    logits, slope, curvature, dispersion = parabola
    moments = jax.lax.map(lambda own: _moments(x, *own), (logits, slope, curvature))
    largest = jnp.inf if targets.loss.link == "identity" else LARGEST_VARIANCE

    def update(variance: Variances, _: None) -> tuple[Variances, tuple[Array, Array]]:
        scale = safe_sqrt(divide(variance[term], dispersion))
        ridge = jax.lax.map(lambda own: _ridge(own, scale), moments)
        variance = jnp.minimum(_fellner_schall(ridge, dispersion, term, variance, kind), largest)
        return variance, (ridge.coef * scale[None], 1 + ridge.freedom.sum() / len(logits))

    variance, (coefs, freedoms) = jax.lax.scan(update, variance, length=UPDATES)
    coef, freedom = coefs[-1], freedoms[-1]  # the freedom is that of one output, on average
    intercept = moments.level - (coef * moments.centre).sum(1)
    direction = intercept[:, None] + matmul(coef, x) - logits

    # Take the longest step that is nearly the best. A stronger penalty rightly raises the loss.
    lengths = jnp.array(STEP_LENGTHS, x.dtype)
    losses = jax.vmap(lambda length: targets.total_loss(logits + length * direction))(lengths)
    is_good = losses <= jnp.nanmin(losses) + ALLOWANCE * dispersion * freedom
    return parabola_at(targets, logits + lengths[is_good.argmax()] * direction, freedom), variance


def _moments(
    x: Float[Array, "width rows"], logits: PerRow, slope: PerRow, curvature: PerRow
) -> Moments:
    """The targets are logits - slope / curvature, and the rows' weights are the curvatures."""
    mass = curvature.sum()
    centre = divide(matmul(x, curvature), mass)
    level = divide(matmul(logits, curvature) - slope.sum(), mass)
    x = x - centre[:, None]
    gram = matmul(x * curvature[None], x.T)
    return Moments(gram, matmul(x, curvature * (logits - level) - slope), centre, level)


def _ridge(moments: Moments, scale: Float[Array, " width"]) -> Ridge:
    """With the features multiplied by `scale`, the penalty is the identity matrix."""
    gram = moments.gram * scale[:, None] * scale[None]
    penalty = 1 + JITTER * float(jnp.finfo(gram.dtype).eps) * jnp.diagonal(gram)
    cholesky = jnp.linalg.cholesky(gram + jnp.diag(penalty), symmetrize_input=False)
    inverse = solve_triangular(cholesky, jnp.eye(len(gram), dtype=gram.dtype), lower=True)
    coef = matmul(matmul(inverse, moments.products * scale), inverse)
    return Ridge(coef, freedom=1 - penalty * (inverse**2).sum(0))


def _fellner_schall(
    ridge: Ridge,
    dispersion: Float[Array, ""],
    term: Int[Array, " width"],
    variance: Variances,
    kind: Int[np.ndarray, " terms"],
) -> Variances:
    """The new variances. One line says little of its own, so terms of a kind are pooled a little.

    With r = √(the kind's typical variance / the term's), and both r and 1/r held to a limit,

        new / old  =  (squares + POOLING · r) / (freedom + POOLING / r)
    """
    squares = jax.ops.segment_sum(divide((ridge.coef**2).mean(0), dispersion), term, len(kind))
    freedom = jax.ops.segment_sum(ridge.freedom.mean(0), term, len(kind))
    is_live = freedom > float(jnp.finfo(freedom.dtype).eps) ** 0.5

    members = ((np.arange(len(Kind))[:, None] == kind[None]) & is_live[None]).astype(freedom.dtype)
    log_variance = jnp.log(jnp.where(is_live, variance, 1))
    typical = divide(matmul(members, log_variance), members.sum(1))[kind]
    toward_typical = jnp.exp((typical - log_variance) / 2)
    squares += POOLING * jnp.minimum(toward_typical, POOLING_LIMIT)
    freedom += POOLING * jnp.minimum(1 / toward_typical, POOLING_LIMIT)

    change = jnp.clip(squares / freedom, 1 / LARGEST_CHANGE, LARGEST_CHANGE)
    return jnp.where(is_live, variance * change, variance)

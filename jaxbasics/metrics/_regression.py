"""Metrics of a regression. Their `logits` are the predictions themselves."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.metrics import _parts as parts
from jaxbasics.metrics._base import Scalar, Weight, built_in
from jaxbasics.numerics.arrays import divide, safe_sqrt, weighted_mean


@built_in("regression", higher_is_better=False)
def mse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean squared error, averaged over the targets.

    >>> round(float(mse([1, 2, 4], [1, 2, 2])), 3)
    1.333
    """
    return weighted_mean((logits - targets) ** 2, weight).mean()


@built_in("regression", higher_is_better=False)
def rmse(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The square root of `mse`.

    >>> round(float(rmse([1, 2, 4], [1, 2, 2])), 3)
    1.155
    """
    return safe_sqrt(mse(logits, targets, weight))


@built_in("regression", higher_is_better=False)
def mae(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean absolute error.

    >>> round(float(mae([1, 2, 4], [1, 2, 2])), 3)
    0.667
    """
    return weighted_mean(jnp.abs(logits - targets), weight).mean()


@built_in("regression", higher_is_better=True)
def r2(logits: Array, targets: Array, weight: Weight) -> Scalar:
    """The share of the targets' variance that the predictions explain.

    >>> round(float(r2([1, 2, 4], [1, 2, 3])), 3)
    0.5
    """
    shifted = targets - targets[weight.argmax()][None]  # a constant target becomes exact zeros
    variance = weighted_mean((shifted - weighted_mean(shifted, weight)[None]) ** 2, weight)
    return (1 - divide(weighted_mean((logits - targets) ** 2, weight), variance, jnp.nan)).mean()


@built_in("regression", higher_is_better=False)
def pinball(logits: Array, targets: Array, weight: Weight, quantile: float = 0.5) -> Scalar:
    """Mean pinball loss. A verb sets `quantile` to the model's own, whatever the grid holds.

    >>> round(float(pinball([1, 2, 4], [1, 2, 2])), 3)
    0.333
    """
    return parts.mean_loss(losses.pinball(logits, targets, quantile), targets, weight)


@built_in("regression", higher_is_better=False)
def poisson_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Poisson deviance of predicted means, which must be positive.

    >>> round(float(poisson_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.409
    """
    return parts.mean_deviance(losses.poisson, means, targets, weight)


@built_in("regression", higher_is_better=False)
def gamma_deviance(means: Array, targets: Array, weight: Weight) -> Scalar:
    """Mean Gamma deviance of predicted means, which must be positive.

    >>> round(float(gamma_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.129
    """
    return parts.mean_deviance(losses.gamma, means, targets, weight)


@built_in("regression", higher_is_better=False)
def tweedie_deviance(means: Array, targets: Array, weight: Weight, power: float = 1.5) -> Scalar:
    """Mean Tweedie deviance. A verb sets `power` to the model's own, whatever the grid holds.

    >>> round(float(tweedie_deviance([1, 2, 4], [1, 2, 2])), 3)
    0.229
    """
    return parts.mean_deviance(
        functools.partial(losses.tweedie, power=power), means, targets, weight
    )

"""The textbook costs, hand-derived gradients and descent loop, in plain NumPy.

This is what `jax.grad` and `jax.jit` replace, and what they are tested and raced against. It
imports neither JAX nor the rest of the package.

`theta` holds the intercept first, then a weight for each feature: (1 + features,), or
(1 + features, classes) for softmax. With m rows, each cost is the mean loss + l2/(2m) · Σ weight².

>>> x, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])
>>> descend(linear_gradient, np.zeros(2), x, y, learning_rate=0.5, steps=500).round(6)
array([1., 2.])
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

__all__ = [
    "descend",
    "linear_cost",
    "linear_gradient",
    "logistic_cost",
    "logistic_gradient",
    "sigmoid",
    "sigmoid_derivative",
    "softmax",
    "softmax_cost",
    "softmax_gradient",
]

Floats = NDArray[np.floating]


def sigmoid(z: Floats) -> Floats:
    """σ(z) = 1 / (1 + exp(-z)), for each entry of z.

    >>> sigmoid(np.array([0.0, np.inf]))
    array([0.5, 1. ])
    """
    with np.errstate(over="ignore"):  # exp overflows to infinity, and 1/∞ is the right answer
        return 1 / (1 + np.exp(-z))


def sigmoid_derivative(z: Floats) -> Floats:
    """σ'(z) = σ(z) (1 - σ(z)), for each entry of z.

    >>> sigmoid_derivative(np.array([0.0]))
    array([0.25])
    """
    return sigmoid(z) * (1 - sigmoid(z))


def softmax(z: Floats) -> Floats:
    """exp(z) / Σ exp(z), along the last axis of z.

    >>> softmax(np.log([1.0, 3.0]))
    array([0.25, 0.75])
    """
    return np.exp(_log_softmax(z))


def linear_cost(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> float:
    """The mean of ½(z - y)², with z = intercept + x · weights, plus l2/(2m) · Σ weight².

    Args:
        theta: The intercept, and then a weight for each feature.
        x: The m rows, as (rows, features).
        y: A target for each row.
        l2: The strength of the penalty. The intercept is not penalised.

    >>> linear_cost(np.zeros(2), np.array([[1.0]]), np.array([3.0]))
    4.5
    """
    return _cost((_scores(theta, x, y) - y) ** 2 / 2, theta, l2)


def linear_gradient(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> Floats:
    """The gradient of `linear_cost` in theta, for the same arguments. ∂loss/∂z is z - y.

    >>> linear_gradient(np.zeros(2), np.array([[2.0]]), np.array([3.0]))
    array([-3., -6.])
    """
    return _chain_rule(_scores(theta, x, y) - y, theta, x, l2)


def logistic_cost(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> float:
    """As `linear_cost`, with y 0 or 1, and the cross-entropy as the loss.

    That loss is -y log σ(z) - (1 - y) log(1 - σ(z)), which equals log(1 + exp(z)) - y z.

    >>> round(logistic_cost(np.zeros(2), np.array([[2.0]]), np.array([1.0])), 3)
    0.693
    """
    z = _scores(theta, x, y)
    return _cost(np.logaddexp(0, z) - y * z, theta, l2)


def logistic_gradient(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> Floats:
    """The gradient of `logistic_cost` in theta, for the same arguments.

    ∂loss/∂z is σ(z) - y, because σ' cancels the logarithms' denominators.

    >>> logistic_gradient(np.zeros(2), np.array([[2.0]]), np.array([1.0]))
    array([-0.5, -1. ])
    """
    return _chain_rule(sigmoid(_scores(theta, x, y)) - y, theta, x, l2)


def softmax_cost(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> float:
    """As `linear_cost`, with the loss -Σ y log softmax(z).

    y is one-hot, as (rows, classes), and theta has a column for each class.

    >>> round(softmax_cost(np.zeros((2, 2)), np.array([[2.0]]), np.array([[0.0, 1.0]])), 3)
    0.693
    """
    return _cost(-y * _log_softmax(_scores(theta, x, y)), theta, l2)


def softmax_gradient(theta: Floats, x: Floats, y: Floats, l2: float = 0.0) -> Floats:
    """The gradient of `softmax_cost` in theta, for the same arguments.

    ∂loss/∂z is softmax(z) - y.

    >>> softmax_gradient(np.zeros((2, 2)), np.array([[2.0]]), np.array([[0.0, 1.0]]))
    array([[ 0.5, -0.5],
           [ 1. , -1. ]])
    """
    return _chain_rule(softmax(_scores(theta, x, y)) - y, theta, x, l2)


def descend(
    gradient: Callable[[Floats, Floats, Floats, float], Floats],
    theta: Floats,
    x: Floats,
    y: Floats,
    l2: float = 0.0,
    *,
    learning_rate: float = 0.1,
    steps: int = 1000,
) -> Floats:
    """Batch gradient descent. It returns theta after the last step.

    Args:
        gradient: One of this module's gradients, or any function of (theta, x, y, l2).
        theta: Where to start.
        x, y, l2: As for `linear_cost`. They are passed on to `gradient`.
        learning_rate: Each step subtracts this multiple of the gradient.
        steps: The number of steps. There is no test of convergence.

    >>> descend(linear_gradient, np.zeros(2), np.array([[2.0]]), np.array([3.0]), steps=1)
    array([0.3, 0.6])
    """
    for _ in range(steps):
        theta = theta - learning_rate * gradient(theta, x, y, l2)
    return theta


def _scores(theta: Floats, x: Floats, y: Floats) -> Floats:
    z = theta[0] + x @ theta[1:]
    if z.shape != y.shape:  # (m,) against (m, 1) would broadcast to every pair of rows
        raise ValueError(
            f"theta gives scores of shape {z.shape}, but y has shape {y.shape}. Give y as (rows,), "
            "or for softmax as one-hot (rows, classes)."
        )
    return z


def _cost(losses: Floats, theta: Floats, l2: float) -> float:
    return float(losses.sum() + l2 / 2 * (theta[1:] ** 2).sum()) / len(losses)


def _chain_rule(error: Floats, theta: Floats, x: Floats, l2: float) -> Floats:
    """From ∂loss/∂z to ∂cost/∂theta: ∂z/∂intercept is 1, and ∂z/∂weights is x."""
    intercept = error.sum(0, keepdims=True)
    weights = x.T @ error + l2 * theta[1:]
    return np.concatenate([intercept, weights]) / len(x)


def _log_softmax(z: Floats) -> Floats:
    z = z - z.max(-1, keepdims=True)  # changes nothing, and exp can no longer overflow
    return z - np.log(np.exp(z).sum(-1, keepdims=True))

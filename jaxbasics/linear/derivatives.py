"""The conditions that a linear model's optimum meets, in the form that `solvers/implicit.py` takes.

An optimum is a fixed point of the proximal step, theta = prox(theta - size · gradient), and so is
the optimum of any nearby problem. Differentiating that equation gives the optimum's derivative.

For L1, groups and bounds the equation comes apart: the entries at a kink stay at it, and in all the
others the whole objective has a gradient of zero. For the user's penalty it is taken as it stands.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, Bool

from jaxbasics.linear.objective import Objective
from jaxbasics.linear.tiles import Theta
from jaxbasics.linear.traced import objective_of
from jaxbasics.numerics.arrays import Rows
from jaxbasics.solvers.bounds import Bounds
from jaxbasics.solvers.driver import Vectors
from jaxbasics.solvers.implicit import at_optimum
from jaxbasics.solvers.newton import Evaluation
from jaxbasics.solvers.proximal_gradient import Proximal

Inputs = tuple[Any, Rows]  # a `Linear` model and its rows


def differentiable(theta: Theta, inputs: Inputs, converged: Bool[ArrayLike, ""]) -> Theta:
    """The same theta, with its derivative by the implicit function theorem."""
    model, _ = inputs
    if model._loss.form == "kinked":
        return _without_derivative(theta, inputs)
    objective = _objective(inputs)
    if isinstance(objective.penalty, Proximal):
        moving = at_optimum(_fixed_point, _scaling, theta, inputs, converged)
    else:
        moving = at_optimum(_stationarity, _preconditioner, theta, inputs, converged)
    return _with_kinks_held(objective, theta, moving)


def _objective(inputs: Inputs) -> Objective:
    model, rows = inputs
    return objective_of(model._problem(rows), model._plan(rows))


def _with_kinks_held(objective: Objective, theta: Theta, moving: Theta) -> Theta:
    """`moving` where an entry is free to move. One that is at its bound moves with the bound."""
    held = jax.lax.stop_gradient(theta).reshape(1, -1)
    support = objective.support(held)
    if isinstance(bounds := objective.penalty, Bounds):
        at_upper = jnp.where(held >= bounds.upper, bounds.upper, held)
        held = jnp.where(held <= bounds.lower, bounds.lower, at_upper)
    return jnp.where(support.reshape(theta.shape), moving, held.reshape(theta.shape))


def _stationarity(theta: Theta, inputs: Inputs) -> Theta:
    """The gradient in the entries that can move. It is zero at the optimum, whatever the inputs."""
    model, rows = inputs
    objective = _objective(inputs)
    support = objective.support(theta.reshape(1, -1)).reshape(theta.shape)
    gradient = jax.grad(model._cost)(_with_kinks_held(objective, theta, theta), rows)
    return jnp.where(support, gradient, 0)


def _preconditioner(theta: Theta, inputs: Inputs) -> Callable[[Theta], Theta]:
    inverse = _objective(inputs).inverse_hessian(theta.reshape(1, -1), rough=True)
    return lambda gradient: inverse(gradient.reshape(1, -1)).reshape(theta.shape)


def _fixed_point(theta: Theta, inputs: Inputs) -> Theta:
    """The proximal step's residual, times (1 / size - Hessian) so that its Jacobian is symmetric.

    That is the gradient of the forward-backward envelope (Patrinos and Bemporad).
    """
    model, rows = inputs
    objective = _objective(inputs)
    assert isinstance(objective.penalty, Proximal)
    sizes = _step_sizes(theta, inputs)
    smooth = model._smooth_part

    def slope_at(point: Vectors) -> Vectors:
        return jax.grad(lambda own: smooth._cost(own.reshape(theta.shape), rows))(point) * mass

    mass = rows.weight.sum()
    point = theta.reshape(1, -1)
    slope, hessian = jax.linearize(slope_at, point)
    residual = point - objective.penalty.step(point, slope, sizes)
    return (residual / sizes - hessian(residual)).reshape(theta.shape)


def _scaling(theta: Theta, inputs: Inputs) -> Callable[[Theta], Theta]:
    sizes = _step_sizes(theta, inputs).reshape(theta.shape)
    return lambda gradient: sizes * gradient


def _step_sizes(theta: Theta, inputs: Inputs) -> Vectors:
    """The fixed point does not depend on them, so they are constants."""
    theta, inputs = jax.lax.stop_gradient((theta, inputs))
    objective = _objective(inputs)
    point = theta.reshape(1, -1)
    assert isinstance(objective.penalty, Proximal)
    undamped = jnp.zeros(1, theta.dtype)
    the_fit = jnp.ones(1, bool)
    here = Evaluation(point, undamped, jnp.zeros_like(point), the_fit)
    return objective.penalty.step_sizes(objective.expand(here, undamped, None, the_fit))


@jax.custom_jvp
def _without_derivative(theta: Theta, inputs: Inputs) -> Theta:
    return theta


@_without_derivative.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> Any:
    _, (model, _) = primals
    raise ValueError(
        f"{type(model).__name__}'s fit cannot be differentiated, because its optimum sits "
        "on the loss's kinks. Choose its settings with jb.sweep, or use a smooth loss."
    )

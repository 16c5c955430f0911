"""What a linear model has in place of the plain Σ l1 · |coef|, as the solvers take it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasics.linear.prox_check import check_prox
from jaxbasics.penalties import GroupLasso, Penalty
from jaxbasics.solvers.bounds import Bounds
from jaxbasics.solvers.driver import TRACED, Driver, Vectors
from jaxbasics.solvers.groups import Groups
from jaxbasics.solvers.proximal_gradient import Point, Proximal


class PenaltyOrBounds(NamedTuple):
    """A model's `penalty`, or else its bounds. Neither touches the intercept."""

    penalty: Penalty | GroupLasso | None
    lower: Any  # None, one number, or one for each feature
    upper: Any

    def value(self, coef: Float[Array, "*outputs features"], l1: Array) -> Float[Array, ""]:
        """The objective's term."""
        theta = jnp.pad(jnp.atleast_2d(coef), ((0, 0), (0, 1)))
        # One l1 stays outside the groups' norms, so that its derivative holds at zero too.
        strength, pattern = (l1, 1) if l1.ndim == 0 else (1, l1)
        each_entry = jnp.zeros_like(theta).at[:, :-1].set(pattern).reshape(1, -1)
        penalty = self.of_fits(TRACED, each_entry, theta.shape[1])
        return strength * penalty.value(theta.reshape(1, -1))[0]

    def of_fits(self, driver: Driver, l1: Vectors, width: int) -> Bounds | Groups | Proximal:
        """`l1` has a value for each entry of each fit's flattened theta, which is `width` wide."""
        xp = driver.xp
        outputs = l1.shape[-1] // width
        if isinstance(self.penalty, Penalty):
            return _own_penalty(self.penalty, l1[:, 0], (outputs, width))
        if isinstance(self.penalty, GroupLasso):
            labels = np.append(self.penalty._labels(width - 1), 0)  # the intercept has no l1
            return Groups.of(driver, l1, np.tile(labels, outputs))
        bounds = self.bounds(xp, width, l1.dtype)
        lower, upper = (xp.tile(bound[None], (len(l1), outputs)) for bound in bounds)
        return Bounds(driver, l1, lower, upper)

    def bounds(self, xp: Any, width: int, dtype: Any) -> tuple[Any, Any]:
        """The lower and the upper bound of each column of theta."""

        def of_columns(bound: Any, unbounded: float) -> Float[Any, " width"]:
            each = xp.asarray(unbounded if bound is None else bound, dtype)
            return xp.append(xp.broadcast_to(each, (width - 1,)), xp.asarray([unbounded], dtype))

        return of_columns(self.lower, -np.inf), of_columns(self.upper, np.inf)

    def sees_shift(self, xp: Any, l1: Float[Any, "... width"]) -> Bool[Any, "... width"]:
        """The columns in which it matters if one number is added to every class's coefficient."""
        width = l1.shape[-1]
        if isinstance(self.penalty, Penalty):
            return xp.broadcast_to(xp.arange(width) < width - 1, l1.shape)
        lower, upper = self.bounds(xp, width, l1.dtype)
        return (l1 != 0) | xp.broadcast_to(xp.isfinite(lower) | xp.isfinite(upper), l1.shape)

    def check(self, features: int, l1: Any) -> None:
        """Refuse what cannot be fitted. Under `jit`, bounds that leave no room give NaN instead."""
        if self.penalty is not None and not (self.lower is None and self.upper is None):
            raise ValueError(
                "lower and upper go with l1 and l2, and not with a penalty. Drop one of them, or "
                "write a jb.penalties.Penalty whose prox keeps to the bounds."
            )
        if isinstance(self.penalty, GroupLasso):
            self.penalty._labels(features)
        most_axes = 1 if isinstance(self.penalty, GroupLasso) else 0  # groups take one a feature
        if self.penalty is not None and np.ndim(l1) > most_axes:
            raise ValueError(
                f"l1 has shape {np.shape(l1)}, but it is the strength of {self.penalty!r}. "
                "Give one number."
            )
        if any(isinstance(bound, jax.core.Tracer) for bound in (self.lower, self.upper)):
            return
        lower, upper = self.bounds(np, features + 1, float)
        has_room = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        if not has_room.all():
            feature = has_room.argmin()
            raise ValueError(
                f"Feature {feature} has lower={lower[feature]:g} and upper={upper[feature]:g}, and "
                "no number lies between them. For no bound, give -np.inf or np.inf."
            )


def _own_penalty(own: Penalty, strength: Array, shape: tuple[int, int]) -> Proximal:
    """The user's functions take `coef`, and the solver's take a flattened theta."""

    def coef_of(point: Point) -> Array:
        coef = point.reshape(shape)[:, :-1]
        return coef[0] if len(coef) == 1 else coef

    def value(point: Point) -> Float[Array, ""]:
        return _called(own.value, "value", (), coef_of(point))

    def prox(point: Point, step: Float[Array, ""]) -> Point:
        coef = _called(own.prox, "prox", coef_of(point).shape, coef_of(point), step)
        intercept = point.reshape(shape)[:, -1:]
        return jnp.concatenate([coef.reshape(shape[0], -1), intercept], axis=1).ravel()

    outputs, features = shape[0], shape[1] - 1
    check_prox(own, (features,) if outputs == 1 else (outputs, features))
    is_coef = np.tile(np.arange(features + 1) < features, outputs)
    return Proximal(value, prox, strength, jnp.asarray(is_coef))


def _called(function: Any, name: str, shape: tuple[int, ...], coef: Array, *more: Array) -> Array:
    try:
        found = function(coef, *more)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise ValueError(
            f"JAX cannot trace the penalty's {name}. Write it with jax.numpy in place of NumPy or "
            "math, and jnp.where in place of if."
        ) from error
    if jnp.shape(found) != shape:
        raise ValueError(
            f"The penalty's {name} returned shape {jnp.shape(found)} for a coef of shape "
            f"{coef.shape}. Return {'an array shaped as coef' if shape else 'one number'}."
        )
    return jnp.asarray(found, coef.dtype)

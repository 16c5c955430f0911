"""Is a gradient right? Finite differences need nothing but the function, so they can judge."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Params
from jaxbasics.gradients.flat import Cost, Flat, Vector, flattened, ravel
from jaxbasics.runtime.compiler import outermost_jit

Entries = Float[np.ndarray, " checked"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GradientCheck:
    """True if the gradient is right. Print it for the verdict."""

    names: list[str]
    gradient: Entries
    numerical: Entries
    error: Entries  # relative, beyond what the finite differences' own uncertainty explains
    tolerance: float
    _subject: str
    _size: int

    @property
    def ok(self) -> bool:
        return bool((self.error <= self.tolerance).all())

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        count = len(self.names)
        entries = f"{count} entries" + f" (sampled from {self._size:,})" * (count < self._size)
        if self.ok:
            return (
                f"OK: {self._subject} matches finite differences in all {entries}, "
                f"to within {self.tolerance:g}."
            )
        worst_first = np.argsort(-self.error.round(3), kind="stable")
        wrong = worst_first[self.error[worst_first] > self.tolerance]
        lines = [
            f"  {self.names[i]}: {self.gradient[i]:.7g}, but finite differences give "
            f"{self.numerical[i]:.7g}"
            for i in wrong[:5]
        ]
        head = f"WRONG: {self._subject} differs in {len(wrong)} of {entries}."
        return "\n".join([head, *lines, self._hint(wrong)]).strip()

    def _hint(self, wrong: np.ndarray) -> str:
        if not np.isfinite(self.numerical[wrong]).all():
            return "The function is not finite close to these parameters. Try others."
        if not np.isfinite(self.gradient[wrong]).all():
            return "Look for a root, norm or logarithm of zero, even in the unused side of a where."
        with np.errstate(all="ignore"):
            ratio = self.gradient[wrong] / self.numerical[wrong]
            if len(wrong) > 1 and ratio[0] and np.allclose(ratio, ratio[0], rtol=1e-3, atol=0):
                return f"Each is {ratio[0]:.4g} times the true value: check the sign and the 1/m."
        return "If the function has a kink here, as |x| has at 0, check at other parameters."


def check(
    cost: Cost,
    params: Params,
    *data: Any,
    gradient: Callable[..., Params] | None = None,
    tolerance: float = 1e-5,
    max_entries: int = 200,
) -> GradientCheck:
    """Compare the gradient of `cost(params, *data)` with central finite differences.

    The gradient is `jax.grad`'s, or your own `gradient(params, *data)`; then both functions may
    be plain NumPy. Of more than `max_entries` entries, a sample from every leaf is checked.

    >>> check(lambda w: (w**3).sum(), np.array([1.0, 2.0]), gradient=lambda w: w**2)
    WRONG: the given gradient differs in 2 of 2 entries.
      params[0]: 1, but finite differences give 3
      params[1]: 4, but finite differences give 12
    Each is 0.3333 times the true value: check the sign and the 1/m.
    """
    if not tolerance > 0 or max_entries < 1:
        raise ValueError("tolerance and max_entries must both be above zero.")
    with flattened(cost, params, data) as (flat, vector):
        evaluate: Callable[[Any], Any] = flat
        if gradient is None:
            try:
                claimed = np.asarray(outermost_jit(jax.grad(Flat.__call__, 1))(flat, vector))
                evaluate = jax.tree_util.Partial(outermost_jit(Flat.__call__), flat)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                claimed = _eager_gradient(flat, vector)  # it branches on a value
        else:
            claimed = _own_gradient(gradient, flat, vector)
        value = np.asarray(evaluate(vector))
        if not np.isfinite(value):
            raise ValueError(f"The cost is {value} at these parameters. Check at others.")
        chosen = _sample(flat, max_entries)
        numerical, doubt = np.array([_slope(evaluate, vector, i, value) for i in chosen]).T

    with np.errstate(all="ignore"):
        excess = np.maximum(np.abs(claimed[chosen] - numerical) - doubt, 0)
        error = excess / np.maximum(np.abs(claimed[chosen]), np.abs(numerical))
    return GradientCheck(
        names=[flat.name(index) for index in chosen],
        gradient=claimed[chosen],
        numerical=numerical,
        error=np.where(excess == 0, 0, np.where(np.isnan(error), np.inf, error)),
        tolerance=tolerance,
        _subject="jax.grad" if gradient is None else "the given gradient",
        _size=len(vector),
    )


def _eager_gradient(flat: Flat, vector: Vector) -> Vector:
    try:
        return np.asarray(jax.grad(flat)(vector))
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "jax.grad cannot follow this cost, as when it calls NumPy or float(). Write it with "
            "jax.numpy, or pass your own gradient=."
        ) from error


def _own_gradient(gradient: Callable[..., Params], flat: Flat, vector: Vector) -> Vector:
    if not callable(gradient):
        raise ValueError("gradient takes a function, with the same arguments as the cost.")
    given = gradient(flat.unflatten(vector.copy()), *flat.data)
    shapes = tuple(map(np.shape, jax.tree.leaves(given)))
    if shapes != flat.layout[1]:
        raise ValueError(
            f"The gradient has shapes {list(shapes)}, but the parameters {list(flat.layout[1])}. "
            "Return one derivative for each parameter, in the same structure."
        )
    return ravel(given)


def _sample(flat: Flat, most: int) -> np.ndarray:
    """Entries taken from each leaf in turn, so that a small bias is not lost among the weights."""
    rng = np.random.default_rng(0)
    turn = np.concatenate([rng.permutation(int(np.prod(shape))) for shape in flat.layout[1]])
    return np.sort(turn.argsort(kind="stable")[:most])


def _slope(
    evaluate: Callable, vector: Vector, index: int, value: np.ndarray
) -> tuple[float, float]:
    """One partial derivative, and how far off it may be.

    A long step feels the curvature and a short one the rounding. The right length depends on the
    parameter's units, so many are tried, and the estimate that its neighbours confirm is kept.
    """
    eps = max(np.finfo(dtype).eps for dtype in (vector.dtype, np.result_type(value, 1.0)))
    steps = max(abs(vector[index]), 1) * np.geomspace(1e-1, eps**0.75, 12)

    def moved(step: float) -> float:
        shifted = vector.copy()
        shifted[index] += step
        return float(evaluate(shifted))

    with np.errstate(all="ignore"):
        slopes = np.array([(moved(step) - moved(-step)) / (2 * step) for step in steps])
        changes = np.abs(np.diff(slopes))
        doubts = (
            2 * np.maximum(changes[1:], changes[:-1] / 100) + 8 * eps * abs(value) / steps[1:-1]
        )
    best = np.where(np.isnan(doubts), np.inf, doubts).argmin()
    return slopes[best + 1], doubts[best]

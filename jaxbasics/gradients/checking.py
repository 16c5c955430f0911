"""Is a gradient right? Finite differences need nothing but the function, so they can judge.

The check has four parts:

1. Evaluate the cost at ever shorter steps along each entry of the parameters (differences.py).
2. Measure the noise that rounding puts in the cost's values (noise.py).
3. From both, estimate each slope, with its likely error (`uncertainty`) and its worst error.
4. Compare the claimed gradient with the estimates. An entry is off by at least `error`, which
   decides WRONG, and by at most `bound`, which decides OK (verdict.py).
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasics.core.estimator import Params
from jaxbasics.gradients.differences import Ladder, best_slope, evaluate_ladder
from jaxbasics.gradients.flat import Cost, Flat, Vector, flattened, ravel
from jaxbasics.gradients.noise import Line, Noise, last_digit, measure_noise
from jaxbasics.gradients.verdict import Entries, GradientCheck
from jaxbasics.runtime.compiler import outermost_jit

Claim = Callable[[Vector], Vector]  # the gradient under test, at any point

# If noise is over this share of the cost, nothing is called WRONG: a quick wave would look level.
MOST_NOISE = 0.03
SUSPECTS = 3  # the worst entries, along which the noise is measured again before they are blamed
# A claim that is so many uncertainties from the estimate is not confirmed, however close it is.
MOST_UNCERTAINTIES = 3
# A step can measure a gap in slope if the gap moves the cost by so many times its noise.
MEASURABLE = 4


def check(
    cost: Cost,
    params: Params,
    *data: Any,
    gradient: Callable[..., Params] | None = None,
    tolerance: float = 1e-5,
    max_entries: int = 200,
) -> GradientCheck:
    """Compare the gradient of `cost(params, *data)` with central finite differences.

    The steps are chosen by the cost's own noise, which is measured. If that hides the slope, the
    verdict is CANNOT TELL. A cost that cannot run in float64 runs as it was given.

    Args:
        cost: A function that returns one number.
        params: The point at which to check, as any pytree of arrays.
        *data: The cost's other arguments.
        gradient: Your own `gradient(params, *data)`, to check in place of `jax.grad`. Both
            functions may then be plain NumPy. Its leaves are paired with the parameters' in order.
        tolerance: An entry is WRONG if it is surely off by more than this share.
        max_entries: Of more entries than this, a sample from every leaf is checked. Each takes
            some 40 evaluations of the cost.

    Returns:
        A `GradientCheck`, which is true only if the verdict is OK. Print it to see why.

    >>> check(lambda w: (w**3).sum(), np.array([1.0, 2.0]), gradient=lambda w: w**2)
    WRONG: the given gradient differs in 2 of 2 entries.
      params[0]: 1, but finite differences give 3
      params[1]: 4, but finite differences give 12
    Each is 0.3333 times the true value: check the sign and the 1/m.
    """
    if not tolerance > 0 or max_entries < 1:
        raise ValueError("tolerance and max_entries must both be above zero.")

    def compare(widened: bool) -> GradientCheck:
        with flattened(cost, params, data, widened=widened) as (flat, vector):
            return _compare(flat, vector, gradient, tolerance, max_entries)

    try:
        return compare(widened=True)
    except Exception as failure:  # libraries refuse a dtype with errors of every kind
        try:
            return compare(widened=False)
        except Exception:
            raise failure from failure.__cause__  # the first error, with its own cause


class Probe(NamedTuple):
    """The cost around one point."""

    evaluate: Callable[[Vector], Any]
    vector: Vector

    @property
    def sizes(self) -> Vector:
        """A distance of 1 moves each parameter by this much."""
        return np.maximum(abs(self.vector), 1)

    def line(self, entries: Any, direction: Any = 1.0) -> Line:
        """The cost as these entries move, and the others stay."""
        move = self.sizes[entries] * direction

        def value_at(distance: float) -> float:
            moved = self.vector.copy()
            moved[entries] += distance * move
            with np.errstate(all="ignore"):  # a NumPy cost may leave its domain
                return float(self.evaluate(moved))

        return value_at


def _compare(
    flat: Flat, vector: Vector, gradient: Callable[..., Params] | None, tolerance: float, most: int
) -> GradientCheck:
    claimed, claim_at, evaluate = _gradient_and_cost(flat, vector, gradient)
    value = np.asarray(evaluate(vector))
    if not np.isfinite(value):
        raise ValueError(f"The cost is {value} at these parameters. Check at others.")
    chosen = _sample(flat, most)
    probe = Probe(evaluate, vector)
    sizes = probe.sizes
    ladders = [evaluate_ladder(probe.line(i), float(value), sizes[i]) for i in chosen]

    def judge(noises: list[Noise]) -> GradientCheck:
        worst_noise = Noise(*np.max(noises, axis=0))
        return GradientCheck(
            names=[flat.name(index) for index in chosen],
            gradient=claimed[chosen],
            tolerance=tolerance,
            _subject="jax.grad" if gradient is None else "the given gradient",
            _size=len(vector),
            **_errors(claimed[chosen], ladders, worst_noise, tolerance),
        )

    seen = np.ravel([(ladder.ahead, ladder.behind) for ladder in ladders])
    direction = np.random.default_rng(0).uniform(0.5, 1, len(chosen))
    noises = [last_digit(seen), measure_noise(probe.line(chosen, direction))]
    # That line moves all the entries at once, which can hide rounding that affects only one. So
    # the noise is measured again along each of the entries that seem most wrong.
    suspects = chosen[judge(noises)._wrong[:SUSPECTS]]
    noises += [measure_noise(probe.line(index)) for index in suspects]
    result = judge(noises)

    cost_noise = max(float(noise.at(abs(value))) for noise in noises)
    return _with_kinks_excused(result, claim_at, vector, chosen, cost_noise)


def _with_kinks_excused(
    result: GradientCheck, claim_at: Claim, vector: Vector, chosen: np.ndarray, cost_noise: float
) -> GradientCheck:
    """Withdraw the verdict on entries whose claimed slope jumps close to this point."""
    error = result.error.copy()
    at_kink = result._at_kink.copy()
    for i in result._wrong:
        gap = abs(result.gradient[i] - result.numerical[i])
        if _claim_jumps(claim_at, vector, chosen[i], result.gradient[i], gap, cost_noise):
            error[i] = 0
            at_kink[i] = True
    bound = np.where(error == result.error, result._bound, np.inf)
    return dataclasses.replace(result, error=error, _bound=bound, _at_kink=at_kink)


def _claim_jumps(
    claim_at: Claim, vector: Vector, index: int, claim: float, gap: float, cost_noise: float
) -> bool:
    """Whether the claimed slope itself changes by the gap, within a step too short to measure.

    Kinks then lie closer than the noise lets finite differences look, and the claim may be right.
    """
    if not np.isfinite(gap):
        return False
    for step in (MEASURABLE * cost_noise / gap, -MEASURABLE * cost_noise / gap):
        moved = vector.copy()
        moved[index] += step
        with np.errstate(all="ignore"):
            if abs(np.asarray(claim_at(moved))[index] - claim) > gap / 2:
                return True
    return False


def _errors(
    claimed: Entries, ladders: list[Ladder], noise: Noise, tolerance: float
) -> dict[str, Any]:
    """For each entry, the least and the most that the claim can be off, as shares."""
    slopes = np.array(
        [best_slope(each, noise, claim) for each, claim in zip(ladders, claimed, strict=True)]
    )
    numerical, uncertainty, worst_error, one_sided, kink = slopes.T
    with np.errstate(all="ignore"):
        gap = abs(claimed - numerical)
        size = np.maximum(abs(claimed), abs(numerical))
        can_blame = noise.relative < MOST_NOISE
        error = np.where(can_blame & (gap > worst_error), (gap - worst_error) / size, 0)
        # No difference can confirm the digits of a slope near zero. It need only be small beside a
        # typical entry, or beside the slopes to either side of an optimum.
        scale = np.maximum(size, np.maximum(_typical(claimed, ladders), one_sided))
        bound = np.nan_to_num((gap + uncertainty) / scale, nan=np.inf, posinf=np.inf)
        disagrees = gap - MOST_UNCERTAINTIES * uncertainty > tolerance * size
    return {
        "numerical": numerical,
        "error": np.where(np.isfinite(claimed), error, np.inf),
        "_bound": np.where(disagrees, np.inf, bound),
        "_uncertainty": uncertainty,
        "_at_kink": kink > np.maximum(uncertainty, tolerance * size),
    }


def _typical(claimed: Entries, ladders: list[Ladder]) -> float:
    """The median size of the slopes that are not zero. Of two, it is the smaller.

    If all are zero, it is the steepest slope over the longest step. A constant has none, and
    any uncertainty is small beside infinity.
    """
    sizes = abs(claimed[np.isfinite(claimed) & (claimed != 0)])
    if len(sizes):
        return float(np.quantile(sizes, 0.5, method="lower"))
    far = [
        abs(end - ladder.value) / ladder.steps[0]
        for ladder in ladders
        for end in (ladder.ahead[0], ladder.behind[0])
    ]
    return max(filter(np.isfinite, far), default=0) or np.inf


def _gradient_and_cost(
    flat: Flat, vector: Vector, gradient: Callable[..., Params] | None
) -> tuple[Vector, Claim, Callable[..., Any]]:
    """The gradient claimed here, the same at any point, and the cost: compiled, if they can be."""
    claim_at: Claim
    if gradient is not None:
        claim_at = partial(_own_gradient, gradient, flat)
        return claim_at(vector), claim_at, flat
    try:
        claim_at = partial(outermost_jit(jax.grad(Flat.__call__, 1)), flat)
        return np.asarray(claim_at(vector)), claim_at, partial(outermost_jit(Flat.__call__), flat)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # it branches on a value
        claim_at = partial(_eager_gradient, flat)
        return claim_at(vector), claim_at, flat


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
    expected = flat.layout.shapes
    if shapes != expected:
        raise ValueError(
            f"The gradient has shapes {list(shapes)}, but the parameters {list(expected)}. "
            "Return one derivative for each parameter, in the same structure."
        )
    return ravel(given)


def _sample(flat: Flat, most: int) -> np.ndarray:
    """Entries taken from each leaf in turn, so that a small bias is not lost among the weights."""
    rng = np.random.default_rng(0)
    turn = np.concatenate([rng.permutation(int(np.prod(shape))) for shape in flat.layout.shapes])
    return np.sort(turn.argsort(kind="stable")[:most])

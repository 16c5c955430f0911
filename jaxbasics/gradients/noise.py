"""How much a function's values are blurred by rounding, whatever precision it uses inside.

The idea is Moré and Wild's ("Estimating computational noise", 2011): along a short line, what a
polynomial cannot explain is noise. But one length of line cannot serve. A long one sees curvature,
and a short one may fall between two steps of a rounded function, where all is flat. So the line
shrinks again and again, each time onto its roughest place. Curvature and kinks fade as it does,
and a step of rounding stays.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

# The function's value at this distance along a line through the parameters.
Line = Callable[[float], float]

REACH = 0.1  # of each parameter's size: a dozen or more of bfloat16's steps
SHORTEST = 1e-12  # a line that float64 can still divide
INTERVALS = 24  # along each line; the next line spans three of them, so it is 8 times shorter
STRETCHES = 3  # measured apart, so that one true jump of the function is outvoted
# On a line 8 times shorter, a kink is 8 times less rough, and noise at most √8 times.
FADING = 4.0
STEEPEST_RISE = 1e4  # where the function is so many times larger, its noise is another matter
FLOATS = (jnp.bfloat16, np.float16, np.float32, np.float64)  # from the fewest digits to the most


class Noise(NamedTuple):
    absolute: float  # the most that rounding moves the difference of two values near the point
    relative: float  # the same, as a share of the values' size

    def at(self, size: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        """The noise in values of this size."""
        return np.maximum(self.absolute, self.relative * size)


def measure_noise(line: Line) -> Noise:
    """The median noise of a few stretches of the line, close to distance zero."""
    reach = _safe_reach(line)
    edges = np.linspace(-reach, reach, STRETCHES + 1)
    found = [_noise_between(line, *ends) for ends in zip(edges, edges[1:], strict=False)]
    absolute = float(np.median(found))
    size = max(abs(line(edge)) for edge in edges)
    return Noise(absolute, absolute / size if 0 < size < np.inf else 0.0)


def last_digit(values: Float[np.ndarray, " values"]) -> Noise:
    """The noise of the narrowest float that holds all these values, whichever they came in."""
    finite = values[np.isfinite(values)]
    with np.errstate(over="ignore"):
        fitting = [kind for kind in FLOATS if (finite.astype(kind).astype(float) == finite).all()]
    return Noise(0.0, float(jnp.finfo(fitting[0]).eps))


def _safe_reach(line: Line) -> float:
    """How far the function stays finite, and of about the same size."""
    limit = STEEPEST_RISE * max(abs(line(0)), 1)
    reach = REACH
    while reach > SHORTEST and not (abs(line(-reach)) < limit and abs(line(reach)) < limit):
        reach /= 4
    return reach


def _noise_between(line: Line, start: float, end: float) -> float:
    """The noise of one stretch: the roughness of its shortest line, or of longer ones like it."""
    roughness = _zoom(line, start, end)
    # On longer lines many roundings add up. Follow them, until the roughness is the shape's own.
    noise = roughness.pop()
    while roughness and roughness[-1] <= FADING * noise:
        noise = max(noise, roughness.pop())
    return noise


def _zoom(line: Line, start: float, end: float) -> list[float]:
    """The roughness of ever shorter lines: the largest rise that a cubic does not explain."""
    trend = np.vander(np.linspace(-1, 1, INTERVALS), 3)  # a cubic's rises lie on a parabola
    unexplained = np.eye(INTERVALS) - trend @ np.linalg.pinv(trend)
    roughness: list[float] = []
    while not roughness or end - start > SHORTEST:
        places = np.linspace(start, end, INTERVALS + 1)
        rises = np.diff([line(place) for place in places])
        surprises = abs(unexplained @ np.where(np.isfinite(rises), rises, 0))
        roughness.append(float(surprises.max()))
        roughest = np.clip(surprises.argmax(), 1, INTERVALS - 2)
        start, end = places[roughest - 1], places[roughest + 2]
    return roughness

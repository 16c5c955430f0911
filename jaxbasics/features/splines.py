"""A smooth curve for each column, so that a linear model becomes an additive one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasics.core.settings import static
from jaxbasics.features.selection import Columns, chosen_columns
from jaxbasics.features.step import Step
from jaxbasics.numerics.arrays import as_float, divide, matmul, safe_sqrt, weighted_mean

Table = Float[Array, "rows features"]
Column = Float[Array, " rows"]
Knots = Float[Array, " knots"]

# The line's standard deviation. A penalty straightens the curve long before it shrinks the line.
LINE_SPREAD = 10.0
TAIL = 0.02  # the share of the weight, at each end, that may be outliers


class Curves(NamedTuple):
    """For each chosen column: its line, (x - offset) / scale, and its nonlinear basis functions.

    `bends` holds each of those functions as its coefficients on the B-splines. Model files store
    the fields under these names, so they cannot be renamed.
    """

    offset: Float[Array, "*columns"]
    scale: Float[Array, "*columns"]
    knots: Float[Array, "*columns knots"]
    bends: Float[Array, "*columns splines nonlinear"]  # zeros for a column that is passed through


class SplineFeatures(Step):
    """A smooth curve for each column, as features for a linear model. Put no scaler after it.

    Each column stays in its place, as a straight line. After all the columns come the
    `knots + degree - 3` nonlinear basis functions of each. With a constant, they span the B-splines
    whose knots are the column's weighted quantiles. A basis function's coefficient is a second
    difference of the B-splines' coefficients, so L2 on these features penalises roughness, as in
    Eilers and Marx's P-splines.

    A column with no more than `knots` distinct values is passed through, and its basis functions
    are columns of zeros. In a table of coefficients, the basis functions of `age` are named
    `age bend 1`, `age bend 2` and so on.

    Args:
        knots: how many knots each column has, counting the two at its ends.
        degree: that of the polynomial between two knots.
        columns: those that get a curve, as positions, or under a verb as the names of a frame's
            columns. The others are passed through, and add no output. None takes all.
        extrapolation: beyond the outer knots a curve is "linear" or "constant". Under a log link,
            a line turns one mistyped cell into an enormous prediction.

    >>> step, x = SplineFeatures(knots=4), jnp.arange(12.0)[:, None]
    >>> params, info = step.solve(x)
    >>> step.apply(params, x).shape  # the line, and four basis functions
    (12, 5)
    """

    knots: int = static(5, kw_only=False, at_least=2, simpler="lower")
    degree: int = static(3, kw_only=False, at_least=1, simpler="lower")
    columns: Columns = static(None)
    extrapolation: str = static("linear", choices=("linear", "constant"))

    @jax.jit
    def _learn(self, x: Table, weight: Column) -> Curves:
        chosen = x[:, chosen_columns(self.columns, x.shape[1])]
        return jax.vmap(self._learn_curve, (1, None))(chosen, weight)

    @jax.jit
    def apply(self, params: Curves, x: Table) -> Float[Array, "rows outputs"]:
        x = as_float(x)
        index = chosen_columns(self.columns, x.shape[1])
        chosen = x[:, index]
        if self.extrapolation == "constant":
            inside = jnp.clip(chosen, params.knots[None, :, 0], params.knots[None, :, -1])
            has_curve = params.bends.any((1, 2))
            chosen = jnp.where(has_curve[None], inside, chosen)
        basis = jax.vmap(self._nonlinear_basis, (0, 1), 1)(params, chosen)
        lines = (chosen - params.offset[None]) / params.scale[None]
        source = np.arange(x.shape[1])  # a gather puts the lines in place faster than a scatter
        source[index] = x.shape[1] + np.arange(len(index))
        in_place = jnp.concatenate([x, lines], axis=1)[:, source]
        return jnp.concatenate([in_place, basis.reshape(len(x), -1)], axis=1)

    def _sources(self, features: int) -> list[int]:
        """The input column of each output."""
        added = chosen_columns(self.columns, features).repeat(self.knots + self.degree - 3)
        return [*range(features), *added.tolist()]

    def _learn_curve(self, x: Column, weight: Column) -> Curves:
        """One column's knots, line and nonlinear basis functions."""
        knots, has_curve = _place_knots(x, weight, self.knots)
        x = jnp.clip(x, knots[0], knots[-1])
        # Positions are shares of the knots' span, so that no unit or origin can cost digits.
        span = knots[-1] - knots[0]
        position = (x - knots[0]) / span
        mean = weighted_mean(position, weight)
        spread = safe_sqrt(weighted_mean((position - mean) ** 2, weight))
        gaps = _gaps(knots, self.degree) / span
        abscissae = jnp.concatenate([jnp.zeros_like(gaps[:1]), gaps.cumsum()])
        tents = _tents(abscissae, gaps)

        # Subtract each function's least-squares line, so that the line alone has the average slope.
        line = jnp.stack([jnp.ones_like(x), divide(position - mean, spread)])
        moments = matmul(line * weight[None], b_splines(x, knots, self.degree)) / weight.sum()
        line_coef = jnp.stack([jnp.ones_like(abscissae), divide(abscissae - mean, spread)], axis=1)
        basis_coef = tents - matmul(line_coef, matmul(moments, tents))
        return Curves(
            offset=jnp.where(has_curve, knots[0] + mean * span, 0),
            scale=jnp.where(has_curve, spread * span / LINE_SPREAD, 1),
            knots=knots,
            bends=jnp.where(has_curve, basis_coef, 0),
        )

    def _nonlinear_basis(self, curve: Curves, x: Column) -> Float[Array, "rows nonlinear"]:
        """One column's basis functions at x. Beyond the outer knots they go on straight."""
        knots = curve.knots
        coef = curve.bends
        gaps = _gaps(knots, self.degree)
        inside = jnp.where(x < knots[0], knots[0], jnp.where(x > knots[-1], knots[-1], x))
        # At either end, a spline's slope is that of its two outermost coefficients.
        first = (coef[1] - coef[0]) / gaps[0]
        last = (coef[-1] - coef[-2]) / gaps[-1]
        beyond = (x - inside)[:, None]
        slope = jnp.where(beyond < 0, first[None], last[None])
        return matmul(b_splines(inside, knots, self.degree), coef) + beyond * slope


def b_splines(x: Column, knots: Knots, degree: int) -> Float[Array, "rows splines"]:
    """The basis between the outer knots, by Cox and de Boor's recursion."""
    x, knots = x[:, None], knots[None]
    last = np.arange(knots.shape[1] - 1)[None] == knots.shape[1] - 2
    basis = ((x >= knots[:, :-1]) & ((x < knots[:, 1:]) | last)).astype(x.dtype)
    for order in range(degree):
        # Each function shares itself between two of the next degree, as x crosses its support.
        start, end = (knots[:, each] for each in _supports(knots.shape[1], order))
        rising = basis * (x - start) / (end - start)
        basis = jnp.pad(basis - rising, ((0, 0), (0, 1))) + jnp.pad(rising, ((0, 0), (1, 0)))
    return basis


def _supports(knots: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The knots at which each B-spline of this degree starts and ends."""
    index = np.arange(knots - 1 + degree)
    return np.maximum(index - degree, 0), np.minimum(index + 1, knots - 1)


def _gaps(knots: Knots, degree: int) -> Float[Array, " gaps"]:
    """The distances between the Greville abscissae, the points that the coefficients belong to.

    Along a straight line, the coefficients rise by its slope times these.
    """
    start, end = _supports(len(knots), degree - 1)
    return (knots[end] - knots[start]) / degree


def _tents(abscissae: Array, gaps: Array) -> Float[Array, "splines nonlinear"]:
    """For each inner abscissa, coefficients whose second difference is 1 there and 0 elsewhere.

    With uneven gaps, that is twice a coefficient's height above the line through its neighbours.
    """
    at, peak = abscissae[:, None], abscissae[None, 1:-1]
    turn = (1 / gaps[:-1] + 1 / gaps[1:]) / 2
    return jnp.minimum(at, peak) * (1 - jnp.maximum(at, peak)) * turn[None]


def _place_knots(x: Column, weight: Column, count: int) -> tuple[Knots, Bool[Array, ""]]:
    """Increasing knots, and whether the column has enough distinct values for a curve."""
    x, weight = jax.lax.sort((jnp.where(weight > 0, x, jnp.inf), weight), num_keys=1)
    is_new = jnp.concatenate([jnp.ones(1, bool), x[1:] != x[:-1]]) & (weight > 0)
    masses = jnp.stack([weight, is_new.astype(x.dtype)]).cumsum(1)
    by_weight, by_value = jax.vmap(_quantile_knots, (None, 0, None))(x, masses, count)
    # Ties can put several quantiles on one value. Then each distinct value counts once.
    knots = jnp.where((jnp.diff(by_weight) > 0).all(), by_weight, by_value)
    has_curve = is_new.sum() > count
    return jnp.where(has_curve, knots, jnp.arange(count, dtype=x.dtype)), has_curve


def _quantile_knots(ordered: Column, mass: Column, count: int) -> Knots:
    """Knots at evenly spaced quantiles of sorted values, whose cumulative weights are `mass`.

    The outer knots are the extremes, unless those lie further out than the rest are wide.
    """
    tail = min(TAIL, 0.5 / count)
    levels = np.r_[np.linspace(0, 1, count), tail, 1 - tail].astype(mass.dtype)
    below = (mass[None] < levels[:, None] * mass[-1]).sum(1)
    found = ordered[jnp.minimum(below, (ordered < jnp.inf).sum() - 1)]
    knots = found[:-2]
    low, high = found[-2], found[-1]  # where the two tails begin
    return jnp.clip(knots, low - (high - low), high + (high - low))

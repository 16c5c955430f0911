"""Ridge regression to full accuracy: minimise Σ weight · |x·coef - y|² + Σ l2 · coef².

QR shrinks the rows to a triangle without squaring the condition number, as xᵀx would.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from jaxbasics.solvers.driver import Driver, Scalar

Coef = Float[Any, "features targets"]
Triangle = Float[Any, "_ columns"]  # the features, then the targets


class UnitSvd(NamedTuple):
    """a · diag(column_scale) = u · diag(1 / inverse_singular) · vᵀ."""

    u: Any
    inverse_singular: Any  # zero where the singular value is only rounding error
    v: Any
    column_scale: Any


class _Refined(NamedTuple):
    coef: Coef
    passes: Scalar


def least_squares(
    driver: Driver, triangle: Callable[[Coef], Triangle], l2: Any, start: Coef, noise: float
) -> Coef:
    """The solution; the shortest one, if the columns are dependent.

    `triangle(coef)` is the R of the weighted [x, y - x·coef]. The second pass over the rows solves
    for the first one's rounding error.
    """

    def refine(last: _Refined) -> _Refined:
        step = step_to_solution(driver, triangle(last.coef), l2, last.coef, noise)
        return _Refined(last.coef + step, last.passes + 1)

    return driver.while_loop(lambda last: last.passes < 2, refine, _Refined(start, 0)).coef


def rank_noise(eps: float, rows: int, features: int) -> float:
    """Singular values this far below the largest are rounding error."""
    return eps * (features + rows**0.5)


def unit_svd(xp: Any, a: Float[Any, "rows columns"], noise: float) -> UnitSvd:
    """The SVD of a with unit columns, whose rank does not depend on the features' units."""
    norms = xp.linalg.norm(a, axis=0)
    column_scale = 1 / xp.where(norms == 0, 1, norms)
    u, s, vt = xp.linalg.svd(a * column_scale[None], full_matrices=False)
    is_rounding_error = s <= noise * s[0]
    divisor = xp.where(s == 0, 1, s)  # `where` computes both sides, so neither may divide by zero
    inverse_singular = xp.where(is_rounding_error, 0, 1 / divisor)
    return UnitSvd(u, inverse_singular, vt.T, column_scale)


def step_to_solution(
    driver: Driver, triangle: Triangle, l2: Float[Any, " features"], start: Coef, noise: float
) -> Coef:
    """What to add to `start` to reach the solution, from the triangle of its residuals."""
    xp = driver.xp
    features = len(l2)
    # The penalty is one more row for each feature, with a target of zero.
    a = xp.concatenate([triangle[:, :features], xp.diag(xp.sqrt(l2))])
    residual = xp.concatenate([triangle[:, features:], -xp.sqrt(l2)[:, None] * start])
    u, inverse_singular, v, column_scale = unit_svd(xp, a, noise)
    directions = column_scale[:, None] * v
    null = inverse_singular == 0
    coef = directions @ (inverse_singular[:, None] * (u.T @ residual))
    # The null directions come last in the SVD, and `_without` wants them first.
    shortest = driver.cond(
        null.any(), lambda: _without(xp, directions[:, ::-1], null[::-1], coef), lambda: coef
    )
    is_used = (a != 0).any(0)  # an empty, unpenalised column gets an exact zero
    return is_used[:, None] * shortest


def _without(
    xp: Any,
    directions: Float[Any, "features features"],
    leading: Bool[Any, " features"],
    coef: Coef,
) -> Coef:
    """coef, less its projection on the leading directions."""
    q, r = xp.linalg.qr(directions)
    r = xp.where(leading[None], r, xp.eye(len(r), dtype=r.dtype))
    return coef - directions @ xp.linalg.solve(r, leading[:, None] * (q.T @ coef))

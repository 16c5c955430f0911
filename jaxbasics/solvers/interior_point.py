"""Losses with a kink, minimised exactly by Mehrotra's primal-dual interior-point method.

Each row's logit is split as kink + surplus - shortfall, both positive. The row pulls on the
solution with a share of its weight, between 0 and 1. At the optimum pull · surplus and
(1 - pull) · shortfall are zero. Newton's method drives all those products to zero together, in a
few dozen steps whatever the scale of the features or of the penalty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Float

from jaxbasics.solvers.driver import Driver, Matrix, Scalar, Vector

PerRow = Float[Any, " rows"]
Pair = Float[Any, "2 rows"]

MAX_STEPS = 300


class Kinked(NamedTuple):
    """Σ weight · (lean · surplus + (1 - lean) · shortfall)  +  ½ Σ l2 · theta².

    The hinge has a lean of 0 or 1, by the class, and the pinball loss one less its quantile.
    """

    logits: Callable[[Vector], PerRow]  # x · theta
    pull: Callable[[PerRow], Vector]  # its transpose
    gram: Callable[[PerRow], Matrix]  # xᵀ · diag(values) · x
    diagonal: Callable[[PerRow], Vector]  # of the same
    kink: PerRow
    lean: PerRow
    weight: PerRow
    l2: Vector
    rounding: PerRow | float = 0.0  # the width of a parabola that replaces the kink


class _Point(NamedTuple):
    theta: Vector
    slack: Pair  # surplus and shortfall
    dual: Pair  # pull and 1 - pull, kept apart so that each has its digits near zero


def minimise_kinked(
    driver: Driver, problem: Kinked, l1: Vector | None, tolerance: float, max_steps: int | None
) -> tuple[Vector, Scalar, Scalar]:
    """theta, the number of steps, and whether the duality gap fell within `tolerance`."""
    xp, eps = driver.xp, driver.xp.finfo(problem.l2.dtype).eps
    mass = problem.weight.sum()
    spread = abs(problem.kink) @ problem.weight / mass
    spread = xp.where(spread > 0, spread, 1)
    sizes = xp.sqrt(problem.diagonal(problem.weight) * mass)
    problem = _with_l1(xp, problem, l1, sizes / mass)
    logits, pull, gram, _, kink, lean, weight, l2, rounding = problem
    counted, sign = (weight > 0)[None], xp.asarray([[1], [-1]], l2.dtype)

    def gap(p: _Point) -> Scalar:
        return (p.slack * p.dual).sum(0) @ weight

    def cost(p: _Point) -> Scalar:
        parabola = rounding * (p.dual[0] - lean) ** 2 / 2
        fit = (lean * p.slack[0] + (1 - lean) * p.slack[1] + parabola) @ weight
        return fit + l2 @ p.theta**2 / 2 + eps**0.5 * spread * mass

    def advance(p: _Point, move: _Point, share: float) -> _Point:
        """Take the move, or this share of the way to where something would turn negative."""
        fastest = xp.maximum(-move.slack / p.slack, -move.dual / p.dual).max()
        length = share / xp.maximum(fastest, share)
        return _Point(*(value + length * change for value, change in zip(p, move, strict=True)))

    def step(state: tuple[_Point, Scalar, Scalar]) -> tuple[_Point, Scalar, Scalar]:
        p, count, _ = state
        stiffness = 1 / ((p.slack / p.dual).sum(0) + rounding)
        hessian = gram(weight * stiffness) + xp.diag(l2)
        hessian = hessian + xp.diag(64 * eps * xp.diag(hessian) + (xp.diag(hessian) == 0))

        def newton(wanted: Pair) -> _Point:
            """The move that changes each product by this much, and balances the forces on theta."""
            push = (sign * wanted / p.dual).sum(0)
            force = pull(weight * (p.dual[0] - lean + stiffness * push)) - l2 * p.theta
            theta = driver.solve(hessian, force, None)
            dual = sign * (stiffness * (push - logits(theta)))[None]
            slack = (wanted - p.slack * dual) / p.dual
            return _Point(theta, xp.where(counted, slack, 0), xp.where(counted, dual, 0))

        # Aim straight at zero, see how far that gets, then aim as far as proved realistic.
        affine = newton(-p.slack * p.dual)
        target = (gap(advance(p, affine, 1.0)) / gap(p)) ** 3 * gap(p) / (2 * weight.sum())
        moved = advance(p, newton(target - p.slack * p.dual - affine.slack * affine.dual), 0.99)
        new = driver.cond(xp.isfinite(gap(moved)), lambda: moved, lambda: p)

        force = pull(weight * (new.dual[0] - lean)) - l2 * new.theta
        balanced = (abs(force) <= tolerance**0.75 * sizes).all()
        return new, count + 1, balanced & (gap(new) <= tolerance * cost(new))

    slack = spread + xp.maximum(-sign * kink[None], 0)
    start = _Point(xp.zeros_like(l2), slack, xp.full_like(slack, 0.5))
    end, steps, converged = driver.while_loop(
        lambda state: ~state[2] & (state[1] < (max_steps or MAX_STEPS)),
        step,
        (start, xp.int32(0), xp.asarray(False)),
    )
    if l1 is None:
        return end.theta, steps, converged
    # The iterates only approach the penalty's kink. Any that the gap cannot tell from it is on it.
    zero = (l1 > 0) & (abs(end.theta) * sizes <= tolerance**0.75 * cost(end))
    return xp.where(zero, 0, end.theta), steps, converged


def _with_l1(xp: Any, problem: Kinked, l1: Vector | None, unit: Vector) -> Kinked:
    """An L1 penalty is one more row for each coefficient, with its kink at zero."""
    if l1 is None:
        return problem
    rows, unit, gram = len(problem.kink), xp.where(unit > 0, unit, 1), problem.gram
    return Kinked(
        lambda theta: xp.concatenate([problem.logits(theta), unit * theta]),
        lambda values: problem.pull(values[:rows]) + unit * values[rows:],
        lambda values: gram(values[:rows]) + xp.diag(unit**2 * values[rows:]),
        lambda values: problem.diagonal(values[:rows]) + unit**2 * values[rows:],
        xp.concatenate([problem.kink, xp.zeros_like(l1)]),
        xp.concatenate([problem.lean, xp.full_like(l1, 0.5)]),
        xp.concatenate([problem.weight, 2 * l1 / unit]),
        problem.l2,
        xp.concatenate([problem.rounding + 0 * problem.kink, xp.zeros_like(l1)]),
    )

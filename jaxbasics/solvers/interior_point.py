"""Losses with a kink, minimised exactly by Mehrotra's primal-dual interior-point method.

Each row's logit is split as kink + surplus - shortfall, with both parts positive. Each part has a
dual variable, its Lagrange multiplier, and a row's two duals add up to 1. At the optimum,

    surplus · surplus_dual = 0  and  shortfall · shortfall_dual = 0   (complementary slackness),

and the gradient of the Lagrangian in the coefficients is zero. Newton's method drives all those
products to zero together, in a few dozen steps whatever the scale of the features or the penalty.

Their weighted sum is the duality gap, which bounds the distance from the least objective. A fit
stops when the gap is a small share of the objective, and that gradient is near zero too.

The rows alone may leave many optima, among which a weak L2 penalty chooses. So a fit takes a few
more steps, while they succeed, until the gap is a small share of that penalty too.

Those extra steps are called *polishing*. Every array has a leading axis of fits, and `driver.xp` is
NumPy or `jax.numpy`; see `driver.py`. `linear/kinked.py` poses the models' losses as a `Kinked`.
"""

from typing import Any, NamedTuple

from jaxtyping import Float

from jaxbasics.solvers.driver import Driver, Mask, Operator, Scalars, Vectors

PerRow = Float[Any, "fits rows"]

MAX_STEPS = 300
POLISHING_STEPS = 6
# Jitter is added to the Hessian's diagonal, in units of its rounding error, so that dependent
# columns factorise. That could outweigh a weak L2 penalty, so a fit that has one starts with less.
FULL_JITTER = 64
LIGHT_JITTER = 1
JITTER_RISE = 4  # the factor after a step that is not finite. At full jitter, the fit stops instead
# The gradient, and the L1 penalty's zeros, are judged by the gap's tolerance to this power, which
# is a looser test. The value is empirical.
LOOSER_POWER = 0.75
TO_THE_BOUNDARY = 0.99  # share of the way to where something would turn negative
HEAVIEST_L1_BARRIER = 0.003  # of one coefficient, as a share of all the rows' barriers


class Kinked(NamedTuple):
    """Σ weight · (right_slope · surplus + (1 - right_slope) · shortfall)  +  ½ Σ l2 · theta².

    A row's loss has the slope `right_slope` above its kink, and one less than that below it. For
    the hinge that is 0 or 1, by the class, and for the pinball loss it is 1 - quantile.
    The table x is known by four functions.

    Huber's loss replaces the kink by a parabola. A logit is then kink + surplus - shortfall +
    parabola_width · slope, where the row's slope is right_slope - surplus_dual, and its loss gains
    ½ parabola_width · slope².
    """

    matvec: Operator  # x · theta
    rmatvec: Operator  # xᵀ · values
    gram: Operator  # xᵀ · diag(values) · x
    gram_diagonal: Operator
    kink: PerRow
    right_slope: PerRow
    weight: PerRow
    l2: Vectors
    parabola_width: PerRow  # zero but for Huber's loss
    # The share of a row's weight in the logarithmic barrier, which sets how its products compare
    # with the others' on the way to zero. One very heavy barrier would double the steps.
    barrier: PerRow | float = 1.0

    def spread(self, xp: Any) -> Scalars:
        """The kinks' mean distance from zero, which is the scale of the logits."""
        spread = xp.vecdot(abs(self.kink), self.weight) / self.weight.sum(-1)
        return xp.where(spread > 0, spread, 1)


class Minimum(NamedTuple):
    theta: Vectors
    converged: Mask
    steps: Any
    slopes: PerRow  # of each row's loss, which on a kink is the slope that balances the others


class Start(NamedTuple):
    """A guess at the minimum."""

    theta: Vectors
    distance: Scalars  # about how far its logits are from the minimum's; it must be positive


class _Point(NamedTuple):
    """The unknowns, or a move of them."""

    theta: Vectors
    surplus: PerRow
    shortfall: PerRow
    surplus_dual: PerRow
    shortfall_dual: PerRow  # 1 - surplus_dual, kept apart so that each has its digits near zero


class _State(NamedTuple):
    point: _Point
    converged: Mask
    steps: Any
    polishes_left: Any
    jitter_units: Scalars
    is_stuck: Mask  # a step failed at full jitter, so every later one would fail in the same way


def minimise_kinked(
    driver: Driver,
    problem: Kinked,
    l1: Vectors | None,
    tolerance: float,
    max_steps: int | None,
    start: Start | None = None,
) -> Minimum:
    """Minimise the problem plus Σ l1 · |theta|, to a duality gap of `tolerance` times its value."""
    xp = driver.xp
    fits, rows = problem.kink.shape
    mass = problem.weight.sum(-1)
    spread = problem.spread(xp)
    # A bound on the loss's slope in each coefficient, by the Cauchy-Schwarz inequality.
    largest_slope = xp.sqrt(problem.gram_diagonal(problem.weight) * mass[:, None])
    # A perfect fit has an objective of zero, which no gap can be small beside.
    least_cost = float(xp.finfo(problem.l2.dtype).eps) ** 0.5 * spread * mass
    looser_tolerance = tolerance**LOOSER_POWER
    if l1 is not None:
        problem = _with_l1_as_rows(driver, problem, l1, largest_slope / mass[:, None])

    def step(state: _State, running: Mask) -> _State:
        moved = _predict_and_correct(driver, problem, state.point, state.jitter_units, running)
        has_moved = xp.isfinite(_gap(xp, problem, moved))
        point = driver.select(has_moved, moved, state.point)
        gap = _gap(xp, problem, point)
        closed = gap <= tolerance * (_cost(xp, problem, point) + least_cost)

        def is_stationary() -> Mask:
            residual = _dual_residual(problem, point, point.surplus_dual)
            return (abs(residual) <= looser_tolerance * largest_slope).all(-1)

        converged = driver.when(closed & running, is_stationary, closed)
        # A polishing step that loses convergence is undone, and ends the polishing.
        spoiled = state.converged & ~converged
        twice_penalty = xp.vecdot(problem.l2, point.theta**2)
        is_polished = converged & ((gap <= tolerance * twice_penalty) | (twice_penalty == 0))
        polishes_left = xp.where(state.converged, state.polishes_left - 1, state.polishes_left)
        more_jitter = xp.minimum(JITTER_RISE * state.jitter_units, FULL_JITTER)
        return _State(
            point=driver.select(spoiled, state.point, point),
            converged=converged | state.converged,
            steps=state.steps + 1,
            polishes_left=xp.where(spoiled | is_polished, 0, polishes_left),
            jitter_units=xp.where(has_moved, state.jitter_units, more_jitter),
            is_stuck=~has_moved & (state.jitter_units == FULL_JITTER),
        )

    def unfinished(state: _State) -> Mask:
        has_steps_left = state.steps < (max_steps or MAX_STEPS)
        return (state.polishes_left > 0) & has_steps_left & ~state.is_stuck

    first = _State(
        point=_cold_point(xp, problem, spread) if start is None else _near(xp, problem, start),
        converged=xp.zeros(fits, bool),
        steps=xp.zeros(fits, xp.int32),
        polishes_left=xp.full(fits, POLISHING_STEPS, xp.int32),
        jitter_units=xp.where(problem.l2.any(-1), LIGHT_JITTER, FULL_JITTER).astype(spread.dtype),
        is_stuck=xp.zeros(fits, bool),
    )
    end = driver.repeat(step, first, unfinished=unfinished)

    theta = end.point.theta
    if l1 is not None:
        # The iterates only approach the penalty's kink. Any that the gap cannot tell from it is 0.
        unseen = looser_tolerance * (_cost(xp, problem, end.point) + least_cost)
        theta = xp.where((l1 > 0) & (abs(theta) * largest_slope <= unseen[:, None]), 0, theta)
    slopes = problem.right_slope - end.point.surplus_dual
    return Minimum(theta, end.converged, end.steps, slopes[:, :rows])


def _cold_point(xp: Any, problem: Kinked, spread: Scalars) -> _Point:
    """The start without a guess: theta is zero, and every dual is a half."""
    half = xp.full_like(problem.kink, 0.5)
    margin = spread[:, None] * problem.barrier
    return _Point(
        theta=xp.zeros_like(problem.l2),
        surplus=margin + xp.maximum(-problem.kink, 0),
        shortfall=margin + xp.maximum(problem.kink, 0),
        surplus_dual=half,
        shortfall_dual=half,
    )


def _near(xp: Any, problem: Kinked, start: Start) -> _Point:
    """A warm start at this theta, on the central path, so that no product blocks a step.

    A row that lies far from its kink then has the duals that it will have at the minimum.

    On that path each part times its dual is `product`, and the parts differ by the residual. The
    two duals add up to 1, so the smaller part, s, is the positive root of

        product / s + product / (s + |residual|) = 1,  which is
        s² + (|residual| - 2 · product) · s - product · |residual| = 0.

    The root is written in the form that subtracts nothing, and so loses no digits.
    """
    product = start.distance[:, None] * problem.barrier
    residual = xp.where(problem.weight > 0, problem.matvec(start.theta) - problem.kink, 0)
    smaller = product + 2 * product**2 / (abs(residual) + xp.hypot(residual, 2 * product))
    surplus_dual = product / (smaller + xp.maximum(residual, 0))
    shortfall_dual = product / (smaller + xp.maximum(-residual, 0))
    # Any parabola takes its width times the row's slope, and the two parts make up the rest.
    straight = residual + problem.parabola_width * (surplus_dual - problem.right_slope)
    return _Point(
        theta=start.theta,
        surplus=smaller + xp.maximum(straight, 0),
        shortfall=smaller + xp.maximum(-straight, 0),
        surplus_dual=surplus_dual,
        shortfall_dual=shortfall_dual,
    )


def _predict_and_correct(
    driver: Driver, problem: Kinked, here: _Point, jitter_units: Scalars, running: Mask
) -> _Point:
    """Aim every product at zero, see how far that gets, then aim as far as proved realistic."""
    xp = driver.xp
    weight = problem.weight
    counted = weight > 0
    # How fast a row's slope changes with its logit, under the barrier.
    ratios = here.surplus / here.surplus_dual + here.shortfall / here.shortfall_dual
    curvature = xp.where(counted, 1 / (ratios + problem.parabola_width), 0)
    hessian = driver.add_diagonal(problem.gram(weight * curvature), problem.l2)
    diagonal = xp.diagonal(hessian, axis1=1, axis2=2)
    rounding_error = float(xp.finfo(diagonal.dtype).eps) * diagonal
    jitter = xp.where(diagonal == 0, 1, jitter_units[:, None] * rounding_error)
    every_entry = xp.broadcast_to(running[:, None], diagonal.shape)
    solve = driver.factorise(driver.add_diagonal(hessian, jitter), every_entry)

    def newton_move(surplus_change: PerRow, shortfall_change: PerRow) -> _Point:
        """The move that changes the two products by these amounts, and zeroes the gradient.

        With u for surplus_dual, v for shortfall_dual, and Δv = -Δu, Newton's equations are

            u · Δsurplus + surplus · Δu = surplus_change
            v · Δshortfall - shortfall · Δu = shortfall_change
            x · Δtheta = Δsurplus - Δshortfall - parabola_width · Δu
            l2 · Δtheta = _dual_residual(u + Δu).

        The first three give Δu = curvature · (drift - x · Δtheta). Then the last becomes

            hessian · Δtheta = _dual_residual(u + curvature · drift).
        """
        drift = surplus_change / here.surplus_dual - shortfall_change / here.shortfall_dual
        theta = solve(_dual_residual(problem, here, here.surplus_dual + curvature * drift))
        surplus_dual = xp.where(counted, curvature * (drift - problem.matvec(theta)), 0)
        surplus = (surplus_change - here.surplus * surplus_dual) / here.surplus_dual
        shortfall = (shortfall_change + here.shortfall * surplus_dual) / here.shortfall_dual
        return _Point(
            theta=theta,
            surplus=xp.where(counted, surplus, 0),
            shortfall=xp.where(counted, shortfall, 0),
            surplus_dual=surplus_dual,
            shortfall_dual=-surplus_dual,
        )

    # The two products that complementary slackness drives to zero.
    surplus_product = here.surplus * here.surplus_dual
    shortfall_product = here.shortfall * here.shortfall_dual
    # The predictor, or affine-scaling move, aims every product at zero.
    affine = newton_move(-surplus_product, -shortfall_product)
    gap = _gap(xp, problem, here)
    progress = _gap(xp, problem, _advance(xp, here, affine, 1.0)) / gap
    # The corrector aims at Mehrotra's target, and allows for the predictor's second-order term.
    target = (progress**3 * gap / (2 * (weight * problem.barrier).sum(-1)))[:, None]
    target = target * problem.barrier
    corrected = newton_move(
        target - surplus_product - affine.surplus * affine.surplus_dual,
        target - shortfall_product - affine.shortfall * affine.shortfall_dual,
    )
    return _advance(xp, here, corrected, TO_THE_BOUNDARY)


def _advance(xp: Any, here: _Point, move: _Point, share: float) -> _Point:
    """Take the move, or this share of the way to where something would turn negative."""
    positive_parts = zip(here[1:], move[1:], strict=True)  # all but theta
    falls = [(change / value).min(-1) for value, change in positive_parts]
    length = share / xp.maximum(-xp.stack(falls).min(0), share)
    return _Point(*(a + length[:, None] * b for a, b in zip(here, move, strict=True)))


def _dual_residual(problem: Kinked, here: _Point, dual: PerRow) -> Vectors:
    """Minus the Lagrangian's gradient in theta, at these duals. It is zero at the optimum."""
    return problem.rmatvec(problem.weight * (dual - problem.right_slope)) - problem.l2 * here.theta


def _gap(xp: Any, problem: Kinked, here: _Point) -> Scalars:
    """The duality gap: the weighted sum of the complementarity products."""
    return xp.vecdot(
        here.surplus * here.surplus_dual + here.shortfall * here.shortfall_dual, problem.weight
    )


def _cost(xp: Any, problem: Kinked, here: _Point) -> Scalars:
    """The primal objective."""
    straight = problem.right_slope * here.surplus + (1 - problem.right_slope) * here.shortfall
    parabola = problem.parabola_width * (here.surplus_dual - problem.right_slope) ** 2 / 2
    return xp.vecdot(straight + parabola, problem.weight) + xp.vecdot(problem.l2, here.theta**2) / 2


def _with_l1_as_rows(driver: Driver, problem: Kinked, l1: Vectors, unit: Vectors) -> Kinked:
    """An L1 penalty is one more row for each coefficient, with its kink at zero.

    That row holds `unit` in the coefficient's column, so that its logit is like the others in size.
    """
    xp = driver.xp
    rows = problem.kink.shape[-1]
    unit = xp.where(unit > 0, unit, 1)
    weight = 2 * l1 / unit
    barrier = problem.barrier + xp.zeros_like(problem.weight)
    heaviest = HEAVIEST_L1_BARRIER * xp.vecdot(problem.weight, barrier)[:, None]

    def joined(own: Any, added: Any) -> Any:
        return xp.concatenate([own, added], axis=-1)

    def rmatvec(values: Any) -> Any:
        return problem.rmatvec(values[:, :rows]) + unit * values[:, rows:]

    def gram(values: Any) -> Any:
        return driver.add_diagonal(problem.gram(values[:, :rows]), unit**2 * values[:, rows:])

    def gram_diagonal(values: Any) -> Any:
        return problem.gram_diagonal(values[:, :rows]) + unit**2 * values[:, rows:]

    return Kinked(
        matvec=lambda theta: joined(problem.matvec(theta), unit * theta),
        rmatvec=rmatvec,
        gram=gram,
        gram_diagonal=gram_diagonal,
        kink=joined(problem.kink, xp.zeros_like(l1)),
        right_slope=joined(problem.right_slope, xp.full_like(l1, 0.5)),
        weight=joined(problem.weight, weight),
        l2=problem.l2,
        parabola_width=joined(problem.parabola_width, xp.zeros_like(l1)),
        barrier=joined(barrier, heaviest / xp.maximum(weight, heaviest)),
    )

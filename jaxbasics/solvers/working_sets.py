"""A kinked loss's minimum, from a small problem that has only the undecided rows and columns.

With r = x · theta - kink, a row's loss has the slope `right_slope` where r > 0, and one less than
that where r < 0. Huber's loss joins the two by a parabola, which is `parabola_width` wide. A fit
has at most two different values of `right_slope`, and one such width.

**Rows.** A row that is sure to end on one side of its kink has a straight loss there. So all such
rows are replaced by their weighted mean, one *pseudo-row* for each side and slope. This is the
preprocessing of Portnoy and Koenker (1997). The loss is convex, so the small problem's objective is
nowhere above the whole one's, and the two are equal wherever every row is on its expected side.

**Columns.** Under an L1 penalty, the coefficients outside the working set are held at zero. That is
optimal if the slope of the loss in each of them is no more than its l1.

A round solves the small problem by the interior-point method, and checks both conditions by passes
over all the rows. The whole problem's duality gap is at most the small one's, plus what the
pseudo-rows hide, and each of those must be within the tolerance. Otherwise the rows and columns at
fault join the working set. Its size keeps changing, which only the host's loop allows.

That loop is in `engine/kinked.py`. It takes a first working set from `around_a_sample`,
`around_zero` or `between`, and then calls `solve_round`. `interior_point.py` defines `Kinked`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.solvers.driver import HOST, Chosen, Mask, Scalars, Vectors
from jaxbasics.solvers.interior_point import Kinked, Minimum, PerRow, Start, minimise_kinked

# The rows that a working set keeps. The three ratios are empirical.
ROWS_PER_COLUMN = 5  # even if the guess is perfect; at the minimum one is on its kink
ROWS_PER_CROSSING = 0.3  # for each row on whose side two guesses disagree
ROWS_PER_FAULT = 3  # that join after a round, for each row that was on the wrong side

COLUMN_ALLOWANCE = 32  # that may join in a round, beside half as many as there are
NEARLY_AT_FAULT = 0.8  # share of its l1, from which a column's slope lets it join with the others
SAMPLE_TOLERANCE = 1e-3  # a sample's own error is larger than this duality gap
HALVINGS = 5  # of the line between two guesses
LEAST_RESIDUAL = 1e-3  # share of the logits' spread

RowMask = Bool[np.ndarray, "fits rows"]
# `read(fit, rows, columns)` gives those cells of a fit's table.
Reader = Callable[[int, Int[np.ndarray, " rows"], Int[np.ndarray, " columns"]], np.ndarray]


class Whole(NamedTuple):
    """A batch of fits on all their rows and columns."""

    problem: Kinked
    l1: Vectors | None
    read: Reader


class WorkingSet(NamedTuple):
    """The rows and columns that the small problem keeps, and the theta that it starts from."""

    guess: Vectors
    residual: PerRow  # at the guess; its sign is the side on which a row is expected
    rows: RowMask
    columns: Chosen


class Round(NamedTuple):
    theta: Vectors
    steps: Int[np.ndarray, " fits"]
    solved: Mask  # whether the small problem converged
    certified: Mask  # whether theta is also the whole problem's minimum
    grown: WorkingSet  # for the next round of the fits that are not certified


class _PseudoRows(NamedTuple):
    members: Bool[np.ndarray, "groups fits rows"]
    x: Float[np.ndarray, "groups fits size"]
    kink: Float[np.ndarray, "groups fits"]
    right_slope: Float[np.ndarray, "groups fits"]
    weight: Float[np.ndarray, "groups fits"]


# The first working set


def sample_size(rows: int, columns: int) -> int:
    """How many rows to sample for a first guess.

    A sample of m rows leaves the side of about 3 · rows · √(columns / m) undecided. This is the m
    at which the sample and the undecided rows are equally many.
    """
    return int(2 * (rows**2 * columns) ** (1 / 3))


def around_a_sample(whole: Whole, size: int) -> WorkingSet:
    """The guess is the minimum on this many rows, and as many that lie nearest to it are kept."""
    problem = whole.problem
    draws = np.random.default_rng(0).random(problem.weight.shape[1])
    sampled = _lowest(np.where(problem.weight > 0, draws, np.inf), np.full(len(problem.l2), size))
    scale = problem.weight.sum(-1) / (problem.weight * sampled).sum(-1)
    sample = problem._replace(weight=problem.weight * sampled * scale[:, None])

    columns = np.ones(problem.l2.shape, bool)
    small = _small_problem(whole._replace(problem=sample), sampled, columns, None)
    guess = minimise_kinked(HOST, small, whole.l1, SAMPLE_TOLERANCE, None).theta
    residual = _residual(problem, guess)
    distance = _distance(problem, abs(residual))
    rows = _lowest(distance, size + (distance <= 0).sum(-1))
    return WorkingSet(guess, residual, rows, columns)


def around_zero(whole: Whole, all_columns: bool) -> WorkingSet:
    """All the rows; and all the columns, or only those that have no L1 penalty."""
    problem = whole.problem
    guess = np.zeros_like(problem.l2)
    columns = np.ones(guess.shape, bool) if all_columns else np.asarray(whole.l1 == 0)
    return WorkingSet(guess, -problem.kink, problem.weight > 0, columns)


def between(whole: Whole, first: Vectors, second: Vectors, all_columns: bool) -> WorkingSet:
    """For a minimum near the line between two guesses, such as its neighbours on a path."""
    problem = whole.problem
    columns = np.ones(first.shape, bool)
    if not all_columns:
        columns = (first != 0) | (second != 0) | (whole.l1 == 0)
    at_first = _residual(problem, first)
    change = _residual(problem, second) - at_first
    share = _line_search(whole, first, second - first, at_first, change)
    residual = at_first + share * change

    distance = _distance(problem, abs(residual))
    crossings = (at_first * (at_first + change) < 0).sum(-1)
    sizes = (
        (distance <= 0).sum(-1) + ROWS_PER_CROSSING * crossings + ROWS_PER_COLUMN * columns.sum(-1)
    )
    guess = first + share * (second - first)
    return WorkingSet(guess, residual, _lowest(distance, sizes), columns)


def _line_search(
    whole: Whole, theta: Vectors, move: Vectors, residual: PerRow, change: PerRow
) -> Float[np.ndarray, "fits 1"]:
    """The share of a move at which the objective is least, by bisection on the sign of its slope.

    The move makes this `change` in the residuals. Any parabola is taken for a kink.
    """
    problem = whole.problem
    weighted_change = problem.weight * change
    slope_if_all_above = np.vecdot(weighted_change, problem.right_slope)
    share = np.full((len(theta), 1), 0.5)
    for halving in range(2, HALVINGS + 2):
        point = theta + share * move
        slope = slope_if_all_above - np.vecdot(weighted_change, residual + share * change < 0)
        slope += np.vecdot(problem.l2 * point, move)
        if whole.l1 is not None:
            slope += np.vecdot(whole.l1 * np.sign(point), move)
        share -= np.sign(slope)[:, None] / 2**halving
    return share


# A round


def solve_round(whole: Whole, working: WorkingSet, tolerance: float) -> Round:
    """Solve the small problem, to a duality gap of `tolerance` times its value, and check it."""
    problem = whole.problem
    found = _solve_small(whole, working, tolerance)
    residual = _residual(problem, found.theta)

    # How far each row that was left out has come past the end of its straight part.
    side = np.where(working.residual > 0, 1.0, -1.0)
    is_left_out = (problem.weight > 0) & ~working.rows
    overshoot = np.where(is_left_out, problem.parabola_width / 2 - side * residual, 0).clip(min=0)
    # This bounds what the pseudo-rows hide of the objective. It must be small beside any L2
    # penalty, which may be all that chooses among many minima, and otherwise beside the loss.
    hidden = np.vecdot(problem.weight, overshoot)
    penalty = np.vecdot(problem.l2, found.theta**2) / 2
    # A row's loss lies between slope · residual and half of that, which it is on a parabola. So
    # the half is a lower bound for every row.
    least_loss = np.vecdot(problem.weight, found.slopes * residual) / 2
    rows_hold = hidden <= tolerance * np.where(penalty > 0, penalty, least_loss.clip(min=0))

    rows = working.rows
    if not rows_hold.all():
        rows = rows | _first_to_cross(problem, working, residual, (overshoot > 0).sum(-1))
    columns = working.columns | _columns_at_fault(whole, working.columns, found.slopes)
    columns_hold = (columns == working.columns).all(-1)

    grown = working._replace(rows=rows, columns=columns)
    certified = found.converged & rows_hold & columns_hold
    return Round(found.theta, found.steps, found.converged, certified, grown)


def _solve_small(whole: Whole, working: WorkingSet, tolerance: float) -> Minimum:
    """The small problem's minimum, in all the columns and with a slope for every row."""
    problem = whole.problem
    rows, columns = working.rows, working.columns
    pseudo = _pseudo_rows(problem, working)
    small = _small_problem(whole, rows, columns, pseudo)
    l1 = None if whole.l1 is None else _packed(whole.l1, columns)

    kept_weight = problem.weight * rows
    typical_residual = np.vecdot(kept_weight, abs(working.residual)) / kept_weight.sum(-1)
    typical_residual = np.maximum(typical_residual, LEAST_RESIDUAL * small.spread(np))
    start = Start(_packed(working.guess, columns), typical_residual)
    found = minimise_kinked(HOST, small, l1, tolerance, None, start)

    groups = len(pseudo.weight)
    slopes = _unpacked(found.slopes[:, groups:], rows)
    for group, members in enumerate(pseudo.members):
        slopes += members * found.slopes[:, group, None]
    return found._replace(theta=_unpacked(found.theta, columns), slopes=slopes)


def _pseudo_rows(problem: Kinked, working: WorkingSet) -> _PseudoRows:
    """The weighted mean of the rows that are left out, for each side and right slope.

    The hinge has a right slope for each class, and so up to four groups. Other losses have two.
    """
    is_left_out = (problem.weight > 0) & ~working.rows
    is_above = working.residual > 0
    has_higher_slope = problem.right_slope == problem.right_slope.max(-1, keepdims=True)
    sides = is_left_out & is_above, is_left_out & ~is_above
    members = np.array(
        [side & own for side in sides for own in (has_higher_slope, ~has_higher_slope)]
    )
    members = members[members.any((1, 2))]

    weights = members * problem.weight
    mass = weights.sum(-1)
    divisor = np.where(mass > 0, mass, 1)
    sums = np.reshape([problem.rmatvec(own) for own in weights], (len(mass), *problem.l2.shape))
    first_member = members.argmax(-1)  # any will do, since a group's members share a right slope
    return _PseudoRows(
        members=members,
        x=sums / divisor[..., None],
        kink=np.vecdot(weights, problem.kink) / divisor,
        right_slope=np.take_along_axis(problem.right_slope, first_member.T, axis=-1).T,
        weight=mass,
    )


def _small_problem(
    whole: Whole, rows: RowMask, columns: Chosen, pseudo: _PseudoRows | None
) -> Kinked:
    """Any pseudo-rows come first. Fits that have fewer rows or columns are padded with zeros."""
    problem = whole.problem
    groups = 0 if pseudo is None else len(pseudo.weight)
    shape = len(rows), columns.sum(-1).max(), groups + rows.sum(-1).max()
    transposed = np.zeros(shape)  # with the rows last, so that they fill the processor's vectors
    for fit in range(len(rows)):
        own_rows, own_columns = np.flatnonzero(rows[fit]), np.flatnonzero(columns[fit])
        own = transposed[fit, : len(own_columns)]
        own[:, groups : groups + len(own_rows)] = whole.read(fit, own_rows, own_columns).T
        if pseudo is not None:
            own[:, :groups] = pseudo.x[:, fit, own_columns].T

    def per_row(values: PerRow, of_pseudo_rows: np.ndarray) -> PerRow:
        return np.concatenate([of_pseudo_rows.T, _packed(values, rows)], axis=-1)

    def gram(values: PerRow) -> np.ndarray:
        """The values are never negative. A product with its own transpose takes half the work."""
        scaled = transposed * np.sqrt(values)[:, None]
        return scaled @ scaled.mT

    none = np.zeros((0, len(rows)))
    weight = per_row(problem.weight, none if pseudo is None else pseudo.weight)
    # A row counts for weight · barrier in the interior-point method's logarithmic barrier. One very
    # heavy row there would slow the method, so a pseudo-row is capped at the heaviest true row.
    barrier = np.ones_like(weight)
    heaviest = weight[:, groups:].max(-1, keepdims=True)
    barrier[:, :groups] = heaviest / np.maximum(weight[:, :groups], heaviest)
    return Kinked(
        matvec=lambda theta: (theta[:, None] @ transposed)[:, 0],
        rmatvec=lambda values: (transposed @ values[..., None])[..., 0],
        gram=gram,
        gram_diagonal=lambda values: (transposed**2 @ values[..., None])[..., 0],
        kink=per_row(problem.kink, none if pseudo is None else pseudo.kink),
        right_slope=per_row(problem.right_slope, none if pseudo is None else pseudo.right_slope),
        weight=weight,
        l2=_packed(problem.l2, columns),
        parabola_width=problem.parabola_width[:, :1] + np.zeros_like(weight),
        barrier=barrier,
    )


def _first_to_cross(
    problem: Kinked, working: WorkingSet, residual: PerRow, faults: Int[np.ndarray, " fits"]
) -> RowMask:
    """The rows left out that reach their kinks first, on the way from the guess to these residuals.

    They are the ones that would have stopped the move, such as those of a rare category.
    """
    approach = np.sign(working.residual) * (working.residual - residual)
    distance = _distance(problem, abs(working.residual))
    is_nearing = ~working.rows & (approach >= 0)
    arrival = np.where(is_nearing, distance / (approach + np.finfo(float).tiny), np.inf)
    size = working.rows.sum(-1)
    count = np.minimum(ROWS_PER_FAULT * faults + working.columns.sum(-1), size)
    return _lowest(arrival, np.where(faults > 0, count, 0))


def _columns_at_fault(whole: Whole, columns: Chosen, slopes: PerRow) -> Chosen:
    """The worst of those whose slope exceeds their l1, and with them any that nearly do."""
    if whole.l1 is None or columns.all():
        return np.zeros_like(columns)
    gradient = whole.problem.rmatvec(whole.problem.weight * slopes)
    share_of_l1 = np.where(columns, 0, abs(gradient) / np.where(columns, 1, whole.l1))
    room = COLUMN_ALLOWANCE + columns.sum(-1) // 2
    count = np.minimum((share_of_l1 > NEARLY_AT_FAULT).sum(-1), room)
    return _lowest(-share_of_l1, np.where((share_of_l1 > 1).any(-1), count, 0))


# Shared steps


def _residual(problem: Kinked, theta: Vectors) -> PerRow:
    return np.where(problem.weight > 0, problem.matvec(theta) - problem.kink, 0)


def _distance(problem: Kinked, from_kink: PerRow) -> PerRow:
    """To where a row's loss stops being straight. It is infinite for a row without weight."""
    return np.where(problem.weight > 0, from_kink - problem.parabola_width / 2, np.inf)


def _lowest(values: Float[np.ndarray, "fits size"], counts: Scalars) -> Chosen:
    """So many of each fit's lowest values, but none that is infinite."""
    chosen = np.zeros(values.shape, bool)
    for fit in np.flatnonzero(counts):
        count = min(int(counts[fit]), values.shape[1])
        chosen[fit, np.argpartition(values[fit], count - 1)[:count]] = True
    return chosen & (values < np.inf)


def _packed(values: Vectors, chosen: Chosen) -> Vectors:
    """Each fit's chosen values side by side, and then zeros."""
    counts = chosen.sum(-1)
    packed = np.zeros((len(chosen), counts.max()))
    packed[np.arange(counts.max()) < counts[:, None]] = values[chosen]
    return packed


def _unpacked(packed: Vectors, chosen: Chosen) -> Vectors:
    """The inverse of `_packed`: each value in its place, and zeros elsewhere."""
    values = np.zeros(chosen.shape)
    values[chosen] = packed[np.arange(packed.shape[1]) < chosen.sum(-1)[:, None]]
    return values

"""A batch of penalised fits, posed as a `Problem` for Newton's method.

    objective(theta) = Σ weight · loss  +  ½ Σ l2 · theta²  +  Σ l1 · |theta|

A `PenaltyOrBounds` replaces the last term by another penalty, or adds bounds to it. That makes four
kinds of penalty, which the fields `l1` and `penalty` tell apart:

- L2 alone: both are None.
- Plain L1: only `penalty` is None.
- Bounds, or the group lasso: `penalty` is a `Piecewise`, which knows its kinks. An entry at a bound
  or at a penalised zero is *held* there. The penalty's `support` is the entries that are not held,
  and its `escape` says by how much each held entry's slope outweighs the penalty.
- The user's own: `penalty` is a `Proximal`, which has a value and a prox, but no known kinks.

The sums over rows come from `Passes`, so this one class serves the pure `solve` and the verbs. The
solver sees each fit's theta flattened, as a *point*, and an *entry* is one number of a point.

`solvers/newton.py` calls `evaluate`, `working_set`, `missed_no_entry` and `expand`. A *working set*
is the entries that one step may change, and `entries=None` means all of them. `wanted` marks the
fits whose results will be used. `damping` adds so many times each row's stiffness (see `loss.py`)
to its curvature, which shortens the step. *Jitter* is a little that is added to the Hessian's
diagonal, so that dependent columns factorise.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxbasics.linear.intercepts import without_shift
from jaxbasics.linear.passes import Passes, Thetas
from jaxbasics.linear.penalty import PenaltyOrBounds
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.stopping import Tolerance, is_negligible
from jaxbasics.linear.tiles import Fit
from jaxbasics.solvers.active_set import Piecewise
from jaxbasics.solvers.driver import Chosen, Driver, Mask, Matrices, Operator, Scalars, Vectors
from jaxbasics.solvers.low_rank import LowRank
from jaxbasics.solvers.newton import Entries, Evaluation
from jaxbasics.solvers.quadratic import Nonsmooth, Quadratic, excess_slope

# A working set takes in at most this many new entries a step, beside half of its active ones.
NEWCOMERS = 48
SPARE = 8  # entries that do not violate the optimality conditions yet, but are nearest to it
HOLDING_RIDGE = 1e20  # times an entry's curvature: so strong a penalty that it cannot move


@dataclasses.dataclass
class Objective:
    driver: Driver
    passes: Passes
    fits: Fit
    l2: Vectors
    l1: Vectors | None
    present: Bool[Any, "fits outputs"]  # see `intercepts.py`
    has_intercept: bool
    ignores_shift: bool  # whether adding one number to every class's logit changes nothing
    plan: Plan
    tolerance: Tolerance
    penalty_or_bounds: PenaltyOrBounds | None = None  # with one, l1 is not None
    movable: Chosen = dataclasses.field(init=False)  # the entries that a solver may change
    penalty: Nonsmooth | None = dataclasses.field(init=False, default=None)

    def __post_init__(self) -> None:
        xp = self.driver.xp
        width = self.passes.width
        columns = xp.arange(width) < (width if self.has_intercept else width - 1)
        self.movable = (self.present[:, :, None] & columns[None, None]).reshape(self.l2.shape)
        if self.penalty_or_bounds is not None:
            self.penalty = self.penalty_or_bounds.of_fits(self.driver, self.l1, width)

    def as_theta(self, point: Any) -> Shaped[Any, "fits outputs width"]:
        return point.reshape(*self.present.shape, self.passes.width)

    def evaluate(self, point: Vectors, step: Vectors, wanted: Mask) -> Evaluation:
        """The objective, its smooth part's gradient, and whether the last step was negligible."""
        xp = self.driver.xp
        theta = self.as_theta(point)
        visible_step = self._visible(self.as_theta(step))
        measured = self.passes.evaluate(self.fits, theta, visible_step, wanted)

        l2_slope = self.l2 * point
        value = measured.loss + xp.vecdot(l2_slope, point) / 2
        if self.penalty is not None:
            value = value + self.penalty.value(point)
        elif self.l1 is not None:
            value = value + xp.vecdot(self.l1, abs(point))
        slope = xp.where(self.movable, measured.gradient.reshape(point.shape) + l2_slope, 0)
        negligible = is_negligible(
            xp, self.tolerance, measured.movement, measured.unit, measured.held_out
        )
        return Evaluation(point, value, slope, negligible)

    def working_set(self, here: Evaluation, wanted: Mask) -> Entries | None:
        """The active and the unpenalised entries, and those whose slopes most exceed their l1.

        So the cost of a step follows the number of active features. The set's size keeps changing,
        which only the host's loop allows.
        """
        if self.l1 is None or not self.plan.working_sets:
            return None
        if isinstance(self.penalty, Piecewise):
            kept = (here.point != 0) | self.penalty.support(here.point)
            urgency = np.where(kept, np.inf, self.penalty.escape(here.point, here.slope).excess)
        else:
            kept = (here.point != 0) | (self.l1 == 0)
            urgency = np.where(kept, np.inf, abs(here.slope) / self.l1 - 1)
        active = kept.sum(-1)
        violators = (urgency > 0).sum(-1) - active
        sizes = active + np.minimum(violators + SPARE, NEWCOMERS + active // 2)
        size = min(sizes[wanted].max(), kept.shape[-1])
        if self.penalty is not None:  # a group's entries are equally urgent, and must come together
            least = np.partition(urgency, -size, axis=-1)[:, -size, None]
            size = max(size, ((urgency >= least) & (urgency > 0)).sum(-1)[wanted].max())
        if size > self.plan.largest_working_set:
            return None
        return np.argpartition(urgency, -size, axis=-1)[:, -size:]

    def missed_no_entry(self, end: Evaluation, entries: Entries, rounding: Scalars) -> Mask:
        """Whether the optimality conditions also hold for every entry outside the working set.

        `rounding` is each fit's least gain in the objective that can be told from zero.
        """
        if isinstance(self.penalty, Piecewise):
            squares = np.tile(self.passes.column_squares(self.fits), self.present.shape[1])
            escape = self.penalty.escape(end.point, end.slope)
            is_missed = self.penalty.violation(escape, squares, rounding) > 0
            # An active group must not have come only in part.
            is_missed |= self.penalty.support(end.point) & (end.slope != 0)
        else:
            is_missed = excess_slope(np, end.point, end.slope, self.l1) > 0
        np.put_along_axis(is_missed, entries, False, axis=-1)
        return ~is_missed.any(-1)

    def expand(
        self,
        here: Evaluation,
        damping: Scalars,
        entries: Entries | None,
        wanted: Mask,
        jitter_share: float | None = None,
    ) -> Quadratic:
        """The quadratic model of the objective about a point, in the working set's entries.

        The plan says whether its Hessian is a matrix, a low-rank factor, or only a product.
        `jitter_share` is a share of the diagonal. By default it is about the Hessian's own
        rounding error.
        """
        xp = self.driver.xp
        size = self.l2.shape[-1] if entries is None else entries.shape[-1]
        jitter_share = jitter_share or 4 * size**0.5 * float(xp.finfo(here.point.dtype).eps)
        if entries is None and self.plan.eliminates_levels:
            return self._by_arrow(here, damping, wanted, jitter_share)
        if entries is None and not self.plan.holds_hessian:
            return self._by_products(here, damping, wanted, jitter_share)

        def chosen(values: Any) -> Any:
            return values if entries is None else np.take_along_axis(values, entries, axis=-1)

        point, l2 = chosen(here.point), chosen(self.l2)
        if self.plan.few_rows:
            factor = self._hessian_factor(here.point, entries, damping)
            diagonal = np.vecdot(factor, factor) + l2
            jitter = _jitter(xp, diagonal, jitter_share)
            hessian = self._from_factor(factor, l2 + jitter, diagonal + jitter)
        else:
            hessian = self.loss_hessian(here.point, entries, damping, wanted)
            diagonal = abs(xp.diagonal(hessian, axis1=1, axis2=2)) + l2
            jitter = _jitter(xp, diagonal, jitter_share)
            hessian = self.driver.add_diagonal(hessian, l2 + jitter)

        penalty = self.penalty
        if entries is not None and isinstance(penalty, Piecewise):
            penalty = penalty.take(entries)
        return Quadratic(
            point=point,
            slope=chosen(here.slope),
            hessian=hessian,
            diagonal=diagonal + jitter,
            l1=None if self.l1 is None else chosen(self.l1),
            jitter=jitter,
            penalty=penalty,
        )

    def loss_hessian(
        self, point: Vectors, entries: Entries | None, damping: Scalars, wanted: Mask
    ) -> Matrices:
        """Without the penalty, and zero for the entries that may not move."""
        xp = self.driver.xp
        every_entry = xp.broadcast_to(xp.arange(point.shape[-1], dtype=xp.int32), point.shape)
        index = every_entry if entries is None else entries
        if self.plan.sparse_working_sets:
            theta = self.as_theta(point)
            hessian = self.passes.sparse_hessian(self.fits, theta, index, damping, wanted)
        else:
            coef = point if entries is None else np.take_along_axis(point, entries, axis=-1)
            hessian = self.passes.hessian(self.fits, coef, index, damping, wanted)
        movable = xp.take_along_axis(self.movable, index, axis=-1)
        return self.driver.cond(
            movable.all(),
            lambda: hessian,
            lambda: xp.where(movable[:, :, None] & movable[:, None, :], hessian, 0),
        )

    def inverse_hessian(self, optimum: Vectors, rough: bool) -> Operator:
        """What the implicit function theorem needs: H⁻¹, among the entries of `support`.

        If `rough`, it is a cheap linear function that is good enough to precondition with.
        """
        xp = self.driver.xp
        every_fit = xp.ones(len(optimum), bool)
        undamped = xp.zeros_like(optimum[:, 0])
        # Only the point matters to the Hessian. The other fields are placeholders.
        here = Evaluation(
            point=optimum,
            value=xp.zeros_like(optimum[:, 0]),
            slope=xp.zeros_like(optimum),
            step_was_negligible=every_fit,
        )
        entries = self.working_set(here, every_fit)
        support = self.support(optimum)
        jitter_share = float(xp.finfo(optimum.dtype).eps) ** 0.5 if rough else None
        model = self.expand(here, undamped, entries, every_fit, jitter_share)
        if entries is not None:
            support = np.take_along_axis(support, entries, axis=-1)
        if isinstance(model.penalty, Piecewise):
            inverse = model.penalty.inverse(model, xp.zeros_like(model.point), support, rough)
        elif rough:
            inverse = model.rough_inverse(self.driver, support)
        else:
            inverse = functools.partial(model.solve, self.driver, chosen=support)
        if entries is None:
            return inverse

        def in_working_set(target: Any) -> Any:
            found = inverse(np.take_along_axis(target, entries, -1))
            whole = np.zeros_like(target)
            np.put_along_axis(whole, entries, found, axis=-1)
            return whole

        return in_working_set

    def support(self, optimum: Vectors) -> Chosen:
        """The entries that move when the inputs change a little. L1 holds its zeros at zero."""
        if isinstance(self.penalty, Piecewise):
            return self.movable & self.penalty.support(optimum)
        if self.l1 is None or self.penalty is not None:  # L2 alone, or the user's own penalty
            return self.movable
        return self.movable & ((optimum != 0) | (self.l1 == 0))

    def _hessian_factor(
        self, point: Vectors, entries: Entries | None, damping: Scalars
    ) -> Float[np.ndarray, "fits chosen rank"]:
        index = np.indices(point.shape)[1] if entries is None else entries
        factor = self.passes.hessian_factor(self.fits, self.as_theta(point), index, damping)
        factor[~np.take_along_axis(self.movable, index, axis=-1)] = 0
        return factor

    def _from_factor(
        self, factor: Float[np.ndarray, "fits chosen rank"], ridge: Vectors, diagonal: Vectors
    ) -> Matrices | LowRank:
        """factor · factorᵀ + diag(ridge), in whichever form has the smaller system to solve."""
        _, size, rank = factor.shape
        if size <= rank:
            return self.driver.add_diagonal(factor @ factor.mT, ridge)
        return LowRank(factor, ridge, diagonal)

    def _visible(self, step: Thetas) -> Thetas:
        """The step without any shift of all classes together, which a softmax cannot see."""
        return without_shift(self.driver.xp, step, self.present) if self.ignores_shift else step

    def _by_products(
        self, here: Evaluation, damping: Scalars, wanted: Mask, jitter_share: float
    ) -> Quadratic:
        """A model whose Hessian is known by its products, for conjugate gradients."""
        xp = self.driver.xp
        blocks = self.plan.blocks
        theta = self.as_theta(here.point)
        # The diagonal must be positive even where the loss is straight, so it is fully damped.
        rough_damping = damping if blocks else xp.ones_like(damping)
        rough = self.passes.rough_hessian(self.fits, theta, rough_damping, blocks, wanted)
        diagonal = xp.diagonal(rough, axis1=2, axis2=3) if blocks else rough
        diagonal = xp.broadcast_to(diagonal, theta.shape).reshape(self.l2.shape) + self.l2
        jitter = _jitter(xp, diagonal, jitter_share)
        ridge = self.l2 + jitter

        hessian = self._with_ridge(self._loss_product(theta, damping, wanted), ridge)
        preconditioner: Any = None
        if not self.plan.preconditions:
            preconditioner = _no_preconditioner
        elif blocks:
            preconditioner = self._block_inverse(rough, ridge, wanted)
        return self._model(here, hessian, diagonal, preconditioner, jitter)

    def _by_arrow(
        self, here: Evaluation, damping: Scalars, wanted: Mask, jitter_share: float
    ) -> Quadratic:
        """As `_by_products`, for a table with a large category, whose levels can be eliminated.

        That elimination is the preconditioner. `engine/arrow.py` explains it, and the name.
        """
        theta = self.as_theta(here.point)
        arrow = self.passes.arrow(self.fits, theta, damping, wanted)
        diagonal = arrow.diagonal.reshape(self.l2.shape) + self.l2
        jitter = _jitter(np, diagonal, jitter_share)
        ridge = self.l2 + jitter

        product = arrow.times if arrow.is_whole else self._loss_product(theta, damping, wanted)
        hessian = self._with_ridge(product, ridge)

        def preconditioner(chosen: Chosen) -> Operator:
            holding = np.where(chosen, ridge, HOLDING_RIDGE * (diagonal + jitter))
            return self._among_movable(arrow.inverse(self.as_theta(holding)))

        return self._model(here, hessian, diagonal, preconditioner, jitter)

    def _model(
        self,
        here: Evaluation,
        hessian: Operator,
        diagonal: Vectors,
        preconditioner: Any,
        jitter: Vectors,
    ) -> Quadratic:
        return Quadratic(
            point=here.point,
            slope=here.slope,
            hessian=hessian,
            diagonal=diagonal + jitter,
            l1=self.l1,
            preconditioner=preconditioner,
            jitter=jitter,
            penalty=self.penalty,
        )

    def _loss_product(self, theta: Thetas, damping: Scalars, wanted: Mask) -> Operator:
        """The product of the loss's Hessian with a move of theta, by a pass over the rows."""

        def product(move: Thetas) -> Thetas:
            # A fit that conjugate gradients are not working on sends a move of zero.
            moving = wanted & (move != 0).any((1, 2))
            return self.passes.hvp(self.fits, theta, move, damping, moving)

        return product

    def _with_ridge(self, loss_product: Operator, ridge: Vectors) -> Operator:
        """The whole Hessian's product with a point. `ridge` is l2 plus the jitter."""

        def hessian(move: Any) -> Any:
            product = loss_product(self.as_theta(move)).reshape(move.shape)
            return self.driver.xp.where(self.movable, product, 0) + ridge * move

        return hessian

    def _block_inverse(
        self, grams: Float[Any, "fits blocks width width"], ridge: Vectors, wanted: Mask
    ) -> Callable[[Chosen], Operator]:
        """The inverse of a Hessian that has one block for each output, and nothing between them."""
        xp = self.driver.xp
        fits, blocks, width, _ = grams.shape
        ridge = ridge.reshape(fits * blocks, -1, width).mean(1)
        matrices = self.driver.add_diagonal(grams.reshape(-1, width, width), ridge)

        def solver(chosen: Chosen) -> Operator:
            in_blocks = (chosen & self.movable).reshape(fits * blocks, -1, width).any(1)
            solve = self.driver.factorise(matrices, in_blocks & xp.repeat(wanted, blocks)[:, None])
            return lambda theta: solve(theta.reshape(fits * blocks, -1, width))

        if self.l1 is None:  # every entry is always chosen, so one factorisation serves
            inverse = self._among_movable(solver(self.movable))
            return lambda chosen: inverse
        # L1 does tell a shift of all classes from none, so it must not be projected out.
        return lambda chosen: _flattened(solver(chosen))

    def _among_movable(self, solve: Operator) -> Operator:
        """A preconditioner of thetas, as one of points that takes no step where none may go."""

        def inverse(residual: Any) -> Any:
            step = solve(self._visible(self.as_theta(residual)))
            step = self._visible(self.as_theta(step)).reshape(residual.shape)
            return self.driver.xp.where(self.movable, step, 0)

        return inverse


def _jitter(xp: Any, diagonal: Vectors, share: float) -> Vectors:
    """That share of the diagonal, or 1 for an entry that has no curvature at all."""
    return xp.where(diagonal == 0, 1, share * diagonal)


def _no_preconditioner(chosen: Chosen) -> Operator:
    return lambda residual: residual


def _flattened(solve: Operator) -> Operator:
    return lambda residual: solve(residual).reshape(residual.shape)

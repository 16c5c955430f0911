"""A batch of penalised fits, posed as a `Problem` for Newton's method.

    objective(theta) = Σ weight · loss  +  ½ Σ l2 · theta²  +  Σ l1 · |theta|

The sums over rows come from `Passes`, so this one class serves the pure `solve` and the verbs. The
solver sees each fit's theta flattened, as a *point*.
"""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped

from jaxbasics.linear.intercepts import without_shift
from jaxbasics.linear.passes import Passes, Thetas
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.stopping import Tolerance, is_negligible
from jaxbasics.linear.tiles import Fit
from jaxbasics.solvers.driver import Chosen, Driver, Mask, Matrices, Operator, Scalars, Vectors
from jaxbasics.solvers.low_rank import LowRank
from jaxbasics.solvers.newton import Entries, Evaluation
from jaxbasics.solvers.quadratic import Quadratic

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
    movable: Chosen = dataclasses.field(init=False)  # the entries that a solver may change

    def __post_init__(self) -> None:
        xp, width = self.driver.xp, self.passes.width
        columns = xp.arange(width) < (width if self.has_intercept else width - 1)
        self.movable = (self.present[:, :, None] & columns[None, None]).reshape(self.l2.shape)

    def as_theta(self, point: Any) -> Shaped[Any, "fits outputs width"]:
        return point.reshape(*self.present.shape, self.passes.width)

    def evaluate(self, point: Vectors, step: Vectors, wanted: Mask) -> Evaluation:
        xp = self.driver.xp
        theta, visible_step = self.as_theta(point), self._visible(self.as_theta(step))
        measured = self.passes.evaluate(self.fits, theta, visible_step, wanted)

        ridge = self.l2 * point
        value = measured.loss + xp.vecdot(ridge, point) / 2
        if self.l1 is not None:
            value = value + xp.vecdot(self.l1, abs(point))
        slope = xp.where(self.movable, measured.gradient.reshape(point.shape) + ridge, 0)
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
        kept = (here.point != 0) | (self.l1 == 0)
        urgency = np.where(kept, np.inf, abs(here.slope) / self.l1)
        active = kept.sum(-1)
        violators = (urgency > 1).sum(-1) - active
        sizes = active + np.minimum(violators + SPARE, NEWCOMERS + active // 2)
        size = min(sizes[wanted].max(), kept.shape[-1])
        if size > self.plan.largest_working_set:
            return None
        return np.argpartition(urgency, -size, axis=-1)[:, -size:]

    def expand(
        self,
        here: Evaluation,
        damping: Scalars,
        entries: Entries | None,
        wanted: Mask,
        padding: float | None = None,
    ) -> Quadratic:
        """`padding` is a share of the diagonal that is added, so that dependent columns factorise.

        By default it is about the Hessian's own rounding.
        """
        xp = self.driver.xp
        size = self.l2.shape[-1] if entries is None else entries.shape[-1]
        padding = padding or 4 * size**0.5 * float(xp.finfo(here.point.dtype).eps)
        if entries is None and self.plan.eliminates_levels:
            return self._by_arrow(here, damping, wanted, padding)
        if entries is None and not self.plan.holds_hessian:
            return self._by_products(here, damping, wanted, padding)

        def chosen(values: Any) -> Any:
            return values if entries is None else np.take_along_axis(values, entries, axis=-1)

        point, l2 = chosen(here.point), chosen(self.l2)
        if self.plan.few_rows:
            factor = self._hessian_factor(here.point, entries, damping)
            diagonal = np.vecdot(factor, factor) + l2
        else:
            hessian = self.loss_hessian(here.point, entries, damping, wanted)
            diagonal = abs(xp.diagonal(hessian, axis1=1, axis2=2)) + l2
        extra = xp.where(diagonal == 0, 1, padding * diagonal)

        if not self.plan.few_rows:
            hessian = self.driver.add_diagonal(hessian, l2 + extra)
        elif size <= factor.shape[-1]:
            hessian = self.driver.add_diagonal(factor @ factor.mT, l2 + extra)
        else:
            hessian = LowRank(factor, l2 + extra, diagonal + extra)
        l1 = None if self.l1 is None else chosen(self.l1)
        return Quadratic(point, chosen(here.slope), hessian, diagonal + extra, l1, padding=extra)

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
        every_fit, no_slope = xp.ones(len(optimum), bool), xp.zeros_like(optimum)
        undamped = no_slope[:, 0]
        here = Evaluation(optimum, undamped, no_slope, every_fit)
        entries, support = self.working_set(here, every_fit), self.support(optimum)
        padding = float(xp.finfo(optimum.dtype).eps) ** 0.5 if rough else None
        model = self.expand(here, undamped, entries, every_fit, padding)
        if entries is not None:
            support = np.take_along_axis(support, entries, axis=-1)
        if rough:
            return model.rough_inverse(self.driver, support)
        if entries is None:
            return lambda target: model.solve(self.driver, target, support)

        def in_working_set(target: Any) -> Any:
            found = model.solve(self.driver, np.take_along_axis(target, entries, -1), support)
            np.put_along_axis(whole := np.zeros_like(target), entries, found, axis=-1)
            return whole

        return in_working_set

    def support(self, optimum: Vectors) -> Chosen:
        """The entries that move when the inputs change a little. L1 holds its zeros at zero."""
        if self.l1 is None:
            return self.movable
        return self.movable & ((optimum != 0) | (self.l1 == 0))

    def _hessian_factor(
        self, point: Vectors, entries: Entries | None, damping: Scalars
    ) -> Float[np.ndarray, "fits chosen rank"]:
        index = np.indices(point.shape)[1] if entries is None else entries
        factor = self.passes.hessian_factor(self.fits, self.as_theta(point), index, damping)
        factor[~np.take_along_axis(self.movable, index, axis=-1)] = 0
        return factor

    def _visible(self, step: Thetas) -> Thetas:
        return without_shift(self.driver.xp, step, self.present) if self.ignores_shift else step

    def _by_products(
        self, here: Evaluation, damping: Scalars, wanted: Mask, padding: float
    ) -> Quadratic:
        """A model whose Hessian is known by its products, for conjugate gradients."""
        xp, blocks = self.driver.xp, self.plan.blocks
        theta = self.as_theta(here.point)
        # The diagonal must be positive even where the loss is straight, so it is fully damped.
        rough_damping = damping if blocks else xp.ones_like(damping)
        rough = self.passes.rough_hessian(self.fits, theta, rough_damping, blocks, wanted)
        diagonal = xp.diagonal(rough, axis1=2, axis2=3) if blocks else rough
        diagonal = xp.broadcast_to(diagonal, theta.shape).reshape(self.l2.shape) + self.l2
        extra = xp.where(diagonal == 0, 1, padding * diagonal)
        ridge = self.l2 + extra

        hessian = self._with_ridge(self._loss_product(theta, damping, wanted), ridge)
        precondition = self._block_inverse(rough, ridge, wanted) if blocks else None
        if not self.plan.preconditions:
            precondition = xp.asarray
        preconditioner = None if precondition is None else lambda chosen: precondition
        return Quadratic(
            here.point, here.slope, hessian, diagonal + extra, self.l1, preconditioner, extra
        )

    def _by_arrow(
        self, here: Evaluation, damping: Scalars, wanted: Mask, padding: float
    ) -> Quadratic:
        """The same for a table with a large category, whose levels can be eliminated."""
        theta = self.as_theta(here.point)
        arrow = self.passes.arrow(self.fits, theta, damping, wanted)
        diagonal = arrow.diagonal.reshape(self.l2.shape) + self.l2
        extra = np.where(diagonal == 0, 1, padding * diagonal)
        ridge = self.l2 + extra

        product = arrow.times if arrow.is_whole else self._loss_product(theta, damping, wanted)
        hessian = self._with_ridge(product, ridge)

        def preconditioner(chosen: Chosen) -> Operator:
            holding = np.where(chosen, ridge, HOLDING_RIDGE * (diagonal + extra))
            return self._among_movable(arrow.inverse(self.as_theta(holding)))

        return Quadratic(
            here.point, here.slope, hessian, diagonal + extra, self.l1, preconditioner, extra
        )

    def _loss_product(self, theta: Thetas, damping: Scalars, wanted: Mask) -> Operator:
        """The product of the loss's Hessian with a move of theta, by a pass over the rows."""

        def product(move: Thetas) -> Thetas:
            # A fit that conjugate gradients are not working on sends a move of zero.
            moving = wanted & (move != 0).any((1, 2))
            return self.passes.hvp(self.fits, theta, move, damping, moving)

        return product

    def _with_ridge(self, loss_product: Operator, ridge: Vectors) -> Operator:
        def hessian(move: Any) -> Any:
            product = loss_product(self.as_theta(move)).reshape(move.shape)
            return self.driver.xp.where(self.movable, product, 0) + ridge * move

        return hessian

    def _block_inverse(
        self, grams: Float[Any, "fits blocks width width"], ridge: Vectors, wanted: Mask
    ) -> Operator:
        """The inverse of a Hessian that has one block for each output, and nothing between them."""
        xp, (fits, blocks, width, _) = self.driver.xp, grams.shape
        ridge = ridge.reshape(fits * blocks, -1, width).mean(1)
        matrices = self.driver.add_diagonal(grams.reshape(-1, width, width), ridge)
        movable = self.movable.reshape(fits * blocks, -1, width).any(1)
        solve = self.driver.factorise(matrices, movable & xp.repeat(wanted, blocks)[:, None])
        return self._among_movable(lambda theta: solve(theta.reshape(fits * blocks, -1, width)))

    def _among_movable(self, solve: Operator) -> Operator:
        """A preconditioner of thetas, as one of points that takes no step where none may go."""

        def inverse(residual: Any) -> Any:
            step = solve(self._visible(self.as_theta(residual)))
            step = self._visible(self.as_theta(step)).reshape(residual.shape)
            return self.driver.xp.where(self.movable, step, 0)

        return inverse

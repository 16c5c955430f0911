"""The group lasso (Yuan and Lin): Σ weight · ‖group‖, whose kink is where a whole group is zero.

Away from its kink a group has the gradient weight · u, with u = group / ‖group‖, and the Hessian

    c · (I - u · uᵀ),  with c = weight / ‖group‖.

So the penalty has no curvature along u, and the curvature c in every direction across it.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Int

from jaxbasics.solvers.active_set import Escape, Kinks, Piecewise
from jaxbasics.solvers.driver import Chosen, Driver, Operator, Scalars, Vectors
from jaxbasics.solvers.low_rank import LowRank, woodbury
from jaxbasics.solvers.quadratic import NEVER, Quadratic, admission_margin


class _Curvature(NamedTuple):
    """The Hessian above. Each entry has its group's c."""

    c: Vectors
    u: Vectors


@dataclasses.dataclass(frozen=True)
class Groups(Piecewise):
    """A group's weight is the norm of its entries' l1, which is l1 · √size if they are alike.

    `Piecewise` says what each method is for, and what an escape, a heading and a kink are.
    """

    is_straight = False

    member: Int[Any, "fits size"]  # each entry's group; no two fits share a number
    count: int  # how many group numbers there are, over all the fits
    weight: Vectors  # of each entry's group

    @classmethod
    def of(cls, driver: Driver, l1: Vectors, labels: Int[np.ndarray, " size"]) -> Self:
        """`labels` count from zero. An entry whose l1 is zero is taken out of its group."""
        xp = driver.xp
        fits = len(l1)
        no_group = int(labels.max()) + 1  # the label of the unpenalised entries
        first = (no_group + 1) * np.arange(fits, dtype=np.int32)[:, None]
        member = first + xp.where(l1 == 0, no_group, labels[None].astype(np.int32))
        unweighted = cls(driver, l1, member, fits * (no_group + 1), l1)
        return dataclasses.replace(unweighted, weight=unweighted.norms(l1))

    def sums(self, values: Vectors) -> Vectors:
        """For each entry, the sum over its group."""
        return self.driver.segment_sum(values.ravel(), self.member.ravel(), self.count)[self.member]

    def norms(self, values: Vectors) -> Vectors:
        """For each entry, its group's norm. A group of zeros has the derivative zero, not NaN."""
        xp = self.driver.xp
        squares = self.sums(values**2)
        return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))

    @functools.cached_property
    def sizes(self) -> Vectors:
        return self.sums(self.driver.xp.ones_like(self.l1))

    def value(self, point: Vectors) -> Scalars:
        return self.driver.xp.vecdot(self.weight / self.sizes, self.norms(point))

    def decrease(self, start: Vectors, end: Vectors) -> Scalars:
        """‖a‖ - ‖b‖ = (a - b) · (a + b) / (‖a‖ + ‖b‖)."""
        mean_direction = self._divide(start + end, self.norms(start) + self.norms(end))
        return self.driver.xp.vecdot(self.weight * mean_direction, start - end)

    def take(self, entries: Any) -> Self:
        each = self.l1, self.member, self.weight
        l1, member, weight = (np.take_along_axis(own, entries, -1) for own in each)
        return type(self)(self.driver, l1, member, self.count, weight)

    def support(self, point: Vectors) -> Chosen:
        return (self.sums(point**2) != 0) | (self.l1 == 0)

    def escape(self, point: Vectors, slope: Vectors) -> Escape:
        xp = self.driver.xp
        steepness = self.norms(slope)
        excess = steepness - admission_margin(xp, point.dtype) * self.weight
        excess = xp.where(self.support(point), 0, excess / xp.sqrt(self.sizes))
        return Escape(excess, self._divide(-slope, steepness))

    def violation(self, escape: Escape, diagonal: Vectors, rounding: Scalars) -> Vectors:
        return super().violation(escape, self.sums(diagonal) / self.sizes, rounding)

    def kinks(self, point: Vectors, heading: Vectors, move: Vectors) -> Kinks:
        """A move seldom meets zero itself, so the kink is where its part along u reaches zero."""
        xp = self.driver.xp
        length = self.norms(point)
        shrinking = -self.sums(self._direction(point, heading) * move)
        arrives = (shrinking > length) & (self.l1 != 0)
        reach = xp.where(arrives, length / xp.where(arrives, shrinking, 1), NEVER)
        return Kinks(reach, xp.zeros_like(point))

    def gradient(self, point: Vectors, heading: Vectors) -> Vectors:
        return self.weight * self._direction(point, heading)

    def slope_in_l1(self, point: Vectors, vector: Vectors) -> Vectors:
        """The derivative of gradient · vector, in each entry's l1."""
        along = self.sums(self._divide(point, self.norms(point)) * vector)
        return along * self._divide(self.l1, self.weight)

    def inverse(self, model: Quadratic, heading: Vectors, free: Chosen, rough: bool) -> Operator:
        curvature = self._curvature(model, heading, free)
        if isinstance(model.hessian, LowRank):
            return self._low_rank_inverse(model.hessian, curvature, free)
        if model.can_factorise:
            return self.driver.factorise(self._added_to(model.hessian, curvature), free)
        return super().inverse(self._by_products(model, curvature), heading, free, rough)

    def _direction(self, point: Vectors, heading: Vectors) -> Vectors:
        length = self.norms(point)
        return self.driver.xp.where(length == 0, heading, self._divide(point, length))

    def _curvature(self, model: Quadratic, heading: Vectors, free: Chosen) -> _Curvature:
        """A group that is only leaving zero cannot turn at all, so its c is very large."""
        xp = self.driver.xp
        length = self.norms(model.point)
        # Large enough to hold the direction, and small enough to leave the solve most digits.
        very_large = float(xp.finfo(length.dtype).eps) ** -0.3 * self.sums(model.diagonal)
        c = xp.where(length == 0, very_large, self._divide(self.weight, length))
        is_curved = free & (self.l1 != 0)
        u = self._direction(model.point, heading)
        return _Curvature(xp.where(is_curved, c, 0), xp.where(is_curved, u, 0))

    def _added_to(self, hessian: Any, curvature: _Curvature) -> Any:
        """The Hessian, as a matrix, plus the penalty's own."""
        xp = self.driver.xp
        c, u = curvature
        same_group = self.member[:, :, None] == self.member[:, None, :]
        stretching = xp.where(same_group, (c * u)[:, :, None] * u[:, None, :], 0)
        # Along u the two terms cancel, and their rounding must not make the sum curve downward.
        padded = c * (1 + 8 * float(xp.finfo(c.dtype).eps))
        return self.driver.add_diagonal(hessian - stretching, padded)

    def _by_products(self, model: Quadratic, curvature: _Curvature) -> Quadratic:
        """The model with the penalty's Hessian added, in the form for conjugate gradients."""
        c, u = curvature
        w, k = self._sherman_morrison(model.diagonal, curvature)

        def hessian(move: Vectors) -> Vectors:
            return model.hvp(move) + c * (move - u * self.sums(u * move))

        def precondition(target: Vectors) -> Vectors:
            return target / (model.diagonal + c) + w * self._divide(self.sums(w * target), k)

        return model._replace(hessian=hessian, preconditioner=lambda chosen: precondition)

    def _sherman_morrison(self, ridge: Vectors, curvature: _Curvature) -> tuple[Vectors, Vectors]:
        """w and k, where a group's (ridge + its Hessian)⁻¹ = 1 / (ridge + c) + w · wᵀ / k."""
        c, u = curvature
        w = c * u / (ridge + c)
        return w, self.sums(ridge * u * w)

    def _low_rank_inverse(self, hessian: LowRank, curvature: _Curvature, free: Chosen) -> Operator:
        """By the formula above, a group acts as its entries and one more, each with a plain ridge.

        The added entry moves the group along w, and has the ridge k. Like `LowRank`, this is for
        the host's driver.
        """
        w, k = self._sherman_morrison(hessian.ridge, curvature)
        ridge = hessian.ridge + curvature.c
        diagonal = hessian.diagonal + curvature.c

        def of_fit(fit: int) -> Operator:
            own = np.flatnonzero(free[fit])
            curved = own[w[fit, own] != 0]
            groups, first = np.unique(self.member[fit, curved], return_index=True)
            along = np.where(groups[:, None] == self.member[fit, own], w[fit, own], 0)

            factor = hessian.factor[fit, own]
            own_k = k[fit, curved[first]]
            added = along @ factor
            solve = woodbury(
                np.concatenate([factor, added]),
                np.concatenate([ridge[fit, own], own_k]),
                np.concatenate([diagonal[fit, own], np.vecdot(added, added) + own_k]),
            )

            def inverse(target: np.ndarray) -> np.ndarray:
                found = solve(np.concatenate([target, along @ target]))
                return found[: len(own)] + found[len(own) :] @ along

            return inverse

        def inverse(target: Vectors) -> Vectors:
            solution = np.zeros(target.shape)
            for fit in np.flatnonzero(free.any(-1)).tolist():
                solution[fit, free[fit]] = of_fit(fit)(target[fit, free[fit]])
            return solution

        return inverse

    def _divide(self, values: Vectors, divisor: Vectors) -> Vectors:
        """For values that are zero wherever the divisor is."""
        return values / self.driver.xp.where(divisor == 0, 1, divisor)

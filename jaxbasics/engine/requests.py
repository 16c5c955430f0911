"""What the engine's solvers are asked for, and what they hand back.

A *candidate* is one value of each penalty. It is fitted on every fold of a design, for every target
set, so results have those three leading axes.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics import losses
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.engine.layout import FoldedRows
from jaxbasics.engine.sparsity import sparsity_of
from jaxbasics.linear.kinked import huber_is_narrow
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.penalty import PenaltyOrBounds
from jaxbasics.linear.plan import Facts, Plan, plan
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.linear.stopping import Tolerance, full_precision
from jaxbasics.linear.tiles import Fit
from jaxbasics.numerics.arrays import less_offset
from jaxbasics.runtime.placement import Placement

UNSURE = -1  # as a status, never shown: a quick method could not check this fit, so it is redone

Strengths = Float[np.ndarray, "candidates #target_sets #features"]


class Accuracy(NamedTuple):
    """Each method's tolerance, in its own terms."""

    gram: float  # the share of a coefficient that a Gram matrix's rounding may change
    lbfgs: Tolerance | None  # for the step that remains; None if exact coefficients are wanted
    newton: Tolerance  # for the step just taken, which leaves about its square
    duality_gap: float
    lbfgs_dtype: type = np.float32


# After a remaining step of 0.4, the curvature has changed so little that the optimum is at most 30%
# further. The held-out shares leave a margin below the 0.1% that a sweep promises.
FIT = Accuracy(
    gram=1e-7,
    lbfgs=None,
    newton=full_precision(float(np.finfo(float).eps)),
    duality_gap=1e-10,
    lbfgs_dtype=np.float64,
)
SEARCH = Accuracy(
    gram=1e-5,
    lbfgs=Tolerance(movement=0.4, held_out=4e-4),
    newton=Tolerance(movement=3e-2, held_out=1e-2),
    duality_gap=1e-8,
)
FLOAT64_SEARCH = Accuracy(
    gram=1e-7,
    lbfgs=Tolerance(movement=0.4, held_out=1e-5),
    newton=Tolerance(movement=1e-4, held_out=1e-3),
    duality_gap=1e-9,
    lbfgs_dtype=np.float64,
)


class Multiples(NamedTuple):
    """L2 penalties that are all multiples of one pattern over the features."""

    strengths: Float[np.ndarray, "candidates #target_sets"]
    pattern: Float[np.ndarray, " #features"]


class Penalties(NamedTuple):
    """Each candidate's penalties. An axis of length 1 stands for all target sets or features."""

    l2: Strengths
    l1: Strengths | None

    def take(self, candidates: Any) -> "Penalties":
        return Penalties(self.l2[candidates], None if self.l1 is None else self.l1[candidates])

    def of_fits(self, candidate: np.ndarray, target_set: np.ndarray, shape: tuple[int, int]) -> Any:
        """l2 and l1 for each entry of each fit's flattened theta. The intercept's are zero."""

        def spread(values: Strengths) -> np.ndarray:
            found = np.zeros((len(candidate), *shape))
            found[..., :-1] = values[candidate, target_set % values.shape[1], None]
            return found.reshape(len(candidate), -1)

        return spread(self.l2), None if self.l1 is None else spread(self.l1)

    def totals(self) -> Float[np.ndarray, "candidates 2"]:
        """One number for each candidate's l2, and one for its l1."""
        l1 = np.zeros(len(self.l2)) if self.l1 is None else self.l1.sum((1, 2))
        return np.stack([self.l2.sum((1, 2)), l1], axis=1)

    def strongest_first(self) -> Int[np.ndarray, " candidates"]:
        """By l2 and then by l1, so that each solution is a good start for the next."""
        return np.lexsort(-self.totals().T[::-1])

    def l2_as_multiples(self) -> Multiples | None:
        """Each l2 as a strength times one shared pattern, or None if there is no such pattern."""
        strength = self.l2.max(-1)
        if not strength.any():
            return Multiples(strength, np.ones(1))
        pattern = self.l2[np.unravel_index(strength.argmax(), strength.shape)] / strength.max()
        is_multiple = np.allclose(self.l2, strength[..., None] * pattern, rtol=1e-12, atol=0)
        return Multiples(strength, pattern) if is_multiple else None


class Request(NamedTuple):
    """Candidates that share one loss, and differ only in their penalties."""

    loss: Loss
    penalties: Penalties  # the strongest first
    accuracy: Accuracy
    max_steps: int | None
    penalty_or_bounds: PenaltyOrBounds | None = None

    def take(self, candidates: Any) -> "Request":
        return self._replace(penalties=self.penalties.take(candidates))

    def plan(self, rows: FoldedRows, placement: Placement) -> Plan:
        """Gather the facts about this request and these rows, and choose the solvers by them."""
        loss = self.loss
        l2, l1 = self.penalties
        multiples = self.penalties.l2_as_multiples()
        may_be_narrow = loss.function is losses.huber and not placement.rows_elsewhere
        facts = Facts(
            loss=loss,
            rows=int(placement.total(np.count_nonzero(rows.train, axis=1)).max()),
            features=rows.x.shape[1],
            outputs=rows.y.shape[1],
            target_sets=len(rows.y),
            is_sparse=sparse.issparse(rows.x),
            has_l1=l1 is not None,
            l2_is_one_number=l2.shape[2] == 1,
            under_verb=True,
            is_search=self.accuracy.lbfgs is not None and rows.test is not None,
            l2_has_one_pattern=bool(multiples and multiples.pattern.all() and l2.shape[1] == 1),
            is_unpenalised=not self.penalties.totals().any(1).all(),
            free_features=int((l2 == 0).mean(-1).max() * rows.x.shape[1]),
            huber_may_be_narrow=may_be_narrow and _huber_is_narrow(loss, rows),
            has_category=sparse.issparse(rows.x) and sparsity_of(rows.x).has_category,
            rows_elsewhere=placement.rows_elsewhere,
            max_steps=self.max_steps,
            penalty_or_bounds=self.penalty_or_bounds,
        )
        return plan(facts)


def _huber_is_narrow(loss: Loss, rows: FoldedRows) -> bool:
    targets = less_offset(rows.y, rows.offset)
    return bool(huber_is_narrow(np, loss.setting, targets, rows.train.sum(0)).any())


class SquaredErrors(NamedTuple):
    """Held-out means, which least squares can tell from moments, with no pass over the rows."""

    of_fits: Float[np.ndarray, "candidates folds target_sets"]
    of_mean: Float[np.ndarray, "folds target_sets"]  # the held-out targets' own variance


class FitIndex(NamedTuple):
    """Where some fits lie in a `Solved`. It is a tuple, so `solved.theta[index]` gives theirs."""

    candidate: Int[np.ndarray, " fits"]
    fold: Int[np.ndarray, " fits"]
    target_set: Int[np.ndarray, " fits"]

    @classmethod
    def every(cls, candidates: Any, folds: int, target_sets: int) -> "FitIndex":
        """The fits of these candidates, on every fold and target set."""
        own, fold, target_set = np.indices((len(candidates), folds, target_sets)).reshape(3, -1)
        return cls(np.asarray(candidates)[own], fold, target_set)

    @property
    def fits(self) -> Fit:
        return Fit(self.fold, self.target_set)

    def take(self, fits: Any) -> "FitIndex":
        return FitIndex(*(each[fits] for each in self))

    def in_batches(self, size: int) -> list["FitIndex"]:
        return [self.take(slice(first, first + size)) for first in range(0, len(self.fold), size)]


class Solved(NamedTuple):
    """The coefficients of some candidates' fits, and how each fit ended."""

    theta: Float[np.ndarray, "candidates folds target_sets outputs size"]
    status: Int[np.ndarray, "candidates folds target_sets"]
    steps: Int[np.ndarray, "candidates folds target_sets"]
    # With a basis, theta is in it, and the intercepts are measured from `origin`. Thousands of
    # targets make it costly to leave that basis, and scoring by `errors` does not need to.
    basis: Float[np.ndarray, "folds width size"] | None = None
    origin: Float[np.ndarray, " target_sets"] | None = None
    errors: SquaredErrors | None = None

    @classmethod
    def checked(cls, theta: np.ndarray, is_sure: np.ndarray) -> "Solved":
        """Converged where a quick method is sure, and to be redone elsewhere."""
        status = np.where(is_sure, Status.CONVERGED.value, UNSURE)
        return cls(theta, status, np.zeros(status.shape, int))

    @classmethod
    def joined(cls, parts: list["Solved"]) -> "Solved":
        """The parts' candidates, one after another."""
        each = (part.expanded()[:3] for part in parts)
        theta, status, steps = map(np.concatenate, zip(*each, strict=True))
        return cls(theta, status, steps)

    def take(self, candidates: Any) -> "Solved":
        theta, status, steps = (each[candidates] for each in self.expanded()[:3])
        return Solved(theta, status, steps)

    def expanded(self) -> "Solved":
        if self.basis is None:
            return self
        theta = (self.theta[:, :, :, 0] @ self.basis.mT)[:, :, :, None]
        theta[..., 0, -1] += self.origin
        return self._replace(theta=theta, basis=None, origin=None)


def requests(
    model: Estimator, swept: dict[str, np.ndarray], target_sets: int, accuracy: Accuracy
) -> list[tuple[np.ndarray, Request]]:
    """Group a grid's candidates by the loss's own setting, such as Huber's delta.

    `swept` has each candidate's value of each swept setting. Each group becomes one request, which
    is returned with its candidates' numbers.
    """
    last = linear_step(model)
    count = max(map(len, swept.values()), default=1)
    values = {path.rpartition(".")[2]: each for path, each in swept.items()}

    def strengths(name: str, own: Any) -> Strengths:
        each = np.asarray(values.pop(name, [own]), float)
        if each.ndim < 3:
            each = each.reshape(len(each), 1, -1)
        else:  # one for each target, which shuffles of the targets repeat
            each = np.tile(each, (1, target_sets // each.shape[1], 1))
        scale = getattr(last, f"{name}_scale", None)
        if scale is not None:
            each = each * np.reshape(values.pop(f"{name}_scale", scale), (-1, 1, 1))
        return np.broadcast_to(each, (count, *each.shape[1:]))

    l2 = strengths("l2", last.l2)
    l1 = None
    if last._solver_l1 is not None:
        own_l1 = getattr(last, "l1", None)  # it is None for a model that has only bounds
        l1 = strengths("l1", 0.0 if own_l1 is None else own_l1)
    penalties = Penalties(l2, l1)
    max_steps = getattr(last.solver, "max_steps", None)
    order = penalties.strongest_first()
    found = []
    # What is left in `values` belongs to the loss. The zeros give a column if nothing is.
    settings = np.array([*values.values(), np.zeros(count)]).T
    for setting in np.unique(settings, axis=0):
        members = order[(settings[order] == setting).all(1)]
        loss = last.replace(**dict(zip(values, setting, strict=False)))._loss
        request = Request(
            loss, penalties.take(members), accuracy, max_steps, last._penalty_or_bounds
        )
        found.append((members, request))
    return found

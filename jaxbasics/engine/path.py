"""Candidates in turn, each from the one before. Under L1, only a working set of columns is solved.

So the cost follows the features that are active. One product with all the columns then confirms a
few candidates at once, by the optimality conditions: no other slope may exceed its penalty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxbasics.core.estimator import Status
from jaxbasics.engine.design import Design
from jaxbasics.engine.fold import Part
from jaxbasics.engine.newton import Objective, RunningGram
from jaxbasics.engine.passes import Passes, derivatives
from jaxbasics.engine.penalties import UNSURE, Penalties, Solved
from jaxbasics.engine.ridge import centred_targets, gram_noise
from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.active_set import DENSE, Quadratic, minimise_quadratic
from jaxbasics.solvers.driver import HOST, Vector

Theta = Float[np.ndarray, "outputs width"]
Chosen = Bool[np.ndarray, "outputs width"]
Solver = Callable[[Vector, Any, Vector], tuple[Vector, int, int]]  # from l2, l1 and a start

NEWCOMERS = 48  # the fewest that a working set takes in beside the active entries


class Newton(NamedTuple):
    """Any smooth loss."""

    part: Part
    loss: Loss
    passes: Passes
    max_steps: int | None
    tolerance: float
    held_out: Part | None  # whose logits must settle too
    stretch: int = 4  # candidates that share a working set

    def restricted(self, columns: np.ndarray, chosen: Chosen) -> tuple[Design, Solver]:
        design = self.part.design(np.float64).columns(columns)
        watched = self.held_out and self.held_out.design(np.float64).columns(columns)
        gram = RunningGram(design) if self.tolerance > 0.01 and chosen.size <= DENSE else None

        def solve(l2: Vector, l1: Any, start: Vector) -> tuple[Vector, int, int]:
            objective = Objective(design, self.passes, self.loss, chosen, l2, l1, watched, gram)
            return objective.minimise(start, self.max_steps, self.tolerance)

        return design, solve

    def slopes(self, logits: Float[np.ndarray, "lanes outputs rows"]) -> np.ndarray:
        return self.passes.over(derivatives, logits)[1]

    def position(self, strength: np.ndarray) -> np.ndarray:
        """A scale of the penalty on which the path is nearly straight."""
        return np.log(strength)


class Lasso(NamedTuple):
    """The squared loss is its own quadratic model, so one Gram matrix serves a working set."""

    part: Part
    loss: Loss
    stretch: int = 8

    def restricted(self, columns: np.ndarray, chosen: Chosen) -> tuple[Design, Solver]:
        design = self.part.design(np.float64).columns(columns)
        if design.width > 4 * DENSE:
            return design, lambda l2, l1, start: (start, UNSURE, 0)
        (y,), (mean,) = centred_targets(self.part)
        weight, noise = self.part.weight, gram_noise(design.dtype, design.width)
        gram, target = design.gram(weight), design.pull(y * weight)
        total, diagonal = design.resources.total([y**2 @ weight]), gram.diagonal().copy()
        padded = diagonal * (1 + noise) + (diagonal == 0)

        def solve(l2: Vector, l1: Vector, start: Vector) -> tuple[Vector, int, int]:
            gram.flat[:: len(gram) + 1], start[-1] = padded + l2, start[-1] - mean
            model = Quadratic(start, gram @ start - target, gram, padded + l2, l1)
            end, solved = minimise_quadratic(HOST, model)
            point = end.point
            value = (total + point @ (end.slope - target)) / 2 + l1 @ abs(point)
            resolved = noise * (diagonal @ point**2 + total) <= 1e-9 * value
            point[-1] += mean
            return point, Status.CONVERGED if solved and resolved else UNSURE, 1

        return design, solve

    def slopes(self, logits: Float[np.ndarray, "lanes outputs rows"]) -> np.ndarray:
        return self.part.weight * (logits - self.part.y)

    def position(self, strength: np.ndarray) -> np.ndarray:
        return strength


def solve_in_turn(
    method: Newton | Lasso, penalties: Penalties, first: Theta, starts: np.ndarray | None = None
) -> Solved:
    """For one copy of the targets. A candidate begins at its own start, if that is finite."""
    design, agreed = method.part.design(np.float64), method.part.resources.agreed
    count, convex, l1 = len(penalties.l2), method.loss.form != "smooth", penalties.l1
    thetas, ends = np.zeros((count, *first.shape)), np.zeros((2, count), int)
    position = method.position(
        np.sum([each.sum((1, 2)) for each in penalties if each is not None], 0)
    )
    own_start = np.zeros(count, bool) if starts is None else agreed(np.isfinite(starts).all((1, 2)))
    screens = l1 is not None and first.size > (3 if isinstance(method, Newton) else 6) * NEWCOMERS
    missed_at = -1  # the candidate that begins at its own solution on too few columns
    done, start, slope, forced = 0, first, None, np.zeros(first.shape, bool)

    while done < count:
        if own_start[done] and not forced.any():
            start, slope = starts[done], None  # type: ignore[index]
        alone = not convex or own_start[done:].any()
        members = range(
            done, min(done + (1 if alone else method.stretch if screens else count), count)
        )
        chosen = np.ones(first.shape, bool)
        if screens and l1 is not None:
            if slope is None:
                slope = design.pull(method.slopes(design.times(start[None])))[0]
            weakest = np.append(l1[members, 0].min(0) + np.zeros(design.width - 1), 0)
            chosen = agreed(_working_set(start, slope, weakest) | forced)
        columns = np.flatnonzero(chosen.any(0))
        small, solve = method.restricted(columns, chosen[:, columns])

        entries = np.flatnonzero(chosen)
        flat, point = thetas.reshape(count, -1), start.ravel()[entries]
        flat[members] = 0
        for index in members:
            if not alone and index >= 2 and index != missed_at:
                point = _extrapolated(
                    flat[index - 2, entries], point, position[index - 2 : index + 1]
                )
            point, *ends[:, index] = solve(
                *penalties.of(index, design.width, entries % design.width), point
            )
            flat[index, entries] = point

        confirmed, slope = len(members), None
        if screens and l1 is not None:
            slopes = design.pull(method.slopes(small.times(thetas[members][..., columns])))
            missed = agreed((abs(slopes[..., :-1]) > l1[members] * (1 + 1e-9)) & ~chosen[:, :-1])
            confirmed = int(np.append(missed.any((1, 2)), True).argmax())
            slope = slopes[min(confirmed, len(members) - 1)]
        # A candidate that missed a feature goes on with more, and never fewer, entries.
        forced = chosen if confirmed == 0 else np.zeros_like(chosen)
        start, done = thetas[min(done + confirmed, members[-1])].copy(), done + confirmed
        if confirmed and not convex:
            start, slope = first, None
        missed_at = done if confirmed < len(members) else -1
    return Solved(thetas[:, None], *ends[..., None])


def _working_set(theta: Theta, slope: Theta, l1: Vector) -> Chosen:
    """The active and the unpenalised entries, and those whose slopes near their penalties."""
    chosen = (theta != 0) | (l1 == 0)
    nearness = np.where(chosen, 0, np.nan_to_num(abs(slope) / l1, copy=False)).ravel()
    room = min(NEWCOMERS + int(np.count_nonzero(chosen)) // 2, nearness.size - 1)
    chosen.flat[np.argpartition(-nearness, room)[:room]] = True
    return chosen


def _extrapolated(before: Vector, last: Vector, strength: Float[np.ndarray, " 3"]) -> Vector:
    """Onward along the path, but no entry leaves zero or crosses it."""
    pace = (strength[2] - strength[1]) / (strength[1] - strength[0])
    guess = last + (last - before) * (pace if 0 < pace < 1.5 else 0)
    return guess * (guess * last > 0)

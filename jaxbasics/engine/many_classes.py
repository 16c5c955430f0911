"""A softmax under L2 penalties, by L-BFGS, with a block of the Hessian for each class.

The folds times the classes already fill a matrix product, so the penalties are solved one at a
time, from the strongest to the weakest, on all folds at once. Each starts from a cubic in log l2
through the last four optima, and then needs only a few steps.

The steps are preconditioned by the *blocks*, from `tile_hessians.class_grams`. Measuring and
factorising them costs as much as ten or twenty steps, so one measurement serves a *stretch* of the
path.

A fit passes the *check* when the step that remains is negligible by the rule of
`linear/stopping.py`. One that never passes is left `UNSURE`, and Newton's method redoes it. The
remaining step is only L-BFGS's estimate, and one that is too short would pass a wrong answer. Four
guards protect against that:

1. `_along_the_path` adds the move in a direction whose curvature the blocks overrate.
2. `Preconditioner.inflation` lengthens the step, for all else that the blocks overrate.
3. `_excess_shortening` lengthens it again, if L-BFGS has made it suspiciously short.
4. `_Descent._has_strayed` refuses a fit that has moved far since the blocks were measured.

This file is NumPy on the host, and has one target set, so each fold has one fit at a time.

Some words:
- *Theta* is a fit's coefficients, with the intercept last.
- Each l2 is a *strength* times one *pattern*, which has a factor for each feature.
- A *position* is log10 of a strength, so distances along the path are in decades.
- To *whiten* is to change coordinates so that the blocks, with the penalty, are about the identity.
- The *decrement* is gradient · H⁻¹ · gradient, which is twice the gain that is still to come.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.engine.exact import Starts
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import Request, Solved
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.engine.starts import lagrange_weights, null_theta
from jaxbasics.engine.whitening import Whitening, whitening
from jaxbasics.linear.intercepts import NullModel, with_classes_centred
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.stopping import Tolerance, is_negligible
from jaxbasics.linear.tiles import Fit
from jaxbasics.solvers.lbfgs import Result, lbfgs

# These belong to the check and its guards, so a careless change can let a wrong answer pass. All
# are empirical.
EXACT = Tolerance(movement=1e-6)  # for a fit whose coefficients are wanted
# The blocks ignore pairs of classes, and so can underestimate the step that remains. It is
# multiplied by at least this, after L-BFGS and `_along_the_path` have corrected most of the error.
STEP_MARGIN = 2.0
SHARED_BLOCK_MARGIN = 6.0  # the same, where memory allows only one block for all classes
MOST_INFLATION = 1000  # a step that needs a larger factor says nothing, so Newton's method decides
USUAL_SHORTENING = 1.5  # the most that L-BFGS is trusted to shorten the blocks' own step by
FURTHEST_MOVE = 1.0  # of a logit from where the blocks were measured, until they have suited a fit
# `_along_the_path` needs an earlier point. It is where the last penalty ended, if that is within
# LONGEST_SECANT decades. Otherwise it lies SHRINKAGE of the way from the null model to theta.
LONGEST_SECANT = 0.35
SHRINKAGE = 0.9

# These affect the speed, and were chosen by timing. Every answer must still pass the check.
STRETCH = 1.1  # decades of l2 that one measurement serves
LOOK_AHEAD = STRETCH / 2  # the blocks are factorised with the penalty of their stretch's middle
ROUNDS = (12, 16, 32, 32, 64, 64, 128, 256)  # steps; a fit that needs more has its blocks renewed
ROUNDS_AFTER_FAILING = 2  # for a fold that the last penalty defeated; a weaker one is no easier
FIRST_DECREMENT = 1e-4  # for each unit of the rows' weight, as a multiple of the tolerance squared
AIM = 0.6  # share of the tolerance that the next step to be judged is meant to use
NODES = 4  # optima that a start is extrapolated from
LONGEST_STRIDE = 2.0  # of an extrapolation, as a multiple of the gaps between its nodes

COPIES_OF_BLOCKS = 3  # that the memory must hold while they are factorised

Thetas = Float[np.ndarray, "folds classes width"]
ByFold = Float[np.ndarray, " folds"]
Folds = Int[np.ndarray, " running"]  # the numbers of some folds, which index `Thetas`
Places = Int[np.ndarray, " places"]  # indices into such a list of folds


class Optimum(NamedTuple):
    position: float  # log10 of the penalty's strength
    theta: Thetas


class GradientAt(NamedTuple):
    """Where each fold's loss was last differentiated, and its gradient there."""

    theta: Thetas
    gradient: Thetas

    def take(self, folds: Folds) -> "GradientAt":
        return GradientAt(self.theta[folds], self.gradient[folds])


class Preconditioner(NamedTuple):
    """The factorised blocks, with what is needed to correct a step that they give.

    What was factorised is M = G + N + s₀ · P. G is the loss's blocks, N is a diagonal that allows
    for their rounding, the *noise*, and P is the pattern. s₀ is the strength at the middle of the
    stretch. Below, A ≤ B means that B - A is positive semidefinite.
    """

    white: Whitening
    position: float  # at which the blocks were measured
    theta: Thetas  # likewise
    noise_to_penalty: ByFold  # an r with N ≤ r · P, but for the intercept, which has no penalty
    noise_share: ByFold  # a q with N ≤ q · M

    def inflation(self, strength: float, margin: float) -> ByFold:
        """The factor on a step that makes up for how far M overstates G + s · P at strength s.

        A curvature that is f times too large gives a step that is f times too short.

        by_penalty   G + N + s · P  ≤  (1 + r / s) · (G + s · P)
        by_share     M  ≤  (G + s₀ · P) / (1 - q), if q < 1
        staleness    G + s₀ · P  ≤  (s₀ / s) · (G + s · P), once s has fallen below s₀

        Either of the first two accounts for the noise, so the smaller will do. The `margin` is for
        a separate error, the pairs of classes that G leaves out. A strict bound would multiply it
        by the staleness, and taking the larger of the two is a heuristic.
        """
        by_penalty = 1 + self.noise_to_penalty / strength
        by_share = np.where(self.noise_share < 1, 1 / (1 - self.noise_share), np.inf)
        staleness = 10 ** (self.position - LOOK_AHEAD) / strength
        return np.minimum(by_penalty, by_share) * max(margin, staleness)


class Verdict(NamedTuple):
    """How one round of L-BFGS ended, for the folds that ran in it."""

    passed: Bool[np.ndarray, " running"]
    is_hopeless: Bool[np.ndarray, " running"]  # more steps would not help
    ran_out_of_steps: bool  # on some fold
    steps: int


def softmax_path(
    passes: CompiledPasses, request: Request, plan: Plan, null: NullModel, starts: Starts | None
) -> Iterator[tuple[np.ndarray, Solved]]:
    """Solve the candidates from the strongest to the weakest. Yield each with its number.

    `starts` is used only for the first penalty. The others start from the optima before them.
    """
    multiples = request.penalties.l2_as_multiples()
    assert multiples is not None
    strengths, pattern = multiples
    descent = _Descent(passes, request, plan, null, pattern)
    optima: list[Optimum] = []

    for candidate, strength in enumerate(strengths[:, 0].tolist()):
        theta = descent.null_theta
        is_sure = np.zeros(len(theta), bool)
        steps = 0
        # Without a penalty there may be no optimum, and only Newton's method looks into that.
        if strength > 0:
            position = float(np.log10(strength))
            if optima:
                theta = _extrapolated(optima, position)
            elif starts is not None:
                theta = starts[candidate, :, 0]
            theta = descent.usable(theta)
            is_sure, steps = descent.solve(theta, strength)
            optima = [*optima[1 - NODES :], Optimum(position, descent.usable(theta))]

        solved = Solved.checked(theta[None, :, None], is_sure[None, :, None])
        yield np.array([candidate]), solved._replace(steps=solved.steps + steps)


def _extrapolated(optima: list[Optimum], position: float) -> Thetas:
    """A start at this position, by Lagrange's polynomial through the latest optima.

    Nodes that lie close together would magnify their own errors, so those are skipped.
    """
    nodes = [optima[-1]]
    stride = optima[-1].position - position
    for earlier in reversed(optima[:-1]):
        if LONGEST_STRIDE * (earlier.position - nodes[-1].position) > stride > 0:
            nodes.append(earlier)

    known = np.array([node.position for node in nodes])
    (weights,) = lagrange_weights(np.array([position]), known, np.ones((1, len(nodes)), bool))
    theta = np.zeros_like(optima[-1].theta)
    for weight, node in zip(weights.tolist(), nodes, strict=True):
        theta += weight * node.theta
    return theta


def _along_the_path(
    earlier: GradientAt, latest: GradientAt, l2: np.ndarray, step: Thetas
) -> Thetas:
    """The move along the path that is still needed after a step from the latest point.

    Where classes are nearly separable, all coefficients can grow together at almost no cost. The
    blocks overrate the curvature of that direction a hundredfold, and it is the one that the
    held-out loss feels most. It is also the direction of the path, so the change of the gradient
    from an earlier point measures its true curvature. This is a line search on that parabola.
    """

    def dot(a: Thetas, b: Thetas) -> Float[np.ndarray, "folds 1 1"]:
        return np.vecdot(a, b).sum(-1)[:, None, None]

    direction = latest.theta - earlier.theta
    hessian_product = latest.gradient - earlier.gradient + l2 * direction
    curvature = dot(direction, hessian_product)
    slope = dot(direction, latest.gradient + l2 * latest.theta) + dot(hessian_product, step)
    length = np.clip(-slope / curvature, -1, 1)
    return np.where(curvature > 0, length * direction, 0)


def _excess_shortening(found: Result) -> Float[np.ndarray, " running"]:
    """By what factor, at least 1, L-BFGS has shortened the blocks' own step more than is usual.

    A gradient that is mostly rounding teaches L-BFGS a false curvature, and its steps vanish.
    """
    shortening = np.sqrt(found.plain_decrement / found.decrement)
    return np.fmax(shortening / USUAL_SHORTENING, 1)


class _Descent:
    """Every fold's fit at one penalty. It keeps what it has learned for the next penalty."""

    def __init__(
        self,
        passes: CompiledPasses,
        request: Request,
        plan: Plan,
        null: NullModel,
        pattern: np.ndarray,
    ) -> None:
        self.passes = passes
        self.tolerance = request.accuracy.lbfgs or EXACT
        self.present = null.present[:, 0]
        self.null_theta = null_theta(null.intercept[:, 0], passes.width, passes.dtype)
        self.pattern = np.zeros(passes.width, passes.dtype)
        self.pattern[:-1] = pattern

        block_bytes = COPIES_OF_BLOCKS * self.null_theta.nbytes * passes.width
        has_room = block_bytes <= FITS_SHARE * passes.design.resources.memory
        self.blocks = plan.blocks if has_room else 1
        self.margin = STEP_MARGIN if self.blocks > 1 else SHARED_BLOCK_MARGIN
        self.preconditioner: Preconditioner | None = None
        self.latest = GradientAt(self.null_theta * np.nan, self.null_theta * np.nan)
        self.was_sure = np.ones(len(self.present), bool)  # at the last penalty
        self.last_position = np.inf  # of the penalty that was solved last
        # The decrement at which each fold's step is next judged. It is learned from the verdicts.
        total_weight = passes.design.moments.total_weight
        strictest = self.tolerance.held_out or self.tolerance.movement
        self.target_decrement = FIRST_DECREMENT * strictest**2 * total_weight

    def usable(self, theta: Thetas) -> Thetas:
        """A copy, with the null model for any fold that is not finite and any absent class.

        No step shifts all the classes together, so the start must not need that: it is centred.
        """
        is_finite = np.isfinite(theta).all((1, 2), keepdims=True)
        kept = is_finite & self.present[..., None]
        theta = np.where(kept, theta, self.null_theta).astype(self.passes.dtype)
        return with_classes_centred(np, theta, None)

    def solve(self, theta: Thetas, strength: float) -> tuple[Bool[np.ndarray, " folds"], int]:
        """Move theta to the optima, in place. Returns which folds got there, and the steps."""
        position = float(np.log10(strength))
        is_sure = np.zeros(len(theta), bool)
        running = np.arange(len(theta))
        steps = 0
        is_near = 0 < self.last_position - position <= LONGEST_SECANT
        earlier = self.latest.take(running) if is_near else None
        self.last_position = position
        last = self.preconditioner
        is_stale = last is None or last.position - position > STRETCH

        for rounds, most_steps in enumerate(ROUNDS, 1):
            if is_stale:
                self.preconditioner = self._measure(theta, strength)
            verdict = self._round(theta, strength, running, earlier, most_steps)
            has_strayed = self._has_strayed(theta, position, running, verdict.passed)
            is_sure[running] = verdict.passed & ~has_strayed
            is_stale = verdict.ran_out_of_steps or bool(has_strayed.any())
            steps += verdict.steps
            running = running[~is_sure[running] & ~verdict.is_hopeless]
            if rounds >= ROUNDS_AFTER_FAILING:
                running = running[self.was_sure[running]]
            if not len(running):
                break
        self.was_sure = is_sure
        return is_sure, steps

    def _round(
        self,
        theta: Thetas,
        strength: float,
        folds: Folds,
        earlier: GradientAt | None,
        most_steps: int,
    ) -> Verdict:
        """Run L-BFGS on these folds, in place, and judge the steps that remain.

        `earlier` is where every fold's descent ended at the last penalty, if that is near.
        """
        assert self.preconditioner is not None
        l2 = strength * self.pattern
        found = self._run_lbfgs(theta, l2, folds, most_steps)

        inflation = self.preconditioner.inflation(strength, self.margin)[folds]
        inflation *= _excess_shortening(found)
        is_hopeless = ~(inflation < MOST_INFLATION) | ~np.isfinite(theta[folds]).all((1, 2))
        is_judged = ~is_hopeless
        is_judged[found.unfinished] = False

        passed = np.zeros(len(folds), bool)
        if is_judged.any():
            judged = folds[is_judged]
            # Theta has already taken this step. Its inflated size estimates the error that is left.
            step = self._restored(found.last_step[is_judged], judged)
            correction = self._correction(step, l2, judged, earlier)
            theta[judged] += correction
            step += correction
            step *= inflation[is_judged, None, None]
            passed[is_judged] = self._judge(theta[judged], step, found.decrement[is_judged], judged)
        return Verdict(passed, is_hopeless, len(found.unfinished) > 0, found.steps)

    def _run_lbfgs(self, theta: Thetas, l2: np.ndarray, folds: Folds, most_steps: int) -> Result:
        """Move these folds' thetas, in place. The result is whitened, and is in their order."""
        start = theta[folds]

        def gradient_after(moves: np.ndarray, places: Places) -> np.ndarray:
            moving = folds[places]  # L-BFGS drops the fits that have finished
            return self._white_gradient(start[places] + self._restored(moves, moving), l2, moving)

        first_slope = self._white_gradient(start, l2, folds)
        found = lbfgs(gradient_after, first_slope, self.target_decrement[folds], most_steps)
        theta[folds] = start + self._restored(found.point, folds)
        return found

    def _white_gradient(
        self, at: Thetas, l2: np.ndarray, folds: Folds
    ) -> Float[np.ndarray, "running size"]:
        """The objective's gradient, whitened and flattened. The loss's own is kept in `latest`."""
        assert self.preconditioner is not None
        gradient = self.passes.gradient(_fits(folds), at)
        self.latest.theta[folds] = at
        self.latest.gradient[folds] = gradient
        return self.preconditioner.white.whiten(gradient + l2 * at, folds).reshape(len(at), -1)

    def _restored(self, moves: Float[np.ndarray, "running size"], folds: Folds) -> Thetas:
        """L-BFGS's flat, whitened moves, as changes of theta."""
        assert self.preconditioner is not None
        shaped = moves.reshape(len(moves), *self.null_theta.shape[1:])
        return self.preconditioner.white.restore(shaped, folds)

    def _correction(
        self, step: Thetas, l2: np.ndarray, folds: Folds, earlier: GradientAt | None
    ) -> Thetas:
        """The move along the path that these folds still need after their last step."""
        behind = self._shrunken(folds) if earlier is None else earlier.take(folds)
        return _along_the_path(behind, self.latest.take(folds), l2, step)

    def _has_strayed(
        self, theta: Thetas, position: float, folds: Folds, passed: Bool[np.ndarray, " running"]
    ) -> Bool[np.ndarray, " running"]:
        """Which of the folds that passed did so under blocks that were measured too far away.

        A rare class's curvature falls by a factor of e for each unit that its logits move. Under
        blocks from a poor start, its step then looks short while it is still far from its optimum.
        Once the blocks have suited one optimum, the curvature falls no faster than the penalty. So
        this checks folds whose blocks are new, and those that did not pass at the last penalty.
        """
        assert self.preconditioner is not None
        has_strayed = np.zeros(len(folds), bool)
        blocks_are_new = self.preconditioner.position == position
        is_checked = passed & (blocks_are_new | ~self.was_sure[folds])
        if is_checked.any():
            checked = folds[is_checked]
            move = theta[checked] - self.preconditioner.theta[checked]
            enough = np.full(len(checked), FURTHEST_MOVE)
            movement, _ = self.passes.effect(_fits(checked), theta[checked], move, enough)
            has_strayed[is_checked] = ~(movement <= enough)
        return has_strayed

    def _shrunken(self, folds: Folds) -> GradientAt:
        """A point that is roughly where a stronger penalty would have left these folds."""
        null = self.null_theta[folds]
        theta = null + SHRINKAGE * (self.latest.theta[folds] - null)
        return GradientAt(theta, self.passes.gradient(_fits(folds), theta))

    def _judge(
        self, theta: Thetas, step: Thetas, decrement: np.ndarray, folds: Folds
    ) -> Bool[np.ndarray, " running"]:
        """Whether the steps are negligible. Their effects also set the next decrements to aim at.

        An effect is in proportion to the step, and the decrement to its square.
        """
        tolerance = self.tolerance
        unit = np.ones(len(folds))  # `stopping.logit_scale` is 1 for a softmax
        enough = tolerance.movement * unit
        movement, held_out = self.passes.effect(_fits(folds), theta, step, enough)

        share_of_tolerance = movement / tolerance.movement
        if held_out is not None and tolerance.held_out is not None:
            # Where the movement is short enough, `effect` may give only a loose bound on it.
            by_movement = np.where(movement > enough, share_of_tolerance, 0)
            by_loss = held_out.change / (tolerance.held_out * held_out.loss)
            share_of_tolerance = np.maximum(by_movement, by_loss)
        aimed = decrement * (AIM / share_of_tolerance) ** 2
        is_telling = np.isfinite(aimed) & (aimed > 0)
        self.target_decrement[folds[is_telling]] = aimed[is_telling]
        return is_negligible(np, tolerance, movement, unit, held_out)

    def _measure(self, theta: Thetas, strength: float) -> Preconditioner:
        """Measure each class's block of the Hessian at theta, and factorise it."""
        passes = self.passes
        folds = np.arange(len(theta))
        every_fold = np.ones(len(folds), bool)
        grams = passes.class_grams(_fits(folds), theta, None, self.blocks, every_fold)
        noise = passes.rounding_share * np.einsum("fbii->fbi", grams)
        white = whitening(
            grams,
            noise,
            folds,
            np.full(len(folds), strength / 10**LOOK_AHEAD, passes.dtype),
            self.pattern,
            self.present,
            ignores_shift=True,
            cautious=False,
            threads=passes.design.resources.threads,
        )
        # The trace of noise · M⁻¹ bounds its largest eigenvalue.
        inverse_diagonal = np.array([np.vecdot(root, root) for root in white.roots])
        noise_share = np.vecdot(noise, inverse_diagonal).max(1)
        # The plan chooses this method only if every feature is penalised, so no divisor is zero.
        noise_to_penalty = (noise[..., :-1] / self.pattern[:-1]).max((1, 2))
        position = float(np.log10(strength))
        return Preconditioner(white, position, theta.copy(), noise_to_penalty, noise_share)


def _fits(folds: Folds) -> Fit:
    """These folds' fits, on the only target set."""
    return Fit(folds, np.zeros_like(folds))

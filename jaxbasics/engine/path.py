"""Many L2 penalties under a smooth loss, for all folds at once, by following the path.

The optimum is a smooth function of log l2. So only a few penalties, the *anchors*, are solved by
L-BFGS, from the strongest to the weakest, each from a polynomial through those before it. The other
candidates are interpolated between the anchors. Where the path is flat, the polynomial is already
the answer, and an anchor costs one pass.

That interpolation is not trusted. Each fit must then pass `check` on its own, or descend further
and try again. One that never passes is left `UNSURE`, and the exact method redoes it. The check is
a conservative estimate of the step that remains, and not a proof.

This file is NumPy on the host. A `Batch` lists folds × penalties as one axis of fits, and each
`passes.gradient` computes all their gradients under `jax.vmap`; see `table.py`.

Some words:
- *Theta* is a fit's coefficients, with the intercept last. A *position* is log10 of a strength.
- Each l2 is a *strength* times one *pattern*, which has a factor for each feature.
- A *target set* is a y of its own, such as one shuffle. A *problem* is a fold with a target set.
- The *null* model has only intercepts, and marks the classes that are *present* in training.
- *Probes* are the few fits at which the curvature is measured for a whole batch.
- A Hessian has `blocks`: a Gram matrix for each output, 1 for all, or 0 for only a diagonal.
- To *whiten* is to change coordinates so that the Hessian is about the identity.
- The *decrement* is gradient · H⁻¹ · gradient, which is twice the gain that is still to come.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.engine.passes import CompiledPasses, LowerHessians
from jaxbasics.engine.requests import Request, Solved
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.engine.starts import lagrange_weights, null_theta
from jaxbasics.engine.whitening import Whitening, whitening
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.passes import Thetas
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.stopping import is_negligible, logit_scale
from jaxbasics.linear.tiles import Fit
from jaxbasics.solvers.lbfgs import lbfgs

# These were chosen by timing. They change the speed, and every answer must still pass the check.
# Distances along the path are in decades of l2.
ANCHOR_SPACING = 0.3
WAVE_DECADES = 1.0  # spanned by the anchors that descend together
BAND_DECADES = 3.001  # spanned by the candidates that are checked together; 3, and its rounding
REACH = 3.0  # anchors further than this from a candidate do not shape its start
NODES_BETWEEN = 6  # anchors that a polynomial goes through, to interpolate
NODES_BEYOND = 3  # and to extrapolate

ROUNDS = (4, 8, 16, 32, 64, 128, 256)  # steps of L-BFGS; the curvature is measured anew after each
SHARED_ROUNDS = 2  # after these, each fold measures its own curvature
ROUGH_ROUNDS = 2  # after these, it is measured on every row
MOST_EXTRA_STEPS = 20  # steps that are added to a round, where measuring is dear
FACTORISATION_COST = 10  # times width³: the multiply-adds of a pass that take as long as one does
DECREMENT_SHARE = 0.05  # L-BFGS stops at this share of the decrement that the tolerance allows
TIGHTENINGS = (0.1, 1e-3)  # factors on that share, for a fit that has failed the check
ARRAYS_PER_FIT = 30  # of theta's size, that L-BFGS and the passes hold

# These are empirical too, but the check rests on them.
PROBES = 4  # fits along a band, on each fold, whose least curvature stands for all of them
# A Hessian with a block for each class can underestimate the step that remains, by a factor of
# about 3 on hard tables. So the held-out tolerance is multiplied by this.
BLOCKS_MARGIN = 0.4


class Batch(NamedTuple):
    """Fits, in order of their folds and then of falling strength."""

    fold: Int[np.ndarray, " fits"]
    target_set: Int[np.ndarray, " fits"]
    strength: Float[np.ndarray, " fits"]
    theta: Thetas

    @property
    def fits(self) -> Fit:
        return Fit(self.fold, self.target_set)

    def take(self, index: np.ndarray) -> "Batch":
        return Batch(*(each[index] for each in self))


class Hessians(NamedTuple):
    """One measurement of the loss's curvature, for each of some folds."""

    folds: Int[np.ndarray, " folds"]
    of_loss: LowerHessians
    # How far a logit must move before its curvature changes much; see `stopping.logit_scale`.
    # It is NaN where the loss is not convex.
    logit_unit: Float[np.ndarray, "folds target_sets"]
    # About what the loss would gain if every logit moved uphill by that unit: unit · Σ |slope|.
    loss_scale: Float[np.ndarray, "folds target_sets"]
    steps_served: int = 0  # the steps of L-BFGS that are counted toward measuring anew

    def place_of(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each fit's index into `logit_unit` and `loss_scale`."""
        return self.folds.searchsorted(batch.fold), batch.target_set


def probes_per_hessian(folds: int, target_sets: int, folds_share_curvature: bool) -> int:
    return PROBES * target_sets * (folds if folds_share_curvature else 1)


def follow_path(
    passes: CompiledPasses, request: Request, plan: Plan, null: NullModel
) -> Iterator[tuple[np.ndarray, Solved]]:
    """Solve the candidates, strongest first. Yield a band at a time, with their numbers.

    A *band* is a run of neighbouring candidates, which are interpolated and checked as one batch.
    """
    multiples = request.penalties.l2_as_multiples()
    assert multiples is not None
    strength = multiples.strengths[:, 0]
    path = _Path(passes, request, plan, null, multiples.pattern)

    # Without a penalty there may be no optimum, and only Newton's method looks into that.
    penalised = np.count_nonzero(strength)
    position = np.log10(strength[:penalised])
    anchors = _Anchors(path, position)
    fit_bytes = ARRAYS_PER_FIT * path.null_theta.nbytes
    most_candidates = max(int(passes.design.resources.memory * FITS_SHARE) // fit_bytes, 1)

    start = 0
    while start < penalised:
        in_band = int(np.count_nonzero(position[start:] >= position[start] - BAND_DECADES))
        members = np.arange(start, start + min(in_band, most_candidates))
        batch = path.batch(strength[members], anchors.interpolate(position[members]))
        is_sure = path.finish(batch)
        by_candidate = functools.partial(path.by_candidate, candidates=len(members))
        yield members, Solved.checked(by_candidate(batch.theta), by_candidate(is_sure))
        start += len(members)

    unpenalised = np.arange(penalised, len(strength))
    if len(unpenalised):
        theta = np.full((len(unpenalised), *path.null_theta.shape), np.nan)
        yield unpenalised, Solved.checked(theta, np.zeros(theta.shape[:3], bool))


class _Path:
    """The steps that any batch of this design's fits can take."""

    def __init__(
        self,
        passes: CompiledPasses,
        request: Request,
        plan: Plan,
        null: NullModel,
        pattern: np.ndarray,
    ) -> None:
        assert request.accuracy.lbfgs is not None
        self.passes = passes
        self.plan = plan
        self.tolerance = request.accuracy.lbfgs
        self.present = null.present
        self.folds, self.target_sets, outputs = null.present.shape
        if outputs > 1:
            share = BLOCKS_MARGIN * (self.tolerance.held_out or 0)
            self.tolerance = self.tolerance._replace(held_out=share)
        self.null_theta = null_theta(null.intercept, passes.width, passes.dtype)
        self.pattern = np.zeros(passes.width, passes.dtype)
        self.pattern[:-1] = pattern
        self.ignores_shift = passes.loss.ignores_shift(outputs)
        self.shares_curvature = plan.folds_share_curvature and passes.trains_on is not None

    def batch(self, strength: np.ndarray, theta: np.ndarray) -> Batch:
        """Every fold and target set, for these strengths and their thetas."""
        fold, candidate, target_set = np.indices((self.folds, len(strength), self.target_sets))
        flat = theta.swapaxes(0, 1).reshape(-1, *theta.shape[3:])
        own_strength = strength[candidate.ravel()].astype(theta.dtype)
        return Batch(fold.ravel(), target_set.ravel(), own_strength, flat.copy())

    def by_candidate(self, values: np.ndarray, candidates: int) -> np.ndarray:
        """A whole batch's values, with the axes (candidates, folds, target_sets)."""
        shape = (self.folds, candidates, self.target_sets, *values.shape[1:])
        return values.reshape(shape).swapaxes(0, 1)

    def finish(self, batch: Batch) -> Bool[np.ndarray, " fits"]:
        """Check the batch, improving its thetas where that fails. Returns which fits passed."""
        doubtful = np.flatnonzero(~self.check(batch, self.shares_curvature))
        for tightening in TIGHTENINGS:
            if len(doubtful):
                some = batch.take(doubtful)
                self.descend(some, tightening)
                batch.theta[doubtful] = some.theta
                shared = self.shares_curvature and tightening == TIGHTENINGS[0]
                doubtful = doubtful[~self.check(some, shared)]
        is_sure = ~np.isin(np.arange(len(batch.fold)), doubtful)
        if self.passes.loss.link == "log":  # counts that are all zero have no optimum
            is_sure &= self.present[batch.fits].all(-1)
        return is_sure

    def descend(
        self, batch: Batch, tightening: float = 1, last: Hessians | None = None
    ) -> Hessians:
        """Move `batch.theta` toward the optima, in place, by ever longer rounds of L-BFGS.

        Each round measures the curvature anew, for the fits that are still running. The first round
        may reuse the `last` batch's Hessians, until their steps have cost as much as measuring.
        Returns the first round's Hessians, which cover every fold, for the next batch.
        """
        running = np.arange(len(batch.fold))
        first: Hessians | None = None
        for turn, steps in enumerate(ROUNDS):
            some = batch.take(running)
            every_fit = np.arange(len(running))
            shared = self.shares_curvature and turn < SHARED_ROUNDS
            extra_steps = self._cost_of_measuring(some, shared)
            if turn == 0 and last is not None and last.steps_served < extra_steps:
                hessians = last
            else:
                hessians = self.measure(some, shared, cautious=False, roughly=turn < ROUGH_ROUNDS)
            white = self._whitening(some, hessians, cautious=False)

            # A decrement of d moves the loss by about √(d · loss_scale), on any rows. To keep that
            # within held_out · loss_scale, d may be up to held_out² · loss_scale.
            loss_scale = hessians.loss_scale[hessians.place_of(some)]
            held_out = self.tolerance.held_out or 0
            tolerance = tightening * DECREMENT_SHARE * held_out**2 * loss_scale
            slope_after = functools.partial(self._white_gradient, some, white)
            first_slope = white.whiten(self._gradient(some), every_fit).reshape(len(running), -1)
            found = lbfgs(slope_after, first_slope, tolerance, steps + extra_steps)
            batch.theta[running] += white.restore(found.point.reshape(some.theta.shape), every_fit)
            if first is None:
                first = hessians
            first = first._replace(steps_served=first.steps_served + found.steps)
            running = running[found.unfinished]
            if not len(running):
                break
        assert first is not None
        return first

    def check(self, batch: Batch, shared: bool) -> Bool[np.ndarray, " fits"]:
        """Whether the step that remains is negligible, by the rule of `linear/stopping.py`.

        That step is Newton's, under a `cautious` Hessian: each row has its smallest curvature among
        the probes, and an allowance for rounding is subtracted. A Hessian that is too small makes
        the step too long, so the estimate is conservative. It is no bound: a fit between the probes
        may curve less than they do, and with several outputs it relies on `BLOCKS_MARGIN`.
        """
        hessians = self.measure(batch, shared, cautious=True)
        white = self._whitening(batch, hessians, cautious=True)
        unit = hessians.logit_unit[hessians.place_of(batch)]
        every_fit = np.arange(len(batch.fold))
        step = white.restore(white.whiten(self._gradient(batch), every_fit), every_fit)
        enough = self.tolerance.movement * unit
        movement, held_out = self.passes.effect(batch.fits, batch.theta, step, enough)
        return is_negligible(np, self.tolerance, movement, unit, held_out) & np.isfinite(unit)

    def measure(
        self, batch: Batch, shared: bool, cautious: bool, roughly: bool = False
    ) -> Hessians:
        """The curvature near a batch's thetas: for each fold, or `shared`, in one pass for all."""
        folds = np.unique(batch.fold)
        probes = self._probes(batch, folds, shared, cautious)
        probe_fits = Fit(batch.fold[probes], batch.target_set[probes])
        hessians_at = self.passes.rough_hessians if roughly else self.passes.lower_hessians
        found = hessians_at(folds, probe_fits, batch.theta[probes], self.plan.blocks)

        # A problem takes the least logit_unit and loss_scale among its own probes.
        is_own = np.broadcast_to(probe_fits.fold == folds[:, None], found.total_slope.shape)
        place_in_folds = is_own.nonzero()[0]
        target_set = np.broadcast_to(probe_fits.target_set, is_own.shape)[is_own]
        problem = place_in_folds, target_set
        total_slope = found.total_slope[is_own]
        total_curvature = found.total_curvature[is_own]
        probe_unit = logit_scale(np, self.passes.loss, total_slope, total_curvature)
        logit_unit, loss_scale = np.full((2, len(folds), self.target_sets), np.inf)
        np.minimum.at(logit_unit, problem, probe_unit)
        np.minimum.at(loss_scale, problem, probe_unit * total_slope)
        logit_unit[~found.is_convex] = np.nan  # there may be several minima, so the check must fail
        return Hessians(folds, found, logit_unit, loss_scale)

    def _whitening(self, batch: Batch, hessians: Hessians, cautious: bool) -> Whitening:
        return whitening(
            hessians.of_loss.matrices,
            hessians.of_loss.noise,
            hessians.folds.searchsorted(batch.fold),
            batch.strength,
            self.pattern,
            self.present[batch.fits],
            ignores_shift=self.ignores_shift,
            cautious=cautious,
            threads=self.passes.design.resources.threads,
        )

    def _probes(
        self, batch: Batch, folds: Int[np.ndarray, " folds"], shared: bool, cautious: bool
    ) -> Int[np.ndarray, "#folds probes"]:
        """Indices into the batch, of a few fits of each problem: (1, probes) if they are `shared`.

        Along one path the logits move smoothly, so a few fits show what all of them span. A descent
        need not be `cautious`, and takes only the weakest penalty's. The probes are filled up
        with repeats to one number, so that all calls share a program.
        """
        problem = batch.fold * self.target_sets + batch.target_set
        order = np.argsort(problem, kind="stable")
        _, first, count = np.unique(problem[order], return_index=True, return_counts=True)
        along = np.linspace(0, 1, PROBES) if cautious else np.ones(1)
        places = np.rint(along * (count[:, None] - 1)).astype(int)
        probes = order[(first[:, None] + places).ravel()]
        length = probes_per_hessian(self.folds, self.target_sets, self.plan.folds_share_curvature)
        groups = [probes] if shared else [probes[batch.fold[probes] == fold] for fold in folds]
        return np.array([np.resize(group, length) for group in groups])

    def _cost_of_measuring(self, batch: Batch, shared: bool) -> int:
        """How many steps cost about as much as measuring the curvature anew, up to a limit.

        The unit of cost is one product of the table with a vector, which is rows · width
        multiply-adds. Each cost is for one output.
        """
        if not self.plan.blocks:
            return MOST_EXTRA_STEPS
        width, rows = self.passes.width, self.passes.layout.rows
        folds = len(np.unique(batch.fold))
        grams = width * (1 if shared else folds)  # each takes rows · width² multiply-adds
        factorisations = folds * FACTORISATION_COST * width**2 / rows  # width³ / (rows · width)
        # A fit takes one product for its logits and one for its gradient. A short call is padded.
        step = 2 * max(len(batch.fold), self.passes.fits_per_call)
        return int(min((grams + factorisations) / step, MOST_EXTRA_STEPS))

    def _white_gradient(
        self, batch: Batch, white: Whitening, step: np.ndarray, fits: np.ndarray
    ) -> np.ndarray:
        """The gradient after a step from these fits' thetas. Both are in whitened coordinates."""
        moved = white.restore(step.reshape(len(fits), *batch.theta.shape[1:]), fits)
        some = batch if len(fits) == len(batch.fold) else batch.take(fits)
        moved += some.theta
        return white.whiten(self._gradient(some._replace(theta=moved)), fits).reshape(len(fits), -1)

    def _gradient(self, batch: Batch) -> Thetas:
        """The penalty's gradient plus the loss's, which one pass gives for all the fits."""
        gradient = batch.theta * self.pattern
        gradient *= batch.strength[:, None, None]
        gradient += self.passes.gradient(batch.fits, batch.theta)
        return gradient


class _Anchors:
    """The anchors, which are solved as the candidates come to need them."""

    def __init__(self, path: _Path, position: Float[np.ndarray, " candidates"]) -> None:
        self.path = path
        self.waiting = _spaced(position)
        self.solved: dict[float, np.ndarray] = {}
        self.hessians: Hessians | None = None
        self.at_once = max(path.passes.fits_per_call // (path.folds * path.target_sets), 1)

    def interpolate(self, position: Float[np.ndarray, " candidates"]) -> np.ndarray:
        """Thetas for candidates that are no stronger than any asked for before."""
        margin = ANCHOR_SPACING * NODES_BETWEEN / 2
        while self.waiting and min(self.solved, default=np.inf) > position[-1] - margin:
            self._solve_next()
        self.solved = {at: theta for at, theta in self.solved.items() if at <= position[0] + REACH}
        return self._predicted(position, list(self.solved), NODES_BETWEEN)

    def _solve_next(self) -> None:
        """Solve the next few anchors together, each from a polynomial through the earlier ones."""
        wave = [at for at in self.waiting[: self.at_once] if at >= self.waiting[0] - WAVE_DECADES]
        del self.waiting[: len(wave)]
        # Nodes that lie close together would magnify their own errors far along the path.
        newest_first = list(self.solved)[::-1]
        far_apart = newest_first[::2] if self.at_once > 1 else newest_first
        starts = self._predicted(np.array(wave), far_apart, NODES_BEYOND)
        batch = self.path.batch(10 ** np.array(wave), starts)
        self.hessians = self.path.descend(batch, last=self.hessians)
        for at, theta in zip(wave, self.path.by_candidate(batch.theta, len(wave)), strict=True):
            is_finite = np.isfinite(theta).all((-2, -1), keepdims=True)
            self.solved[at] = np.where(is_finite, theta, self.path.null_theta)

    def _predicted(self, position: np.ndarray, anchors: list[float], nodes: int) -> np.ndarray:
        """The thetas at these positions, by a polynomial through the nearest of these anchors."""
        null = self.path.null_theta
        if not anchors:
            return np.broadcast_to(null, (len(position), *null.shape))
        known = np.array(anchors)
        distance = abs(position[:, None] - known)
        rank = distance.argsort(1).argsort(1)  # 0 for the nearest anchor
        is_node = (rank == 0) | ((rank < nodes) & (distance <= REACH))

        weights = lagrange_weights(position, known, is_node)
        used = is_node.any(0)
        stacked = np.array([self.solved[at] for at in known[used].tolist()])
        predicted = np.tensordot(weights[:, used].astype(null.dtype), stacked, 1)
        return np.where(self.path.present[..., None], predicted, null)


def _spaced(position: Float[np.ndarray, " candidates"]) -> list[float]:
    """Some of the falling positions, with both ends, no two much closer than the spacing."""
    chosen: list[float] = []
    for at in position.tolist():
        if not chosen or chosen[-1] - at >= ANCHOR_SPACING:
            chosen.append(at)
    if not chosen:
        return chosen
    gap = chosen[-1] - position[-1]
    if gap > 0:  # the weakest penalty is always an anchor
        if gap < ANCHOR_SPACING / 2 and len(chosen) > 1:
            chosen.pop()
        chosen.append(float(position[-1]))
    return chosen

"""Damped proximal Newton: any smooth cost, convex or not, plus a convex penalty such as L1.

Each step minimises the cost's quadratic model, with the penalty kept exact (Lee, Sun and Saunders).
A step counts only if the true objective falls. Otherwise it is shortened; and where that fails, or
the cost curves downward, its damping is raised, as in Levenberg and Marquardt's method.

After a step that was shortened, the next is likely to be too. If its model is solved by conjugate
gradients, they then stop early, as in the inexact method of Dembo, Eisenstat and Steihaug.

A fit has converged after a whole, undamped step that its problem calls negligible, or whose gain is
lost in rounding. Near the optimum each step squares the error, so what remains is far smaller yet.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Int

from jaxbasics.solvers.driver import Driver, Mask, Scalars, Vectors
from jaxbasics.solvers.quadratic import ROUGH_TOLERANCE, Quadratic, minimise_quadratic

MAX_STEPS = 300
SHORTEST = 1e-5  # share of a step that the line search tries
SUFFICIENT_GAIN = 0.01  # share of the promised gain that a step must deliver (Armijo's rule)
MOST_HELD_BACK = 0.1  # share of the gain, by the Hessian's jitter, in a fit's last step
FIRST_DAMPING = 0.02  # after an undamped step has failed
DAMPING_RISE = 8  # the damping is multiplied by this after a failed step
DAMPING_FALL = 5  # and divided by this after a good one
HOPELESS_DAMPING = 1e30  # at which a fit gives up
# Changes in the objective are compared with its size times these powers of the dtype's epsilon.
ROUNDING_POWER = 1.15  # a smaller promised gain counts as none
UNSEEN_GAIN_POWER = 0.7  # a smaller one cannot be confirmed by subtracting two objectives
HARMLESS_RISE_POWER = 0.5  # a step that promises so little may raise the objective by this much

Entries = Int[np.ndarray, "fits chosen"]


class Evaluation(NamedTuple):
    """The objective at a point, and the verdict on the step that led there."""

    point: Vectors
    value: Scalars  # with the penalty
    slope: Vectors  # without it
    step_was_negligible: Mask


class Problem(Protocol):
    """What Newton's method minimises. Its methods may skip the fits that are not `wanted`."""

    def evaluate(self, point: Vectors, step: Vectors, wanted: Mask) -> Evaluation: ...

    def working_set(self, here: Evaluation, wanted: Mask) -> Entries | None:
        """The entries that the next step may change, or None for all."""

    def missed_no_entry(self, end: Evaluation, entries: Entries, rounding: Scalars) -> Mask:
        """Whether the optimality conditions hold outside the working set too."""

    def expand(
        self, here: Evaluation, damping: Scalars, entries: Entries | None, wanted: Mask
    ) -> Quadratic:
        """The quadratic model in those entries. A damping of 1 at least doubles its curvature."""


class Descent(NamedTuple):
    """Each fit's state between two of Newton's steps, and in the end its result."""

    here: Evaluation
    damping: Scalars
    is_far: Mask  # whether the last step was shortened, or failed
    converged: Mask
    steps: Any


class _Proposal(NamedTuple):
    """The minimum of the quadratic model."""

    point: Vectors
    promised: Scalars  # the gain, by the model
    solved: Mask
    rounding: Scalars  # a gain that is too small to be told from zero
    entries: Any  # the working set


class _Search(NamedTuple):
    trial: Evaluation
    length: Scalars  # of the next trial, as a share of the proposed step
    accepted: Mask
    was_whole: Mask


def newton(driver: Driver, problem: Problem, start: Vectors, max_steps: int | None) -> Descent:
    """Descend from `start` until each fit has converged, or has taken `max_steps`."""
    xp = driver.xp
    fits = len(start)
    eps = float(xp.finfo(start.dtype).eps)
    no_damping = 64 * eps

    first = problem.evaluate(start, xp.zeros_like(start), xp.ones(fits, bool))
    # A perfect fit has an objective of zero, which nothing can be small beside.
    least_size = eps**0.5 * abs(first.value)

    def step(state: Descent, running: Mask) -> Descent:
        size = abs(state.here.value) + least_size
        proposal = _propose(driver, problem, state, size, running)
        search = _line_search(driver, problem, state.here, proposal, size, running)

        nothing_to_gain = abs(proposal.promised) <= proposal.rounding
        negligible = search.trial.step_was_negligible | nothing_to_gain
        settled = search.accepted & search.was_whole & negligible
        undamped = state.damping <= no_damping
        complete = proposal.solved
        if proposal.entries is not None:
            missed_none = problem.missed_no_entry(search.trial, proposal.entries, proposal.rounding)
            complete = complete & missed_none

        lowered = xp.where(
            settled, no_damping, xp.maximum(state.damping / DAMPING_FALL, no_damping)
        )
        raised = xp.where(undamped, FIRST_DAMPING, DAMPING_RISE * state.damping)
        return Descent(
            here=driver.select(search.accepted, search.trial, state.here),
            damping=xp.where(search.accepted, lowered, raised),
            is_far=~(search.accepted & search.was_whole),
            converged=settled & undamped & complete,
            steps=state.steps + 1,
        )

    def unfinished(state: Descent) -> Mask:
        may_go_on = (state.steps < (max_steps or MAX_STEPS)) & (state.damping < HOPELESS_DAMPING)
        return ~state.converged & may_go_on & xp.isfinite(state.here.value)

    begun = Descent(
        here=first,
        damping=xp.full(fits, no_damping, start.dtype),
        is_far=xp.zeros(fits, bool),
        converged=xp.zeros(fits, bool),
        steps=xp.zeros(fits, xp.int32),
    )
    return driver.repeat(step, begun, unfinished=unfinished)


def _propose(
    driver: Driver, problem: Problem, state: Descent, size: Scalars, running: Mask
) -> _Proposal:
    """Minimise the quadratic model around each fit's point. `size` is that of its objective."""
    entries = problem.working_set(state.here, running)
    model = problem.expand(state.here, state.damping, entries, running)
    is_rough = state.is_far & (not model.can_factorise)
    model = model._replace(tolerance=driver.xp.where(is_rough, ROUGH_TOLERANCE, model.tolerance))
    # Both the objective and the coefficients themselves are known only to their last digits.
    eps = float(driver.xp.finfo(model.point.dtype).eps)
    rounding = eps**ROUNDING_POWER * size + 100 * eps**2 * (model.diagonal * model.point**2).sum(-1)
    end, solved = minimise_quadratic(driver, model, running, rounding)
    solved = solved & ~is_rough
    promised = model.gain(end)

    point = end.point
    if entries is not None:  # a working set changes its size, so this is on the host
        point = state.here.point.copy()
        np.put_along_axis(point, entries, end.point, axis=-1)

    if model.jitter is not None:
        # Where the jitter outweighs the true curvature, a step is short however far the optimum.
        held_back = (model.jitter * (end.point - model.point) ** 2).sum(-1)
        allowed = MOST_HELD_BACK * promised + eps**UNSEEN_GAIN_POWER * size + rounding
        solved = solved & (held_back <= allowed)
    return _Proposal(point, promised, solved, rounding, entries)


def _line_search(
    driver: Driver,
    problem: Problem,
    here: Evaluation,
    proposal: _Proposal,
    size: Scalars,
    running: Mask,
) -> _Search:
    """Try the whole step, then a quarter of it, and so on, until the objective falls enough."""
    xp = driver.xp
    promised = proposal.promised
    eps = float(xp.finfo(promised.dtype).eps)
    move = proposal.point - here.point
    too_small_to_see = abs(promised) <= eps**UNSEEN_GAIN_POWER * size + proposal.rounding

    def attempt(search: _Search, searching: Mask) -> _Search:
        whole = search.length == 1
        step = search.length[:, None] * move
        # Adding the whole move would spoil the exact zeros of the proposal.
        point = xp.where(whole[:, None], proposal.point, here.point + step)
        trial = problem.evaluate(point, step, searching)

        gained = here.value - trial.value  # a NaN fails every test
        descends = (promised > 0) & (gained >= SUFFICIENT_GAIN * search.length * promised)
        harmless = too_small_to_see & (gained >= -(eps**HARMLESS_RISE_POWER) * size)
        accepted = descends | harmless | (whole & trial.step_was_negligible)
        return _Search(trial, length=search.length / 4, accepted=accepted, was_whole=whole)

    def unfinished(search: _Search) -> Mask:
        worth_trying = (search.length == 1) | ((promised > 0) & (search.length > SHORTEST))
        return running & ~search.accepted & worth_trying

    untried = xp.zeros(len(move), bool)
    start = _Search(here, xp.ones_like(promised), accepted=untried, was_whole=untried)
    return driver.repeat(attempt, start, unfinished=unfinished)

"""A request's fits on a design: the plan's quick method, and its exact one for what that leaves."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from jaxbasics.core.estimator import Status
from jaxbasics.engine.design import Design
from jaxbasics.engine.exact import Chosen, ExactSolver, Starts
from jaxbasics.engine.least_squares import by_qr, lasso_by_gram, ridge_by_gram
from jaxbasics.engine.many_classes import softmax_path
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.path import follow_path
from jaxbasics.engine.requests import FLOAT64_SEARCH, UNSURE, Request, Solved
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.linear.intercepts import NullModel, null_model, with_classes_centred
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.runtime.leader import led_by_first_host

NEWTON_STEPS_FOR_RIDGE = 6  # one is exact but for rounding, and the others refine it
BYTES_PER_COEFFICIENT = 4 * 8  # four arrays of theta's size, in float64

Chunks = Iterator[tuple[np.ndarray, Solved]]  # each with its candidates' numbers


def solve(design: Design, request: Request, plan: Plan, starts: Starts | None = None) -> Chunks:
    """Solve every candidate on every fold. This is the engine's entry point.

    It yields as many candidates at a time as memory allows. A method may ignore the starts.
    """
    if plan.quick is None:
        chunks = _exactly(design, request, plan, starts)
    else:
        chunks = (
            (members, _with_unsure_redone(design, request.take(members), plan, solved))
            for members, solved in _quickly(design, request, plan, starts)
        )
    for members, solved in chunks:
        yield members, _with_classes_centred(design, request.take(members), solved)


def null_of(design: Design, request: Request) -> NullModel:
    return null_model(np, request.loss, design.target_sums, design.columns.has_intercept)


def _quickly(design: Design, request: Request, plan: Plan, starts: Starts | None) -> Chunks:
    assert plan.quick is not None
    method: Callable[..., Chunks]
    dtype = design.dtype
    if plan.quick is Method.LBFGS:
        method = functools.partial(follow_path, plan=plan, null=null_of(design, request))
    elif plan.quick is Method.CLASS_BLOCKS:
        null = null_of(design, request)
        method = functools.partial(softmax_path, plan=plan, null=null, starts=starts)
    elif plan.quick is Method.NEWTON:
        method = functools.partial(_few_newton_steps, plan=plan, null=null_of(design, request))
    else:
        dtype = np.dtype(np.float64)
        method = ridge_by_gram if plan.quick is Method.RIDGE else lasso_by_gram
    passes = CompiledPasses(design, request.loss, dtype, plan.quick)
    return led_by_first_host(design.resources.placement, passes, lambda own: method(own, request))


def _few_newton_steps(
    passes: CompiledPasses, request: Request, plan: Plan, null: NullModel
) -> Chunks:
    """For ridge. One step lands on the optimum, unless rounding hides it, and then QR is needed."""
    request = request._replace(max_steps=NEWTON_STEPS_FOR_RIDGE)
    plan = plan._replace(exact=Method.NEWTON)
    for members, chosen in _chunks(passes.design, request):
        solved = ExactSolver(passes, request.take(members), plan, null).solve(chosen, None)
        yield members, Solved.checked(solved.theta, solved.status == Status.CONVERGED)


def _exactly(design: Design, request: Request, plan: Plan, starts: Starts | None) -> Chunks:
    for members, chosen in _chunks(design, request):
        own_starts = None if starts is None else starts[members]
        yield members, _exact_fits(design, request.take(members), plan, chosen, own_starts)


def _chunks(design: Design, request: Request) -> Iterator[tuple[np.ndarray, Chosen]]:
    """As many candidates as memory allows, with all of their fits chosen."""
    count = len(request.penalties.l2)
    target_sets, outputs, _ = design.layout.y.shape
    candidate_bytes = BYTES_PER_COEFFICIENT * design.folds * target_sets * outputs * design.width
    at_once = max(int(design.resources.memory * FITS_SHARE) // candidate_bytes, 1)
    for members in np.array_split(np.arange(count), -(-count // at_once)):
        yield members, np.ones((len(members), design.folds, target_sets), bool)


def _with_unsure_redone(design: Design, request: Request, plan: Plan, solved: Solved) -> Solved:
    unsure = solved.status == UNSURE
    if not unsure.any():
        return solved
    # What defeated the quick method is likely to be delicate, so it gets a tighter tolerance.
    if request.accuracy.newton.movement > FLOAT64_SEARCH.newton.movement:
        request = request._replace(accuracy=FLOAT64_SEARCH)
    theta = solved.expanded().theta.astype(float)
    redone = _exact_fits(design, request, plan, unsure, theta)
    return Solved(
        theta=np.where(unsure[..., None, None], redone.theta, theta),
        status=np.where(unsure, redone.status, solved.status),
        steps=np.where(unsure, redone.steps, solved.steps),
    )


def _exact_fits(
    design: Design, request: Request, plan: Plan, chosen: Chosen, starts: Starts | None
) -> Solved:
    null = null_of(design, request)

    def method(passes: CompiledPasses) -> Iterator[Solved]:
        if plan.exact is not Method.LEAST_SQUARES:
            yield ExactSolver(passes, request, plan, null).solve(chosen, starts)
            return
        theta = by_qr(passes, request.penalties, null.intercept[..., 0], chosen)
        yield Solved.checked(theta, np.ones(chosen.shape, bool))

    passes = CompiledPasses(design, request.loss, np.float64, plan.exact)
    (solved,) = led_by_first_host(design.resources.placement, passes, method)
    return solved


def _with_classes_centred(design: Design, request: Request, solved: Solved) -> Solved:
    """A softmax has many optima. The one to keep is centred in the model's own terms."""
    if not request.loss.ignores_shift(solved.theta.shape[3]):
        return solved
    l1 = request.penalties.l1
    if l1 is not None:
        each_feature = l1 + np.zeros(design.width - 1)
        each_column = np.pad(each_feature, ((0, 0), (0, 0), (0, 1)))  # the intercept has none
        l1 = each_column[:, None, :, None]  # with axes for the folds and the outputs
    if request.penalty_or_bounds is not None:
        l1 = request.penalty_or_bounds.sees_shift(np, l1)
    return solved._replace(theta=with_classes_centred(np, solved.theta, l1))

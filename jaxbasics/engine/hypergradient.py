"""The slope of a held-out score in a penalty, by the implicit function theorem.

At the optimum, among the entries that can move,

    H · d theta = -theta · d l2 - sign(theta) · d l1.

So with g the score's gradient in theta, one solve for H⁻¹ · g gives the slope in every feature's
penalty. `Objective.inverse_hessian` is the same H that `jax.grad` of the pure `solve` uses.
"""

import numpy as np
from jaxtyping import Float

from jaxbasics.engine.design import Design
from jaxbasics.engine.exact import ExactSolver
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import FitIndex, Request
from jaxbasics.engine.scores import Scorer, score_and_slope
from jaxbasics.engine.solve import null_of
from jaxbasics.linear.plan import Plan
from jaxbasics.solvers.groups import Groups


def scores_and_slopes(
    design: Design,
    request: Request,
    plan: Plan,
    theta: Float[np.ndarray, "folds target_sets outputs width"],
    scorer: Scorer,
    penalty: str,
) -> tuple[Float[np.ndarray, " folds"], Float[np.ndarray, "folds features"]]:
    """One candidate's score on each fold, and its derivative in each feature's "l1" or "l2"."""
    each_fold = [score_and_slope(design, scorer, own, fold) for fold, own in enumerate(theta)]
    scores, gradient = map(np.array, zip(*each_fold, strict=True))

    every_fit = FitIndex.every([0], *theta.shape[:2])
    passes = CompiledPasses(design, request.loss, np.float64, plan.exact)
    solver = ExactSolver(passes, request, plan, null_of(design, request))
    slopes = np.empty_like(theta)
    for batch in every_fit.in_batches(passes.fits_per_call):
        optimum = theta[batch.fits].reshape(len(batch.fold), -1)
        objective = solver.objective(batch)
        inverse = objective.inverse_hessian(optimum, rough=False)
        response = inverse(gradient[batch.fits].reshape(optimum.shape))
        if penalty == "l2":
            each = response * optimum
        elif isinstance(objective.penalty, Groups):
            each = objective.penalty.slope_in_l1(optimum, response)
        else:
            each = response * np.sign(optimum)
        slopes[batch.fits] = -each.reshape(-1, *theta.shape[2:])
    return scores, slopes.sum((1, 2))[:, :-1]

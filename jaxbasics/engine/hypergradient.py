"""The slope of a held-out score in a penalty, by the implicit function theorem.

At the optimum, among the entries that can move,

    H · d theta = -theta · d l2 - sign(theta) · d l1.

So with g the score's gradient in theta, one solve for H⁻¹ · g gives the slope in every feature's
penalty. `Objective.inverse_hessian` is the same H that `jax.grad` of the pure `solve` uses.
"""

import numpy as np
from jaxtyping import Float

from jaxbasics.engine.design import Design
from jaxbasics.engine.exact import Cells, ExactSolver
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import Request
from jaxbasics.engine.scores import Scorer, score_and_slope
from jaxbasics.engine.solve import null_of
from jaxbasics.linear.plan import Plan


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

    cells = Cells(*np.ones((1, *theta.shape[:2]), bool).nonzero())
    passes = CompiledPasses(design, request.loss, np.float64, plan.exact)
    solver, response = (
        ExactSolver(passes, request, plan, null_of(design, request)),
        np.empty_like(theta),
    )
    for batch in cells.in_batches(passes.block):
        optimum = theta[batch.fits].reshape(len(batch.fold), -1)
        inverse = solver.objective(batch).inverse_hessian(optimum, rough=False)
        found = inverse(gradient[batch.fits].reshape(optimum.shape))
        response[batch.fits] = found.reshape(-1, *theta.shape[2:])

    push = theta if penalty == "l2" else np.sign(theta)
    return scores, -(response * push).sum((1, 2))[:, :-1]

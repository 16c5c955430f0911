"""The engine's exact fits: a model, a path of them, a grid's start, and a score's slope."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Info, Params, Status
from jaxbasics.engine.exact import solve_exactly
from jaxbasics.engine.fold import Fold
from jaxbasics.engine.hypergradient import ScoreAndSlopes, score_and_slope
from jaxbasics.engine.inference import inference_facts
from jaxbasics.engine.passes import derivatives
from jaxbasics.engine.penalties import Solved
from jaxbasics.engine.requests import FIT, requests
from jaxbasics.engine.solve import solve
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.logistic import LogisticRegression
from jaxbasics.linear.loss import ABSENT
from jaxbasics.linear.model import LinearParams
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.metrics import Metric
from jaxbasics.search.linear import LinearWork
from jaxbasics.solvers.auto import AutoSolver

Facts = dict[str, np.ndarray]


def fit_one(
    work: LinearWork, model: Estimator, key: Any, with_facts: bool
) -> tuple[Params, Info, Facts]:
    """It starts from a fold's solution, if the search kept one under this key."""
    last = linear_step(model)
    with work.threads(model, 1) as (_, resources_for), np.errstate(all="ignore"):
        fold = work.fold(model, work.table(model), resources_for(0))
        solved = _exact_fits(work, fold, model, {}, [key])
        penalised = bool(np.any(last.l2) or np.any(last._l1))
        facts = inference_facts(fold, last._loss, solved.theta[0], penalised) if with_facts else {}
    own = LinearParams._make(part[0, ...] for part in _unpacked(work, model, fold, solved))
    params = (*fold.step_params, own) if isinstance(model, Pipeline) else own
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))
    status = max(solved.status.max(), fold.step_status) if finite else Status.NOT_FINITE
    return params, Info(np.array(status, np.int32), np.array(solved.steps.max(), np.int32)), facts


def fit_path(
    work: LinearWork, model: Estimator, swept: dict[str, np.ndarray], keys: list[Any]
) -> tuple[np.ndarray, np.ndarray, Int[np.ndarray, " candidates"]]:
    """Each candidate's coefficients, intercept and status."""
    with work.threads(model, 1) as (_, resources_for), np.errstate(all="ignore"):
        fold = work.fold(model, work.table(model), resources_for(0))
        solved = _exact_fits(work, fold, model, swept, keys)
    return *_unpacked(work, model, fold, solved), solved.status.max(1)


def zeroing_l1(work: LinearWork, model: Estimator) -> tuple[Any, int]:
    """The least l1 that leaves every penalised coefficient zero, and the number of features.

    A coefficient stays at zero for as long as the loss's slope there is less than its l1. If the
    model has an l1 for each feature, the answer is a multiple of those.
    """
    last = linear_step(model)
    pattern = last._l1 if np.ndim(last._l1) == 1 and np.any(last._l1) else 1.0
    last = last.replace(solver=AutoSolver(), l1=pattern, l2=0.0)
    if last._loss.form == "whole":
        last = LogisticRegression(l1=pattern, l2=0.0, intercept=last.intercept)
    model = Pipeline(*steps_of(model)[:-1], last)
    with work.threads(model, 1) as (_, resources_for), np.errstate(all="ignore"):
        fold = work.fold(model, table := work.table(model), resources_for(0))
        l1 = np.append(pattern + np.zeros(fold.width - 1), 0)
        design, free = fold.train.design(np.float64), np.flatnonzero(l1 == 0)
        small = design.columns(free)
        part = fold.train._replace(design=lambda _: small)
        ((_, request),) = requests(last.replace(l1=0.0), {}, table, FIT)
        logits = small.times(solve_exactly(part, request, None).theta[0])
        passes = part.passes(last._loss, np.float64)
        slope = design.pull(passes.over(derivatives, logits, np.arange(len(logits)))[1])
    return pattern * float(np.max(abs(slope[..., l1 > 0]) / l1[l1 > 0])), fold.width - 1


def score_slopes(
    work: LinearWork, model: Estimator, name: str, folds: Folds, metric: Metric
) -> list[tuple[float, int, Float[np.ndarray, " features"]]]:
    """On each fold: the score, the fit's status, and the slope in each feature's l1 or l2."""
    (train, test), scorer = (
        map(np.asarray, folds),
        ScoreAndSlopes((metric,), model._traits.log_link),
    )
    with work.threads(model, len(train)) as (each, resources_for):

        def one(index: int) -> tuple[float, int, np.ndarray]:
            table = work.table(model, train[index], test[index])
            with np.errstate(all="ignore"):
                fold = work.fold(model, table, resources_for(index))
                ((_, request),) = requests(model, {}, table, FIT)
                solved = _exact_fits(work, fold, model, {}, [None])
                score, slope = score_and_slope(fold, request, solved.theta[0], scorer, name)
            return score, max(solved.status.max(), fold.step_status), slope

        return list(each(one, range(len(train))))


def _exact_fits(
    work: LinearWork, fold: Fold, model: Estimator, swept: dict[str, np.ndarray], keys: list[Any]
) -> Solved:
    found, order = [], list[int]()
    for members, request in requests(model, swept, work.table(model), FIT):
        starts = [work.kept.starts.get(keys[member]) for member in members]
        known = all(start is not None for start in starts)
        for some, solved in solve(
            fold, request, fold.from_params(np.array(starts)) if known else None
        ):
            found.append(solved)
            order.extend(members[some])
    return Solved.joined(found, 0).take(np.argsort(order))


def _unpacked(
    work: LinearWork, model: Estimator, fold: Fold, solved: Solved
) -> tuple[np.ndarray, np.ndarray]:
    theta = fold.to_params(solved.theta).reshape(len(solved.theta), *work.data.outputs, -1)
    intercept = theta[..., -1]
    if linear_step(model)._loss.ignores_shift(solved.theta.shape[2]) and fold.train.intercept:
        present = solved.theta[:, 0, :, -1] != ABSENT
        intercept = intercept - present * intercept.mean(1, keepdims=True, where=present)
    return theta[..., :-1], intercept

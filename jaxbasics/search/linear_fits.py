"""The engine's exact fits: a model, a path of them, a grid's start, and a score's slope."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Info, Params, Status
from jaxbasics.engine.design import Design
from jaxbasics.engine.hypergradient import scores_and_slopes
from jaxbasics.engine.inference import inference_facts
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import FIT, Solved, requests
from jaxbasics.engine.resources import Resources
from jaxbasics.engine.scores import Scorer
from jaxbasics.engine.solve import solve
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.intercepts import with_classes_centred
from jaxbasics.linear.logistic import LogisticRegression
from jaxbasics.linear.params import LinearParams
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.linear.tiles import Fit
from jaxbasics.metrics import Metric
from jaxbasics.search.linear import LinearWork, Requests, worst_status
from jaxbasics.solvers.auto import AutoSolver

Facts = dict[str, np.ndarray]


def fit_one(
    work: LinearWork, model: Estimator, key: Any, with_facts: bool
) -> tuple[Params, Info, Facts]:
    """It starts from a fold's solution, if the search kept one under this key."""
    last = linear_step(model)
    with _on_all_rows(work, model, {}) as (design, asked, plans):
        solved = _exact_fits(work, design, asked, plans, [key])
        penalised, theta = bool(np.any(last.l2) or np.any(last._l1)), solved.theta[0, 0]
        facts = inference_facts(design, last._loss, theta, penalised) if with_facts else {}
        own = LinearParams._make(part[0, ...] for part in _unpacked(work, model, design, solved))
    params = (*design.step_params(0), own) if isinstance(model, Pipeline) else own
    finite = all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(params))
    status = worst_status(design, solved).item() if finite else Status.NOT_FINITE
    return params, Info(np.array(status, np.int32), np.array(solved.steps.max(), np.int32)), facts


def fit_path(
    work: LinearWork, model: Estimator, swept: dict[str, np.ndarray], keys: list[Any]
) -> tuple[np.ndarray, np.ndarray, Int[np.ndarray, " candidates"]]:
    """Each candidate's coefficients, intercept and status."""
    with _on_all_rows(work, model, swept) as (design, asked, plans):
        solved = _exact_fits(work, design, asked, plans, keys)
        return *_unpacked(work, model, design, solved), solved.status.max((1, 2))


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
    with _on_all_rows(work, Pipeline(*steps_of(model)[:-1], last), {}) as (design, asked, plans):
        l1 = pattern + np.zeros(design.width - 1)
        # The fit that has only the unpenalised features.
        columns = design.columns._replace(multiplier=design.columns.multiplier * (l1 == 0))
        only_free = dataclasses.replace(design, columns=columns)
        theta = _exact_fits(work, only_free, asked, plans, [None]).theta[0, 0]

        fits = Fit(np.zeros(len(theta), int), np.arange(len(theta)))
        passes = CompiledPasses(design, last._loss, np.float64, plans[0].exact)
        slope = passes.gradient(fits, theta)[..., :-1]
    return pattern * float(np.max(abs(slope[..., l1 > 0]) / l1[l1 > 0])), design.width - 1


def score_slopes(
    work: LinearWork, model: Estimator, name: str, folds: Folds, metric: Metric
) -> list[tuple[float, int, Float[np.ndarray, " features"]]]:
    """On each fold: the score, the fit's status, and the slope in each feature's l1 or l2."""
    asked = requests(model, {}, len(work.targets(model)), FIT)
    ((_, request),), scorer = asked, Scorer((metric,), model._traits.log_link)

    def of_group(group: np.ndarray, resources: Resources) -> Iterator[tuple]:
        for _, design, plans in work.designs(
            model, work.rows(model, folds, group), asked, resources
        ):
            solved = _exact_fits(work, design, asked, plans, [None])
            scores, slopes = scores_and_slopes(
                design, request, plans[0], solved.theta[0], scorer, name
            )
            yield from zip(scores, worst_status(design, solved)[0], slopes, strict=True)

    every_fold = np.arange(np.shape(folds.train)[0])
    return list(work.over_folds(model, folds, every_fold, asked, of_group))


@contextlib.contextmanager
def _on_all_rows(
    work: LinearWork, model: Estimator, swept: dict[str, np.ndarray]
) -> Iterator[tuple[Design, Requests, list[Plan]]]:
    rows = work.rows(model)
    asked = requests(model, swept, len(rows.y), FIT)
    with work.resources() as resources, np.errstate(all="ignore"):
        ((_, design, plans),) = work.designs(model, rows, asked, resources)
        yield design, asked, plans


def _exact_fits(
    work: LinearWork, design: Design, asked: Requests, plans: list[Plan], keys: list[Any]
) -> Solved:
    """In the order of the candidates' numbers."""
    found, order = [], list[int]()
    for (members, request), plan in zip(asked, plans, strict=True):
        kept = [work.kept.starts.get(keys[member]) for member in members]
        starts = None
        if all(start is not None for start in kept):
            starts = design.from_params(0, np.array(kept))[:, None]
        for some, solved in solve(design, request, plan, starts):
            found.append(solved)
            order.extend(members[some])
    return Solved.joined(found).take(np.argsort(order))


def _unpacked(
    work: LinearWork, model: Estimator, design: Design, solved: Solved
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's coefficients and intercept, as the model keeps them."""
    params = design.to_params(0, solved.theta[:, 0])
    if linear_step(model)._loss.ignores_shift(params.shape[2]):
        params[..., -1:] = with_classes_centred(np, params[..., -1:], None)
    params = params.reshape(len(params), *work.data.outputs, -1)
    return params[..., :-1], params[..., -1]

"""The engine's exact fits: a model, a path, each fold's, a grid's start, and a score's slope."""

import contextlib
import dataclasses
from collections.abc import Generator, Iterator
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
from jaxbasics.engine.scores import Scorer, score
from jaxbasics.engine.solve import solve
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.intercepts import with_classes_centred
from jaxbasics.linear.logistic import LogisticRegression
from jaxbasics.linear.params import LinearParams
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.linear.tiles import Fit
from jaxbasics.metrics import Metric
from jaxbasics.penalties import Penalty
from jaxbasics.search.arguments.grid import Batch
from jaxbasics.search.compiled.keeping import Records
from jaxbasics.search.compiled.program import Metrics
from jaxbasics.search.linear.work import Chunk, LinearWork, Requests, worst_status
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.solvers.driver import HOST

Facts = dict[str, np.ndarray]


def fit_one(
    work: LinearWork, model: Estimator, key: Any, with_facts: bool
) -> tuple[Params, Info, Facts]:
    """Fit on all the rows, starting from the folds' solution if one was kept under `key`."""
    last = linear_step(model)
    with _on_all_rows(work, model, {}) as (design, asked, plans):
        solved = _exact_fits(work, design, asked, plans, [key])
        penalised = last._is_penalised
        theta = solved.theta[0, 0]
        facts = {}
        if with_facts:
            facts = inference_facts(design, last._loss, theta, penalised, work.data.sampling)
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


def fit_folds(
    work: LinearWork, batch: Batch, folds: Folds, wanted: np.ndarray, metrics: Metrics
) -> Generator[Chunk]:
    """As `LinearWork.score`, with each fit's params.

    A search stops once the scores have settled, which is sooner than the coefficients do. These
    fits go on to the optimum.
    """
    assert metrics is not None
    model = batch.model
    count = len(batch.members)
    asked = requests(model, batch.swept, len(work.targets(model)), FIT)
    scorer = Scorer(metrics, model._traits.log_link)

    def params_on(design: Design, solved: Solved, fold: int) -> Params:
        own = LinearParams._make(_unpacked(work, model, design, solved, fold))
        if not isinstance(model, Pipeline):
            return own
        steps = design.step_params(fold)
        return *jax.tree.map(lambda a: np.broadcast_to(a, (count, *np.shape(a))), steps), own

    def chunks_of(group: np.ndarray, resources: Resources) -> Iterator[Chunk]:
        rows = work.rows(model, folds, group)
        for own_folds, design, plans in work.designs(model, rows, asked, resources):
            solved = _exact_fits(work, design, asked, plans, [None] * count)
            scores = score(design, solved, scorer)[..., 0].swapaxes(0, 1)
            status = worst_status(design, solved).T
            each_fold = [params_on(design, solved, fold) for fold in range(design.folds)]
            params = jax.tree.map(lambda *leaves: np.stack(leaves), *each_fold)
            yield Chunk(np.arange(count), group[own_folds], scores, status, Records(params))

    return work.over_folds(model, folds, wanted, asked, chunks_of)


def zeroing_l1(work: LinearWork, model: Estimator) -> tuple[Any, int]:
    """The least l1 that leaves every penalised coefficient zero, and the number of features.

    A coefficient stays at zero for as long as the loss's slope there is less than its l1, and a
    group likewise by their norms. If the model has an l1 for each feature, the answer is a multiple
    of those. Under the user's own penalty it is only a guess: that for the lasso.
    """
    last: Any = linear_step(model)
    pattern = last.l1 if np.ndim(last.l1) == 1 and np.any(last.l1) else 1.0
    last = last.replace(solver=AutoSolver(), l1=pattern, l1_scale=None, l2=0.0)
    if isinstance(last._chosen_penalty, Penalty):
        last = last.replace(penalty=None)
    if last._loss.form == "whole":
        last = LogisticRegression(
            l1=pattern, l2=0.0, intercept=last.intercept, penalty=last._chosen_penalty
        )
    with _on_all_rows(work, Pipeline(*steps_of(model)[:-1], last), {}) as (design, asked, plans):
        l1 = pattern + np.zeros(design.width - 1)
        # The fit that has only the unpenalised features.
        columns = design.columns._replace(multiplier=design.columns.multiplier * (l1 == 0))
        only_free = dataclasses.replace(design, columns=columns)
        theta = _exact_fits(work, only_free, asked, plans, [None]).theta[0, 0]

        fits = Fit(np.zeros(len(theta), int), np.arange(len(theta)))
        passes = CompiledPasses(design, last._loss, np.float64, plans[0].exact)
        every_fit = np.ones(len(theta), bool)  # the fit above has compiled this pass
        slope = passes.evaluate(fits, theta, theta, every_fit).gradient.reshape(1, -1)

    weight = np.resize(np.append(l1, 0), slope.shape)
    strength = abs(slope)
    if last._chosen_penalty is not None:
        groups = last._penalty_or_bounds.of_fits(HOST, weight, design.width)
        strength, weight = groups.norms(slope), groups.weight
    return pattern * float(np.max(strength[weight > 0] / weight[weight > 0])), design.width - 1


def score_slopes(
    work: LinearWork, model: Estimator, name: str, folds: Folds, metric: Metric
) -> list[tuple[float, int, Float[np.ndarray, " features"]]]:
    """On each fold: the score, the fit's status, and the slope in each feature's l1 or l2."""
    asked = requests(model, {}, len(work.targets(model)), FIT)
    ((_, request),) = asked
    scorer = Scorer((metric,), model._traits.log_link)

    def of_group(group: np.ndarray, resources: Resources) -> Iterator[tuple]:
        rows = work.rows(model, folds, group)
        for _, design, plans in work.designs(model, rows, asked, resources):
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
    """Solve every request to the optimum, and return the solutions in the candidates' order."""
    found = []
    order: list[int] = []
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
    work: LinearWork, model: Estimator, design: Design, solved: Solved, fold: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's coefficients and intercept, as the model keeps them."""
    params = design.to_params(fold, solved.theta[:, fold])
    if linear_step(model)._loss.ignores_shift(params.shape[2]):
        params[..., -1:] = with_classes_centred(np, params[..., -1:], None)
    params = params.reshape(len(params), *work.data.outputs, -1)
    return params[..., :-1], params[..., -1]

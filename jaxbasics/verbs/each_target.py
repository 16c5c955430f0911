"""`sweep` with `select="each_target"`: a penalty of its own for each column of y."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.data.checks import trouble
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.metrics import Metric, is_mean_of_rows
from jaxbasics.results.sweeps.coefficient_path import CoefficientPath
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.arguments.folds import SweepFolds
from jaxbasics.search.arguments.grid import Candidate
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.scoring import DEFAULT_METRICS, TIE, choose, summarise
from jaxbasics.search.leave_one_out.scores import LeaveOneOut
from jaxbasics.search.pooling import held_out, why_pool
from jaxbasics.search.search import Search
from jaxbasics.verbs.declared import overridden
from jaxbasics.verbs.leave_one_out import check_some_score, leave_one_out_warnings


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EachTargetResult(SweepResult):
    """`scores` are means over the targets, and `best_index` is the best single candidate."""

    target_scores: Float[np.ndarray, "candidates folds targets"]
    target_best_index: Int[np.ndarray, " targets"]

    @property
    def best(self) -> Candidate:
        """Each penalty as an array of shape (targets, 1), which is how a model takes them."""
        winners = [self.candidates[index] for index in self.target_best_index]
        return {key: np.array([[each[key]] for each in winners], float) for key in winners[0]}

    @property
    def best_score(self) -> float:
        """The mean of each target's best. Each was chosen on these folds, so it flatters."""
        chosen = self.target_best_index
        return float(self.target_scores[chosen, :, np.arange(len(chosen))].mean())

    def coefficient_path(self, setting: str | None = None) -> CoefficientPath:
        """With one penalty for all targets at a time."""
        shared = {
            field.name: getattr(self, field.name) for field in dataclasses.fields(SweepResult)
        }
        return SweepResult(**shared).coefficient_path(setting)

    def __repr__(self) -> str:
        candidates, _, targets = self.target_scores.shape
        return (
            f"SweepResult(a penalty for each of {targets} targets, {self.metric}="
            f"{self.best_score:.4g}, {candidates} candidates × {self._folds_in_words})"
        )


def sweep_each_target(
    search: Search,
    candidates: list[Candidate],
    folds: SweepFolds,
    metrics: tuple[Metric, ...],
    halving: bool,
) -> SweepResult:
    """Score every target apart in one sweep, and choose each one's best candidate."""
    model = search.model
    data = search.dataset
    _check(search, candidates, halving)
    _check_metrics(search, folds, metrics)
    apart = dataclasses.replace(search, target_sets=data.outputs[0])
    if isinstance(folds, Folds):
        scores, status = apart.score(candidates, folds, metrics, search.checkpoint)
    else:
        scored = LeaveOneOut.of(apart).score_rows(candidates, metrics)
        scores, status = scored.scores, scored.status
        check_some_score(scored)

    losses = scores[:, :, 0].mean(1) * (-1 if metrics[0].higher_is_better else 1)
    losses[~np.isfinite(losses)] = np.inf
    hopeless = np.isinf(losses).all(0)
    if hopeless.any():
        raise ValueError(
            f"No candidate has a finite {metrics[0].name} for the targets "
            f"{np.flatnonzero(hopeless)[:10].tolist()}. Drop them if they are constant, or use "
            f"{DEFAULT_METRICS[model.task][0]}."
        )
    # Of equal scores, the strongest penalty wins.
    order = np.argsort([-sum(candidate.values()) for candidate in candidates], kind="stable")
    lowest = losses.min(0)
    is_tied = losses[order] <= lowest + TIE * abs(lowest)
    winners = order[is_tied.argmax(0)]
    means = scores.mean(-1)
    if isinstance(folds, Folds):
        messages = leaks(data, folds)
    else:
        messages = leave_one_out_warnings(data, scored, winners)
    return EachTargetResult(
        candidates=candidates,
        folds=folds,
        all_scores={metric.name: means[..., index] for index, metric in enumerate(metrics)},
        best_index=choose(model, candidates, summarise(means[..., 0]), metrics[0], "best"),
        warnings=overridden(model, data, candidates) + messages + trouble(model, status),
        target_scores=scores[:, :, 0],
        target_best_index=winners,
        _status=status,
        _metrics=metrics,
        _search=search,
    )


def _check_metrics(search: Search, folds: SweepFolds, metrics: tuple[Metric, ...]) -> None:
    """The targets' predictions are not pooled, so each fold must be able to carry the metrics."""
    data = search.dataset
    for metric in metrics:
        if isinstance(folds, Folds):
            reason = why_pool(metric, held_out(dataclasses.replace(data, y=data.weight), folds))
        else:
            reason = None if is_mean_of_rows(metric) else "rest on folds of one row"
        if reason:
            raise ValueError(
                f"Each target's {metric.name} would {reason}. Use "
                f"{DEFAULT_METRICS[search.model.task][0]}, or fewer folds."
            )


def _check(search: Search, candidates: list[Candidate], halving: bool) -> None:
    model, last = search.model, steps_of(search.model)[-1]
    if (
        halving
        or model.task not in ("regression", "multilabel")
        or not on_engine(model, search.placement.rows_elsewhere)
    ):
        raise ValueError(
            'select="each_target" is for the linear regressions and multilabel models, with their '
            f"default solver and no halving. Sweep {last!r} on each target in turn."
        )
    penalty = getattr(last, "_chosen_penalty", None)
    if penalty is not None or any("penalty" in candidate for candidate in candidates):
        raise ValueError(
            'A penalty joins the targets, so select="each_target" cannot treat them apart. '
            "Choose one l1 for all, or sweep each target in turn."
        )
    if not search.dataset.outputs:
        raise ValueError('select="each_target" takes y of shape (rows, targets), with two or more.')
    keys = candidates[0].keys()
    penalties = all(model._find(key).field.name in ("l1", "l2") for key in keys)
    if not penalties or any(
        c.keys() != keys or not all(map(np.isscalar, c.values())) for c in candidates
    ):
        raise ValueError(
            "The targets share one model, so only l1 and l2 can differ between them. Give a grid "
            "of numbers for those, and set the rest in the model."
        )

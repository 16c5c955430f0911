"""The verb `permutation_test`."""

from __future__ import annotations

import dataclasses
import numbers
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from jaxtyping import Float

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import trouble, warn
from jaxbasics.data.dataset import ClassWeight, read_dataset
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.step import Step
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.metrics import Metric
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.folds import read_folds
from jaxbasics.search.grid import Candidate, expand, into_batches
from jaxbasics.search.linear import Kept
from jaxbasics.search.pooling import held_out, pool_scores, why_pool
from jaxbasics.search.scoring import choose, read_metrics, summarise
from jaxbasics.search.search import Search
from jaxbasics.verbs.default_grid import default_grid
from jaxbasics.verbs.shuffles import Shuffle, plan_shuffles
from jaxbasics.verbs.sweep import run_sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BATCH_CELLS = 2**21  # of the shuffled targets
TIE = 1e-6  # a shuffle that scores this near the real targets, relatively, is as good


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PermutationResult:
    """The winner's mean score, beside those of the winners on shuffled targets."""

    metric: str
    score: float
    null_scores: Float[np.ndarray, " permutations"]
    p_value: float  # the share of all searches, the real one included, that do at least as well
    best: Candidate
    shuffled: str = "rows"  # or "rows within groups", or "whole groups"
    warnings: list[str]

    def plot(self, *, ax: Any = None) -> Figure:
        from jaxbasics.plots.curves import null_distribution

        return null_distribution(self.null_scores, self.score, self.p_value, self.metric, ax)

    def __repr__(self) -> str:
        return (
            f"PermutationResult({self.metric}={self.score:.4g}, p_value={self.p_value:.3g}, "
            f"{len(self.null_scores)} permutations of {self.shuffled})"
        )


def permutation_test(
    model: Estimator,
    grid: Any,
    X: Any,
    y: Any,
    *,
    permutations: int = 999,
    folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se"] = "best",
    samples: int | None = None,
    groups: Any = None,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
) -> PermutationResult:
    """Is the score better than chance? Repeat the whole search on shuffled targets.

    The arguments are as in `sweep`, and the first metric is tested. Targets take their weights
    along. They are shuffled within `groups`, if there are any; but where that would hardly move
    them, as when a label belongs to a subject, whole groups exchange their targets. The folds stay
    the same, and stratified ones stay stratified.
    """
    if not isinstance(permutations, numbers.Integral) or permutations < 1:
        raise ValueError(f"permutations is {permutations!r}. Give a whole number of one or more.")
    if select == "each_target":
        raise ValueError('A permutation test has one score. Choose select="best" or "one_se".')
    model, data = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    if data.y is None:
        raise ValueError(f"{model!r} has no targets to shuffle. Use a regression or a classifier.")
    candidates = expand(default_grid(model, data) if grid is None else grid, samples, seed)
    folds, metric = (
        read_folds(folds, data, model.task, groups, seed),
        read_metrics(metric, model, candidates)[0],
    )
    search = Search(model, data, seed, dtype, max_memory, False)
    real = run_sweep(search, candidates, folds, (metric,), select)

    null, statuses = [], []
    shuffled, shuffles = plan_shuffles(data, folds, groups, np.random.default_rng([seed, 1]))
    size = (
        max(BATCH_CELLS // data.y.size, 1)
        if _in_one_batch(search, candidates, folds, metric)
        else 0
    )
    with progress_bar(permutations * real.scores.size, progress) as show:
        while len(null) < permutations:
            some = [next(shuffles) for _ in range(min(size or 1, permutations - len(null)))]
            scores, status = (_together if size else _alone)(
                search, some, candidates, folds, metric
            )
            for each in scores:
                summary = summarise(each)
                null.append(summary.mean[choose(model, candidates, summary, metric, select)])
            statuses.append(status)
            show(len(null) * real.scores.size)

    messages = real.warnings + [
        f"On shuffled targets: {text}" for text in trouble(model, np.max(statuses, 0))
    ]
    for message in messages:
        warn(message)
    sign = 1 if metric.higher_is_better else -1
    worse = sign * (real.best_score - np.array(null)) > TIE * abs(real.best_score)  # not so for NaN
    return PermutationResult(
        metric=metric.name,
        score=real.best_score,
        null_scores=np.array(null),
        p_value=float((1 + (~worse).sum()) / (1 + permutations)),
        best=real.best,
        shuffled=shuffled,
        warnings=messages,
    )


def _in_one_batch(
    search: Search, candidates: list[Candidate], folds: Folds, metric: Metric
) -> bool:
    """Whether the shuffles can share each fold's design, and its factorisations."""
    models = [batch.model for batch in into_batches(search.model, candidates)]
    blind = all(type(step).solve is Step.solve for model in models for step in steps_of(model)[:-1])
    # A weight may be its target's precision, as an exposure is, and so it must move with it.
    weight = search.dataset.weight
    blind = blind and not np.ptp(weight[weight > 0])
    pooled = why_pool(metric, held_out(search.dataset, folds))
    return (
        blind and all(map(on_engine, models)) and search.dataset.class_weight is None and not pooled
    )


def _together(
    search: Search, some: list[Shuffle], candidates: list[Candidate], folds: Folds, metric: Metric
) -> Any:
    orders = np.column_stack([shuffle.targets for shuffle in some])
    data = dataclasses.replace(search.dataset, y=np.asarray(search.dataset.y)[orders])
    shuffled = dataclasses.replace(search, dataset=data, copies=len(some), kept=Kept())
    scores, status = shuffled.score(candidates, folds, (metric,))
    return np.moveaxis(scores[:, :, 0], -1, 0), status


def _alone(
    search: Search, some: list[Shuffle], candidates: list[Candidate], folds: Folds, metric: Metric
) -> Any:
    data, (shuffle,) = search.dataset, some
    codes = None if data.codes is None else data.codes[shuffle.targets]
    data = dataclasses.replace(
        data,
        y=np.asarray(data.y)[shuffle.targets],
        weight=data.weight[shuffle.weights],
        codes=codes,
    )
    shuffled = dataclasses.replace(search, dataset=data, kept=Kept())
    scores, status = shuffled.score(candidates, folds, (metric,))
    return pool_scores(shuffled, candidates, folds, (metric,), scores)[0][None, ..., 0], status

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
from jaxbasics.data.dataset import ClassWeight, Dataset, read_dataset
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.step import Step
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.metrics import Metric
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.arguments.folds import read_folds, without_test_rows
from jaxbasics.search.arguments.grid import Candidate, expand, into_batches
from jaxbasics.search.arguments.repeats import summarise_folds
from jaxbasics.search.arguments.scoring import choose, read_metrics
from jaxbasics.search.linear.kept import Kept
from jaxbasics.search.pooling import held_out, pool_scores, why_pool
from jaxbasics.search.search import Search
from jaxbasics.verbs.default_grid import default_grid
from jaxbasics.verbs.shuffles import Shuffle, plan_shuffles
from jaxbasics.verbs.sweep import run_sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BATCH_CELLS = 2**21  # the most values of shuffled targets that one batch holds
TIE = 1e-6  # a shuffle that scores this near the real targets, relatively, is as good


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PermutationResult:
    """What `jb.permutation_test` returns: the real score, beside those on shuffled targets.

    Attributes:
        metric: the name of the metric that was tested.
        score: the winner's mean score on the real targets.
        null_scores: the winner's mean score on each shuffle.
        p_value: the share of all searches, the real one included, that do at least as well.
        best: the winning settings on the real targets.
        shuffled: what was shuffled: "rows", "rows within groups" or "whole groups".
        warnings: the text of the warnings that were shown.
    """

    metric: str
    score: float
    null_scores: Float[np.ndarray, " permutations"]
    p_value: float
    best: Candidate
    shuffled: str = "rows"
    warnings: list[str]

    def plot(self, *, ax: Any = None) -> Figure:
        """A histogram of `null_scores` with the real score marked, drawn on `ax` if given."""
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
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
) -> PermutationResult:
    """Test whether a score is better than chance, by repeating the search on shuffled targets.

    A target takes its weight, exposure and offset along. The folds stay the same, and stratified
    ones stay stratified.

    Args:
        permutations: how many shuffles to try. The smallest p-value is 1 / (permutations + 1).
        metric: as in `sweep`. Only the first is tested.
        groups: each row's group. Targets are then shuffled within groups. Where that would hardly
            move them, as when a label belongs to a subject, whole groups exchange their targets.

    The other arguments are those of `sweep`.

    Returns:
        A `PermutationResult`, with the `p_value`, the real `score` and the `null_scores`.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> jb.permutation_test(jb.LinearRegression(), {"l2": [0, 1]}, X, y, permutations=9).p_value
    0.1
    """
    if not isinstance(permutations, numbers.Integral) or permutations < 1:
        raise ValueError(f"permutations is {permutations!r}. Give a whole number of one or more.")
    if select == "each_target":
        raise ValueError('A permutation test has one score. Choose select="best" or "one_se".')
    model, data = read_dataset(
        model,
        X,
        y,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
    )
    if data.y is None:
        raise ValueError(f"{model!r} has no targets to shuffle. Use a regression or a classifier.")
    data = without_test_rows(data, folds)
    candidates = expand(default_grid(model, data) if grid is None else grid, samples, seed)
    folds = read_folds(folds, data, model.task, groups, seed)
    metric = read_metrics(metric, model, candidates)[0]
    search = Search(model, data, seed, dtype, max_memory, progress=False)
    real = run_sweep(search, candidates, folds, (metric,), select)

    null, statuses = [], []
    shuffled, shuffles = plan_shuffles(data, folds, groups, np.random.default_rng([seed, 1]))
    if _in_one_batch(search, candidates, folds, metric):
        score_shuffles = _together
        batch_size = max(BATCH_CELLS // data.y.size, 1)
    else:
        score_shuffles = _alone
        batch_size = 1
    with progress_bar(permutations * real.scores.size, progress) as show:
        while len(null) < permutations:
            some = [next(shuffles) for _ in range(min(batch_size, permutations - len(null)))]
            scores, status = score_shuffles(search, some, candidates, folds, metric)
            for each in scores:
                summary = summarise_folds(each, folds)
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
    steps = [step for model in models for step in steps_of(model)[:-1]]
    steps_ignore_targets = all(type(step).solve is Step.solve for step in steps)
    # A weight may be its target's precision, and so it must move with it.
    weight = search.dataset.weight
    has_equal_weights = not np.ptp(weight[weight > 0])
    needs_pooling = why_pool(metric, held_out(search.dataset, folds))
    return (
        steps_ignore_targets
        and has_equal_weights
        and all(map(on_engine, models))
        and search.dataset.class_weight is None
        and not needs_pooling
    )


def _with_targets_of(data: Dataset, rows: np.ndarray) -> Dataset:
    """A count means nothing without its exposure, so an offset moves with its target."""
    offset = None if data.offset is None else data.offset[rows]
    return dataclasses.replace(data, y=np.asarray(data.y)[rows], offset=offset)


def _together(
    search: Search, some: list[Shuffle], candidates: list[Candidate], folds: Folds, metric: Metric
) -> Any:
    """The scores (shuffles, candidates, folds) and the statuses, from one sweep of many targets."""
    orders = np.column_stack([shuffle.targets for shuffle in some])
    data = _with_targets_of(search.dataset, orders)
    shuffled = dataclasses.replace(search, dataset=data, target_sets=len(some), kept=Kept())
    scores, status = shuffled.score(candidates, folds, (metric,))
    return np.moveaxis(scores[:, :, 0], -1, 0), status


def _alone(
    search: Search, some: list[Shuffle], candidates: list[Candidate], folds: Folds, metric: Metric
) -> Any:
    """As `_together`, for a single shuffle that needs a sweep of its own."""
    (shuffle,) = some
    data = search.dataset
    codes = None if data.codes is None else data.codes[shuffle.targets]
    data = dataclasses.replace(
        _with_targets_of(data, shuffle.targets), weight=data.weight[shuffle.weights], codes=codes
    )
    shuffled = dataclasses.replace(search, dataset=data, kept=Kept())
    scores, status = shuffled.score(candidates, folds, (metric,))
    pooled, _ = pool_scores(shuffled, candidates, folds, (metric,), scores)
    return pooled[None, ..., 0], status

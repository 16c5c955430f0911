"""Successive halving: train every network a little, drop the worse half, and so on."""

import contextlib
import math
from collections.abc import Generator

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status, is_overridden
from jaxbasics.data.checks import check_rows
from jaxbasics.data.memory import require_host_memory
from jaxbasics.features.batching import is_plain_pipeline
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.metrics import Metric
from jaxbasics.models.networks.base import Neural
from jaxbasics.runtime.compiler import Program, compiled
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.chunks import Chunks, Job, Work
from jaxbasics.search.grid import Batch, Candidate, into_batches
from jaxbasics.search.rounds import Round, outline, train_round
from jaxbasics.search.scoring import summarise
from jaxbasics.search.search import Search

FINALISTS = 4  # at least, where there are twice as many candidates


def score_by_halving(
    search: Search, candidates: list[Candidate], folds: Folds, metrics: tuple[Metric, ...]
) -> tuple[Float[np.ndarray, "candidates folds metrics"], Int[np.ndarray, "candidates folds"]]:
    """As `Search.score`. A finalist has the scores of the full search, and the others have none."""
    _check(search)
    batches = into_batches(search.model, candidates)
    counted = np.logical_and(folds.train, search.dataset.training_weight())
    for batch in batches:
        check_rows(batch.model, counted.sum(1).min(), "the smallest training fold")
    work = search.work([batch.model for batch in batches], folds, metrics)

    cuts = count_cuts(len(candidates), max(_epochs(batch.model) for batch in batches))
    entrants = [math.ceil(len(candidates) / 2**done) for done in range(cuts + 1)]
    scores = np.full((len(candidates), len(counted), len(metrics)), np.nan)
    status = np.full(scores.shape[:2], Status.FINISHED, np.int8)
    alive, done = np.ones(len(candidates), bool), 0
    with (
        precision_scope(work.sources[0].table.x.dtype),
        progress_bar(sum(entrants) * len(counted), search.progress) as show,
    ):
        groups = [Group(work, batch, cuts) for batch in batches]
        for number, count in enumerate(entrants):
            if number:
                alive &= _best(scores[..., 0], metrics[0], count)
            for group in groups:
                with contextlib.closing(group.train(alive, 2.0 ** (number - cuts))) as chunks:
                    for cells, *results in chunks:
                        scores[cells], status[cells] = results
                        show(done := done + results[1].size)
            scores[~alive] = scores[status == Status.NOT_FINITE] = np.nan
    status[~alive & (status != Status.NOT_FINITE).all(1)] = Status.DROPPED
    return scores, status


def count_cuts(candidates: int, epochs: int) -> int:
    """How often to halve: until a few finalists remain, or the first round is a single epoch."""
    by_candidates = max(int(math.log2(candidates / FINALISTS)), int(candidates > 1))
    return min(by_candidates, math.ceil(math.log2(epochs)))


class Group:
    """Candidates that share a program, and how far each has got on each fold."""

    def __init__(self, work: Work, batch: Batch, cuts: int) -> None:
        self.chunks, self.epoch = Chunks(work, batch), 0
        self.folds = np.arange(len(work.sources[0].picks.rows))
        one = outline(self.chunks.chunk(Job(np.zeros(self.chunks.devices, int), self.folds[:1])))
        shape = (len(self.folds), len(batch.members))
        each = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(one))
        needed = each // self.chunks.devices * math.prod(shape)
        require_host_memory(needed, "Halving", "Use fewer candidates or folds, or leave it out.")
        self.progress = jax.tree.map(lambda a: np.zeros(shape + a.shape[2:], a.dtype), one)

        def program_for(job: Job) -> Program:
            return compiled(train_round, self._round(job, 0), work.metrics)

        # The last round fills one chunk, and earlier ones run the same program more often.
        self.plan = self.chunks.plan(program_for, math.ceil(len(batch.members) / 2**cuts))

    def train(self, alive: Bool[np.ndarray, " candidates"], share: float) -> Generator[tuple]:
        """Go on to this share of the epochs. Yields each chunk's cells, scores and statuses."""
        members = self.chunks.batch.members
        stop = math.ceil(share * _epochs(self.chunks.batch.model))
        jobs = self.plan.jobs(np.flatnonzero(alive[members]), lambda _: self.folds)
        with contextlib.closing(
            self.chunks.run(self.plan, jobs, lambda job: self._round(job, stop))
        ) as results:
            for (chosen, folds), (progress, scores, status) in results:
                for kept, new in zip(*map(jax.tree.leaves, (self.progress, progress)), strict=True):
                    kept[np.ix_(folds, chosen)] = new
                yield (members[chosen][None], folds[:, None]), scores, status
        self.epoch = stop

    def _round(self, job: Job, stop: int) -> Round:
        progress = jax.tree.map(lambda kept: kept[np.ix_(job.folds, job.chosen)], self.progress)
        put = self.chunks.work.placement.put
        return Round(
            self.chunks.chunk(job),
            put(progress, 1 if self.chunks.mesh else None),
            *put((np.int32(self.epoch), np.int32(stop))),
        )


def _best(
    scores: Float[np.ndarray, "candidates folds"], metric: Metric, count: int
) -> Bool[np.ndarray, " candidates"]:
    """One that has been dropped, or has failed on any fold, has no mean and is never among them."""
    mean = summarise(scores).mean
    if not np.isfinite(mean).any():
        raise ValueError(
            f"No candidate has a finite {metric.name} to be ranked by. Lower learning_rate, scale "
            "the features, or if single folds leave the metric undefined, use fewer."
        )
    losses = np.where(np.isfinite(mean), -mean if metric.higher_is_better else mean, np.inf)
    # A tie is no reason to drop, and early in training a counting metric has many.
    return np.isfinite(losses) & (losses <= np.sort(losses)[count - 1])


def _check(search: Search) -> None:
    model, last = search.model, steps_of(search.model)[-1]
    plain = is_plain_pipeline(model) or not isinstance(model, Pipeline)
    if not (plain and isinstance(last, Neural)) or is_overridden(last, "_training"):
        raise ValueError(
            f"halving pauses a network's training between epochs, which {model!r} does not allow. "
            "Leave it out, or use the built-in networks or jb.Network."
        )
    if search.checkpoint is not None:
        raise ValueError(
            "A checkpoint holds scores, not half-trained networks. Leave out halving or checkpoint."
        )


def _epochs(model: Estimator) -> int:
    return steps_of(model)[-1]._find("epochs").value

"""Successive halving: train every network a little, drop the worse half, and so on.

The method is Jamieson and Talwalkar's (2016). Each round doubles the epochs trained so far, and the
survivors go on from where they were, so a finalist ends as it would have without halving.
"""

import contextlib
import math
from collections.abc import Generator

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status, is_overridden
from jaxbasics.data.checks import check_rows, check_targets
from jaxbasics.data.memory import require_host_memory
from jaxbasics.features.batching import is_plain_pipeline
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.metrics import Metric
from jaxbasics.models.networks.base import Neural
from jaxbasics.runtime.compiler import Program, compiled
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.arguments.grid import Batch, Candidate
from jaxbasics.search.arguments.repeats import Repeats
from jaxbasics.search.arguments.scoring import summarise
from jaxbasics.search.compiled.chunks import Chunks, Job, Work
from jaxbasics.search.compiled.keeping import Keep, Records
from jaxbasics.search.compiled.rounds import Outcome, Round, outline, train_round
from jaxbasics.search.search import Results, Search

FINALISTS = 4  # at least, where there are twice as many candidates


def score_by_halving(
    search: Search,
    candidates: list[Candidate],
    folds: Folds,
    metrics: tuple[Metric, ...],
    keep: Keep,
    repeats: Repeats,
) -> Results:
    """As `Search.record`. A finalist has the scores of the full search, and the others have none.

    The candidates are crossed with the repeats, and all the repeats of one stay or go together.
    """
    _check(search)
    search.check_metrics(metrics)
    batches = search.batches(candidates)
    counted = np.logical_and(folds.train, search.dataset.training_weight())
    for batch in batches:
        check_rows(batch.model, counted.sum(1).min(), "the smallest training fold")
        check_targets(batch.model, search.dataset.y)
    store, working = search.with_store(keep, batches, folds)
    work = working.work([batch.model for batch in batches], folds, metrics, keep)

    rivals = len(candidates) // repeats.size
    cuts = count_cuts(rivals, max(_epochs(batch.model) for batch in batches))
    entrants = [math.ceil(rivals / 2**done) for done in range(cuts + 1)]
    scores = np.full((len(candidates), len(counted), len(metrics)), np.nan)
    status = np.full(scores.shape[:2], Status.FINISHED, np.int8)
    alive = np.ones(len(candidates), bool)
    done = 0
    with (
        precision_scope(work.sources[0].table.x.dtype),
        progress_bar(sum(entrants) * repeats.size * len(counted), search.progress) as show,
    ):
        groups = [Group(work, batch, cuts) for batch in batches]
        for number, count in enumerate(entrants):
            if number:
                alive &= _best(repeats.mean(scores[..., 0]), metrics[0], count).repeat(repeats.size)
            share = 2.0 ** (number - cuts)  # of the epochs; it doubles, and ends at 1
            for group in groups:
                with contextlib.closing(group.train(alive, share)) as chunks:
                    for members, some_folds, outcome in chunks:
                        cells = members[None], some_folds[:, None]
                        scores[cells], status[cells] = outcome.scores, outcome.status
                        records = Records(outcome.params, outcome.state.curves)
                        store.put(members, some_folds, records)
                        done += outcome.status.size
                        show(done)
            scores[~alive] = scores[status == Status.NOT_FINITE] = np.nan
    status[~alive & (status != Status.NOT_FINITE).all(1)] = Status.DROPPED
    return scores, status, store.records


def count_cuts(candidates: int, epochs: int) -> int:
    """How often to halve: until a few finalists remain, or the first round is a single epoch."""
    by_candidates = max(int(math.log2(candidates / FINALISTS)), int(candidates > 1))
    return min(by_candidates, math.ceil(math.log2(epochs)))


class Group:
    """Candidates that share a program, and how far each has got on each fold."""

    def __init__(self, work: Work, batch: Batch, cuts: int) -> None:
        self.chunks = Chunks(work, batch)
        self.epoch = 0
        self.folds = np.arange(len(work.sources[0].picks.rows))
        smallest = Job(np.zeros(self.chunks.devices, int), self.folds[:1])
        one = outline(self.chunks.chunk(smallest), work.keep)
        shape = (len(self.folds), len(batch.members))
        each = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(one))
        needed = each // self.chunks.devices * math.prod(shape)
        require_host_memory(needed, "Halving", "Use fewer candidates or folds, or leave it out.")
        self.state = jax.tree.map(lambda a: np.zeros(shape + a.shape[2:], a.dtype), one)

        def program_for(job: Job) -> Program:
            return compiled(train_round, self._round(job, 0), work.metrics, work.keep)

        # The last round fills one chunk, and earlier ones run the same program more often.
        self.plan = self.chunks.plan(program_for, math.ceil(len(batch.members) / 2**cuts))

    def train(
        self, alive: Bool[np.ndarray, " candidates"], share: float
    ) -> Generator[tuple[np.ndarray, np.ndarray, Outcome]]:
        """Go on to this share of the epochs. Yields each chunk's members, folds and outcome."""
        members = self.chunks.batch.members
        stop = math.ceil(share * _epochs(self.chunks.batch.model))
        jobs = self.plan.jobs(np.flatnonzero(alive[members]), lambda _: self.folds)
        with contextlib.closing(
            self.chunks.run(self.plan, jobs, lambda job: self._round(job, stop))
        ) as results:
            for (chosen, folds), outcome in results:
                leaves = map(jax.tree.leaves, (self.state, outcome.state))
                for kept, new in zip(*leaves, strict=True):
                    kept[np.ix_(folds, chosen)] = new
                yield members[chosen], folds, outcome
        self.epoch = stop

    def _round(self, job: Job, stop: int) -> Round:
        state = jax.tree.map(lambda kept: kept[np.ix_(job.folds, job.chosen)], self.state)
        put = self.chunks.work.placement.put
        return Round(
            self.chunks.chunk(job),
            put(state, 1 if self.chunks.mesh else None),
            *put((np.int32(self.epoch), np.int32(stop))),
        )


def _best(
    scores: Float[np.ndarray, "candidates folds"], metric: Metric, count: int
) -> Bool[np.ndarray, " candidates"]:
    """Which candidates are the `count` best, together with any that tie with them.

    One that has been dropped, or has failed on any fold, has no mean and is never among them.
    """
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
    model = search.model
    last = steps_of(model)[-1]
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

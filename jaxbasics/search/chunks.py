"""The host's loop over equal chunks, which gives the memory bound, progress and Ctrl-C."""

import contextlib
import threading
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasics.data.memory import TooLargeError, require_memory
from jaxbasics.runtime.compiler import Program, compiled, fetch
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.runtime.threads import parallel_map
from jaxbasics.search.grid import Batch
from jaxbasics.search.program import Chunk, Metrics, score_chunk
from jaxbasics.search.sources import Source

# On each device. Larger chunks would share little more, and an interruption would lose more.
MOST_CANDIDATES = 256


class Work(NamedTuple):
    """What all chunks of one pass have in common."""

    sources: tuple[Source, Source]
    metrics: Metrics
    seed: np.uint32
    placement: Placement
    max_memory: int


class Job(NamedTuple):
    chosen: np.ndarray  # positions in the batch
    folds: np.ndarray


class Plan(NamedTuple):
    """A program, and the size of the chunks that it takes."""

    program: Program
    candidates: int
    folds: int

    def jobs(self, wanted: np.ndarray, folds_of: Callable[[np.ndarray], np.ndarray]) -> list[Job]:
        return [
            Job(chosen, folds)
            for chosen in _padded_runs(wanted, self.candidates)
            for folds in _padded_runs(folds_of(chosen), self.folds)
        ]


class Chunks:
    """One batch of candidates, cut into chunks and placed on the devices."""

    def __init__(self, work: Work, batch: Batch) -> None:
        self.work, self.batch, placement = work, batch, work.placement
        self.dtype = dtype = work.sources[0].table.x.dtype
        self.mesh = placement.mesh if batch.swept and not placement.divides_rows else None
        self.devices = self.mesh.size if self.mesh else 1
        self.model, self.seed = placement.put(
            (jax.tree.map(lambda a: np.asarray(a, dtype), batch.model), work.seed)
        )
        self.values = {
            path: values.astype(np.int32 if batch.model._find(path).rule.static else dtype)
            for path, values in batch.swept.items()
        }

    def chunk(self, job: Job) -> Chunk:
        swept = {path: values[job.chosen] for path, values in self.values.items()}
        swept = self.work.placement.put(swept, 0 if self.mesh else None)
        tables, picks = zip(
            *((s.table, s.for_folds(job.folds)) for s in self.work.sources), strict=True
        )
        return Chunk(self.model, swept, tables, picks, self.seed)

    def plan(self, program_for: Callable[[Job], Program], most_candidates: int) -> Plan:
        return _largest_chunk(
            lambda *sizes: program_for(Job(*(np.zeros(size, int) for size in sizes))),
            most_candidates,
            1 if jax.default_backend() == "cpu" else len(self.work.sources[0].picks.rows),
            self.devices,
            self.work.max_memory,
        )

    def run(
        self, plan: Plan, jobs: list[Job], arguments: Callable[[Job], Any]
    ) -> Generator[tuple[Job, Any]]:
        ended = threading.Event()

        def run(job: Job) -> tuple[Job, Any]:
            with precision_scope(self.dtype):  # the scope belongs to the thread
                return job, fetch(plan.program.run(arguments(job)), ended)

        at_once = self.work.max_memory // max(plan.program.memory, 1)
        with parallel_map(min(len(jobs), at_once)) as each:
            try:
                yield from each(run, jobs)
            finally:
                ended.set()  # after Ctrl-C, the other threads must stop waiting too


def score_in_chunks(
    work: Work, batch: Batch, waiting: Callable[[np.ndarray], np.ndarray]
) -> Generator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (members, folds, scores, status) for each chunk that `waiting(members)` asks for."""
    chunks, members = Chunks(work, batch), batch.members

    def program_for(job: Job) -> Program:
        quickly = batch.model._traits.compiles_quickly
        return compiled(score_chunk, chunks.chunk(job), work.metrics, chunks.mesh, quickly=quickly)

    plan = chunks.plan(program_for, len(members))
    jobs = plan.jobs(np.arange(len(members)), lambda some: np.flatnonzero(waiting(members[some])))
    with contextlib.closing(chunks.run(plan, jobs, chunks.chunk)) as results:
        for job, (scores, status) in results:
            yield members[job.chosen], job.folds, scores, status


def _largest_chunk(
    program_for: Callable[[int, int], Program],
    candidates: int,
    folds: int,
    devices: int,
    max_memory: int,
) -> Plan:
    """Ask the compiler what a chunk needs, and shrink it until it fits: folds, then candidates."""
    share = -(-candidates // devices)
    size, fold_size = _equal_part(share, MOST_CANDIDATES), folds
    while True:
        try:
            program = program_for(size * devices, fold_size)
            needed = program.memory
        except TooLargeError:  # an accelerator's compiler refuses what it cannot hold
            if size == fold_size == 1:
                raise
            needed = 2 * max_memory
        if needed <= max_memory:
            return Plan(program, size * devices, fold_size)
        fraction = min(max_memory / needed, 0.5)
        if fold_size > 1:
            fold_size = _equal_part(folds, int(fold_size * fraction))
        elif size > 1:
            size = _equal_part(share, int(size * fraction))
        else:
            remedy = "Raise max_memory, use fewer rows or features, or shard the rows over devices."
            require_memory(needed, max_memory, "One fit", "is allowed by max_memory", remedy)


def _equal_part(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most this size, that cover the total."""
    parts = -(-total // max(most, 1))
    return -(-total // parts)


def _padded_runs(items: np.ndarray, size: int) -> np.ndarray:
    """Runs of one length, so that one program serves all. The last repeats its final item."""
    return items[np.arange(len(items) + -len(items) % size).clip(max=len(items) - 1)].reshape(
        -1, size
    )

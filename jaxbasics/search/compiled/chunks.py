"""The host's loop over equal chunks, which gives the memory bound, progress and Ctrl-C."""

import contextlib
import math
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
from jaxbasics.search.arguments.grid import Batch
from jaxbasics.search.compiled.keeping import Keep, Records
from jaxbasics.search.compiled.program import Chunk, Metrics, score_chunk
from jaxbasics.search.compiled.sources import Source

# On each device. Larger chunks would share little more, and an interruption would lose more.
MOST_CANDIDATES = 256


class Work(NamedTuple):
    """What all chunks of one pass have in common."""

    sources: tuple[Source, Source]
    metrics: Metrics
    seed: np.uint32
    placement: Placement
    max_memory: int
    keep: Keep


class Job(NamedTuple):
    """The candidates and the folds of one chunk."""

    chosen: np.ndarray  # positions in the batch
    folds: np.ndarray


class Plan(NamedTuple):
    """A program, and the size of the chunks that it takes."""

    program: Program
    candidates: int
    folds: int

    def jobs(self, wanted: np.ndarray, folds_of: Callable[[np.ndarray], np.ndarray]) -> list[Job]:
        """The chunks that cover the wanted candidates, on the folds that they still need."""
        return [
            Job(chosen, folds)
            for chosen in _padded_runs(wanted, self.candidates)
            for folds in _padded_runs(folds_of(chosen), self.folds)
        ]


class Chunks:
    """One batch of candidates, cut into chunks and placed on the devices."""

    def __init__(self, work: Work, batch: Batch) -> None:
        self.work = work
        self.batch = batch
        placement = work.placement
        self.dtype = dtype = work.sources[0].table.x.dtype
        self.mesh = placement.mesh if batch.swept and not placement.divides_rows else None
        self.devices = self.mesh.size if self.mesh else 1
        model = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), batch.model)
        self.model, self.seed = placement.put((model, work.seed))
        self.values = {
            path: values.astype(np.int32 if batch.model._find(path).rule.static else dtype)
            for path, values in batch.swept.items()
        }

    def chunk(self, job: Job) -> Chunk:
        swept = {path: values[job.chosen] for path, values in self.values.items()}
        swept = self.work.placement.put(swept, 0 if self.mesh else None)
        train, test = self.work.sources
        tables = (train.table, test.table)
        picks = (train.for_folds(job.folds), test.for_folds(job.folds))
        return Chunk(self.model, swept, tables, picks, self.seed)

    def plan(self, program_for: Callable[[Job], Program], most_candidates: int) -> Plan:
        """Compile the program for the largest chunk that fits in memory."""

        def program_of_size(candidates: int, folds: int) -> Program:
            return program_for(Job(np.zeros(candidates, int), np.zeros(folds, int)))

        # On a CPU a chunk has one fold, and `run` spreads the chunks over the cores.
        most_folds = 1 if jax.default_backend() == "cpu" else len(self.work.sources[0].picks.rows)
        return _largest_chunk(
            program_of_size, most_candidates, most_folds, self.devices, self.work.max_memory
        )

    def run(
        self, plan: Plan, jobs: list[Job], arguments: Callable[[Job], Any]
    ) -> Generator[tuple[Job, Any]]:
        """Run the jobs, as many at once as the memory allows, and yield each with its result."""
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
) -> Generator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Records]]:
    """Yield (members, folds, scores, status, records) for each chunk that is `waiting`."""
    chunks = Chunks(work, batch)
    members = batch.members

    def program_for(job: Job) -> Program:
        quickly = batch.model._traits.compiles_quickly
        static = (work.metrics, chunks.mesh, work.keep)
        return compiled(score_chunk, chunks.chunk(job), *static, quickly=quickly)

    plan = chunks.plan(program_for, len(members))
    jobs = plan.jobs(np.arange(len(members)), lambda some: np.flatnonzero(waiting(members[some])))
    with contextlib.closing(chunks.run(plan, jobs, chunks.chunk)) as results:
        for job, (scores, status, records) in results:
            yield members[job.chosen], job.folds, scores, status, records


def _largest_chunk(
    program_for: Callable[[int, int], Program],
    candidates: int,
    folds: int,
    devices: int,
    max_memory: int,
) -> Plan:
    """Ask the compiler what a chunk needs, and shrink it until it fits: folds, then candidates."""
    share = math.ceil(candidates / devices)
    size = _equal_part(share, MOST_CANDIDATES)  # candidates on each device
    fold_size = folds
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
    parts = math.ceil(total / max(most, 1))
    return math.ceil(total / parts)


def _padded_runs(items: np.ndarray, size: int) -> np.ndarray:
    """Runs of one length, so that one program serves all. The last repeats its final item."""
    padding = -len(items) % size
    positions = np.arange(len(items) + padding).clip(max=len(items) - 1)
    return items[positions].reshape(-1, size)

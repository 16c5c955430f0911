"""The host's loop over equal chunks, which gives the memory bound, progress and Ctrl-C."""

import threading
from collections.abc import Callable, Generator
from typing import NamedTuple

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
    shortcuts: bool
    seed: np.uint32
    placement: Placement
    max_memory: int


def score_in_chunks(
    work: Work, batch: Batch, waiting: Callable[[np.ndarray], np.ndarray]
) -> Generator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield (members, folds, scores, status) for each chunk that `waiting(members)` asks for."""
    sources, placement = work.sources, work.placement
    dtype = sources[0].table.x.dtype
    mesh = placement.mesh if batch.swept and not placement.divides_rows else None
    model, seed = placement.put(
        (jax.tree.map(lambda a: np.asarray(a, dtype), batch.model), work.seed)
    )
    values = {
        path: values.astype(np.int32 if batch.model._find(path).rule.static else dtype)
        for path, values in batch.swept.items()
    }

    def chunk(chosen: np.ndarray, folds: np.ndarray) -> Chunk:
        swept = placement.put({p: v[chosen] for p, v in values.items()}, 0 if mesh else None)
        tables, picks = zip(*((s.table, s.for_folds(folds)) for s in sources), strict=True)
        return Chunk(model, swept, tables, picks, seed)

    def program_for(candidates: int, folds: int) -> Program:
        example = chunk(np.zeros(candidates, int), np.zeros(folds, int))
        return compiled(score_chunk, example, work.metrics, work.shortcuts, mesh)

    ended = threading.Event()

    def run(job: tuple[np.ndarray, np.ndarray]) -> tuple:
        with precision_scope(dtype):  # the scope belongs to the thread
            return batch.members[job[0]], job[1], *fetch(program.run(chunk(*job)), ended)

    program, candidates, folds = _largest_chunk(
        program_for,
        len(batch.members),
        1 if jax.default_backend() == "cpu" else len(sources[0].picks.rows),
        mesh.size if mesh else 1,
        work.max_memory,
    )
    jobs = [
        (chosen, some_folds)
        for chosen in _padded_runs(np.arange(len(batch.members)), candidates)
        for some_folds in _padded_runs(np.flatnonzero(waiting(batch.members[chosen])), folds)
    ]
    with parallel_map(min(len(jobs), work.max_memory // max(program.memory, 1))) as each:
        try:
            yield from each(run, jobs)
        finally:
            ended.set()  # after Ctrl-C, the other threads must stop waiting too


def _largest_chunk(
    program_for: Callable[[int, int], Program],
    candidates: int,
    folds: int,
    devices: int,
    max_memory: int,
) -> tuple[Program, int, int]:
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
            return program, size * devices, fold_size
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

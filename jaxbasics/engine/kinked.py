"""A request's fits under a kinked loss, each on a small working set where that saves work.

The two ends of the path of penalties are solved first, then its middle, then its quarters, and so
on. So every other fit lies between two solved neighbours, and only the rows and columns on which
those disagree are in doubt; see `solvers/working_sets.py`. A fit whose working set is not small
is solved on the whole table. The candidates come strongest first, by l2 and then by l1. Neighbours
only supply a guess, so a grid of both penalties costs more time, and no accuracy.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.core.estimator import Status
from jaxbasics.engine.pass_shapes import pass_of
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.requests import FitIndex, Request, Solved
from jaxbasics.engine.resources import FITS_SHARE, divided_up
from jaxbasics.linear import tiles
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.kinked import kinked_optimum, kinked_problem, origin_of
from jaxbasics.linear.plan import FEWEST_FOR_WORKING_SETS, LARGEST_WORKING_SET, Method
from jaxbasics.linear.tiles import Fit
from jaxbasics.numerics.arrays import less_offset
from jaxbasics.runtime.workers import in_threads
from jaxbasics.solvers import working_sets
from jaxbasics.solvers.driver import HOST
from jaxbasics.solvers.working_sets import Whole, WorkingSet

LARGEST_SHARE = 0.5  # of the work of the whole table's Gram matrix, that a working set's may take
MOST_CELLS = 2**23  # in one fit's working set
TINY_CELLS = 2**15  # so few that even all of a table's cost less than its passes would
CELLS_PER_BATCH = 2**18  # in the working sets that are solved together, so that they stay in cache
ROWS_PER_BATCH = 2**18  # fits × rows, for the passes that choose and check them
ARRAYS_PER_ROW = 16  # that those hold at once, for each fit
MOST_ROUNDS = 16  # of growing a working set, before the fit is left for the whole table


class Neighbours(NamedTuple):
    """For each candidate, the two that are solved before it. An end of the path has itself."""

    stronger: Int[np.ndarray, " candidates"]
    weaker: Int[np.ndarray, " candidates"]


def solve_kinked(
    passes: CompiledPasses, request: Request, method: Method, null: NullModel
) -> Solved:
    """Every candidate on every fold and target set. `method` is the one for the whole table."""
    candidates = len(request.penalties.l2)
    folds, target_sets, _ = null.present.shape
    shape = candidates, folds, target_sets
    solved = Solved(
        theta=np.zeros((*shape, 1, passes.width)),
        status=np.full(shape, Status.STEP_LIMIT.value),
        steps=np.zeros(shape, int),
    )
    levels, neighbours = _bisect(candidates)
    solver = _Solver(passes, request, method, null, neighbours, solved)
    if not solver.may_use_working_sets:
        solver.on_whole_table(FitIndex.every(np.arange(candidates), folds, target_sets))
        return solved

    for members in levels:
        level = FitIndex.every(members, folds, target_sets)
        solver.on_working_sets(level)
        solver.on_whole_table(level.take(solved.status[level] != Status.CONVERGED))
    return solved


def _bisect(candidates: int) -> tuple[list[np.ndarray], Neighbours]:
    """The candidates level by level: first the ends, and then the middle of each gap."""
    neighbours = Neighbours(np.arange(candidates), np.arange(candidates))
    done = np.unique([0, candidates - 1])
    levels = [done]
    while len(done) < candidates:
        has_gap = np.diff(done) > 1
        before, after = done[:-1][has_gap], done[1:][has_gap]
        middles = (before + after) // 2
        neighbours.stronger[middles] = before
        neighbours.weaker[middles] = after
        levels.append(middles)
        done = np.union1d(done, middles)
    return levels, neighbours


@dataclasses.dataclass
class _Solver:
    passes: CompiledPasses
    request: Request
    method: Method
    null: NullModel  # with the axes (folds, target_sets, outputs)
    neighbours: Neighbours
    solved: Solved  # it is filled in as the fits end

    @property
    def may_use_working_sets(self) -> bool:
        """A step limit of the user's own is meant for the steps on the whole table."""
        if self._max_steps is not None or self.passes.design.resources.placement.rows_elsewhere:
            return False
        fewest_rows = working_sets.ROWS_PER_COLUMN * self.passes.width
        chooses_rows = fewest_rows < LARGEST_SHARE * self._training_rows
        return self._is_tiny or self._chooses_columns or chooses_rows

    def on_whole_table(self, level: FitIndex) -> None:
        passes = self.passes
        if len(level.fold) and self.method is Method.INTERIOR_POINT:  # see `ahead.py`
            gram = pass_of(passes.table, tiles.gram, passes.loss, passes.fits_per_call, (), {})
            passes.table.compile_ahead(gram, (level.fits,), per_row=np.zeros((1, 1, 0)))

        def solve_batch(batch: FitIndex) -> None:
            found = kinked_optimum(
                HOST,
                passes,
                batch.fits,
                *self._rows_of(batch.fits),
                self._penalties(batch),
                NullModel(*(each[batch.fits] for each in self.null)),
                has_intercept=passes.columns.has_intercept,
                method=self.method,
                duality_gap=self.request.accuracy.duality_gap,
                max_steps=self._max_steps,
            )
            self.solved.theta[batch] = found.theta
            self.solved.status[batch] = found.status
            self.solved.steps[batch] += found.steps

        self._in_threads(solve_batch, level.in_batches(passes.fits_per_call))

    def on_working_sets(self, level: FitIndex) -> None:
        """Try these fits on working sets. Those that are not solved keep their status."""
        level = level.take(self.null.present[level.fits][:, 0])
        threads = self.passes.design.resources.threads
        most_rows = min(ROWS_PER_BATCH, self._most_cells // ARRAYS_PER_ROW)
        size = min(most_rows // self.passes.layout.rows, divided_up(len(level.fold), threads))
        self._in_threads(self._until_certified, level.in_batches(max(size, 1)))

    def _until_certified(self, batch: FitIndex) -> None:
        """Solve on the working sets and grow them, until each answer holds on the whole table."""
        working = self._first_working_set(batch)
        if working is None:
            return
        is_pending = np.ones(len(batch.fold), bool)
        for _ in range(MOST_ROUNDS):
            is_pending &= self._is_small(working)
            for fits in _of_like_size(_cells(working), is_pending):
                own = batch.take(fits)
                own_set = WorkingSet(*(each[fits] for each in working))
                gap = self.request.accuracy.duality_gap
                found = working_sets.solve_round(self._whole(own), own_set, gap)
                self._record(own, found)
                working.rows[fits] = found.grown.rows
                working.columns[fits] = found.grown.columns
                is_pending[fits] = found.solved & ~found.certified
            if not is_pending.any():
                return

    def _first_working_set(self, batch: FitIndex) -> WorkingSet | None:
        """Guess the rows and columns that matter, or return None if a guess would save nothing."""
        whole = self._whole(batch)
        is_an_end = self.neighbours.stronger[batch.candidate] == batch.candidate
        if not is_an_end.any():
            stronger = self._theta(batch, self.neighbours.stronger[batch.candidate])
            weaker = self._theta(batch, self.neighbours.weaker[batch.candidate])
            return working_sets.between(whole, stronger, weaker, not self._chooses_columns)
        rows, width = self._training_rows, self.passes.width
        size = working_sets.sample_size(rows, width)
        if size < LARGEST_SHARE * rows and size * width < self._most_cells:
            return working_sets.around_a_sample(whole, size)
        if self._chooses_columns or self._is_tiny:
            return working_sets.around_zero(whole, all_columns=not self._chooses_columns)
        return None

    def _is_small(self, working: WorkingSet) -> Bool[np.ndarray, " fits"]:
        rows, columns = working.rows.sum(-1), working.columns.sum(-1)
        share = rows / self._training_rows * (columns / self.passes.width) ** 2
        fits_in_memory = (rows * columns <= self._most_cells) & (columns <= LARGEST_WORKING_SET)
        has_rows = rows > 0  # a guess that is not finite chooses none
        return has_rows & fits_in_memory & ((share <= LARGEST_SHARE) | self._is_tiny)

    def _whole(self, batch: FitIndex) -> Whole:
        design = self.passes.design
        l2, l1 = self._penalties(batch)
        origin = self._origins[batch.fits]

        def read(fit: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            blocks = design.host_rows(batch.fold[fit], rows)
            return np.concatenate([x.take(columns, axis=1) for _, x in blocks])

        y, offset, weight = self._rows_of(batch.fits)
        problem = kinked_problem(np, self.passes, batch.fits, y, offset, weight, l2, origin)
        return Whole(problem, l1, read)

    def _theta(self, batch: FitIndex, candidates: np.ndarray) -> Float[np.ndarray, "fits width"]:
        """Those candidates' solutions on the batch's folds, measured from the origin."""
        theta = self.solved.theta[candidates, batch.fold, batch.target_set, 0]
        theta[:, -1] -= self._origins[batch.fits]
        return theta

    def _record(self, batch: FitIndex, found: working_sets.Round) -> None:
        theta = found.theta.copy()
        theta[:, -1] += self._origins[batch.fits]
        self.solved.theta[batch] = theta[:, None]
        self.solved.steps[batch] += found.steps
        self.solved.status[batch.take(found.certified)] = Status.CONVERGED

    def _rows_of(self, fits: Fit) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Each fit's targets, offsets and weights."""
        layout = self.passes.layout
        y = layout.y[fits.target_set, 0].astype(float, copy=False)
        offset = None if layout.offset is None else layout.offset[fits.target_set, 0]
        return y, offset, layout.train[fits.fold]

    def _penalties(self, batch: FitIndex) -> Any:
        shape = 1, self.passes.width
        return self.request.penalties.of_fits(batch.candidate, batch.target_set, shape)

    def _in_threads(self, work: Callable[[FitIndex], None], batches: list[FitIndex]) -> None:
        in_threads(work, batches, self.passes.design.resources.threads)

    @functools.cached_property
    def _origins(self) -> Float[np.ndarray, "folds target_sets"]:
        layout, has_intercept = self.passes.layout, self.passes.columns.has_intercept
        y = less_offset(layout.y, layout.offset)[:, 0].astype(float)
        return np.array(
            [origin_of(np, self.request.loss, y, w, has_intercept) for w in layout.train]
        )

    @functools.cached_property
    def _training_rows(self) -> int:
        """Of the fold that has the most."""
        return int(np.count_nonzero(self.passes.layout.train, axis=1).max())

    @property
    def _most_cells(self) -> int:
        """The largest working set for one thread, which holds it twice in float64."""
        resources = self.passes.design.resources
        return min(MOST_CELLS, int(resources.memory * FITS_SHARE) // (16 * resources.threads))

    @property
    def _is_tiny(self) -> bool:
        return self._training_rows * self.passes.width <= TINY_CELLS

    @property
    def _chooses_columns(self) -> bool:
        has_l1 = self.request.penalties.l1 is not None
        return has_l1 and self.passes.width > FEWEST_FOR_WORKING_SETS

    @property
    def _max_steps(self) -> int | None:
        """Under Huber's loss, the user's limit is on the Newton steps that follow."""
        return self.request.max_steps if self.request.loss.form == "kinked" else None


def _cells(working: WorkingSet) -> Int[np.ndarray, " fits"]:
    return working.rows.sum(-1) * working.columns.sum(-1)


def _of_like_size(cells: np.ndarray, wanted: np.ndarray) -> Iterator[Int[np.ndarray, " fits"]]:
    """Yield the wanted fits in batches, since each is padded to the largest in its batch."""
    waiting = np.flatnonzero(wanted)
    waiting = waiting[np.argsort(-cells[waiting], kind="stable")]
    while len(waiting):
        count = max(CELLS_PER_BATCH // max(cells[waiting[0]], 1), 1)
        yield waiting[:count]
        waiting = waiting[count:]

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
from jaxbasics.engine.passes import CompiledPasses, pass_of
from jaxbasics.engine.requests import Request, Solved
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.linear import tiles
from jaxbasics.linear.intercepts import NullModel
from jaxbasics.linear.kinked import kinked_optimum, kinked_problem, origin_of
from jaxbasics.linear.plan import FEWEST_FOR_WORKING_SETS, LARGEST_WORKING_SET, Method
from jaxbasics.linear.tiles import Fit
from jaxbasics.runtime.workers import in_threads
from jaxbasics.solvers import working_sets
from jaxbasics.solvers.driver import HOST
from jaxbasics.solvers.working_sets import Whole, WorkingSet

LARGEST_SHARE = 0.5  # of the work of the whole table's Gram matrix, that a working set's may take
MOST_CELLS = 2**23  # in one fit's working set
CELLS_A_BATCH = 2**18  # in the working sets that are solved together, so that they stay in cache
ROWS_A_BATCH = 2**18  # fits × rows, for the passes that choose and check them
ARRAYS_A_ROW = 16  # that those hold at once, for each fit
MOST_ROUNDS = 16


class Batch(NamedTuple):
    """Some fits, each with the candidates of its solved neighbours, or with its own if none is."""

    candidate: Int[np.ndarray, " fits"]
    fold: Int[np.ndarray, " fits"]
    target_set: Int[np.ndarray, " fits"]
    stronger: Int[np.ndarray, " fits"]
    weaker: Int[np.ndarray, " fits"]

    @property
    def fits(self) -> Fit:
        return Fit(self.fold, self.target_set)

    @property
    def cells(self) -> tuple[np.ndarray, ...]:
        """Where the fits lie in a `Solved`."""
        return self.candidate, self.fold, self.target_set

    @property
    def has_neighbours(self) -> bool:
        return bool((self.stronger != self.candidate).all())

    def take(self, fits: Any) -> "Batch":
        return Batch(*(each[fits] for each in self))

    def split(self, size: int) -> list["Batch"]:
        return [self.take(slice(first, first + size)) for first in range(0, len(self.fold), size)]


def solve_kinked(
    passes: CompiledPasses, request: Request, method: Method, null: NullModel
) -> Solved:
    """Every candidate on every fold and target set. `method` is the one for the whole table."""
    shape = len(request.penalties.l2), *null.present.shape[:2]
    unsolved = np.full(shape, Status.STEP_LIMIT.value)
    solved = Solved(np.zeros((*shape, 1, passes.width)), unsolved, np.zeros(shape, int))
    solver = _Solver(passes, request, method, null, solved)
    if not solver.may_use_working_sets:
        solver.on_whole_table(_every_fit(shape, *np.tile(np.arange(shape[0]), (3, 1))))
        return solved

    for candidates, stronger, weaker in _by_bisection(shape[0]):
        level = _every_fit(shape, candidates, stronger, weaker)
        solver.on_working_sets(level)
        solver.on_whole_table(level.take(solved.status[level.cells] != Status.CONVERGED))
    return solved


def _by_bisection(count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the ends, and then the middle of each gap, with the neighbours on both sides."""
    done = np.unique([0, count - 1])
    yield done, done, done
    while len(done) < count:
        has_gap = np.diff(done) > 1
        before, after = done[:-1][has_gap], done[1:][has_gap]
        middles = (before + after) // 2
        yield middles, before, after
        done = np.union1d(done, middles)


def _every_fit(
    shape: tuple[int, ...], candidates: np.ndarray, stronger: np.ndarray, weaker: np.ndarray
) -> Batch:
    own, fold, target_set = np.indices((len(candidates), *shape[1:])).reshape(3, -1)
    return Batch(candidates[own], fold, target_set, stronger[own], weaker[own])


@dataclasses.dataclass
class _Solver:
    passes: CompiledPasses
    request: Request
    method: Method
    null: NullModel  # with the axes (folds, target_sets, outputs)
    solved: Solved  # it is filled in as the fits end

    @property
    def may_use_working_sets(self) -> bool:
        """A step limit of the user's own is meant for the steps on the whole table."""
        if self._max_steps is not None or self.passes.design.resources.placement.rows_elsewhere:
            return False
        fewest_rows = working_sets.ROWS_A_COLUMN * self.passes.width
        return self._chooses_columns or fewest_rows < LARGEST_SHARE * self._training_rows

    def on_whole_table(self, level: Batch) -> None:
        passes = self.passes
        if len(level.fold) and self.method is Method.INTERIOR_POINT:  # see `ahead.py`
            gram = pass_of(passes.table, tiles.gram, passes.loss, passes.block, (), {})
            passes.table.compile_ahead(gram, (level.fits,), per_row=np.zeros((1, 1, 0)))

        def solve_batch(batch: Batch) -> None:
            found = kinked_optimum(
                HOST,
                passes,
                batch.fits,
                *self._targets_and_weights(batch.fits),
                self._penalties(batch),
                NullModel(*(each[batch.fits] for each in self.null)),
                has_intercept=passes.columns.has_intercept,
                method=self.method,
                duality_gap=self.request.accuracy.duality_gap,
                max_steps=self._max_steps,
            )
            self.solved.theta[batch.cells] = found.theta
            self.solved.status[batch.cells] = found.status
            self.solved.steps[batch.cells] += found.steps

        self._in_threads(solve_batch, level.split(passes.block))

    def on_working_sets(self, level: Batch) -> None:
        """The fits that this does not solve keep their status."""
        level = level.take(self.null.present[level.fits][:, 0])
        threads = self.passes.design.resources.threads
        most_rows = min(ROWS_A_BATCH, self._most_cells // ARRAYS_A_ROW)
        size = min(most_rows // self.passes.layout.rows, -(-len(level.fold) // threads))
        self._in_threads(self._until_certified, level.split(max(size, 1)))

    def _until_certified(self, batch: Batch) -> None:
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

    def _first_working_set(self, batch: Batch) -> WorkingSet | None:
        whole = self._whole(batch)
        if batch.has_neighbours:
            stronger, weaker = (self._theta(batch, own) for own in (batch.stronger, batch.weaker))
            return working_sets.between(whole, stronger, weaker, not self._chooses_columns)
        rows, width = self._training_rows, self.passes.width
        size = working_sets.sample_size(rows, width)
        if size < LARGEST_SHARE * rows and size * width < self._most_cells:
            return working_sets.around_a_sample(whole, size)
        return working_sets.around_zero(whole) if self._chooses_columns else None

    def _is_small(self, working: WorkingSet) -> Bool[np.ndarray, " fits"]:
        rows, columns = working.rows.sum(-1), working.columns.sum(-1)
        share = rows / self._training_rows * (columns / self.passes.width) ** 2
        fits_in_memory = (rows * columns <= self._most_cells) & (columns <= LARGEST_WORKING_SET)
        has_rows = rows > 0  # a guess that is not finite chooses none
        return has_rows & fits_in_memory & (share <= LARGEST_SHARE)

    def _whole(self, batch: Batch) -> Whole:
        design, (l2, l1) = self.passes.design, self._penalties(batch)
        y, weight = self._targets_and_weights(batch.fits)
        origin = self._origins[batch.fits]

        def read(fit: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            blocks = design.host_rows(batch.fold[fit], rows)
            return np.concatenate([x.take(columns, axis=1) for _, x in blocks])

        return Whole(kinked_problem(np, self.passes, batch.fits, y, weight, l2, origin), l1, read)

    def _theta(self, batch: Batch, candidates: np.ndarray) -> Float[np.ndarray, "fits width"]:
        """Those candidates' solutions on the batch's folds, measured from the origin."""
        theta = self.solved.theta[candidates, batch.fold, batch.target_set, 0]
        theta[:, -1] -= self._origins[batch.fits]
        return theta

    def _record(self, batch: Batch, found: working_sets.Round) -> None:
        theta = found.theta.copy()
        theta[:, -1] += self._origins[batch.fits]
        self.solved.theta[batch.cells] = theta[:, None]
        self.solved.steps[batch.cells] += found.steps
        self.solved.status[batch.take(found.certified).cells] = Status.CONVERGED

    def _targets_and_weights(self, fits: Fit) -> tuple[np.ndarray, np.ndarray]:
        layout = self.passes.layout
        return layout.y[fits.target_set, 0].astype(float, copy=False), layout.train[fits.fold]

    def _penalties(self, batch: Batch) -> Any:
        shape = 1, self.passes.width
        return self.request.penalties.of_fits(batch.candidate, batch.target_set, shape)

    def _in_threads(self, work: Callable[[Batch], None], batches: list[Batch]) -> None:
        in_threads(work, batches, self.passes.design.resources.threads)

    @functools.cached_property
    def _origins(self) -> Float[np.ndarray, "folds target_sets"]:
        layout, has_intercept = self.passes.layout, self.passes.columns.has_intercept
        y = layout.y[:, 0].astype(float)
        return np.array(
            [origin_of(np, self.request.loss, y, w, has_intercept) for w in layout.train]
        )

    @functools.cached_property
    def _training_rows(self) -> int:
        """Of the fold that has the most."""
        return int(np.count_nonzero(self.passes.layout.train, axis=1).max())

    @property
    def _most_cells(self) -> int:
        """For each thread, which holds them twice in float64."""
        resources = self.passes.design.resources
        return min(MOST_CELLS, int(resources.memory * FITS_SHARE) // (16 * resources.threads))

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
        count = max(CELLS_A_BATCH // max(cells[waiting[0]], 1), 1)
        yield waiting[:count]
        waiting = waiting[count:]

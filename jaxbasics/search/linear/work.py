"""A sweep or a fit of a linear model, handed to the engine a group of folds at a time.

`LinearWork.score` goes through four stages:

1. `over_folds` divides the folds into groups that can share one table on the device.
2. `designs` fits the steps before the model, and lays out that table as a `Design`.
3. `_solutions` has the engine solve each `Request`, which is some candidates' penalties and loss.
4. `_judged` scores those solutions on the held-out rows.

The steps before the model are of two kinds. A last `Imputer` and `StandardScaler` are *implied*:
the engine folds them into the coefficients. Any others are *applied* to the rows, so each fold then
needs a table of its own. `members` are candidates' numbers in the batch, and `wanted` is the
numbers of the folds to compute.
"""

import contextlib
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.memory import require_memory
from jaxbasics.engine.ahead import compile_ahead
from jaxbasics.engine.design import Design, designs, in_row_space
from jaxbasics.engine.layout import MOST_FOLDS_PER_TABLE, FoldedRows
from jaxbasics.engine.requests import FLOAT64_SEARCH, SEARCH, Request, Solved, requests
from jaxbasics.engine.resources import Resources, resources_for
from jaxbasics.engine.scores import Scorer, compile_score_ahead, held_out_outputs, score
from jaxbasics.engine.solve import solve
from jaxbasics.engine.steps import LearnedSteps, steps_key, transformed
from jaxbasics.engine.table import Table
from jaxbasics.features.batching import split_steps
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.loss import as_cells
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import FLOAT32_DISTANCE, needs_float64, resolve_dtype
from jaxbasics.runtime.threads import one_blas_thread, parallel_map
from jaxbasics.search.arguments.grid import Batch
from jaxbasics.search.compiled.keeping import NO_RECORDS, Records
from jaxbasics.search.compiled.program import Metrics
from jaxbasics.search.linear.kept import Kept, allowance

THREADED_CELLS = 2**14  # of the table; with fewer, threads for the folds only wait for each other
STEP_COST = 3  # a step that is applied to the rows counts as this many more tables

Requests = list[tuple[np.ndarray, Request]]  # each with its candidates' numbers


class Chunk(NamedTuple):
    """Some candidates' results on some folds."""

    members: np.ndarray
    folds: np.ndarray
    scores: np.ndarray  # (folds, members, ...)
    status: np.ndarray  # (folds, members)
    records: Records = NO_RECORDS


@dataclasses.dataclass(frozen=True)
class LinearWork:
    """The data and the options with which linear models are fitted."""

    data: Dataset
    seed: int = 0
    dtype: Any = None
    max_memory: int | None = None
    placement: Placement = Placement()
    kept: Kept = dataclasses.field(default_factory=Kept)
    # How many sets of targets y's second axis holds. If given, the scores get an axis for them.
    target_sets: int | None = None
    # A sweep, the search for its default grid and its refit all set this. Small tables are then
    # padded to the same shapes in all three, which so share their compiled programs.
    is_for_sweep: bool = False

    def score(
        self, batch: Batch, keys: list[Any], folds: Folds, wanted: np.ndarray, metrics: Metrics
    ) -> Generator[Chunk]:
        """Yield chunks that cover the wanted folds. `keys` name the batch's candidates.

        Without metrics, a chunk has the held-out outputs, padded to the longest fold's.
        """
        model = batch.model
        wants_float64 = (
            self.dtype is not None and resolve_dtype(self.dtype, np.float32) == np.float64
        )
        accuracy = FLOAT64_SEARCH if wants_float64 else SEARCH
        asked = requests(model, batch.swept, len(self.targets(model)), accuracy)
        longest = int(np.logical_and(folds.test, self.data.weight).sum(1).max())
        scorer = Scorer(metrics, model._traits.log_link, self.target_sets or 1) if metrics else None

        def chunks_of(group: np.ndarray, resources: Resources) -> Iterator[Chunk]:
            rows = self.rows(model, folds, group)
            for own_folds, design, plans in self.designs(model, rows, asked, resources, scorer):
                solutions = self._solutions(design, asked, plans, keys, 0 in group[own_folds])
                for members, solved in solutions:
                    scores = self._judged(model, design, solved, scorer, longest)
                    status = worst_status(design, solved)
                    yield Chunk(members, group[own_folds], scores.swapaxes(0, 1), status.T)

        def on_folds(numbers: np.ndarray) -> Generator[Chunk]:
            return self.over_folds(model, folds, numbers, asked, chunks_of)

        if jax.process_count() == 1 or self.placement.rows_elsewhere:
            yield from on_folds(wanted)
        else:
            yield _shared_among_hosts(on_folds, wanted, (np.shape(folds.train)[0], len(keys)))

    def over_folds(
        self,
        model: Estimator,
        folds: Folds,
        wanted: np.ndarray,
        asked: Requests,
        work: Callable[[np.ndarray, Resources], Iterator[Any]],
    ) -> Generator[Any]:
        """Yield all that `work(group, resources)` yields, for groups of folds that share a table.

        Usually there is one group, and the cores divide each pass. Folds that need tables of their
        own go to the cores instead.
        """
        applied, _ = split_steps(steps_of(model)[:-1])
        first_fold = self.rows(model, folds, wanted[:1])
        _, first_request = asked[0]
        has_own_tables = bool(applied) or first_request.plan(first_fold, self.placement).row_space
        count = len(wanted) if has_own_tables else math.ceil(len(wanted) / MOST_FOLDS_PER_TABLE)
        groups = np.array_split(wanted, count)

        with self.resources(all_devices=True) as resources:
            cells = self.data.x.size * (1 + STEP_COST * len(applied))
            is_worth_threads = has_own_tables and cells >= THREADED_CELLS
            is_alone = len(resources.devices) == 1 and not self.placement.rows_elsewhere
            workers = min(resources.threads, count) if is_worth_threads and is_alone else 1
            if workers == 1:
                for group in groups:
                    yield from _silently(work(group, resources))
                return
            share = resources.shared_by(workers)
            with parallel_map(workers) as each:
                try:
                    for found in each(lambda group: list(_silently(work(group, share))), groups):
                        yield from found
                finally:
                    resources.stop.set()  # after Ctrl-C, the other threads must end too

    @contextlib.contextmanager
    def resources(self, all_devices: bool = False) -> Iterator[Resources]:
        """The memory, threads and devices for the engine, which are told to stop at the end."""
        x = self.data.x
        allowed = read_max_memory(self.max_memory)
        # In bytes, a few rows in float64: a fit cannot work on less than one tile at a time.
        least = 8 * x.shape[1] * (16 if sparse.issparse(x) else min(x.shape[0], 256))
        require_memory(least, allowed, "One fit", "is allowed by max_memory", "Raise max_memory.")
        spreads = all_devices or self.placement.divides_rows
        resources = resources_for(allowed, self.placement, spreads, self.max_memory is not None)
        with one_blas_thread():
            try:
                yield resources
            finally:
                resources.stop.set()

    def targets(self, model: Estimator) -> np.ndarray:
        """y as (target_sets, outputs, rows). Each set is solved by itself.

        Outputs that the model couples, as a softmax does its classes, are in one set.
        """
        y = np.asarray(self.data.y).reshape(len(self.data.weight), -1).T
        sets = (self.target_sets or 1) if linear_step(model)._couples_outputs else len(y)
        return y.reshape(sets, -1, y.shape[1])

    def rows(self, model: Estimator, folds: Folds | None = None, group: Any = None) -> FoldedRows:
        """The rows with the weights of a `group` of the folds, or of one fold that has them all."""
        data = self.data
        y = self.targets(model)
        offset = None if data.offset is None else as_cells(data.offset).reshape(y.shape)
        if folds is None:
            train_weight = data.training_weight()[None]
            return FoldedRows(data.x, y, train_weight, None, data.resident_x, offset)
        train, test = (np.asarray(part)[group] for part in folds)
        train_weight = np.array([data.training_weight(share) for share in train])
        return FoldedRows(data.x, y, train_weight, data.weight * test, data.resident_x, offset)

    def designs(
        self,
        model: Estimator,
        rows: FoldedRows,
        asked: Requests,
        resources: Resources,
        scorer: Scorer | None = None,
    ) -> Iterator[tuple[np.ndarray, Design, list[Plan]]]:
        """Fit the steps before the linear model. Yield each design, with its folds and plans."""
        last = linear_step(model)
        applied, implied = split_steps(steps_of(model)[:-1])
        learned = LearnedSteps((), Status.CONVERGED.value)
        if applied:
            key = steps_key(applied, last, rows)
            known = self.kept.steps.get(key)
            rows, learned = transformed(applied, last, rows, self.seed, resources, known)
            self.kept.add_steps(key, learned, self._bytes_to_keep)
        last._check_shapes(rows.x.shape[1], () if self.target_sets else self.data.outputs)

        plans = [request.plan(rows, self.placement) for _, request in asked]
        _, first_request = asked[0]
        dtype = self._table_dtype(rows, first_request, plans)
        rotates = plans[0].row_space  # into the span of a fold's rows, so each fold stands alone
        rows = rows._replace(is_padded=self.is_for_sweep and plans[0].shares_programs)
        groups = np.arange(len(rows.train))[:, None] if rotates else [np.arange(len(rows.train))]

        def prepare(table: Table) -> None:
            compile_ahead(table, first_request.loss, plans[0])
            if scorer is not None:
                compile_score_ahead(table, scorer, plans[0])

        for group in groups:
            arguments = rows.of_folds(group), implied, last.intercept, dtype, resources, prepare
            done = 0
            for design in [in_row_space(*arguments)] if rotates else designs(*arguments):
                design.early_params = learned.params
                design.early_status = int(learned.status)
                yield group[done : done + design.folds], design, plans
                done += design.folds

    def _table_dtype(self, rows: FoldedRows, request: Request, plans: list[Plan]) -> type:
        """float32 is for L-BFGS alone, and only if targets and offsets keep their digits in it."""
        if all(plan.quick not in (Method.LBFGS, Method.CLASS_BLOCKS) for plan in plans):
            return np.float64
        has_units = request.loss.link == "identity"
        is_far = has_units and needs_float64(rows.y[:, 0].T)
        if rows.offset is not None:  # in the targets' units, it may cancel nearly all of them
            is_far = has_units or abs(rows.offset).max() > FLOAT32_DISTANCE
        return np.float64 if self.placement.largest(is_far) else request.accuracy.lbfgs_dtype

    def _solutions(
        self,
        design: Design,
        asked: Requests,
        plans: list[Plan],
        keys: list[Any],
        gives_starts: bool,
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        """Yield some candidates' numbers with their solutions, reusing any that were kept.

        Of a search's designs, only the one with the first fold `gives_starts` for the refit.
        """
        layout = design.layout
        folds_hash = hashlib.sha1(layout.order.tobytes() + layout.train.tobytes()).digest()
        limit = self._bytes_to_keep
        for (members, request), plan in zip(asked, plans, strict=True):
            found = self.kept.find_solutions([keys[member] for member in members], folds_hash)
            if found is not None:
                yield members, found
                continue
            for some, solved in solve(design, request, plan):
                yield members[some], solved
                # A closed form is found again at once, and sets of targets are never asked twice.
                if plan.quick is Method.RIDGE or self.target_sets:
                    continue
                own_keys = [keys[member] for member in members[some]]
                if gives_starts:
                    self.kept.add_starts(own_keys, design, solved, limit // len(keys))
                # Hosts that divide the rows might keep different fits, and then fall out of step.
                if not self.placement.rows_elsewhere:
                    self.kept.add_solutions(own_keys, folds_hash, solved, limit)

    @functools.cached_property
    def _bytes_to_keep(self) -> int:
        return allowance(read_max_memory(self.max_memory))

    def _judged(
        self, model: Estimator, design: Design, solved: Solved, scorer: Scorer | None, longest: int
    ) -> np.ndarray:
        """(candidates, folds, ...): the scores, or without metrics the padded outputs."""
        if scorer is not None:
            scores = score(design, solved, scorer)
            return scores if self.target_sets else scores[..., 0]
        logits = np.zeros((len(solved.theta), design.folds, longest, *self.data.outputs))
        for fold in range(design.folds):
            own = held_out_outputs(design, solved, fold)
            logits[:, fold, : own.shape[1]] = own.reshape(*own.shape[:2], *self.data.outputs)
        return np.exp(logits) if model._traits.log_link else logits


def _shared_among_hosts(
    on_folds: Callable[[np.ndarray], Iterator[Chunk]], wanted: np.ndarray, shape: tuple[int, int]
) -> Chunk:
    """Hosts that hold the same rows each score some of the folds, and then exchange the results.

    `shape` is the numbers of all folds and of all candidates.
    """
    hosts = jax.process_count()
    # `resize` repeats folds where it must, so that every host has equally many to send.
    dealt = np.resize(wanted, (math.ceil(len(wanted) / hosts), hosts))
    own = dealt[:, jax.process_index()]
    chunks = list(on_folds(np.unique(own)))

    scores = np.zeros((*shape, *chunks[0].scores.shape[2:]))
    status = np.zeros(shape, int)
    for chunk in chunks:
        cells = np.ix_(chunk.folds, chunk.members)
        scores[cells] = chunk.scores
        status[cells] = chunk.status
    all_scores = np.concatenate(from_all_hosts(scores[own]))
    all_status = np.concatenate(from_all_hosts(status[own]))
    return Chunk(np.arange(shape[1]), dealt.T.ravel(), all_scores, all_status)


def worst_status(design: Design, solved: Solved) -> np.ndarray:
    """Each (candidate, fold)'s worst status, over its target sets and the earlier steps."""
    is_finite = np.isfinite(solved.theta).all((2, 3, 4))
    status = np.maximum(solved.status.max(2), design.early_status)
    return np.where(is_finite, status, Status.NOT_FINITE.value)


def _silently(items: Iterator[Any]) -> Iterator[Any]:
    """Compute each item with NumPy's warnings off, since an overflow ends as a status."""
    while True:
        with np.errstate(all="ignore"):
            item = next(items, None)
        if item is None:
            return
        yield item

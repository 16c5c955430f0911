"""A sweep or a fit of a linear model, handed to the engine a group of folds at a time."""

import contextlib
import dataclasses
import hashlib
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
from jaxbasics.engine.design import Design, designs, in_row_space, transformed
from jaxbasics.engine.layout import FOLD_SLOTS, FoldedRows
from jaxbasics.engine.requests import FLOAT64_SEARCH, SEARCH, Request, Solved, requests
from jaxbasics.engine.resources import Resources, resources_for
from jaxbasics.engine.scores import Scorer, compile_score_ahead, held_out_outputs, score
from jaxbasics.engine.solve import solve
from jaxbasics.engine.table import Table
from jaxbasics.features.batching import split_steps
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import needs_float64, resolve_dtype
from jaxbasics.runtime.threads import one_blas_thread, parallel_map
from jaxbasics.search.grid import Batch
from jaxbasics.search.program import Metrics

KEPT_BYTES = 2**26
THREADED_CELLS = 2**14  # of the table; with fewer, threads for the folds only wait for each other

Requests = list[tuple[np.ndarray, Request]]  # each with its candidates' numbers


class Chunk(NamedTuple):
    """Some candidates' results on some folds."""

    members: np.ndarray
    folds: np.ndarray
    scores: np.ndarray  # (folds, members, ...)
    status: np.ndarray  # (folds, members)


@dataclasses.dataclass
class Kept:
    """A search's solutions, by candidate. Later work on the same folds repeats none of them."""

    by_folds: dict[tuple[Any, bytes], Solved] = dataclasses.field(default_factory=dict)
    starts: dict[Any, np.ndarray] = dataclasses.field(default_factory=dict)  # for a refit
    size: int = 0  # in bytes


@dataclasses.dataclass(frozen=True)
class LinearWork:
    data: Dataset
    seed: int = 0
    dtype: Any = None
    max_memory: int | None = None
    placement: Placement = Placement()
    kept: Kept = dataclasses.field(default_factory=Kept)
    copies: int | None = None  # if y's second axis holds targets to be scored apart

    def score(
        self, batch: Batch, keys: list[Any], folds: Folds, wanted: np.ndarray, metrics: Metrics
    ) -> Generator[Chunk]:
        """Yield chunks that cover the wanted folds. `keys` name the batch's candidates.

        Without metrics, a chunk has the held-out outputs, padded to the longest fold's.
        """
        model = batch.model
        is_wide = self.dtype is not None and resolve_dtype(self.dtype, np.float32) == np.float64
        accuracy = FLOAT64_SEARCH if is_wide else SEARCH
        asked = requests(model, batch.swept, len(self.targets(model)), accuracy)
        longest = int(np.logical_and(folds.test, self.data.weight).sum(1).max())
        scorer = Scorer(metrics, model._traits.log_link, self.copies or 1) if metrics else None

        def chunks_of(group: np.ndarray, resources: Resources) -> Iterator[Chunk]:
            rows = self.rows(model, folds, group)
            for own_folds, design, plans in self.designs(model, rows, asked, resources, scorer):
                solutions = self._solutions(design, asked, plans, keys, 0 in group[own_folds])
                for members, solved in solutions:
                    scores = self._judged(model, design, solved, scorer, longest)
                    status = worst_status(design, solved)
                    yield Chunk(members, group[own_folds], scores.swapaxes(0, 1), status.T)

        if jax.process_count() == 1 or self.placement.rows_elsewhere:
            yield from self.over_folds(model, folds, wanted, asked, chunks_of)
            return
        # Hosts that hold the same rows each take some of the folds, and then exchange the results.
        each_host = np.resize(wanted, (-(-len(wanted) // jax.process_count()), jax.process_count()))
        own = each_host[:, jax.process_index()]
        chunks = list(self.over_folds(model, folds, np.unique(own), asked, chunks_of))
        scores = np.zeros((np.shape(folds.train)[0], len(keys), *chunks[0].scores.shape[2:]))
        status = np.zeros(scores.shape[:2], int)
        for chunk in chunks:
            cells = np.ix_(chunk.folds, chunk.members)
            scores[cells], status[cells] = chunk.scores, chunk.status
        pooled = (np.concatenate(from_all_hosts(each[own])) for each in (scores, status))
        yield Chunk(np.arange(len(keys)), each_host.T.ravel(), *pooled)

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
        has_own_tables = bool(applied) or asked[0][1].plan(first_fold, self.placement).row_space
        count = len(wanted) if has_own_tables else -(-len(wanted) // max(FOLD_SLOTS))
        groups = np.array_split(wanted, count)

        with self.resources(spreads=True) as resources:
            is_worth_threads = (
                has_own_tables and self.data.x.size * (1 + 3 * len(applied)) >= THREADED_CELLS
            )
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
    def resources(self, spreads: bool = False) -> Iterator[Resources]:
        x, allowed = self.data.x, read_max_memory(self.max_memory)
        least = 8 * x.shape[1] * (16 if sparse.issparse(x) else min(x.shape[0], 256))
        require_memory(least, allowed, "One fit", "is allowed by max_memory", "Raise max_memory.")
        spreads = spreads or self.placement.divides_rows
        resources = resources_for(allowed, self.placement, spreads, self.max_memory is not None)
        with one_blas_thread():
            try:
                yield resources
            finally:
                resources.stop.set()

    def targets(self, model: Estimator) -> np.ndarray:
        """y as (target_sets, outputs, rows). Outputs that the loss does not couple are sets."""
        y = np.asarray(self.data.y).reshape(len(self.data.weight), -1).T
        target_sets = (self.copies or 1) if linear_step(model)._loss.couples_outputs else len(y)
        return y.reshape(target_sets, -1, y.shape[1])

    def rows(self, model: Estimator, folds: Folds | None = None, group: Any = None) -> FoldedRows:
        """With a group of the folds, or else with one fold that trains on every row."""
        data, y = self.data, self.targets(model)
        if folds is None:
            return FoldedRows(data.x, y, data.training_weight()[None], None, data.resident_x)
        train, test = (np.asarray(part)[group] for part in folds)
        train_weight = np.array([data.training_weight(share) for share in train])
        return FoldedRows(data.x, y, train_weight, data.weight * test, data.resident_x)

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
        early_params, early_status = (), Status.CONVERGED.value
        if applied:
            rows, early_params, early_status = transformed(applied, rows, self.seed, resources)
        last._check_shapes(rows.x.shape[1], () if self.copies else self.data.outputs)

        plans = [request.plan(rows, self.placement) for _, request in asked]
        dtype, rotates = self._table_dtype(rows, asked[0][1], plans), plans[0].row_space
        groups = np.arange(len(rows.train))[:, None] if rotates else [np.arange(len(rows.train))]

        def prepare(table: Table) -> None:
            compile_ahead(table, asked[0][1].loss, plans[0])
            if scorer is not None:
                compile_score_ahead(table, scorer, plans[0])

        for group in groups:
            own, done = rows.of_folds(group), 0
            if rotates:
                (unrotated,) = designs(own, implied, last.intercept, float, resources)
                found = iter([in_row_space(unrotated, own, dtype, prepare)])
            else:
                found = designs(own, implied, last.intercept, dtype, resources, prepare)
            for design in found:
                design.early_params, design.early_status = early_params, early_status
                yield group[done : done + design.folds], design, plans
                done += design.folds

    def _table_dtype(self, rows: FoldedRows, request: Request, plans: list[Plan]) -> type:
        """float32 is for L-BFGS alone, and only if the targets keep their digits in it."""
        if all(plan.quick not in (Method.LBFGS, Method.CLASS_BLOCKS) for plan in plans):
            return np.float64
        is_far = request.loss.link == "identity" and needs_float64(rows.y[:, 0].T)
        return np.float64 if self.placement.largest(is_far) else request.accuracy.lbfgs_dtype

    def _solutions(
        self, design: Design, asked: Requests, plans: list[Plan], keys: list[Any], has_first: bool
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        layout, kept = design.layout, self.kept
        name = hashlib.sha1(layout.order.tobytes() + layout.train.tobytes()).digest()
        for (members, request), plan in zip(asked, plans, strict=True):
            found: list[Any] = [kept.by_folds.get((keys[member], name)) for member in members]
            if all(found):
                yield members, Solved.joined(found)
                continue
            for some, solved in solve(design, request, plan):
                yield members[some], solved
                # A closed form is found again at once, and every host must keep the same.
                if plan.quick is not Method.RIDGE and not self.copies:
                    own_keys = [keys[member] for member in members[some]]
                    self._keep(design, solved, own_keys, name, has_first, len(keys))

    def _keep(
        self, design: Design, solved: Solved, keys: list[Any], name: bytes, first: bool, count: int
    ) -> None:
        """The folds' mean params, to start a refit from; and all the thetas, while they fit."""
        kept = self.kept
        features = design.width if design.rotation is None else len(design.rotation.basis)
        if first and 8 * count * solved.theta[0, 0, ..., 0].size * features <= KEPT_BYTES:
            kept.starts.update(zip(keys, _mean_params(design, solved), strict=True))
        if kept.size + solved.theta.nbytes <= KEPT_BYTES and not self.placement.rows_elsewhere:
            kept.size += solved.theta.nbytes
            for index, key in enumerate(keys):
                kept.by_folds[key, name] = solved.take(slice(index, index + 1))

    def _judged(
        self, model: Estimator, design: Design, solved: Solved, scorer: Scorer | None, longest: int
    ) -> np.ndarray:
        """(candidates, folds, ...): the scores, or without metrics the padded outputs."""
        log_link, count = model._traits.log_link, len(solved.theta)
        if scorer is not None:
            scores = score(design, solved, scorer)
            return scores if self.copies else scores[..., 0]
        logits = np.zeros((count, design.folds, longest, *self.data.outputs))
        for fold in range(design.folds):
            own = held_out_outputs(design, solved, fold)
            logits[:, fold, : own.shape[1]] = own.reshape(*own.shape[:2], *self.data.outputs)
        return np.exp(logits) if log_link else logits


def worst_status(design: Design, solved: Solved) -> np.ndarray:
    """(candidates, folds): over the target sets, and the steps before the linear model."""
    is_finite = np.isfinite(solved.theta).all((2, 3, 4))
    status = np.maximum(solved.status.max(2), design.early_status)
    return np.where(is_finite, status, Status.NOT_FINITE.value)


def _mean_params(design: Design, solved: Solved) -> np.ndarray:
    """The folds err in opposite ways, so their mean is a Newton step nearer to the refit than any.

    The first fold's zeros stay, so that a start under L1 has no more active features than a fit.
    """
    each = [design.to_params(fold, solved.theta[:, fold]) for fold in range(design.folds)]
    return np.where(each[0] == 0, 0, np.mean(each, axis=0))


def _silently(items: Iterator[Any]) -> Iterator[Any]:
    """Compute each item with NumPy's warnings off, since an overflow ends as a status."""
    while True:
        with np.errstate(all="ignore"):
            item = next(items, None)
        if item is None:
            return
        yield item

"""Scoring candidates: linear models on the engine, and any other by compiled chunks.

`Search.record` is the main path. It groups the candidates into batches that can share a program,
and opens a ledger of the fits that are still to be made. Each batch then yields its scores a chunk
at a time, from `linear/work.py` or `compiled/chunks.py`, and the ledger records them.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Generator
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.core.weight_check import check_weight_is_used
from jaxbasics.data.checks import check_rows, check_seed, check_targets
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.inputs import check_sparse
from jaxbasics.data.names import for_dataset
from jaxbasics.data.vocabulary import each_vocabulary
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import precision_scope, search_features
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.arguments.grid import Batch, Candidate, as_key, into_batches
from jaxbasics.search.compiled.chunks import Work, score_in_chunks
from jaxbasics.search.compiled.keeping import SCORES_ONLY, Keep, Records
from jaxbasics.search.compiled.program import Metrics
from jaxbasics.search.compiled.sources import Source, pick_rows, place_table
from jaxbasics.search.compiled.store import Store, open_store
from jaxbasics.search.ledger import Ledger, open_ledger
from jaxbasics.search.linear.fits import fit_folds
from jaxbasics.search.linear.kept import Kept
from jaxbasics.search.linear.work import LinearWork
from jaxbasics.search.single import fit_dataset
from jaxbasics.storage.learned import Learned

Path = str | os.PathLike[str]
Results = tuple[
    Float[np.ndarray, "candidates folds metrics"], Int[np.ndarray, "candidates folds"], Records
]


@dataclasses.dataclass(frozen=True)
class Search:
    """A model, its data and the options of a sweep: all that scoring any candidates takes."""

    model: Estimator
    dataset: Dataset
    seed: int = 0
    dtype: Any = None
    max_memory: int | None = None
    progress: bool | None = None
    checkpoint: Path | None = None  # for the main sweep; what follows from it is not kept
    placement: Placement = Placement()
    target_sets: int | None = None  # how many y's second axis holds, if they are scored apart
    kept: Kept = dataclasses.field(default_factory=Kept)
    label: str = ""  # of the progress bar

    @property
    def linear(self) -> LinearWork:
        """The same data and options, in the form that the linear engine's path takes."""
        return LinearWork(
            data=self.dataset,
            seed=self.seed,
            dtype=self.dtype,
            max_memory=self.max_memory,
            placement=self.placement,
            kept=self.kept,
            target_sets=self.target_sets,
            is_for_sweep=True,
        )

    def batches(self, candidates: list[Candidate], pads: bool = True) -> list[Batch]:
        """The candidates in batches, whose models have positions in place of columns' names."""
        found = into_batches(self.model, candidates, pads)
        return [batch._replace(model=for_dataset(batch.model, self.dataset)) for batch in found]

    def fit(self, candidate: Candidate) -> Learned:
        """Fit one candidate on all the rows."""
        self.dataset.check_unchanged()
        # A resumed sweep has no solutions to start from, yet must give the same fit to the bit.
        key = as_key(candidate) if self.checkpoint is None else None
        return fit_dataset(self.model.replace(**candidate), self.linear, key)

    def outputs(self, candidate: Candidate, folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the numbers of its held-out rows and the model's outputs for them."""
        self.require_all_rows()
        held_out = map(np.flatnonzero, np.logical_and(folds.test, self.dataset.weight))
        (padded_outputs,), _ = self.score([candidate], folds, None)
        each_fold = zip(held_out, padded_outputs, strict=True)
        return [(rows, output[: len(rows)]) for rows, output in each_fold]

    def require_all_rows(self) -> None:
        if self.placement.rows_elsewhere:
            raise ValueError("This needs all rows on one host. Sweep a sample there to get it.")

    def score(
        self,
        candidates: list[Candidate],
        folds: Folds,
        metrics: Metrics,
        checkpoint: Path | None = None,
    ) -> tuple[Float[np.ndarray, "candidates folds metrics"], Int[np.ndarray, "candidates folds"]]:
        """Each candidate's scores and status on each fold.

        Without metrics, the scores are the outputs for the held-out rows, padded to one length.
        """
        if metrics is None and self.placement.divides_rows:
            return dataclasses.replace(self, placement=Placement()).score(candidates, folds, None)
        scores, status, _ = self.record(candidates, folds, metrics, checkpoint, SCORES_ONLY)
        return scores, status

    def record(
        self,
        candidates: list[Candidate],
        folds: Folds,
        metrics: Metrics,
        checkpoint: Path | None,
        keep: Keep,
    ) -> Results:
        """The scores and statuses, and what else is to be kept of each fit."""
        self.dataset.check_unchanged()
        self.check_metrics(metrics)
        batches = self.batches(candidates, pads=not any(keep))
        counted = np.logical_and(folds.train, self.dataset.training_weight())
        fewest = self.placement.pool(min(map(np.count_nonzero, counted))).sum()
        for batch in batches:
            check_rows(batch.model, fewest, "the smallest training fold")
            check_sparse(batch.model, self.dataset.x)
            check_targets(batch.model, self.dataset.y, batch.swept)
        if np.ptp(from_all_hosts(len(counted))):
            raise ValueError("The hosts have different numbers of folds. Give each the same.")
        # Targets that are scored apart can use no plain sweep's checkpoint.
        scoring = (metrics, self.target_sets) if self.target_sets else metrics
        settings = (self.model, candidates, scoring, int(self.seed), self.dtype)
        store, working = self.with_store(keep, batches, folds)
        ledger = open_ledger(self.dataset, folds, *settings, self.placement, checkpoint, store)

        chunks = working._missing_chunks(candidates, batches, folds, metrics, ledger)
        bar = progress_bar(ledger.status.size, self.progress, self.label)
        with bar as show, contextlib.closing(chunks):
            for chunk in chunks:
                ledger.record(*chunk)
                show(int((ledger.status >= 0).sum()))
        ledger.scores[ledger.status == Status.NOT_FINITE] = np.nan
        return ledger.scores, ledger.status, store.records

    def check_metrics(self, metrics: Metrics) -> None:
        data = self.dataset
        targets = data.x if data.y is None else data.y
        row_shape = targets.shape[2:] if self.target_sets else targets.shape[1:]
        for metric in metrics or ():
            check_weight_is_used(metric, self.model.task, row_shape)

    def with_store(self, keep: Keep, batches: list[Batch], folds: Folds) -> tuple[Store, Self]:
        """Room for what is kept, and the search that has the rest of the memory to work in."""
        store = open_store(keep, batches, self.dataset, folds, self.dtype, self.max_memory)
        return store, dataclasses.replace(self, max_memory=store.rest_of(self.max_memory))

    def _missing_chunks(
        self,
        candidates: list[Candidate],
        batches: list[Batch],
        folds: Folds,
        metrics: Metrics,
        ledger: Ledger,
    ) -> Generator[tuple]:
        """The results of all that the ledger is waiting for, a chunk at a time."""
        for dataset, own_folds in each_vocabulary(self.dataset, folds):
            is_own = np.isin(np.arange(ledger.status.shape[1]), own_folds)

            def waiting(members: np.ndarray, is_own: np.ndarray = is_own) -> np.ndarray:
                return ledger.waiting(members) & is_own

            search = dataclasses.replace(self, dataset=dataset)
            yield from search._chunks(
                candidates, batches, folds, metrics, ledger.store.keep, waiting
            )

    def _chunks(
        self,
        candidates: list[Candidate],
        batches: list[Batch],
        folds: Folds,
        metrics: Metrics,
        keep: Keep,
        waiting: Callable[[np.ndarray], np.ndarray],
    ) -> Generator[tuple]:
        """Yield the batches' results: first those of the linear engine, and then the others.

        `waiting` says on which folds a batch's members are still to be scored.
        """
        others = []
        for batch in batches:
            wanted = np.flatnonzero(waiting(batch.members))
            if not len(wanted):
                continue
            if not on_engine(batch.model, self.placement.rows_elsewhere):
                others.append(batch)
                continue
            if keep.params:
                chunks = fit_folds(self.linear, batch, folds, wanted, metrics)
            else:
                keys = [as_key(candidates[member]) for member in batch.members]
                chunks = self.linear.score(batch, keys, folds, wanted, metrics)
            with contextlib.closing(chunks):
                for chunk in chunks:
                    yield chunk._replace(members=batch.members[chunk.members])
        if others:
            work = self.work([batch.model for batch in others], folds, metrics, keep)
            with precision_scope(work.sources[0].table.x.dtype):
                for batch in others:
                    yield from score_in_chunks(work, batch, waiting)

    def work(self, models: list[Estimator], folds: Folds, metrics: Metrics, keep: Keep) -> Work:
        """The rows laid out for compiled chunks."""
        data = self.dataset
        placement = self.placement
        x = search_features(models, data.x, self.dtype, placement.pool, data.y, not keep.params)
        with precision_scope(x.dtype):
            table = place_table(x, data.y, data.offset, placement)
        train = pick_rows(map(data.training_weight, np.asarray(folds.train)), x.dtype, placement)
        test = pick_rows(
            (data.weight * part for part in np.asarray(folds.test)), x.dtype, placement
        )
        sources = Source(table, train, placement), Source(table, test, placement)
        max_memory = from_all_hosts(read_max_memory(self.max_memory)).min()
        return Work(sources, metrics, check_seed(self.seed), placement, max_memory, keep)

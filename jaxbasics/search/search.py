"""Scoring candidates: linear models on the engine, and any other by compiled chunks."""

import contextlib
import dataclasses
import os
from collections.abc import Generator
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.checks import check_rows, check_seed, check_targets
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.inputs import check_sparse
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import precision_scope, search_features
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.chunks import Work, score_in_chunks
from jaxbasics.search.grid import Candidate, as_key, into_batches
from jaxbasics.search.ledger import open_ledger
from jaxbasics.search.linear import Kept, LinearWork
from jaxbasics.search.program import Metrics
from jaxbasics.search.single import fit_dataset
from jaxbasics.search.sources import Source, pick_rows, place_table
from jaxbasics.storage.learned import Learned

Path = str | os.PathLike[str]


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
    copies: int | None = None  # if y's second axis holds targets to be scored apart
    kept: Kept = dataclasses.field(default_factory=Kept)

    @property
    def linear(self) -> LinearWork:
        options = (self.seed, self.dtype, self.max_memory, self.placement, self.kept, self.copies)
        return LinearWork(self.dataset, *options)

    def fit(self, candidate: Candidate) -> Learned:
        self.dataset.check_unchanged()
        # A resumed sweep has no solutions to start from, yet must give the same fit to the bit.
        key = as_key(candidate) if self.checkpoint is None else None
        return fit_dataset(self.model.replace(**candidate), self.linear, key)

    def outputs(self, candidate: Candidate, folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the numbers of its held-out rows and the model's outputs for them."""
        self.require_all_rows()
        held_out = map(np.flatnonzero, np.logical_and(folds.test, self.dataset.weight))
        each_fold = zip(held_out, self.score([candidate], folds, None)[0][0], strict=True)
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
        """Without metrics, the outputs for each fold's held-out rows, padded to one length."""
        if metrics is None and self.placement.divides_rows:
            return dataclasses.replace(self, placement=Placement()).score(candidates, folds, None)
        self.dataset.check_unchanged()
        batches = into_batches(self.model, candidates)
        counted = np.logical_and(folds.train, self.dataset.training_weight())
        fewest = self.placement.pool(min(map(np.count_nonzero, counted))).sum()
        for batch in batches:
            check_rows(batch.model, fewest, "the smallest training fold")
            check_sparse(batch.model, self.dataset.x)
            check_targets(batch.model, self.dataset.y, batch.swept)
        if np.ptp(from_all_hosts(len(counted))):
            raise ValueError("The hosts have different numbers of folds. Give each the same.")
        # Targets that are scored apart can use no plain sweep's checkpoint.
        scoring = (metrics, self.copies) if self.copies else metrics
        settings = (self.model, candidates, scoring, int(self.seed), self.dtype)
        ledger = open_ledger(self.dataset, folds, *settings, self.placement, checkpoint)

        def chunks() -> Generator[tuple]:
            waiting = [batch for batch in batches if ledger.waiting(batch.members).any()]
            for batch in (b for b in waiting if on_engine(b.model, self.placement.rows_elsewhere)):
                keys = [as_key(candidates[member]) for member in batch.members]
                wanted = np.flatnonzero(ledger.waiting(batch.members))
                with contextlib.closing(
                    self.linear.score(batch, keys, folds, wanted, metrics)
                ) as each:
                    yield from (
                        chunk._replace(members=batch.members[chunk.members]) for chunk in each
                    )
            if others := [
                batch
                for batch in waiting
                if not on_engine(batch.model, self.placement.rows_elsewhere)
            ]:
                work = self.work([batch.model for batch in others], folds, metrics)
                with precision_scope(work.sources[0].table.x.dtype):
                    for batch in others:
                        yield from score_in_chunks(work, batch, ledger.waiting)

        with (
            progress_bar(ledger.status.size, self.progress) as show,
            contextlib.closing(chunks()) as each,
        ):
            for chunk in each:
                ledger.record(*chunk)
                show(int((ledger.status >= 0).sum()))
        ledger.scores[ledger.status == Status.NOT_FINITE] = np.nan
        return ledger.scores, ledger.status

    def work(self, models: list[Estimator], folds: Folds, metrics: Metrics) -> Work:
        """The rows laid out for compiled chunks."""
        data, placement = self.dataset, self.placement
        x = search_features(models, data.x, self.dtype, placement.pool, data.y)
        with precision_scope(x.dtype):
            table = place_table(x, data.y, placement)
        train = pick_rows(map(data.training_weight, np.asarray(folds.train)), x.dtype, placement)
        test = pick_rows(
            (data.weight * part for part in np.asarray(folds.test)), x.dtype, placement
        )
        sources = Source(table, train, placement), Source(table, test, placement)
        max_memory = from_all_hosts(read_max_memory(self.max_memory)).min()
        return Work(sources, metrics, check_seed(self.seed), placement, max_memory)

"""Scoring candidates: first by every shortcut, then by plain `solve` wherever one was unsure."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import UNSURE, Estimator, Status
from jaxbasics.data.checks import check_rows, check_seed
from jaxbasics.data.dataset import Dataset
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import precision_scope, resolve_dtype, search_features
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.runtime.threads import parallel_map
from jaxbasics.search import moments
from jaxbasics.search.chunks import Work, score_in_chunks
from jaxbasics.search.grid import Batch, Candidate, into_batches
from jaxbasics.search.ledger import PENDING, open_ledger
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

    def fit(self, candidate: Candidate) -> Learned:
        model = self.model.replace(**candidate)
        return fit_dataset(model, self.dataset, self.seed, self.dtype, self.placement)

    def outputs(self, candidate: Candidate, folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the numbers of its held-out rows and the model's outputs for them."""
        self.require_all_rows()
        weights = self.dataset.weight * np.asarray(folds.test)
        picked = pick_rows(weights, weights.dtype, self.placement).weight.reshape(len(weights), -1)
        each_fold = zip(weights, self.score([candidate], folds, None)[0][0], picked, strict=True)
        return [(np.flatnonzero(weight), output[real > 0]) for weight, output, real in each_fold]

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
        batches = into_batches(self.model, candidates)
        counted = np.logical_and(folds.train, self.dataset.training_weight())
        fewest = self.placement.pool(min(map(np.count_nonzero, counted))).sum()
        for batch in batches:
            check_rows(batch.model, fewest, "the smallest training fold")
        if np.ptp(from_all_hosts(len(counted))):
            raise ValueError("The hosts have different numbers of folds. Give each the same.")
        settings = (self.model, candidates, metrics, int(self.seed), self.dtype)
        ledger = open_ledger(self.dataset, folds, *settings, self.placement, checkpoint)
        max_memory = from_all_hosts(read_max_memory(self.max_memory)).min()

        def run(batches: list[Batch], state: int, lay_out: Callable) -> None:
            batches = [batch for batch in batches if ledger.waiting(batch.members, state).any()]
            if not batches:
                return
            sources = lay_out()
            work = Work(
                sources,
                metrics,
                state == PENDING,
                check_seed(self.seed),
                self.placement,
                max_memory,
            )
            waiting = functools.partial(ledger.waiting, state=state)
            with precision_scope(sources[0].table.x.dtype):
                for batch in batches:
                    with contextlib.closing(score_in_chunks(work, batch, waiting)) as chunks:
                        for chunk in chunks:
                            ledger.record(*chunk)
                            show(int((ledger.status > UNSURE).sum()))

        with progress_bar(ledger.status.size, self.progress) as show:
            models = [batch.model for batch in batches]
            run(batches, PENDING, lambda: self._quick_sources(models, folds, metrics))
            doubtful = np.flatnonzero((ledger.status == UNSURE).any(1)).tolist()
            alone = [Batch(self.model.replace(**candidates[i]), {}, np.r_[i]) for i in doubtful]
            exact = resolve_dtype(self.dtype, np.float64)
            run(
                alone,
                UNSURE,
                lambda: self._sources(self.dataset.x.astype(exact, copy=False), folds),
            )
        ledger.scores[ledger.status == Status.NOT_FINITE] = np.nan
        return ledger.scores, ledger.status

    def _quick_sources(
        self, models: list[Estimator], folds: Folds, metrics: Metrics
    ) -> tuple[Source, Source]:
        data, placement = self.dataset, self.placement
        if not placement.pool(moments.applies(models, data, folds)).all():
            x = search_features(models, data.x, self.dtype, placement.pool, data.y)
            return self._sources(x, folds)
        dtype = resolve_dtype(self.dtype, np.float64)
        with precision_scope(dtype), parallel_map(len(np.asarray(folds.test))) as each:
            train, test = moments.stand_ins(data, folds, dtype, placement, each)
        if metrics is None or not set(metrics) <= moments.QUADRATIC_METRICS:
            test = self._sources(data.x.astype(dtype, copy=False), folds)[1]
        return train, test

    def _sources(self, x: np.ndarray, folds: Folds) -> tuple[Source, Source]:
        data, placement = self.dataset, self.placement
        with precision_scope(x.dtype):
            table = place_table(x, data.y, placement)
        train = pick_rows(map(data.training_weight, np.asarray(folds.train)), x.dtype, placement)
        test = pick_rows(
            (data.weight * part for part in np.asarray(folds.test)), x.dtype, placement
        )
        return Source(table, train, placement), Source(table, test, placement)

"""The host's loop over chunks of candidates and folds."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasics.crossval import Folds
from jaxbasics.estimator import UNSURE, Estimator, Status
from jaxbasics.fitting.checks import check_rows
from jaxbasics.fitting.dataset import Dataset
from jaxbasics.fitting.fit import fit_dataset
from jaxbasics.fitting.fitted import Fitted
from jaxbasics.fitting.precision import precision_scope, resolve_dtype, search_features
from jaxbasics.metrics import Metric
from jaxbasics.selection.grid import Batch, Candidate, into_batches
from jaxbasics.selection.program import Chunk, Picks, Table, compiled


@dataclasses.dataclass(frozen=True)
class Search:
    """A model, its data and the options of a sweep: all that scoring any candidates takes."""

    model: Estimator
    dataset: Dataset
    seed: int = 0
    dtype: Any = None
    max_memory: int | None = None
    progress: bool | None = None

    def fit(self, candidate: Candidate) -> Fitted:
        model = self.model.replace(**candidate)
        return fit_dataset(model, self.dataset, seed=self.seed, dtype=self.dtype)

    def outputs(self, candidate: Candidate, folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the numbers of its held-out rows and the model's outputs for them."""
        outputs, _ = self.score([candidate], folds, None)
        held_out = [np.flatnonzero(test * self.dataset.weight) for test in np.asarray(folds.test)]
        return [(rows, out[: len(rows)]) for rows, out in zip(held_out, outputs[0], strict=True)]

    def score(
        self, candidates: list[Candidate], folds: Folds, metrics: tuple[Metric, ...] | None
    ) -> tuple[Float[np.ndarray, "candidates folds metrics"], Int[np.ndarray, "candidates folds"]]:
        data = self.dataset
        batches = into_batches(self.model, candidates)
        train = _picks([data.training_weight(share) for share in np.asarray(folds.train)])
        test = _picks([data.weight * share for share in np.asarray(folds.test)])
        for batch in batches:
            check_rows(batch.model, np.count_nonzero(train.weight, 1).min(), "the smallest fold")
        status = np.full((len(candidates), len(train.index)), UNSURE)
        scores = {}

        def run(batches: list[Batch], x: np.ndarray, shortcuts: bool) -> None:
            def cast(tree: Any) -> Any:
                return jax.tree.map(
                    lambda a: a if a.dtype == np.int32 else a.astype(x.dtype, copy=False),
                    jax.tree.map(np.asarray, tree),
                )

            with precision_scope(x.dtype):
                table = jax.device_put(Table(x, cast(data.y)))
            picks = cast((train, test))
            for batch in batches:
                swept = {
                    p: v.astype(np.int32 if batch.model._find(p).rule.static else x.dtype)
                    for p, v in batch.swept.items()
                }
                model = cast(batch.model)

                def chunk(fold: int) -> Chunk:
                    chosen = jax.tree.map(lambda a: a[fold : fold + 1], picks)
                    return Chunk(model, swept, (table, table), chosen, np.uint32(self.seed))

                with precision_scope(x.dtype):
                    program = compiled(chunk(0), metrics, shortcuts)

                def work(fold: int) -> None:
                    with precision_scope(x.dtype):
                        got, ended = jax.device_get(program(chunk(fold)))
                    got = np.broadcast_to(got[0], (len(batch.members), *got.shape[2:]))
                    status[batch.members, fold] = ended[0]
                    scores.update({(m, fold): g for m, g in zip(batch.members, got)})

                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    list(pool.map(work, np.flatnonzero((status[batch.members] == UNSURE).any(0))))

        run(batches, search_features([b.model for b in batches], data.x, self.dtype), True)
        if len(again := np.flatnonzero((status == UNSURE).any(1))):
            singles = [Batch(self.model.replace(**candidates[i]), {}, np.array([i])) for i in again]
            run(singles, data.x.astype(resolve_dtype(self.dtype, np.float64), copy=False), False)
        table = np.array(
            [[scores[i, f] for f in range(status.shape[1])] for i in range(len(status))], float
        )
        table[status == Status.NOT_FINITE] = np.nan
        return table, status


def _picks(weights: list[np.ndarray]) -> Picks:
    chosen = [np.flatnonzero(weight) for weight in weights]
    index = np.empty((len(chosen), max(map(len, chosen))), np.int32)
    weight = np.zeros(index.shape)
    for fold, rows in enumerate(chosen):
        index[fold], index[fold, : len(rows)] = rows[0], rows
        weight[fold, : len(rows)] = weights[fold][rows]
    return Picks(index, weight)

"""A sweep or a fit of a linear model, handed to the engine a fold at a time."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.dataset import Dataset
from jaxbasics.engine import moments
from jaxbasics.engine.division import divided_work
from jaxbasics.engine.fold import Fold, Table, in_row_space, prepare
from jaxbasics.engine.penalties import Solved
from jaxbasics.engine.requests import FLOAT64_SEARCH, SEARCH, Request, requests
from jaxbasics.engine.resources import Resources
from jaxbasics.engine.scores import Scorer, held_out_logits, score
from jaxbasics.engine.solve import solve
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.runtime.placement import Placement, from_all_hosts
from jaxbasics.runtime.precision import resolve_dtype
from jaxbasics.search.grid import Batch
from jaxbasics.search.program import Metrics

KEPT_BYTES = 2**26


@dataclasses.dataclass
class Kept:
    """A search's solutions, by candidate. Later work on the same folds repeats none of them."""

    by_fold: dict[tuple[Any, bytes], Solved] = dataclasses.field(default_factory=dict)
    starts: dict[Any, np.ndarray] = dataclasses.field(default_factory=dict)  # for a refit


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
    ) -> Generator[tuple[np.ndarray, ...]]:
        """Yield (folds, scores, status) for the wanted folds. `keys` name the candidates."""
        (train, test), model = map(np.asarray, folds), batch.model
        table = self.table(model, train[0], test[0])
        wide = self.dtype is not None and resolve_dtype(self.dtype, np.float32) == np.float64
        groups = requests(model, batch.swept, table, FLOAT64_SEARCH if wide else SEARCH)
        longest = int(np.logical_and(test, self.data.weight).sum(1).max())
        # Hosts that hold the same rows take the folds in turn.
        hosts, host = (
            (1, 0) if self.placement.rows_elsewhere else (jax.process_count(), jax.process_index())
        )
        rounds = np.resize(wanted, len(wanted) + -len(wanted) % hosts).reshape(-1, hosts)

        with self.threads(model, len(rounds)) as (each, resources_for):
            held_out = self._moments(model, table, folds, each, resources_for)

            def one(index: int) -> tuple[np.ndarray, np.ndarray]:
                own = table._replace(
                    train=self.data.training_weight(train[index]),
                    test=self.data.weight * test[index],
                )
                small = held_out and moments.stand_ins(held_out, index, table.x.shape[1])
                name = hashlib.sha1(train[index].tobytes() + test[index].tobytes()).digest()
                with np.errstate(all="ignore"):
                    fold = self.fold(model, own, resources_for(index), small or None)
                    parts = [
                        (
                            members,
                            self._judged(model, fold, solved, metrics, longest),
                            _status(fold, solved),
                        )
                        for members, solved in self._solutions(fold, groups, keys, name, index == 0)
                    ]
                members, scores, status = map(np.concatenate, zip(*parts, strict=True))
                return scores[members.argsort()], status[members.argsort()]

            for chosen, result in zip(rounds, each(one, rounds[:, host]), strict=True):
                yield (
                    chosen,
                    *(from_all_hosts(part) if hosts > 1 else part[None] for part in result),
                )

    def table(self, model: Estimator, train: Any = 1.0, test: Any = None) -> Table:
        data = self.data
        y = np.asarray(data.y).reshape(len(data.weight), -1).T
        copies = (self.copies or 1) if linear_step(model)._loss.couples_outputs else len(y)
        held_out = None if test is None else data.weight * test
        return Table(
            data.x, y.reshape(copies, -1, y.shape[1]), data.training_weight(train), held_out
        )

    def fold(
        self, model: Estimator, table: Table, resources: Resources, stand_ins: Table | None = None
    ) -> Fold:
        fold, last = prepare(model, table, self.seed, resources, stand_ins), linear_step(model)
        last._check_shapes(fold.width - 1, self.data.outputs if not self.copies else ())
        one_penalty = last._l1 is None and np.shape(last.l2)[-1:] in ((), (1,))
        return in_row_space(fold) if one_penalty else fold

    def threads(self, model: Estimator, jobs: int) -> Any:
        # A step that must be applied to the rows makes even a small table worth a thread.
        heavy = math.prod(self.data.outputs) * (4 if len(steps_of(model)) > 2 else 1)
        return divided_work(self.data.x, heavy, jobs, self.max_memory, self.placement)

    def _moments(
        self, model: Estimator, table: Table, folds: Folds, each: Callable, resources_for: Callable
    ) -> list[moments.Moments]:
        """Of each fold's held-out rows, if they can stand for all the rows and that pays."""
        (train, test), (rows, features) = map(np.asarray, folds), table.x.shape
        applies = (
            linear_step(model)._loss.form == "quadratic"
            and [(type(s), getattr(s, "skip_binary", 0)) for s in steps_of(model)[:-1]]
            in ([], [(StandardScaler, False)])
            and not sparse.issparse(table.x)
            and 1 < len(test) <= 32
            and rows > max(len(test), 8) * (features + len(table.y))
            and (train + test == test.sum(0)).all()
        )
        if not self.placement.pool(applies).all():
            return []

        def measure(fold: int) -> moments.Moments:
            return moments.held_out_moments(
                table, self.data.weight * test[fold], resources_for(fold)
            )

        return list(each(measure, range(len(test))))

    def _solutions(
        self,
        fold: Fold,
        groups: list[tuple[np.ndarray, Request]],
        keys: list[Any],
        name: bytes,
        first: bool,
    ) -> Iterator[tuple[np.ndarray, Solved]]:
        kept, size = (
            self.kept,
            8 * len(keys) * fold.train.y[..., 0].size * (len(fold.columns.shift) + 1),
        )
        for members, request in groups:
            found: list[Any] = [kept.by_fold.get((keys[member], name)) for member in members]
            if all(found):
                yield members, Solved.joined(found, 0)
                continue
            for some, solved in solve(fold, request):
                yield members[some], solved
                if solved.basis is not None or self.copies or size > KEPT_BYTES:
                    continue  # a closed form is found again at once
                if first:
                    starts = zip(members[some], fold.to_params(solved.theta), strict=True)
                    kept.starts.update({keys[member]: start for member, start in starts})
                if (
                    not self.placement.rows_elsewhere
                    and size * (1 + len(kept.by_fold) / len(keys)) <= KEPT_BYTES
                ):
                    for index, member in enumerate(members[some]):
                        kept.by_fold[keys[member], name] = solved.take(slice(index, index + 1))

    def _judged(
        self, model: Estimator, fold: Fold, solved: Solved, metrics: Metrics, longest: int
    ) -> np.ndarray:
        """Each candidate's scores; or without metrics its outputs, padded to the longest fold's."""
        test: Any = fold.test
        log_link = model._traits.log_link
        if metrics is None:
            logits = (
                held_out_logits(test, solved).reshape(len(solved.theta), -1, len(test.weight)).mT
            )
            logits = np.pad(logits, ((0, 0), (0, longest - len(test.weight)), (0, 0)))
            outputs = np.exp(logits) if log_link else logits
            return outputs.reshape(len(logits), longest, *self.data.outputs)
        if fold.stand_ins and not solved.exact and set(metrics) <= moments.QUADRATIC_METRICS:
            test = fold.stand_ins[1]
        scores = score(test, solved, Scorer(metrics, log_link), self.copies or 1)
        return scores if self.copies else scores[..., 0]


def _status(fold: Fold, solved: Solved) -> np.ndarray:
    finite = np.isfinite(solved.theta).all((1, 2, 3))
    return np.where(finite, np.maximum(solved.status.max(1), fold.step_status), Status.NOT_FINITE)

"""`folds="loo"`: a linear model's leave-one-out scores, from one fit for each candidate.

Each row that has any weight is a fold, but the folds are never built, since they would take
rows² numbers. The engine is given one fold that trains on and scores every row.
"""

import contextlib
import dataclasses
import math
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.data.checks import check_rows, check_targets
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.inputs import check_sparse
from jaxbasics.data.memory import require_host_memory
from jaxbasics.engine.layout import FoldedRows
from jaxbasics.engine.leave_one_out import LeftOut, accuracy_for, leave_one_out
from jaxbasics.engine.requests import requests
from jaxbasics.engine.scores import Scorer
from jaxbasics.linear.plan import WIDEST_FOR_STEPS
from jaxbasics.linear.shortcuts import linear_step
from jaxbasics.metrics import Metric, is_mean_of_rows
from jaxbasics.runtime.progress import progress_bar
from jaxbasics.search.arguments.grid import Batch, Candidate
from jaxbasics.search.leave_one_out import row_scores
from jaxbasics.search.leave_one_out.checks import check_model, check_rows_to_leave
from jaxbasics.search.ledger import open_ledger
from jaxbasics.search.linear.work import worst_status
from jaxbasics.search.search import Search

MOST_REFITS = 10  # rows of leverage 1 that are left out by real fits, which one table can hold
DENSE_COPIES = 5  # of a sparse table, that exist while it is made dense and rotated
SCORE_COPIES = 4  # of all the scores, that exist while they are gathered and summarised
HIGH_LEVERAGE = 0.8  # on real tables, scores begin to stray from true leave-one-out about here


class Scored(NamedTuple):
    scores: Float[np.ndarray, "candidates rows metrics *targets"]  # by target, if scored apart
    status: Int[np.ndarray, "candidates 1"]  # of the fit on all rows
    doubt: Float[np.ndarray, " candidates"]  # see `_doubt`
    lone_rows: Int[np.ndarray, " candidates"]  # how many have a leverage of 1


class Chunk(NamedTuple):
    members: Int[np.ndarray, " candidates"]  # positions in the batch
    status: Int[np.ndarray, " candidates"]
    left_out: LeftOut


def every_row(dataset: Dataset) -> Folds:
    """One fold, which trains on all the rows and scores them too."""
    return Folds(*np.ones((2, 1, len(dataset.weight)), np.float32))


@dataclasses.dataclass(frozen=True)
class LeaveOneOut(Search):
    """A search whose one fold is `every_row`, and predicts each row as if it had not seen it."""

    @classmethod
    def of(cls, search: Search) -> "LeaveOneOut":
        return cls(**vars(search))

    def outputs(self, candidate: Candidate, folds: Folds) -> list[tuple[np.ndarray, np.ndarray]]:
        (batch,) = self._checked_batches([candidate])
        (chunk,) = self._left_out(batch, [candidate], ())
        return [(np.flatnonzero(self.dataset.weight), self._outputs_of(chunk.left_out)[0])]

    def score_rows(self, candidates: list[Candidate], metrics: tuple[Metric, ...]) -> Scored:
        """The scores are the pseudo-values of `row_scores.py`."""
        self.check_metrics(metrics)
        batches = self._checked_batches(candidates)
        targets = (self.target_sets,) if self.target_sets else ()
        shape = (len(candidates), len(metrics), *targets, self._rows)
        remedy = "Use fewer candidates or metrics, or give a number of folds."
        require_host_memory(8 * SCORE_COPIES * math.prod(shape), "Scoring every row", remedy)

        scoring = (metrics, self.target_sets, "loo")
        settings = (self.model, candidates, scoring, int(self.seed), self.dtype, self.placement)
        ledger = open_ledger(self.dataset, every_row(self.dataset), *settings, self.checkpoint)
        with progress_bar(len(candidates), self.progress) as show:
            for batch in (each for each in batches if ledger.waiting(each.members).any()):
                found = []
                done = int(np.count_nonzero(ledger.status >= 0))
                with contextlib.closing(self._left_out(batch, candidates, metrics)) as chunks:
                    for chunk in chunks:
                        lines = self._lines_of(batch.model, chunk, metrics)
                        found.append((batch.members[chunk.members], lines, chunk.status))
                        done += len(chunk.members)
                        show(done)
                # A batch is resumed whole, so it is saved whole.
                members, lines, status = map(np.concatenate, zip(*found, strict=True))
                ledger.record(members, np.zeros(1, int), lines[None], status[None])

        doubt, lone_rows, scores = np.split(ledger.scores[:, 0], [1, 2], axis=1)
        scores = np.moveaxis(scores.reshape(shape), -1, 1)
        return Scored(scores, ledger.status, doubt[:, 0], lone_rows[:, 0].astype(int))

    @property
    def _rows(self) -> int:
        return int(np.count_nonzero(self.dataset.weight))

    def _checked_batches(self, candidates: list[Candidate]) -> list[Batch]:
        self.dataset.check_unchanged()
        check_rows_to_leave(self.dataset, self.placement)
        batches = self.batches(candidates)
        for batch in batches:
            check_sparse(batch.model, self.dataset.x)
            check_model(batch.model, self.dataset)
            check_rows(batch.model, self._rows, "the table")
            check_targets(batch.model, self.dataset.y, batch.swept)
        return batches

    def _left_out(
        self, batch: Batch, candidates: list[Candidate], metrics: tuple[Metric, ...]
    ) -> Generator[Chunk]:
        """The steps are fitted once, and then each of the batch's candidates."""
        work, model = self.linear, batch.model
        rows = work.rows(model, every_row(self.dataset), [0])
        asked = requests(model, batch.swept, len(rows.y), accuracy_for(linear_step(model)))
        row_metrics = tuple(filter(is_mean_of_rows, metrics))
        scorer = Scorer(row_metrics, model._traits.log_link)
        # An overflow ends as a status, or as a score that is not finite.
        with work.resources(all_devices=True) as resources, np.errstate(all="ignore"):
            rows = _dense_if_wide(model, rows, resources.memory)
            ((_, design, plans),) = work.designs(model, rows, asked, resources)
            for (members, request), plan in zip(asked, plans, strict=True):
                for some, solved, left_out in leave_one_out(design, request, plan, scorer):
                    chunk = Chunk(members[some], worst_status(design, solved)[:, 0], left_out)
                    own = [candidates[index] for index in batch.members[chunk.members]]
                    self._refit_lone_rows(chunk, own, row_metrics)
                    yield chunk

    def _refit_lone_rows(
        self, chunk: Chunk, candidates: list[Candidate], metrics: tuple[Metric, ...]
    ) -> None:
        """Fill in the rows of leverage 1 by real fits without them, if there are only a few.

        Such a row alone decides some coefficient, as the only row of a category does when nothing
        shrinks it. The Newton step is then zero divided by zero.
        """
        _, logits, scores = chunk.left_out
        is_lone = _lone_rows(chunk.left_out) & (chunk.status < Status.NOT_FINITE)[:, None]
        is_lone[is_lone.sum(1) > MOST_REFITS] = False
        members = np.flatnonzero(is_lone.any(1))
        if not len(members):
            return
        lone = np.flatnonzero(is_lone.any(0))
        test = np.zeros((len(lone), len(self.dataset.weight)), np.float32)
        test[np.arange(len(lone)), np.flatnonzero(self.dataset.weight)[lone]] = 1
        folds = Folds(1 - test, test)
        own = [candidates[member] for member in members]
        plain = dataclasses.replace(self, progress=False, dtype=np.float64)

        outputs, _ = dataclasses.replace(plain, target_sets=None).score(own, folds, None)
        outputs = np.log(outputs) if self.model._traits.log_link else outputs
        outputs = outputs.reshape(len(own), len(lone), *logits.shape[1:3])
        logits[members[:, None], :, :, lone[None]] = outputs
        if metrics:
            exact, _ = plain.score(own, folds, metrics)
            by_target = exact.reshape(len(own), len(lone), len(metrics), -1).mT
            scores[members[:, None], :, :, lone[None]] = by_target

    def _lines_of(
        self, model: Estimator, chunk: Chunk, metrics: tuple[Metric, ...]
    ) -> Float[np.ndarray, "candidates values"]:
        """What the ledger keeps of a candidate: its doubt, its lone rows, then all its scores."""
        is_finite = chunk.status < Status.NOT_FINITE
        lone_rows = np.where(is_finite, _lone_rows(chunk.left_out).sum(1), 0)
        with np.errstate(all="ignore"):
            doubt = _doubt(model, chunk.left_out)
            scores = self._scores_of(chunk.left_out, metrics).reshape(len(is_finite), -1)
        scores[~is_finite] = np.nan
        return np.column_stack([doubt, lone_rows, scores])

    def _outputs_of(self, left_out: LeftOut) -> Float[np.ndarray, "candidates rows *outputs"]:
        """As the metrics take them."""
        logits = np.moveaxis(left_out.logits, -1, 1).reshape(-1, self._rows, *self.dataset.outputs)
        return np.exp(logits) if self.model._traits.log_link else logits

    def _scores_of(
        self, left_out: LeftOut, metrics: tuple[Metric, ...]
    ) -> Float[np.ndarray, "candidates metrics *targets rows"]:
        rows = np.flatnonzero(self.dataset.weight)
        y = np.asarray(self.dataset.y)[rows]
        weight = self.dataset.weight[rows]
        from_pass = left_out.scores.swapaxes(1, 2) if self.target_sets else left_out.scores.mean(1)
        of_row_metrics = iter(from_pass.swapaxes(0, 1))
        found = []
        for metric in metrics:
            if is_mean_of_rows(metric):
                found.append(row_scores.of_weighted_mean(next(of_row_metrics), weight))
            else:
                found.append(row_scores.of_metric(metric, self._outputs_of(left_out), y, weight))
        return np.stack(found, axis=1)


def _lone_rows(left_out: LeftOut) -> Bool[np.ndarray, "candidates rows"]:
    """The rows of leverage 1, for which the engine has no answer."""
    return np.isnan(left_out.leverage).any(1)


def _doubt(model: Estimator, left_out: LeftOut) -> Float[np.ndarray, " candidates"]:
    """The share of the rows whose leverage is too high for one Newton step to be trusted.

    The step grows as 1 / (1 - leverage), so a row counts for more in that proportion.
    """
    last, leverage = linear_step(model), left_out.leverage
    if last._loss.form == "quadratic" and last._l1 is None:
        return np.zeros(len(leverage))  # the step is exact
    counts = np.where(leverage > HIGH_LEVERAGE, (1 - HIGH_LEVERAGE) / (1 - leverage), 0)
    return counts.mean(2).max(1)


def _dense_if_wide(model: Estimator, rows: FoldedRows, memory: int) -> FoldedRows:
    """Only a dense table is rotated into the span of its rows, or has a wide Gram matrix."""
    count, features = rows.x.shape
    is_wide = features > min(count, min(WIDEST_FOR_STEPS))
    has_room = 8 * DENSE_COPIES * count * features <= memory
    if sparse.issparse(rows.x) and linear_step(model)._l1 is None and is_wide and has_room:
        return rows.with_features(rows.x.toarray())
    return rows

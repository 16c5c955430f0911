"""A model's candidates, as requests to the engine's solvers."""

from typing import Any, NamedTuple

import numpy as np

from jaxbasics.core.estimator import Estimator
from jaxbasics.engine.fold import Part, Table
from jaxbasics.engine.penalties import Penalties
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.shortcuts import linear_step


class Accuracy(NamedTuple):
    """Each solver's tolerance, in its own terms."""

    gram: float
    held_out: float | None  # None rules L-BFGS out
    newton: float
    duality_gap: float
    dtype: type = np.float32  # of L-BFGS


FIT = Accuracy(1e-7, None, 0, 1e-10)
SEARCH = Accuracy(1e-5, 4e-4, 3e-2, 1e-8)
FLOAT64_SEARCH = Accuracy(1e-7, 1e-5, 1e-4, 1e-9, np.float64)


class Request(NamedTuple):
    loss: Loss
    penalties: Penalties  # strongest first
    accuracy: Accuracy
    max_steps: int | None
    held_out: Part | None = None

    def take(self, candidates: Any, copies: Any = slice(None)) -> "Request":
        return self._replace(penalties=self.penalties.take(candidates, copies))


def requests(
    model: Estimator, swept: dict[str, np.ndarray], table: Table, accuracy: Accuracy
) -> list[tuple[np.ndarray, Request]]:
    """One for each value of the loss's own setting, with its candidates' numbers."""
    last, count = linear_step(model), max(map(len, swept.values()), default=1)
    values = {path.rpartition(".")[2]: each for path, each in swept.items()}

    def strengths(name: str, own: Any) -> Any:
        each = np.asarray(values.pop(name, [own]), float)
        each = each.reshape(len(each), *each.shape[1:] if each.ndim == 3 else (1, -1))
        each = np.tile(each, (1, len(table.y) // each.shape[1] if each.shape[1] > 1 else 1, 1))
        return np.broadcast_to(each, (count, *each.shape[1:]))

    penalties = Penalties(
        strengths("l2", last.l2), None if last._l1 is None else strengths("l1", last._l1)
    )
    max_steps = last.solver.max_steps  # type: ignore[union-attr]
    order, found = penalties.strongest_first(), []
    settings = np.array([*values.values(), np.zeros(count)]).T
    for setting in np.unique(settings, axis=0):
        members = order[(settings[order] == setting).all(1)]
        loss = last.replace(**dict(zip(values, setting, strict=False)))._loss
        found.append((members, Request(loss, penalties.take(members), accuracy, max_steps)))
    return found

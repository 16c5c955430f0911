"""What a search keeps of its fits, so that later work on the same folds need not repeat them.

Out-of-fold predictions and the refit are such work. What is not kept is computed again, so the
limit on memory here changes only the time that they take.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbasics.engine.design import Design
from jaxbasics.engine.requests import Solved
from jaxbasics.engine.steps import LearnedSteps

MOST_BYTES = 2**26  # of the solutions and steps together, and again of one batch's starts
SHARE_OF_MEMORY = 0.05  # a low `max_memory` cuts each of those two to this share of it


def allowance(max_memory: int) -> int:
    """The bytes that may be kept."""
    return min(MOST_BYTES, int(SHARE_OF_MEMORY * max_memory))


@dataclasses.dataclass
class Kept:
    """A `key` names one candidate, and a `folds_hash` the rows' order and training weights."""

    solutions: dict[tuple[Any, bytes], Solved] = dataclasses.field(default_factory=dict)
    steps: dict[Any, LearnedSteps] = dataclasses.field(default_factory=dict)  # by `steps_key`
    starts: dict[Any, np.ndarray] = dataclasses.field(default_factory=dict)  # for the refit
    size: int = 0  # in bytes, of the solutions and the steps

    def find_solutions(self, keys: list[Any], folds_hash: bytes) -> Solved | None:
        """These candidates' solutions on these folds, or None unless all were kept."""
        found: list[Any] = [self.solutions.get((key, folds_hash)) for key in keys]
        return Solved.joined(found) if all(found) else None

    def add_solutions(self, keys: list[Any], folds_hash: bytes, solved: Solved, limit: int) -> None:
        if self._reserve(solved.theta.nbytes, limit):
            for index, key in enumerate(keys):
                self.solutions[key, folds_hash] = solved.take(slice(index, index + 1))

    def add_steps(self, key: Any, learned: LearnedSteps, limit: int) -> None:
        size = sum(leaf.nbytes for leaf in jax.tree.leaves(learned))
        if key not in self.steps and self._reserve(size, limit):
            self.steps[key] = learned

    def add_starts(self, keys: list[Any], design: Design, solved: Solved, limit_each: int) -> None:
        """Keep the mean of each candidate's params over the folds.

        To first order, that mean is the fit on all the rows. The first fold's zeros stay, so that
        a start under L1 has no more active features than a fit has.
        """
        features = design.width if design.rotation is None else len(design.rotation.basis)
        outputs = solved.theta[0, 0, ..., 0].size
        if outputs * features * np.dtype(np.float64).itemsize > limit_each:
            return
        each = [design.to_params(fold, solved.theta[:, fold]) for fold in range(design.folds)]
        means = np.where(each[0] == 0, 0, np.mean(each, axis=0))
        self.starts.update(zip(keys, means, strict=True))

    def _reserve(self, size: int, limit: int) -> bool:
        """Count so many more bytes as kept, if there is room for them."""
        has_room = self.size + size <= limit
        if has_room:
            self.size += size
        return has_room

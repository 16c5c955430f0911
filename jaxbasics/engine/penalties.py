"""What a solver is asked for, and what it hands back."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

UNSURE = -1  # never shown: a quick solver says this of a candidate that it cannot vouch for

Strengths = Float[np.ndarray, "candidates #copies #features"]


class Penalties(NamedTuple):
    l2: Strengths
    l1: Strengths | None

    def take(self, candidates: Any, copies: Any = slice(None)) -> "Penalties":
        def own(values: Strengths) -> Strengths:
            return values[candidates] if values.shape[1] == 1 else values[candidates][:, copies]

        return Penalties(own(self.l2), None if self.l1 is None else own(self.l1))

    def of(self, candidate: int, width: int, columns: np.ndarray) -> tuple[np.ndarray, Any]:
        """One copy's l2 and l1, for these columns of the design. The intercept's are zero."""

        def spread(values: Strengths) -> np.ndarray:
            return values[candidate, 0].take(columns, mode="clip") * (columns < width - 1)

        return spread(self.l2), None if self.l1 is None else spread(self.l1)

    def strongest_first(self) -> Int[np.ndarray, " candidates"]:
        """So that each solution is a good start for the next."""
        return np.lexsort([-values.sum((1, 2)) for values in self if values is not None])

    def l2_strengths(
        self, width: int
    ) -> tuple[Float[np.ndarray, "candidates #copies"], np.ndarray]:
        """l2 as a strength for each candidate, times a pattern over the columns that all share."""
        pattern = np.zeros(width)
        if self.l2.shape[2] == 1:
            pattern[:-1] = 1
            return self.l2[..., 0], pattern
        pattern[:-1] = self.l2[0, 0]
        return np.ones(self.l2.shape[:2]), pattern


class Solved(NamedTuple):
    theta: Float[np.ndarray, "candidates copies outputs size"]
    status: Int[np.ndarray, "candidates copies"]
    steps: Int[np.ndarray, "candidates copies"]
    basis: Float[np.ndarray, "width size"] | None = None  # in which theta is, if it is in one
    exact: bool = False  # whether any candidate needed the rows themselves

    @classmethod
    def unless(cls, sure: np.ndarray, theta: np.ndarray, basis: Any = None) -> "Solved":
        """Converged where `sure`, and to be redone elsewhere."""
        return cls(theta, np.where(sure, 0, UNSURE), np.zeros(sure.shape, int), basis)

    @classmethod
    def joined(cls, parts: list["Solved"], axis: int) -> "Solved":
        theta, status, steps = zip(*(part.expanded()[:3] for part in parts), strict=True)
        return cls(
            np.concatenate(theta, axis), np.concatenate(status, axis), np.concatenate(steps, axis)
        )

    def take(self, candidates: Any) -> "Solved":
        theta, status, steps = (each[candidates] for each in self[:3])
        return Solved(theta, status, steps, self.basis, self.exact)

    def expanded(self) -> "Solved":
        if self.basis is None:
            return self
        theta = self.theta.reshape(-1, self.basis.shape[1]) @ self.basis.T
        return self._replace(theta=theta.reshape(*self.theta.shape[:-1], -1), basis=None)

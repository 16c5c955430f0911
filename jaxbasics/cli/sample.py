"""Rows to learn from or to test on, and how they are divided."""

import dataclasses

import numpy as np
from jaxtyping import Float, Shaped

from jaxbasics import splits
from jaxbasics.cli.reading import Matrix
from jaxbasics.core.crossval import Folds


@dataclasses.dataclass(frozen=True)
class Sample:
    """Some rows, with whatever says how they may be divided."""

    x: Matrix
    y: Shaped[np.ndarray, " rows"]
    task: str
    weight: Float[np.ndarray, " rows"]
    exposure: Float[np.ndarray, " rows"] | None = None
    groups: Shaped[np.ndarray, " rows"] | None = None
    times: Shaped[np.ndarray, " rows"] | None = None

    def take(self, rows: np.ndarray) -> "Sample":
        arrays = {name: v[rows] for name, v in vars(self).items() if hasattr(v, "shape")}
        return dataclasses.replace(self, **arrays)

    def folds(self, number: int, seed: int) -> Folds:
        if self.times is not None:
            return splits.forward(self.times, number)
        if self.groups is not None:
            return splits.grouped(self.groups, number, seed=seed)
        if self.task == "classification":
            return splits.stratified(self.y, number, seed=seed)
        return splits.kfold(len(self.y), number, seed=seed)

    def split(self, share: float, seed: int) -> splits.Split:
        stratify = self.task == "classification" and self.groups is None and self.times is None
        keys = {
            "stratify": self.y if stratify else None,
            "groups": self.groups,
            "times": self.times,
        }
        return splits.train_test(len(self.y), test=share, validation=0, seed=seed, **keys)

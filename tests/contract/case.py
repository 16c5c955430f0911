"""One row of the contract suite's table. Each `cases_*.py` beside this file lists its `CASES`."""

from dataclasses import dataclass, field

import numpy as np

import jaxbasics as jb

ROWS = 48


@dataclass(frozen=True)
class Case:
    model: jb.Estimator
    grid: dict = field(default_factory=dict)  # a few values of some of its settings
    outputs: int = 1  # classes or targets; one output of a classifier means two classes
    shape: tuple = (4,)  # of one row
    tolerance: float = 1e-7  # in float64
    exempt: dict = field(default_factory=dict)  # a test's name, to the reason that it cannot apply
    functions: dict = field(default_factory=dict)  # what `jb.load` must be given

    def __str__(self):
        return f"{self.model!r}-{self.outputs}".replace(" ", "")

    def data(self):
        """X and y as the verbs take them."""
        rng = np.random.default_rng(0)
        blobs = 3 * rng.normal(size=(3, *self.shape))
        x = rng.normal(size=(ROWS, *self.shape)) + blobs[np.arange(ROWS) % 3]
        flat = x.reshape(ROWS, -1)
        signal = flat @ rng.normal(size=(flat.shape[1], self.outputs))
        noisy = (signal - signal.mean(0)) / signal.std(0) + rng.normal(size=signal.shape)
        if self.model.task == "classification":
            return x, (noisy[:, 0] > 0).astype(int) if self.outputs == 1 else noisy.argmax(1)
        noisy = np.exp(noisy / 2) if self.model._traits.log_link else noisy
        return x, noisy.squeeze() if self.model.task == "regression" else None

    def core_data(self):
        """x and y as `solve` takes them."""
        x, y = self.data()
        if self.model._traits.takes_lengths:
            x = np.concatenate([x, np.ones_like(x[..., :1])], axis=-1)
        if self.model.task == "classification" and self.outputs > 1:
            y = np.eye(self.outputs)[y]
        return x, y

"""Rows to learn from or to test on, and how they are divided."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxbasics import splits
from jaxbasics.data.offsets import Given, read_offset
from jaxbasics.data.source import Features, Source
from jaxbasics.data.tables.table import listing
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps.scores import Labelled, targets_of


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
    """Some rows of X, with their targets and whatever says how they may be divided."""

    source: Source | Any  # all of X: a table, or else an array or a sparse matrix
    rows: Int[np.ndarray, " rows"]  # positions in the source, in ascending order
    y: Shaped[np.ndarray, "rows ..."]
    task: str
    weight: Float[np.ndarray, " rows"]
    offsets: Given = dataclasses.field(default_factory=dict)  # "exposure" and "offset", by row
    groups: Shaped[np.ndarray, " rows"] | None = None
    times: Shaped[np.ndarray, " rows"] | None = None

    def take(self, chosen: np.ndarray) -> "Sample":
        """The rows that a mask or some positions choose, counted within this sample."""
        return dataclasses.replace(
            self,
            rows=self.rows[chosen],
            y=self.y[chosen],
            weight=self.weight[chosen],
            offsets={kind: values[chosen] for kind, values in self.offsets.items()},
            groups=None if self.groups is None else self.groups[chosen],
            times=None if self.times is None else self.times[chosen],
        )

    def split(self, share: float, seed: int) -> tuple["Sample", "Sample"]:
        """The training rows, and this share of test rows.

        The test rows are the latest if there are times, and whole groups if there are groups.
        Otherwise they are drawn at random, and stratified for classes.
        """
        if share == 0:
            return self, self.take(np.arange(0))
        has_classes = self.task == "classification"
        stratifies = has_classes and self.groups is None and self.times is None
        split = splits.train_test(
            len(self.y),
            test=share,
            stratify=self.y if stratifies else None,
            groups=self.groups,
            times=self.times,
            seed=seed,
        )
        train = self.take(split.train)
        test = self.take(split.test)
        if has_classes and len(unseen := np.setdiff1d(test.y, train.y)):
            raise ValueError(
                f"Only test rows have the labels {listing(unseen.tolist())}, so no model could "
                "learn them. Remove those rows, divide the rows another way, or hold none back."
            )
        return train, test

    def rows_of(self, features: Features) -> Features:
        """This sample's rows of the whole source's features. If that is all, nothing is copied."""
        if len(self.rows) == features.x.shape[0]:
            return features
        return Features(features.x[self.rows], features.schema)

    def labelled(self, fitted: Fitted, features: Features) -> Labelled:
        """These rows, for the model to be scored on."""
        offset = read_offset(fitted.model, self.offsets, targets_of(fitted, self.y).shape)
        return Labelled(self.rows_of(features).x, self.y, self.weight, offset, positions=self.rows)

"""Which of the user's columns say nearly the same thing."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import sparse, special
from scipy.cluster.hierarchy import DisjointSet

from jaxbasics.data.spans import Span

Column = Float[np.ndarray, " rows"]
PerFeature = Float[np.ndarray, " features"]

FALSE_ALARM = 0.01  # the chance that any two unrelated features pass for correlated
ROUNDING = 1e-12  # a sparse feature that varies by less than this share of its mean is constant
MOST_LEVELS = 100  # a category's commonest levels speak for it


class Correlations:
    """Weighted Pearson correlations with the features of a dense or sparse table.

    A blank cell counts as its feature's mean, which is what an imputer shows a model.
    """

    def __init__(self, x: Any, weight: Column) -> None:
        self.share = weight / weight.sum()
        if sparse.issparse(x):
            self.x = _filled(sparse.csc_array(x, dtype=float, copy=True), self.share)
            self.variance = _sparse_variance(self.x, self.share)
        else:
            self.x = _centred(x, self.share)
            self.variance = self.share @ self.x**2

    def feature(self, index: int) -> Column:
        """One feature, less its mean."""
        cells = self.x[:, [index]]
        return _centred(cells.toarray() if sparse.issparse(cells) else cells, self.share)[:, 0]

    def with_values(self, values: Column) -> PerFeature:
        """Each feature's correlation with these values: zero, where either is constant."""
        centred = _centred(values[:, None], self.share)[:, 0]
        covariance = self.x.T @ (self.share * centred)
        spread = np.sqrt(self.variance) * np.sqrt(self.share @ centred**2)
        return np.clip(covariance / np.where(spread > 0, spread, np.inf), -1, 1)


def correlated_groups(
    x: Any, weight: Column, columns: list[Span], limit: float
) -> list[list[Span]]:
    """The columns in groups, so that no two in different groups correlate beyond `limit`.

    A category or a date has several features. Each is matched with the likest feature of the other
    column, and their squared correlations are averaged by variance. So a copy of a category joins
    it, while two categories that share one rare level stay apart. Text always stands alone.
    """
    compared = [column for column in columns if column.kind != "text"]
    joined = DisjointSet(column.name for column in columns)
    if len(compared) > 1:
        features = [np.r_[column.features] for column in compared]
        starts = np.cumsum([0, *map(len, features)])
        table = Correlations(x[:, np.concatenate(features)], weight)
        limit = max(limit, _chance_correlation(weight, starts[-1]))
        for column, start, stop in zip(compared, starts, starts[1:], strict=False):
            matched = np.zeros(len(compared))  # this column's variance that each one accounts for
            whole = 0.0
            widest = start + np.argsort(-table.variance[start:stop], kind="stable")[:MOST_LEVELS]
            for j in widest:
                squares = table.with_values(table.feature(j)) ** 2
                matched += table.variance[j] * np.maximum.reduceat(squares, starts[:-1])
                whole += table.variance[j]
            for other in np.flatnonzero(matched > limit**2 * whole):
                joined.merge(column.name, compared[other].name)
    groups: dict[str, list[Span]] = {}
    for column in columns:
        groups.setdefault(joined[column.name], []).append(column)
    return list(groups.values())


def _chance_correlation(weight: Column, features: int) -> float:
    """The most that chance gives any pair on so few rows, by Fisher's z and Bonferroni's bound."""
    rows = weight.sum() ** 2 / (weight**2).sum()  # Kish's effective number
    if rows <= 3:
        return 1.0
    pairs = features * (features - 1) / 2
    z = -special.ndtri(FALSE_ALARM / pairs / 2)
    return float(np.tanh(z / np.sqrt(rows - 3)))


def _centred(x: Float[np.ndarray, "rows features"], share: Column) -> np.ndarray:
    """Less each feature's mean, with zeros for the blanks."""
    known = ~np.isnan(x)
    first = x[known.argmax(0), np.arange(x.shape[1])]
    moved = np.where(known, x.astype(float) - first, 0)  # a constant becomes exactly zero
    mass = share @ known
    mean = share @ moved / np.where(mass > 0, mass, 1)
    return np.where(known, moved - mean, 0)


def _sparse_variance(x: sparse.csc_array, share: Column) -> PerFeature:
    """The stored cells' squared deviations, and then those of the zeros."""
    mean = x.T @ share
    feature = np.repeat(np.arange(x.shape[1]), np.diff(x.indptr))
    stored = share[x.indices]
    squares = np.bincount(feature, stored * (x.data - mean[feature]) ** 2, x.shape[1])
    zeros = np.maximum(1 - np.bincount(feature, stored, x.shape[1]), 0)
    # Rounding may leave a full column a little weight of zeros, which its mean would magnify.
    variance = squares + np.where(np.diff(x.indptr) < x.shape[0], zeros, 0) * mean**2
    return np.where(variance > (ROUNDING * mean) ** 2, variance, 0)


def _filled(x: sparse.csc_array, share: Column) -> sparse.csc_array:
    """With each feature's mean written into its blanks."""
    blank = np.isnan(x.data)
    feature = np.repeat(np.arange(x.shape[1]), np.diff(x.indptr))[blank]
    x.data[blank] = 0
    mass = 1 - np.bincount(feature, share[x.indices[blank]], x.shape[1])
    x.data[blank] = (x.T @ share / np.where(mass > 0, mass, 1))[feature]
    return x

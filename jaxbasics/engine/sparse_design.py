"""A sparse design matrix, which is centred implicitly. Its products are SciPy's, on the host."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.engine.design import Design, PerRow, Theta, Visitor
from jaxbasics.engine.resources import Resources


class SparseDesign(Design):
    """x - shift, and a column that is 1 or 0. The shift is never applied to the entries."""

    def __init__(
        self,
        x: sparse.csr_array,
        shift: np.ndarray,
        ones: bool,
        tile_rows: int,
        resources: Resources,
    ) -> None:
        shape = (x.shape[0], x.shape[1] + 1)
        super().__init__(
            functools.partial(_densified, x, shift, ones),
            shape,
            x.dtype,
            tile_rows,
            resources,
            small=True,
        )
        self.x, self.shift, self.ones = x, shift.astype(x.dtype), ones
        self._room = 0

    @functools.cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.x.T.tocsr()

    @functools.cached_property
    def _longest_row(self) -> float:
        entries = self.resources.largest([self.x.power(2).sum(1).max()]) ** 0.5
        return entries + np.linalg.norm(self.shift) + 1

    def visit(self, theta: Theta, visitor: Visitor) -> list[Any]:
        logits = self.times(theta)
        tiles = len(self.spans)
        return list(
            self.resources.over_tiles(lambda i: visitor(i, logits[..., self.spans[i]]), tiles)
        )

    def gradient(self, theta: Theta, slopes: Visitor) -> Theta:
        return self.pull(np.concatenate(self.visit(theta, slopes), -1))

    def times(self, theta: Theta) -> PerRow:
        flat = theta.reshape(-1, self.width).astype(self.dtype, copy=False)
        logits = self.x @ np.ascontiguousarray(flat[:, :-1].T)
        logits += self.ones * flat[:, -1] - flat[:, :-1] @ self.shift
        return logits.T.reshape(*theta.shape[:-1], -1)

    def pull(self, values: PerRow) -> Theta:
        return self._pull(self._transposed, self.shift, values)

    def diagonal(self, values: PerRow) -> Theta:
        squares = self._transposed.copy()
        squares.data *= squares.data - 2 * self.shift.repeat(np.diff(squares.indptr))
        return np.maximum(self._pull(squares, -(self.shift**2), values), 0)

    def gram(self, values: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "width width"]:
        gram, shift = np.zeros((self.width, self.width)), np.append(self.shift, -float(self.ones))
        gram[:-1, :-1] = (self._transposed @ (sparse.diags_array(values) @ self.x)).toarray()
        cross = np.outer(np.append(self._transposed @ values, 0) - values.sum() / 2 * shift, shift)
        return self.resources.total([gram - cross - cross.T])

    def columns(self, index: Int[np.ndarray, " chosen"]) -> Design:
        """The index ends with the intercept's column."""
        if len(index) == self.width:
            return self
        x = self._transposed[index[:-1]].T.tocsr()
        return SparseDesign(x, self.shift[index[:-1]], self.ones, self.tile_rows, self.resources)

    def _pull(self, transposed: sparse.csr_array, shift: np.ndarray, values: PerRow) -> Theta:
        flat = values.reshape(-1, self.shape[0]).astype(self.dtype, copy=False)
        pulled, sums = np.empty((len(flat), self.width), self.dtype), flat.sum(1)
        np.multiply(-sums[:, None], shift, out=pulled[:, :-1])
        pulled[:, :-1] += (transposed @ np.ascontiguousarray(flat.T)).T
        pulled[:, -1] = self.ones * sums
        return self.resources.total([pulled]).reshape(*values.shape[:-1], -1)


def _densified(x: sparse.csr_array, shift: np.ndarray, ones: bool, span: slice) -> np.ndarray:
    return np.pad(x[span].toarray() - shift, ((0, 0), (0, 1)), constant_values=ones)

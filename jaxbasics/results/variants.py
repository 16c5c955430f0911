"""A model's outputs for many copies of some rows, each with one column changed."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.data.spans import Span, spans
from jaxbasics.results.outputs import outputs
from jaxbasics.storage.learned import Learned

# Some features, and their new values in every row.
Change = tuple[slice | Int[np.ndarray, " features"], Any]

BATCH_CELLS = 2**22
BLOCK_ROWS = 2048  # whatever the batch's size, so that all explanations of a model share a program


def columns_of(fitted: Learned) -> list[Span]:
    if len(fitted.input_shape) != 1:
        raise ValueError(
            f"{fitted.model!r} takes images or sequences, which have no columns to explain. "
            "Use the gradients of fitted.model.apply."
        )
    return spans(fitted.schema, *fitted.input_shape)


def varied_outputs(
    fitted: Learned, x: Any, changes: Iterable[Change], count: int
) -> Iterator[Float[np.ndarray, "batch rows ..."]]:
    """For `count` changes, in batches of one size, which share a program. The last is padded."""
    rows = x.shape[0]
    each = x.nnz if sparse.issparse(x) else x.size
    each += rows * (1 if fitted.classes is None else len(fitted.classes))
    batches = -(-count // max(BATCH_CELLS // each, 1))
    size, changes = -(-count // batches), iter(changes)
    while batch := list(itertools.islice(changes, size)):
        batch += batch[-1:] * (size - len(batch))
        found = outputs(fitted, _stacked(x, batch), rows=BLOCK_ROWS)
        yield found.reshape(size, rows, *found.shape[1:])


def _sparse_variant(x: sparse.csr_array, features: Any, new: Any) -> sparse.csr_array:
    source = np.arange(x.shape[1])
    source[features] = x.shape[1] + np.arange(new.shape[1])
    return sparse.hstack([x, sparse.csr_array(new)], format="csr")[:, source]


def _stacked(x: Any, changes: list[Change]) -> Any:
    if sparse.issparse(x):
        return sparse.vstack([_sparse_variant(x, *change) for change in changes], format="csr")
    copies = np.tile(x, (len(changes), 1, 1))
    for copy, (features, new) in zip(copies, changes, strict=True):
        copy[:, features] = new
    return copies.reshape(-1, x.shape[1])

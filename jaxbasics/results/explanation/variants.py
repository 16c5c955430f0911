"""A model's outputs for many copies of some rows, each with one column changed."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.data.spans import Span, spans
from jaxbasics.models.networks.network import Network
from jaxbasics.results.prediction.outputs import outputs
from jaxbasics.storage.learned import Learned

# Some features, and their new values in every row.
Change = tuple[slice | Int[np.ndarray, " features"], Any]

BATCH_CELLS = 2**22
BLOCK_ROWS = 2048  # whatever the batch's size, so that all explanations of a model share a program


def columns_of(fitted: Learned) -> list[Span]:
    if len(fitted.input_shape) != 1 or (isinstance(fitted.model, Network) and fitted.model.inputs):
        raise ValueError(
            f"{fitted.model!r} takes images, sequences or a pytree, which have no columns to "
            "explain. Use the gradients of fitted.model.apply."
        )
    return spans(fitted.schema, *fitted.input_shape)


def varied_outputs(
    fitted: Learned, x: Any, changes: Iterable[Change], count: int, offset: np.ndarray | None = None
) -> Iterator[Float[np.ndarray, "batch rows ..."]]:
    """For `count` changes, in batches of one size, which share a program. The last is padded."""
    rows = x.shape[0]
    each = x.nnz if sparse.issparse(x) else x.size
    each += rows * (1 if fitted.classes is None else len(fitted.classes))
    batches = math.ceil(count / max(BATCH_CELLS // each, 1))
    size = math.ceil(count / batches)
    changes = iter(changes)
    offsets = None if offset is None else np.concatenate([offset] * size)
    while batch := list(itertools.islice(changes, size)):
        batch += batch[-1:] * (size - len(batch))
        found = outputs(fitted, _stacked(x, batch), offset=offsets, rows=BLOCK_ROWS)
        yield found.reshape(size, rows, *found.shape[1:])


def variant(x: Any, change: Change) -> Any:
    """A copy of the rows with one change."""
    return _stacked(x, [change])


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

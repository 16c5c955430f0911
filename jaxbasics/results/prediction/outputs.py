"""A fitted model's outputs for any number of rows, computed a block at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse, special

from jaxbasics.core.estimator import Estimator, scored_output
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.inputs import check_features, read_features
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import takes_sparse
from jaxbasics.runtime.sparse import sparse_outputs
from jaxbasics.search.blocks import BLOCK_BYTES, Pure, in_blocks
from jaxbasics.storage.learned import Learned


def read_rows(fitted: Learned, X: Any) -> Any:
    """X as the model takes it: a checked NumPy array, or a CSR array."""
    leaves = jax.tree.leaves(X, is_leaf=lambda node: isinstance(node, list))
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        raise ValueError(
            "The methods of a fitted model return NumPy arrays, so jit, vmap and grad cannot trace "
            "them. Use the pure function: fitted.model.apply(fitted.params, x)."
        )
    if fitted.schema is not None and tables.is_frame(X):
        table = tables.from_frame(X)
        encoded = encode_for(fitted.model, fitted.schema, table)
        for note in table.notes:
            warn(note)
        for column, counts in encoded.unseen.items():
            warn(
                f"{sum(counts.values())} rows of {column!r} have categories that training "
                f"never saw, and count as none of the known ones: {list(counts)[:10]}."
            )
        X = encoded.x
    x = read_features(fitted.model, X)
    _check_shape(fitted, x.shape)
    check_features(fitted.model, x, fitted.schema and fitted.schema.feature_names)
    return x


def _check_shape(fitted: Learned, shape: tuple[int, ...]) -> None:
    """Refuse rows of another shape than the training rows had."""
    given: list[Any] = list(shape)
    expected: list[Any] = ["rows", *fitted.input_shape]
    first_fixed_axis = 1
    if fitted.model._traits.takes_lengths:
        # Sequences may be padded to any length. Their last feature is ours, and not the user's.
        first_fixed_axis = 2
        expected[1] = "steps"
        given[-1] -= 1
        expected[-1] -= 1
    if given[first_fixed_axis:] != expected[first_fixed_axis:]:
        raise ValueError(
            f"X has shape ({', '.join(map(str, given))}), but the model was fitted on "
            f"({', '.join(map(str, expected))}). Give the same features; for a single row, write "
            "[row]."
        )


def encode_for(model: Estimator, schema: tables.Schema, table: tables.Table) -> tables.Encoded:
    """New rows, encoded for a fitted model. To a density, far values are the very question."""
    keep_sparse = schema.is_sparse and takes_sparse(model)
    return schema.encode(table, sparse=keep_sparse, check_range=model.task != "density")


def outputs(
    fitted: Learned,
    x: Any,
    finish: Callable = np.asarray,
    *,
    offset: np.ndarray | None = None,
    rows: int | None = None,
) -> np.ndarray:
    """Predictions, logits or scores. `finish` reduces each block's before the next is made.

    With `rows`, the program is the one that so many rows would get.
    """
    blocks = (
        _sparse_blocks(fitted, x)
        if sparse.issparse(x)
        else in_blocks(fitted, scored_output, x, rows or len(x))
    )
    if offset is not None:
        blocks = _with_offsets(blocks, offset, fitted.model._traits.log_link)
    return _join(map(finish, blocks), x.shape[0])


def run(fitted: Learned, function: Pure, x: np.ndarray) -> np.ndarray:
    """`function(model, params, x)`, for one that treats each row on its own."""
    return _join(in_blocks(fitted, function, x, len(x)), len(x))


def probabilities(logits: np.ndarray) -> np.ndarray:
    """A column for each class, from one logit a row (two classes) or one for each class."""
    if logits.ndim == 1:
        return special.expit(np.stack([-logits, logits], axis=1))
    with np.errstate(invalid="ignore"):  # a row that no component could have made gets NaN
        return special.softmax(logits, axis=1)


def quantile_of(model: Estimator) -> float | None:
    """The quantile that a model's outputs are, if they are one."""
    share = getattr(steps_of(model)[-1], "quantile", None)
    return None if share is None else float(share)


def _sparse_blocks(fitted: Learned, x: sparse.csr_array) -> Iterator[np.ndarray]:
    size = BLOCK_BYTES // 8 // np.size(fitted.intercept)
    for start in range(0, x.shape[0], size):
        yield sparse_outputs(fitted.model, fitted.params, x[start : start + size])


def _with_offsets(
    blocks: Iterator[np.ndarray], offset: np.ndarray, log_link: bool
) -> Iterator[np.ndarray]:
    """Under a log link the blocks are means, and so an offset is a factor."""
    start = 0
    for block in blocks:
        own = offset[start : start + len(block)]
        yield block * np.exp(own) if log_link else block + own
        start += len(block)


def _join(blocks: Iterator[np.ndarray], rows: int) -> np.ndarray:
    """Unlike `np.concatenate`, this never holds the result twice."""
    first = next(blocks)
    joined = np.empty((rows, *first.shape[1:]), first.dtype)
    start = len(first)
    joined[:start] = first
    for block in blocks:
        joined[start : start + len(block)] = block
        start += len(block)
    return joined

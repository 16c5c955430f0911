"""From the X that people have to a checked array of numbers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import sparse

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.memory import aligned_empty, readable_size, require_host_memory
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import on_engine, takes_sparse
from jaxbasics.models.networks.inputs import FLOAT, Inputs, is_tree
from jaxbasics.models.networks.network import Network
from jaxbasics.numerics.arrays import is_half

LARGE = 2**28  # bytes: a linear model reads a larger X where it lies, without a copy
_BLOCK_CELLS = 2**20  # that are checked at a time, since X may be larger than the memory


def read_features(model: Estimator, X: Any) -> Any:
    """A private float copy of X, so that later edits to X cannot reach a result.

    It is dense or a CSR array. A linear model reads a large or mapped X where it lies.
    """
    if isinstance(model, Network) and model.inputs is not None:
        return _packed(model.inputs, X)
    if isinstance(X, dict):
        raise ValueError(
            f"X is a dict, but {model!r} takes one array or a frame. If it holds columns, put it "
            "in a pandas or Polars DataFrame. Only a jb.Network, with no step before it, can be "
            "fitted to a pytree."
        )
    if sparse.issparse(X):
        if X.ndim != 2 or not all(X.shape) or X.dtype.kind not in "biuf":
            raise ValueError(
                f"X is sparse, of shape {X.shape} and dtype {X.dtype}. Give real numbers in at "
                "least one row and one column; for a single row, write X[[row]]."
            )
        check_sparse(model, X)
        x = sparse.csr_array(X, dtype=np.float32 if X.dtype == np.float32 else float, copy=True)
        x.sum_duplicates()
        return x
    if model._traits.takes_lengths:
        X = _with_mask(*X) if isinstance(X, tuple) and len(X) == 2 else _with_mask(X, None)
    if isinstance(X, tuple) and any(step._traits.takes_lengths for step in steps_of(model)[1:]):
        raise ValueError("No step can take (padded, lengths). Scale X before the fit instead.")
    given = as_numbers(X, "X", "Pass a pandas or Polars frame to have text columns encoded.")
    axes = model._traits.input_axes
    if given.ndim == 1 and (axes is None or len(axes) == 1):
        given = given[:, None]
    if given.ndim < 2 or (axes is not None and given.ndim != 1 + len(axes)):
        expected = ", ".join(("rows", *(axes or ("...",))))
        name = type(steps_of(model)[0]).__name__
        raise ValueError(f"X has shape {given.shape}, but {name} expects ({expected}).")
    if not given.size:
        raise ValueError(f"X has shape {given.shape}. Give at least one row and one feature.")
    is_large = isinstance(X, np.memmap) or given.nbytes > LARGE
    if (is_large and on_engine(model)) or stays_on_device(model, X):
        view = given.view()
        view.flags.writeable = False
        return view
    require_host_memory(8 * given.size, "A copy of X", "Sweep a sample of its rows.")
    x = aligned_empty(given.shape, np.float32 if given.dtype == np.float32 else np.float64)
    x[...] = given
    return x


def with_inputs(model: Estimator, X: Any, y: Any) -> Estimator:
    """Tell a `Network` the structure of X, if X is a pytree. Other models are unchanged."""
    last = steps_of(model)[-1]
    if not isinstance(last, Network):
        return model
    if not is_tree(X, y):
        return model if last.inputs is None else model.replace(inputs=None)
    if model is not last:
        raise ValueError(
            "X is a pytree, which a pipeline cannot take. Give the Network alone, and scale the "
            "arrays beforehand or inside apply."
        )
    return model.replace(inputs=Inputs.of(_as_arrays(X)))


def _as_arrays(X: Any) -> Any:
    """The same pytree, of NumPy arrays."""
    return jax.tree.map_with_path(lambda path, leaf: as_numbers(leaf, _leaf_name(path)), X)


def _leaf_name(path: tuple[Any, ...]) -> str:
    return f"X{jax.tree_util.keystr(path)}"


def _packed(inputs: Inputs, X: Any) -> Float[np.ndarray, "rows columns"]:
    """A pytree as one array, once it is known to be of the kind that the network takes."""
    tree = _as_arrays(X) if jax.tree.structure(X) == inputs.structure else None
    given = None if tree is None else Inputs.of(tree)
    if given is None or given.shapes != inputs.shapes:
        raise ValueError(
            f"The network was fitted on rows of {inputs!r}, but X has "
            f"{given or 'another structure'}. Give the same arrays, padded to the same shapes."
        )
    leaves = []
    for (path, leaf), dtype in zip(jax.tree.leaves_with_path(tree), inputs.dtypes, strict=True):
        name = _leaf_name(path)
        if not len(leaf):
            raise ValueError(f"{name} has shape {leaf.shape}. Give at least one row.")
        check_finite(leaf, name)
        leaves.append(leaf if dtype == FLOAT else _as_whole(leaf, dtype, name))
    is_wide = any(leaf.dtype == np.float64 for leaf in leaves)
    return inputs.pack(np, leaves, np.float64 if is_wide else np.float32)


def _as_whole(leaf: np.ndarray, dtype: str, name: str) -> np.ndarray:
    """The leaf as integers or booleans. Beside float32, JAX has only 32 bits for an integer."""
    with np.errstate(invalid="ignore"):
        whole = leaf.astype(dtype.replace("64", "32"))
    if (lost := whole != leaf).any():
        raise ValueError(
            f"{name} reaches the network as {whole.dtype}, which cannot hold {leaf[lost][0]}. "
            "Give values of that type, or fit with floats in this array."
        )
    return whole


def stays_on_device(model: Estimator, X: Any) -> bool:
    """Whether X is a JAX array from which a linear model's table can be made where it lies."""
    if not isinstance(X, jax.Array) or not on_engine(model):
        return False
    return X.ndim == 2 and jnp.issubdtype(X.dtype, jnp.floating)


def check_sparse(model: Estimator, x: Any) -> None:
    if sparse.issparse(x) and not takes_sparse(model):
        raise ValueError(
            f"X is sparse, but {model!r} needs it dense, which takes "
            f"{readable_size(8 * x.shape[0] * x.shape[1])}. Pass X.toarray(), or use a linear "
            "model with its default solver and no other steps than Imputer and StandardScaler."
        )


def check_features(model: Estimator, x: np.ndarray, names: Any = None) -> None:
    """Refuse infinities in x, and NaN too unless the model fills in missing values."""
    if model._traits.fills_missing:
        remedy = None
    elif model._traits.takes_lengths:
        remedy = "If they are padding, pass (padded, lengths)."
    else:
        remedy = "Drop those rows, or put jb.Imputer() first in a Pipeline."
    check_finite(x, "X", names, nan_remedy=remedy)


def as_numbers(values: Any, name: str, remedy: str = "") -> np.ndarray:
    """Any array-like as a NumPy array of real numbers. `name` and `remedy` word a refusal."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} cannot be sparse. Pass {name}.toarray().")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if isinstance(values, jax.Array):
        values = jax.device_get(values)  # explicitly, as a transfer guard wants
        values = values.astype(np.float32) if is_half(values) else values
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its dtype is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers ({error}). {remedy}") from None


def check_finite(
    values: Any,
    name: str,
    columns: Any = None,
    *,
    nan_remedy: str | None = "Drop those rows.",
) -> None:
    """Refuse infinities, and NaN too unless `nan_remedy` is None, saying where the first is."""
    cells = values.data if sparse.issparse(values) else values
    blocks = np.array_split(cells, cells.size // _BLOCK_CELLS + 1)
    if all(np.isfinite(block).all() for block in blocks):
        return
    faults: list[tuple[str, Any, str | None]] = [
        ("infinite", np.isinf, "Replace them, or drop those rows."),
        ("NaN (missing)", np.isnan, nan_remedy),
    ]
    for kind, test, remedy in faults:
        counts = [np.count_nonzero(test(block)) for block in blocks] if remedy else []
        if any(counts):
            first = np.flatnonzero(counts)[0]
            position = np.argwhere(test(blocks[first]))[0]
            position[0] += sum(map(len, blocks[:first]))
            place = _place_in_words(values, position, columns)
            raise ValueError(
                f"{name} has {sum(counts)} {kind} values, the first at {place}. {remedy}"
            )


def _place_in_words(values: Any, position: Any, columns: Any) -> str:
    """As in "row 3, column age". For a CSR array, `position` is among its stored values."""
    if sparse.issparse(values):
        (stored,) = position
        row = values.indptr.searchsorted(stored, "right") - 1
        position = (row, values.indices[stored])
    if len(position) != 2:
        return f"row {position[0]}"
    row, column = position
    return f"row {row}, column {columns[column] if columns else column}"


def _with_mask(padded: Any, lengths: Any) -> Float[np.ndarray, "rows steps features+1"]:
    """Sequences as the core takes them: a last channel is 1 within each sequence, and 0 after."""
    padded = as_numbers(padded, "X", "Pad the sequences to one length; pass (padded, lengths).")
    if padded.ndim != 3:
        raise ValueError(f"X has shape {padded.shape}, but sequences are (rows, steps, features).")
    rows, steps, _ = padded.shape
    lengths = np.full(rows, steps) if lengths is None else as_numbers(lengths, "lengths")
    if lengths.shape != (rows,) or not np.isin(lengths, np.arange(1, steps + 1)).all():
        raise ValueError(f"lengths must be {rows} whole numbers, each from 1 to {steps}.")
    inside = (np.arange(steps) < lengths[:, None])[..., None]
    return np.concatenate([np.where(inside, padded, 0), inside], axis=2)

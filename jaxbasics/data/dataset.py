"""Everything that a verb is given to train on, checked once."""

import functools
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.core.estimator import Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import check_model, check_not_forked, warn
from jaxbasics.data.inputs import (
    as_numbers,
    check_features,
    check_finite,
    read_features,
    stays_on_device,
)
from jaxbasics.data.labels import as_targets, read_labels
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.linear.shortcuts import takes_sparse
from jaxbasics.numerics.arrays import Rows

ClassWeight = str | Mapping[Any, float] | None
PADDING_LABEL = -1


class Resident(NamedTuple):
    """The caller's JAX array, and the host's view of it, which is only for checks and summaries."""

    array: jax.Array
    view: np.ndarray


@dataclass(frozen=True)
class Dataset:
    x: Any  # (rows, ...): a NumPy array, or for a linear model maybe a CSR array
    y: Float[np.ndarray, "rows ..."] | None  # as the core takes it
    weight: Float[np.ndarray, " rows"]
    classes: np.ndarray | None = None
    codes: Int[np.ndarray, " rows"] | None = None  # each row's index in `classes`
    class_weight: ClassWeight = None
    schema: tables.Schema | None = None  # if X was a frame
    index: Any = None  # the rows' pandas labels, if any argument had them
    checksum: int | None = None  # if x is the caller's own, and no copy
    resident: Resident | None = None

    @property
    def resident_x(self) -> jax.Array | None:
        """x on its device, if X was a JAX array, and x has not been replaced since."""
        if self.resident is None or self.resident.view is not self.x:
            return None
        return None if self.resident.array.is_deleted() else self.resident.array

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of one row's target."""
        return () if self.y is None else self.y.shape[1:]

    def check_unchanged(self) -> None:
        if self.checksum is not None and self.checksum != _checksum(self.x):
            raise ValueError(
                "X has changed since the sweep, which kept no copy of so large a table. "
                "Ask for this before you change X, or sweep X.copy()."
            )

    def training_weight(self, share: Any = 1.0) -> Float[np.ndarray, " rows"]:
        """The weights for training on this share of each row. Classes balance within the share."""
        weight = self.weight * share
        if self.class_weight is None or self.classes is None or self.codes is None:
            return weight
        if isinstance(self.class_weight, Mapping):
            factor = np.array([self.class_weight.get(label, 1) for label in self.classes.tolist()])
        else:
            mass = np.bincount(self.codes, weight, len(self.classes))
            factor = mass.sum() / np.count_nonzero(mass) / np.where(mass > 0, mass, 1)
        return weight * factor[self.codes]

    def training_rows(self, dtype: np.dtype) -> Rows:
        rows = (self.x, self.y, self.training_weight())
        return Rows(*jax.tree.map(lambda part: part.astype(dtype, copy=False), rows))


def read_dataset(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    all_labels: list[Any] | None = None,
) -> tuple[Estimator, Dataset]:
    """The checked data, and the model: with an `Imputer` in front if a frame has missing cells."""
    check_not_forked()
    check_model(model)
    if model.task == "embedding":
        raise ValueError(f"{model!r} learns from text and has no held-out score. Use it in jb.fit.")
    if isinstance(y, str):
        raise ValueError(f"y takes values, not a name. Pass frame[{y!r}], and drop it from X.")
    schema, index = None, shared_index(None, X=X, y=y, weight=weight)
    if tables.is_frame(X):
        X = X.collect() if hasattr(type(X), "collect") else X  # a lazy frame
        table = tables.from_frame(X)
        _refuse_leak(X, y)
        schema = tables.infer_schema(table, sparse=takes_sparse(model))
        X = schema.encode(table, sparse=schema.is_sparse and takes_sparse(model)).x
        for note in [
            *table.notes,
            *(f"Set aside {c!r}: {why}." for c, why in schema.dropped.items()),
        ]:
            warn(note)
        if not model._traits.fills_missing and np.isnan(X.data if sparse.issparse(X) else X).any():
            model = Pipeline(Imputer(), model)
    x = read_features(model, X)
    check_features(model, x, schema and schema.feature_names)

    classes = codes = targets = None
    if model.task in ("regression", "classification") and y is None:
        raise ValueError(f"{model!r} is a {model.task} model, so it needs y.")
    if model.task == "classification":
        classes, codes = read_labels(_without_padding(y, weight), positive, all_labels)
        targets = as_targets(codes, len(classes))
        _check_class_weight(class_weight, classes)
    elif positive is not None or class_weight is not None:
        raise ValueError(f"positive and class_weight are for classifiers, not for {model!r}.")
    elif model.task == "regression":
        targets = _read_values(y)
    if targets is not None and len(targets) != x.shape[0]:
        raise ValueError(
            f"The lengths differ: X has {x.shape[0]} rows but y has {len(targets)}. "
            "Give one target for each row."
        )

    weight = _read_weight(weight, x.shape[0])
    dataset = Dataset(x, targets, weight, classes, codes, class_weight, schema, index)
    if stays_on_device(model, X):
        dataset = replace(dataset, resident=Resident(X, x))
    if codes is None or all_labels is not None:
        return model, dataset
    if np.count_nonzero(np.bincount(codes, dataset.training_weight())) < 2:
        raise ValueError("Only one class has any weight. A classifier needs rows of two or more.")
    return model, dataset


def watched(dataset: Dataset) -> Dataset:
    """For a result that reads the rows later, and must notice if they are no longer the same."""
    borrowed = isinstance(dataset.x, np.ndarray) and not dataset.x.flags.writeable
    may_change = borrowed and dataset.resident is None  # a JAX array cannot
    return replace(dataset, checksum=_checksum(dataset.x)) if may_change else dataset


def _checksum(x: np.ndarray) -> int:
    blocks = map(np.ascontiguousarray, np.array_split(x, x.nbytes // 2**24 + 1))
    return functools.reduce(lambda total, block: zlib.crc32(block.data, total), blocks, 0)


def shared_index(index: Any, **arguments: Any) -> Any:
    """The first pandas index, with a warning for each later one that orders its labels otherwise.

    Either order may be the one meant, as after `reset_index` on one side, so nothing is moved.
    """
    for name, values in arguments.items():
        own = values.index if hasattr(values, "iloc") else None
        if index is None or own is None:
            index = own if index is None else index
        elif len(own) == len(index) and not own.equals(index) and own.isin(index).all():
            warn(
                f"The index of {name} has the same labels as the data's, in another order, but "
                f"rows are paired by position. To pair them by label, pass {name}.loc[X.index]; "
                f"if the positions are right, pass {name}.to_numpy()."
            )
    return index


def _refuse_leak(frame: Any, y: Any) -> None:
    """Compare in the frame's own types, which reading it as a table may change."""
    targets = {name: y[name] for name in y.columns} if tables.is_frame(y) else {}
    for name, values in (targets or {getattr(y, "name", None): y}).items():
        if name is None or name not in list(getattr(frame, "column_names", frame.columns)):
            continue
        if np.asarray(frame[name]).tolist() == np.asarray(values).tolist():
            raise ValueError(
                f"X still has the target, {name!r}, so a model would only copy it. Drop it from X."
            )


def _without_padding(y: Any, weight: Any) -> Any:
    """A label of -1 is no class if only rows of zero weight have it. They get another row's."""
    if weight is None:
        return y
    labels, weight = np.asarray(y), as_numbers(weight, "weight")
    if labels.ndim != 1 or labels.shape != weight.shape or labels.dtype.kind not in "if":
        return y
    is_padding = labels == PADDING_LABEL
    classes = np.unique(labels[~is_padding])
    has_weight = weight[is_padding].any()
    if not is_padding.any() or has_weight or len(classes) < 2 or classes[0] < 0:
        return y
    return np.where(is_padding, classes[0], labels)


def _read_values(y: Any) -> Float[np.ndarray, "rows ..."]:
    values = as_numbers(y, "y", "For labels, use a classifier.").astype(float)
    if values.ndim not in (1, 2):
        raise ValueError(f"y has shape {values.shape}. Give (rows,) or (rows, targets).")
    check_finite(values, "y")
    return values[:, 0] if values.shape[1:] == (1,) else values


def _read_weight(weight: Any, rows: int) -> Float[np.ndarray, " rows"]:
    if weight is None:
        return np.ones(rows)
    weight = as_numbers(weight, "weight").astype(float)
    if weight.shape != (rows,):
        raise ValueError(
            f"The lengths differ: X has {rows} rows but weight has shape {weight.shape}. "
            "Give one weight for each row."
        )
    check_finite(weight, "weight")
    if (weight < 0).any() or not weight.any():
        raise ValueError(
            "The weights are negative or all zero. Give zero or more, some above zero."
        )
    return weight


def _check_class_weight(class_weight: ClassWeight, classes: np.ndarray) -> None:
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        if all(label in labels and 0 <= value < np.inf for label, value in class_weight.items()):
            return
    elif class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return
    raise ValueError(
        f'class_weight is {class_weight!r}. Give "balanced", or a dict from labels among '
        f"{classes.tolist()[:20]} to weights of zero or more."
    )

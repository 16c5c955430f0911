"""Everything that a verb is given to train on, checked once."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.core.estimator import SUPERVISED, Estimator
from jaxbasics.data import tables
from jaxbasics.data.checks import check_model, check_not_forked, warn
from jaxbasics.data.inputs import (
    as_numbers,
    check_features,
    check_finite,
    read_features,
    stays_on_device,
    with_inputs,
)
from jaxbasics.data.labels import SoftLabels, as_targets, read_labels
from jaxbasics.data.offsets import check_takes_offsets, given_offsets, offset_columns, read_offset
from jaxbasics.data.requests import check_no_requests, read_frame, sparing_words, without_requests
from jaxbasics.data.sampling import Sampling
from jaxbasics.data.source import Features, Source
from jaxbasics.data.targets import read_multilabel, read_shares
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.numerics.arrays import Rows

ClassWeight = str | Mapping[Any, float] | None
PADDING_LABEL = -1
_CHECKSUM_BLOCK_BYTES = 2**24  # a table that is not contiguous is copied this much at a time


class Resident(NamedTuple):
    """The caller's JAX array, and the host's view of it, which is only for checks and summaries."""

    array: jax.Array
    view: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """The checked rows, on the host. `read_dataset` makes one from a verb's arguments."""

    x: Any  # (rows, ...): a NumPy array, or for a linear model maybe a CSR array
    y: Float[np.ndarray, "rows ..."] | None  # as the core takes it
    weight: Float[np.ndarray, " rows"]
    classes: np.ndarray | None = None
    codes: Int[np.ndarray, " rows"] | None = None  # its index in `classes`, unless labels are soft
    class_weight: ClassWeight = None
    schema: tables.Schema | None = None  # if X was a frame
    index: Any = None  # the rows' pandas labels, if any argument had them
    checksum: int | None = None  # if x is the caller's own, and no copy
    resident: Resident | None = None
    offset: Float[np.ndarray, "rows ..."] | None = None  # shaped as y, with any log(exposure)
    offset_kinds: tuple[str, ...] = ()  # which of "exposure" and "offset" it was made from
    sampling: Sampling = Sampling()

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
        rows = (self.x, self.y, self.training_weight(), self.offset)
        return Rows(*jax.tree.map(lambda part: part.astype(dtype, copy=False), rows))


class _Targets(NamedTuple):
    """These fields of a `Dataset`."""

    y: Float[np.ndarray, "rows ..."] | None
    classes: np.ndarray | None = None
    codes: Int[np.ndarray, " rows"] | None = None


def read_dataset(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    all_labels: list[Any] | None = None,
) -> tuple[Estimator, Dataset]:
    """The checked data, and the model that is to be fitted to it."""
    check_not_forked()
    check_model(model)
    if model.task == "embedding":
        raise ValueError(f"{model!r} learns from text and has no held-out score. Use it in jb.fit.")
    if isinstance(y, str):
        raise ValueError(f"y takes values, not a name. Pass frame[{y!r}], and drop it from X.")
    offsets = given_offsets(exposure, offset)
    check_takes_offsets(without_requests(model), offsets)
    index = shared_index(None, X=X, y=y, weight=weight, **offsets)
    table = schema = None
    if tables.is_frame(X):
        X = X.collect() if hasattr(type(X), "collect") else X  # a lazy frame
        table = tables.from_frame(X)
        refuse_leak(X, y)
        X = read_frame(model, Source(table, offset_columns=offset_columns(offsets, table)))
    if isinstance(X, Features):
        X, schema = X.x, X.schema
    model = _for_columns(model, X, schema)
    model = with_inputs(model, X, y)
    x = read_features(model, X)
    check_features(model, x, schema and schema.feature_names)

    targets, classes, codes = _read_targets(model, y, weight, class_weight, positive, all_labels)
    if targets is not None and len(targets) != x.shape[0]:
        raise ValueError(
            f"The lengths differ: X has {x.shape[0]} rows but y has {len(targets)}. "
            "Give one target for each row."
        )

    weight = read_weight(weight, x.shape[0])
    dataset = Dataset(
        x=x,
        y=targets,
        weight=weight,
        classes=classes,
        codes=codes,
        class_weight=class_weight,
        schema=schema,
        index=index,
    )
    if targets is not None:
        total = read_offset(model, offsets, targets.shape, table, schema)
        dataset = replace(dataset, offset=total, offset_kinds=tuple(offsets))
    if stays_on_device(model, X):
        dataset = replace(dataset, resident=Resident(X, x))
    if classes is not None and all_labels is None and _count_classes(dataset) < 2:
        raise ValueError("Only one class has any weight. A classifier needs rows of two or more.")
    return model, dataset


def _read_targets(
    model: Estimator, y: Any, weight: Any, class_weight: ClassWeight, positive: Any, all_labels: Any
) -> _Targets:
    """y, read as the model's task needs it."""
    if model.task in SUPERVISED and y is None:
        raise ValueError(f"{model!r} is a {model.task} model, so it needs y.")
    has_class_options = positive is not None or class_weight is not None
    if model.task == "multilabel" or (model.task == "classification" and isinstance(y, SoftLabels)):
        if has_class_options:
            raise ValueError(
                "positive and class_weight need one class for each row, which soft labels and "
                "multilabel models do not have. Weight the rows with weight= instead."
            )
        if model.task == "multilabel":
            return _Targets(read_multilabel(y))
        return _Targets(read_shares(y), y.classes)
    if model.task == "classification":
        classes, codes = read_labels(_without_padding(y, weight), positive, all_labels)
        targets = as_targets(codes, len(classes))
        _check_class_weight(class_weight, classes)
        return _Targets(targets, classes, codes)
    if has_class_options:
        raise ValueError(f"positive and class_weight are for classifiers, not for {model!r}.")
    return _Targets(read_values(y) if model.task == "regression" else None)


def _for_columns(model: Estimator, x: Any, schema: tables.Schema | None) -> Estimator:
    """The model for an encoded frame: with an `Imputer` in front if that has missing cells."""
    if schema is None:
        check_no_requests(model)
        return model
    model = sparing_words(without_requests(model), schema)
    if not model._traits.fills_missing and np.isnan(x.data if sparse.issparse(x) else x).any():
        return Pipeline(Imputer(), model)
    return model


def _count_classes(dataset: Dataset) -> int:
    """The number of classes that have any training weight."""
    weight = dataset.training_weight()
    y = np.asarray(dataset.y)
    if dataset.codes is not None:
        return int(np.count_nonzero(np.bincount(dataset.codes, weight)))
    return int(np.count_nonzero(weight @ (y if y.ndim > 1 else np.c_[1 - y, y])))


def watched(dataset: Dataset) -> Dataset:
    """Add a checksum of x, if it is the caller's own array and could be changed later.

    A result that reads the rows again calls `check_unchanged` first.
    """
    borrowed = isinstance(dataset.x, np.ndarray) and not dataset.x.flags.writeable
    may_change = borrowed and dataset.resident is None  # a JAX array cannot
    return replace(dataset, checksum=_checksum(dataset.x)) if may_change else dataset


def _checksum(x: np.ndarray) -> int:
    total = 0
    for block in np.array_split(x, x.nbytes // _CHECKSUM_BLOCK_BYTES + 1):
        total = zlib.crc32(np.ascontiguousarray(block).data, total)
    return total


def shared_index(index: Any, **arguments: Any) -> Any:
    """The first pandas index, with a warning for each later one that orders its labels otherwise.

    Either order may be the one meant, as after `reset_index` on one side, so nothing is moved.
    """
    for name, values in arguments.items():
        if not hasattr(values, "iloc"):  # it is not from pandas
            continue
        own = values.index
        if index is None:
            index = own
        elif len(own) == len(index) and not own.equals(index) and own.isin(index).all():
            warn(
                f"The index of {name} has the same labels as the data's, in another order, but "
                f"rows are paired by position. To pair them by label, pass {name}.loc[X.index]; "
                f"if the positions are right, pass {name}.to_numpy()."
            )
    return index


def refuse_leak(frame: Any, y: Any) -> None:
    """Refuse a frame that still has the target among its columns.

    The values are compared in the frame's own types, which reading it as a table may change.
    """
    targets = {name: y[name] for name in y.columns} if tables.is_frame(y) else {}
    for name, values in (targets or {getattr(y, "name", None): y}).items():
        if name is None or name not in list(getattr(frame, "column_names", frame.columns)):
            continue
        if np.asarray(frame[name]).tolist() == np.asarray(values).tolist():
            raise ValueError(
                f"X still has the target, {name!r}, so a model would only copy it. Drop it from X."
            )


def _without_padding(y: Any, weight: Any) -> Any:
    """Relabel padding: rows of zero weight with the label -1, which is then no class."""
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


def read_values(y: Any) -> Float[np.ndarray, "rows ..."]:
    values = as_numbers(y, "y", "For labels, use a classifier.").astype(float)
    if values.ndim not in (1, 2):
        raise ValueError(f"y has shape {values.shape}. Give (rows,) or (rows, targets).")
    check_finite(values, "y")
    return values[:, 0] if values.shape[1:] == (1,) else values


def read_weight(weight: Any, rows: int) -> Float[np.ndarray, " rows"]:
    if weight is None:
        return np.ones(rows)
    if isinstance(weight, str):
        raise ValueError(f"weight takes values, not a name. Pass frame[{weight!r}].")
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

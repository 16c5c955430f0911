"""A model with its learned parameters, ready to predict."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxbasics.core.estimator import Estimator, Params, Status
from jaxbasics.data import tables
from jaxbasics.data.checks import warn
from jaxbasics.data.inputs import as_numbers, check_features, check_finite, read_features
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.numerics.activations import probabilities
from jaxbasics.results.coefficients import coefficient_table
from jaxbasics.results.display import html_table
from jaxbasics.results.summary import summarise
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.learned import Learned
from jaxbasics.storage.model_file import save

# Rows are predicted in blocks of about this many cells, which bounds the memory.
BLOCK_CELLS = 2**19


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fitted(Learned):
    """What `fit` returns. Its methods take what `fit` takes, and return NumPy arrays.

    The last step's parameters and facts are attributes too: `coef`, `intercept`, `labels`, ...
    """

    @property
    def status(self) -> str:
        return Status(int(self.info.status)).label  # type: ignore[arg-type]

    @property
    def history(self) -> Float[np.ndarray, " steps"] | None:
        """The cost along the way, for a model that was trained by descent."""
        return None if self.info.history is None else np.asarray(self.info.history)

    def predict(self, X: Any, *, threshold: float | None = None) -> np.ndarray:
        """A value, a label or a cluster for each row.

        Of two classes, the second is predicted where its probability reaches the threshold.
        """
        self._require("predict", "regression", "classification", "clustering", "density")
        output = self._run(_apply, self._read(X))
        if threshold is not None:
            self = self.with_threshold(threshold)
        if self.model.task == "regression":
            return output
        if self.classes is None:
            self._require_components("predict", output)
            return output.argmax(1)
        return self.classes[decide(output, self.threshold)]

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """Each row's probabilities, in the order of `classes` or of a mixture's components."""
        self._require("predict_proba", "classification", "density")
        if not self.model._traits.has_probabilities:
            raise ValueError(
                f"{steps_of(self.model)[-1]!r} gives scores, not probabilities. Use "
                "decision_function, or a model such as LogisticRegression."
            )
        x = self._read(X)
        if self.classes is None:
            self._require_components("predict_proba", self._run(_apply, x[:1]))
        return self._run(_probabilities, x)

    def decision_function(self, X: Any) -> Float[np.ndarray, "rows ..."]:
        """The logits, which `jb.metrics` take."""
        self._require("decision_function", "classification", "clustering")
        return self._run(_apply, self._read(X))

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """X after every step that makes features."""
        if steps_of(self.model)[0].task != "transform":
            self._require("transform", "transform")
        return self._run(_transform, self._read(X))

    def inverse_transform(self, codes: Any) -> Float[np.ndarray, "rows features"]:
        """The rows that `transform` would map to these codes, as nearly as the steps can tell."""
        self._require("inverse_transform", "transform")
        for step in steps_of(self.model):
            if not (hasattr(step, "inverse") or step._traits.fills_missing):
                raise ValueError(f"{step!r} has no inverse.")
        codes = as_numbers(codes, "codes")
        width = self._run(_transform, np.zeros((1, *self.input_shape))).shape[1:]
        if codes.shape[1:] != width:
            raise ValueError(f"The codes have shape {codes.shape}. Give (rows, {width[0]}).")
        check_finite(codes, "codes")
        return self._run(_inverse, codes)

    def log_density(self, X: Any) -> Float[np.ndarray, " rows"]:
        """The log density of each row, in the space that the last step sees."""
        self._require("log_density", "density")
        return self._run(_log_density, self._read(X))

    def is_anomaly(self, X: Any, *, quantile: float = 0.01) -> Bool[np.ndarray, " rows"]:
        """Whether each row is less likely than all but this share of the training rows."""
        self._require("is_anomaly", "density")
        if not 0 <= quantile <= 1:
            raise ValueError(f"quantile is {quantile}. Give a share from 0 to 1.")
        levels, weights = self.facts["training_log_density"], self.facts["training_weight"]
        cut = np.quantile(levels, quantile, weights=weights, method="inverted_cdf")
        return self.log_density(X) < cut

    def with_threshold(self, threshold: float) -> Fitted:
        """A copy that predicts the second class from this probability upward."""
        if self.classes is None or len(self.classes) != 2:
            raise ValueError("A threshold needs a classifier with exactly two classes.")
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold is {threshold}. Give a probability from 0 to 1.")
        return dataclasses.replace(self, threshold=float(threshold), metadata=dict(self.metadata))

    def coefficients(self) -> pl.DataFrame:
        """A linear model's intercept and coefficients by name, in the columns' own units.

        Scaling and PCA are undone. With two classes they add up to the second one's log odds.
        """
        self._require_finite()
        return coefficient_table(self)

    def summary(self) -> Any:
        """Standard errors, tests and intervals for the coefficients."""
        return summarise(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically. `jb.load` opens it."""
        save(self, path)

    def __repr__(self) -> str:
        return f"Fitted({self.model!r}, {self.status})"

    def _repr_html_(self) -> str:
        rows: list[tuple[str, Any]] = [("task", self.model.task), ("status", self.status)]
        if self.schema is None:
            rows.append(("features", " × ".join(map(str, self.input_shape))))
        else:
            rows.append(("columns", _listing([column.name for column in self.schema.columns])))
        if self.classes is not None:
            rows.append(("classes", _listing(self.classes.tolist())))
            rows += [("threshold", self.threshold)] * (len(self.classes) == 2)
        return html_table(repr(self.model), (), rows)

    def _require(self, method: str, *tasks: str) -> None:
        if self.model.task not in tasks:
            raise ValueError(
                f"{method} is for {' or '.join(tasks)}, but {self.model!r} is a "
                f"{self.model.task} model."
            )
        self._require_finite()

    def _require_finite(self) -> None:
        if self.info.status == Status.NOT_FINITE:
            raise ValueError(f"This fit diverged. {self.model._advice(Status.NOT_FINITE)}")

    def _require_components(self, method: str, output: np.ndarray) -> None:
        if output.ndim == 1:
            raise ValueError(f"{self.model!r} has no {method}. Use log_density or is_anomaly.")

    def _read(self, X: Any) -> Float[np.ndarray, "rows ..."]:
        if self.schema is not None and tables.is_frame(X):
            encoded = self.schema.encode(table := tables.from_frame(X))
            for note in table.notes:
                warn(note)
            for column, counts in encoded.unseen.items():
                warn(
                    f"{sum(counts.values())} rows of {column!r} have categories that training "
                    f"never saw, and count as none of the known ones: {list(counts)[:10]}."
                )
            X = encoded.x
        x = read_features(self.model, X)
        free = self.model._traits.takes_lengths  # sequences may be padded to any length
        if x.shape[1 + free :] != self.input_shape[free:]:
            wanted: tuple[Any, ...] = ("rows", *["steps"] * free, *self.input_shape[free:])
            given, expected = (
                ", ".join(map(str, (*shape[:-1], shape[-1] - free))) for shape in (x.shape, wanted)
            )
            raise ValueError(
                f"X has shape ({given}), but the model was fitted on ({expected}). "
                "Give the same features; for a single row, write [row]."
            )
        check_features(self.model, x, self.schema and self.schema.feature_names)
        return x

    def _run(self, function: Callable, x: np.ndarray) -> np.ndarray:
        """Apply a pure function in blocks. Their sizes are powers of two, so that few compile."""
        most = max(BLOCK_CELLS // math.prod(x.shape[1:]), 16)
        size = 1 << (max(min(len(x), most), 16) - 1).bit_length()
        with precision_scope(self.dtype):
            model = jax.tree.map(partial(np.asarray, dtype=self.dtype), self.model)
            params = jax.device_put(self.params)
            blocks = (x.take(range(i, i + size), 0, mode="clip") for i in range(0, len(x), size))
            outputs = [np.asarray(function(model, params, b.astype(self.dtype))) for b in blocks]
        return np.concatenate(outputs)[: len(x)]


def log_odds(threshold: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(threshold) - np.log1p(-threshold)


def decide(logits: Float[np.ndarray, "rows ..."], threshold: float = 0.5) -> np.ndarray:
    """Each row's class, as an index."""
    return logits.argmax(1) if logits.ndim == 2 else (logits >= log_odds(threshold)).astype(int)


def _listing(values: list[Any], most: int = 12) -> str:
    rest = f" and {len(values) - most:,} more" * (len(values) > most)
    return ", ".join(map(str, values[:most])) + rest


@jax.jit
def _apply(model: Estimator, params: Params, x: Array) -> Array:
    return model.apply(params, x)


@jax.jit
def _probabilities(model: Estimator, params: Params, x: Array) -> Array:
    return probabilities(model.apply(params, x))


@jax.jit
def _log_density(model: Estimator, params: Params, x: Array) -> Array:
    return jax.nn.logsumexp(model.apply(params, x).reshape(len(x), -1), axis=1)


@jax.jit
def _transform(model: Estimator, params: Params, x: Array) -> Array:
    for step, learned in fitted_steps(model, params):
        x = step.apply(learned, x) if step.task == "transform" else x
    return x


@jax.jit
def _inverse(model: Estimator, params: Params, codes: Array) -> Array:
    for step, learned in reversed(fitted_steps(model, params)):
        codes = step.inverse(learned, codes) if hasattr(step, "inverse") else codes
    return codes

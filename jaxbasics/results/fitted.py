"""A model with its learned parameters, ready to predict."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import sparse, special

from jaxbasics.core.estimator import Estimator, Params, Status
from jaxbasics.data.inputs import as_numbers, check_finite
from jaxbasics.data.memory import require_host_memory
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.results.coefficients import coefficient_table
from jaxbasics.results.display import html_table
from jaxbasics.results.effects import Effects, measure_effects
from jaxbasics.results.exposure import frame_exposures
from jaxbasics.results.importance import Importance, measure_importance
from jaxbasics.results.outputs import outputs, probabilities, read_rows, run
from jaxbasics.results.summary import summarise
from jaxbasics.storage.learned import Learned
from jaxbasics.storage.model_file import save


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
        x = self._read(X)
        if threshold is not None:
            self = self.with_threshold(threshold)
        if self.model.task == "regression":
            exposure = frame_exposures(self, X, zero=True)
            return outputs(self, x) if exposure is None else outputs(self, x) * exposure
        if self.classes is None:
            return outputs(self, x, lambda block: self._components("predict", block).argmax(1))
        return self.classes[outputs(self, x, lambda block: decide(block, self.threshold))]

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
            return outputs(self, x, lambda b: probabilities(self._components("predict_proba", b)))
        return outputs(self, x, probabilities)

    def decision_function(self, X: Any) -> Float[np.ndarray, "rows ..."]:
        """The logits, which `jb.metrics` take."""
        self._require("decision_function", "classification", "clustering")
        return outputs(self, self._read(X))

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """X after every step that makes features."""
        if steps_of(self.model)[0].task != "transform":
            self._require("transform", "transform")
        if sparse.issparse(x := self._read(X)):
            remedy = "Transform fewer rows at a time."
            require_host_memory(16 * x.shape[0] * x.shape[1], "The result, being dense,", remedy)
            x = x.toarray()
        return run(self, _transform, x)

    def inverse_transform(self, codes: Any) -> Float[np.ndarray, "rows features"]:
        """The rows that `transform` would map to these codes, as nearly as the steps can tell."""
        self._require("inverse_transform", "transform")
        for step in steps_of(self.model):
            if not (hasattr(step, "inverse") or step._traits.fills_missing):
                raise ValueError(f"{step!r} has no inverse.")
        codes = as_numbers(codes, "codes")
        width = run(self, _transform, np.zeros((1, *self.input_shape))).shape[1:]
        if codes.shape[1:] != width:
            raise ValueError(f"The codes have shape {codes.shape}. Give (rows, {width[0]}).")
        check_finite(codes, "codes")
        return run(self, _inverse, codes)

    def log_density(self, X: Any) -> Float[np.ndarray, " rows"]:
        """The log density of each row, in the space that the last step sees."""
        self._require("log_density", "density")
        return outputs(self, self._read(X), _log_density)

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

    def importance(
        self,
        X: Any,
        y: Any = None,
        *,
        metric: Any = None,
        repeats: int = 5,
        weight: Any = None,
        seed: int = 0,
        max_correlation: float = 0.9,
    ) -> Importance:
        """How much worse the score gets when each column is shuffled. Give held-out rows.

        Columns that correlate beyond `max_correlation` are shuffled together. With 1, none are.
        """
        self._require_finite()
        return measure_importance(self, X, y, metric, repeats, weight, seed, max_correlation)

    def effects(
        self, X: Any, columns: Sequence[str] | None = None, *, weight: Any = None
    ) -> Effects:
        """The mean prediction at each value of each column, with the others as they are in X.

        A row counts as `weight` copies of it.
        """
        self._require("effects", "regression", "classification")
        return measure_effects(self, X, columns, weight)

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

    def _components(self, method: str, output: np.ndarray) -> np.ndarray:
        if output.ndim == 1:
            raise ValueError(f"{self.model!r} has no {method}. Use log_density or is_anomaly.")
        return output

    def _read(self, X: Any) -> Any:
        return read_rows(self, X)


def log_odds(threshold: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(threshold) - np.log1p(-threshold)


def decide(logits: Float[np.ndarray, "rows ..."], threshold: float = 0.5) -> np.ndarray:
    """Each row's class, as an index."""
    return logits.argmax(1) if logits.ndim == 2 else (logits >= log_odds(threshold)).astype(int)


def _listing(values: list[Any], most: int = 12) -> str:
    rest = f" and {len(values) - most:,} more" * (len(values) > most)
    return ", ".join(map(str, values[:most])) + rest


def _log_density(output: np.ndarray) -> np.ndarray:
    return special.logsumexp(output.reshape(len(output), -1), axis=1)


def _transform(model: Estimator, params: Params, x: Array) -> Array:
    for step, learned in fitted_steps(model, params):
        x = step.apply(learned, x) if step.task == "transform" else x
    return x


def _inverse(model: Estimator, params: Params, codes: Array) -> Array:
    for step, learned in reversed(fitted_steps(model, params)):
        codes = step.inverse(learned, codes) if hasattr(step, "inverse") else codes
    return codes

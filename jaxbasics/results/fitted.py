"""A model with its learned parameters, ready to predict."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float
from scipy import sparse, special

from jaxbasics.core.estimator import LABELLED, SUPERVISED, Estimator, Params, Status
from jaxbasics.data.inputs import as_numbers, check_finite
from jaxbasics.data.memory import require_host_memory
from jaxbasics.data.names import has_named_terms
from jaxbasics.data.sampling import ErrorKind
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.pipeline import fitted_steps, steps_of
from jaxbasics.results.display import html_table
from jaxbasics.results.explanation.contributions import contribution_table
from jaxbasics.results.explanation.effects import Effects, measure_effects
from jaxbasics.results.explanation.importance import Importance, measure_importance
from jaxbasics.results.explanation.term_effects import measure_terms
from jaxbasics.results.inference.coefficients import coefficient_table
from jaxbasics.results.inference.summary import summarise
from jaxbasics.results.prediction.intervals import interval_around, read_quantiles
from jaxbasics.results.prediction.offsets import offset_for
from jaxbasics.results.prediction.outputs import outputs, probabilities, read_rows, run
from jaxbasics.storage.learned import Learned
from jaxbasics.storage.model_file import save


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fitted(Learned):
    """A model with its learned parameters, as `jb.fit` and a sweep's `fitted` return it.

    Its methods take X in any form that `fit` takes, with the same columns, and return NumPy arrays
    or Polars frames. What the last step learned is available by name, such as `coef`, `intercept`
    or `labels`.

    Attributes:
        model: the estimator, with its settings.
        params: the learned parameters, as the pytree that `model.apply` takes.
        info: the solver's status and number of steps.
        facts: further arrays that the fit computed, by name.
        classes: a classifier's labels, in the order of the columns of `predict_proba`.
        threshold: the probability from which the second of two classes is predicted.
        metadata: a dict for any JSON of your own, which is saved with the model.

    >>> import jaxbasics as jb
    >>> fitted = jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 3, 5])
    >>> fitted.status, fitted.coef.round(6)
    ('converged', array([2.]))
    >>> fitted.predict([[10]]).round(6)
    array([21.])
    """

    @property
    def status(self) -> str:
        """How the fit ended, such as "converged", "step limit" or "not finite"."""
        return Status(np.asarray(self.info.status).item()).label

    @property
    def history(self) -> Float[np.ndarray, " steps"] | None:
        """The cost along the way, for a model that was trained by descent."""
        return None if self.info.history is None else np.asarray(self.info.history)

    def predict(
        self, X: Any, *, threshold: float | None = None, exposure: Any = None, offset: Any = None
    ) -> np.ndarray:
        """Predict a value, a label or a cluster for each row.

        Args:
            X: the new rows.
            threshold: the probability from which the second of two classes is predicted. By default
                it is the model's own, which is 0.5 unless `with_threshold` changed it.
            exposure: the new rows' exposures, if the fit had any. A frame supplies a column that
                the fit named. One number serves all rows, so `exposure=1` gives rates.
            offset: the new rows' offsets, in the same way.

        Returns:
            An array with an entry for each row. Several targets get a column each, and so do the
            labels of a multilabel model, as 0 or 1.
        """
        self._require("predict", *SUPERVISED, "clustering", "density")
        x = self._read(X)
        offset = offset_for(self, X, x.shape[0], exposure, offset)
        if threshold is not None:
            self = self.with_threshold(threshold)
        if self.model.task == "regression":
            return outputs(self, x, offset=offset)
        if self.model.task == "multilabel":
            cut = log_odds(self.threshold)
            return outputs(self, x, lambda block: (block >= cut).astype(int), offset=offset)
        if self.classes is None:
            return outputs(self, x, lambda block: self._components("predict", block).argmax(1))
        codes = outputs(self, x, lambda block: decide(block, self.threshold), offset=offset)
        return self.classes[codes]

    def predict_interval(
        self, X: Any, level: float = 0.9, *, exposure: Any = None, offset: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict a range for each row's target.

        The model must come from a sweep's `with_intervals`, which has an example.

        Args:
            X: the new rows.
            level: the share of new rows whose targets should fall within their range.
            exposure: as in `predict`.
            offset: as in `predict`.

        Returns:
            The arrays (low, high), each with the shape of the predictions.
        """
        self._require("predict_interval", "regression")
        quantiles = read_quantiles(self, level)
        predicted = self.predict(X, exposure=exposure, offset=offset)
        return interval_around(self.model, predicted, quantiles)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Float[np.ndarray, "rows classes"]:
        """The probabilities for each row of X, with `offset` as in `predict`.

        There is a column for each of `classes`, for each label of a multilabel model, or for each
        component of a mixture.
        """
        self._require("predict_proba", *LABELLED, "density")
        if not self.model._traits.has_probabilities:
            raise ValueError(
                f"{steps_of(self.model)[-1]!r} gives scores, not probabilities. Use "
                "decision_function, or a model such as LogisticRegression."
            )
        x = self._read(X)
        offset = offset_for(self, X, x.shape[0], None, offset)
        if self.model.task == "multilabel":
            return outputs(self, x, special.expit, offset=offset)
        if self.classes is None:
            return outputs(self, x, lambda b: probabilities(self._components("predict_proba", b)))
        return outputs(self, x, probabilities, offset=offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Float[np.ndarray, "rows ..."]:
        """The logits for each row of X, which `jb.metrics` take. They include any `offset`."""
        self._require("decision_function", *LABELLED, "clustering")
        x = self._read(X)
        return outputs(self, x, offset=offset_for(self, X, x.shape[0], None, offset))

    def transform(self, X: Any) -> Float[np.ndarray, "rows features"]:
        """The features that the model's steps make from X, leaving out a final predictor."""
        if steps_of(self.model)[0].task != "transform":
            self._require("transform", "transform")
        x = self._read(X)
        if sparse.issparse(x):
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
        """Whether each row of X is less likely than nearly all the training rows.

        `quantile` is the share of the training rows that would themselves count as anomalies.
        """
        self._require("is_anomaly", "density")
        if not 0 <= quantile <= 1:
            raise ValueError(f"quantile is {quantile}. Give a share from 0 to 1.")
        levels = self.facts["training_log_density"]
        weights = self.facts["training_weight"]
        cut = np.quantile(levels, quantile, weights=weights, method="inverted_cdf")
        return self.log_density(X) < cut

    def with_threshold(self, threshold: float) -> Fitted:
        """A copy that predicts the second class, or each label, from this probability upward."""
        has_two_classes = self.classes is not None and len(self.classes) == 2
        if not has_two_classes and self.model.task != "multilabel":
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

    def summary(self, *, errors: ErrorKind = None) -> Any:
        """Standard errors, tests and confidence intervals for a linear model's coefficients.

        Args:
            errors: "classical" or "robust". By default it is the kind that the fit was asked for.

        Returns:
            A `Summary`, which prints as a table. If the fit has no valid standard errors, as under
            a penalty, its `reason` says why. A model with `Pairs` has no table at all: read it with
            `effects` and `explain`.
        """
        return summarise(self, errors)

    def importance(
        self,
        X: Any,
        y: Any = None,
        *,
        metric: Any = None,
        repeats: int = 5,
        weight: Any = None,
        exposure: Any = None,
        offset: Any = None,
        seed: int = 0,
        max_correlation: float = 0.9,
    ) -> Importance:
        """Permutation importance: how much worse the score gets when each column is shuffled.

        Args:
            X: the rows to score on, which should be rows that the model was not fitted on.
            y: their targets.
            metric: a name from `jb.metrics`. By default it is the usual one for the model.
            repeats: how many times to shuffle each column.
            weight: each row counts as this many copies.
            exposure: as in `predict`. It stays with its row.
            offset: as in `predict`. It stays with its row.
            seed: the seed for the shuffles.
            max_correlation: columns that correlate more than this are shuffled together. With 1,
                every column is shuffled alone.

        Returns:
            An `Importance`, with the most important column first. It has `table()` and `plot()`.
        """
        self._require_finite()
        return measure_importance(
            self, X, y, metric, repeats, weight, exposure, offset, seed, max_correlation
        )

    def effects(
        self,
        X: Any,
        columns: Sequence[str] | None = None,
        *,
        weight: Any = None,
        offset: Any = None,
    ) -> Effects:
        """Partial dependence: the mean prediction when every row is given one value of a column.

        Under an exposure the predictions are rates, for one unit of it. A model with `Pairs` shows
        each of its curves and pairs separately, ranked by size.

        Args:
            X: the rows to average over, whose other columns stay as they are.
            columns: the names of the columns to vary, if not all.
            weight: each row counts as this many copies.
            offset: as in `predict`. It stays with its row.

        Returns:
            An `Effects`, with a curve for each column. It has `table()` and `plot()`.
        """
        self._require("effects", *SUPERVISED)
        measure = measure_terms if has_named_terms(self.model) else measure_effects
        return measure(self, X, columns, weight, offset)

    def explain(self, X: Any, *, exposure: Any = None, offset: Any = None) -> pl.DataFrame:
        """Split a linear model's predictions into what each column, or pair of columns, adds.

        Args:
            X: the rows to explain.
            exposure: as in `predict`.
            offset: as in `predict`.

        Returns:
            A frame with a row for each row of X, or for each of its classes or targets if there are
            several. With "(intercept)" and any "(offset)", a row adds up exactly to the prediction,
            to its logarithm under a log link, or to a classifier's logit.

        >>> import jaxbasics as jb
        >>> fitted = jb.fit(jb.LinearRegression(), [[0, 0], [1, 0], [0, 1]], [1, 3, 6])
        >>> fitted.explain([[2, 1]]).to_numpy().round(6)
        array([[1., 4., 5.]])
        """
        self._require("explain", *SUPERVISED)
        x = self._read(X)
        return contribution_table(self, x, offset_for(self, X, x.shape[0], exposure, offset))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file at `path`, atomically. `jb.load` opens it."""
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
            if len(self.classes) == 2:
                rows.append(("threshold", self.threshold))
        return html_table(repr(self.model), (), rows)

    def _require(self, method: str, *tasks: str) -> None:
        if self.model.task not in tasks:
            kinds = [task for task in tasks if task != "multilabel"]  # which is classification too
            raise ValueError(
                f"{method} is for {' or '.join(kinds)}, but {self.model!r} is a "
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
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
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

"""Any jaxbasics estimator as a scikit-learn one. This module needs `jaxbasics[sklearn]`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

try:
    from sklearn import base
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "jaxbasics.sklearn needs scikit-learn 1.6 or later: pip install 'jaxbasics[sklearn]'"
    ) from error

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import check_model
from jaxbasics.data.dataset import ClassWeight
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import takes_sparse
from jaxbasics.verbs.fit import fit

__all__ = ["adapt"]


def adapt(model: Estimator, **options: Any) -> "Adapter":
    """A scikit-learn estimator of the model's kind, whose parameters include the model's settings.

    The options are `random_state`, `dtype` and, for a classifier, `class_weight`.

    >>> import jaxbasics as jb
    >>> adapt(jb.LogisticRegression()).set_params(l2=10).model
    LogisticRegression(l2=10.0)
    """
    check_model(model)
    if model.task not in ADAPTERS:
        raise ValueError(f"scikit-learn has no kind of estimator like {model!r}. Use jb.fit.")
    return ADAPTERS[model.task](model, **options)


class Adapter(base.BaseEstimator):
    """After `fit`, `fitted_` is the `jb.Fitted`, and what it learned is `coef_`, `labels_`, ..."""

    def __init__(self, model: Estimator, *, random_state: Any = 0, dtype: Any = None) -> None:
        self.model = model
        self.random_state = random_state
        self.dtype = dtype

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return self._fit(validate_data(self, X, **self._accepted()), None, sample_weight)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep=False)
        if not deep or not isinstance(self.model, Estimator):
            return params
        settings = list(self.model._settings())
        names = [*params, *(setting.field.name for setting in settings)]
        for setting in settings:
            name, path = setting.field.name, setting.path.replace(".", "__")
            params[name if names.count(name) == 1 else f"model__{path}"] = setting.value
        return params

    def set_params(self, **params: Any) -> Self:
        """Keys are as in a grid, with `__` for the dot. They may begin with `model__`."""
        own = self._get_param_names()
        super().set_params(**{key: value for key, value in params.items() if key in own})
        for key, value in params.items():
            if key not in own:
                setting = key.removeprefix("model__").replace("__", ".")
                self.model = self.model.replace(**{setting: value})
        return self

    def __getattr__(self, name: str) -> Any:
        if name.endswith("_") and not name.startswith("_") and "fitted_" in vars(self):
            return getattr(self.fitted_, name.removesuffix("_"))
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.model._traits.fills_missing
        tags.input_tags.sparse = takes_sparse(self.model)
        return tags

    def _fit(self, x: np.ndarray, y: Any, weight: Any, **options: Any) -> Self:
        seed = self.random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = (seed or np.random.RandomState()).randint(2**31 - 1)
        self.fitted_ = fit(self.model, x, y, weight=weight, seed=seed, dtype=self.dtype, **options)
        return self

    def _call(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, **self._accepted())
        return getattr(self.fitted_, method)(x)

    def _accepted(self) -> dict[str, Any]:
        """scikit-learn checks X first, so that its own tools meet the errors that they expect."""
        return {
            "accept_sparse": "csr" if takes_sparse(self.model) else False,
            "allow_nd": self.model._traits.input_axes != ("features",),
            "ensure_all_finite": "allow-nan" if self.model._traits.fills_missing else True,
        }


def _method(name: str, offered: Callable[[Any], bool] = lambda self: True) -> Any:
    def method(self: Adapter, X: Any) -> np.ndarray:
        return self._call(name, X)

    method.__name__, method.__doc__ = name, f"See `jb.Fitted.{name}`."
    return available_if(offered)(method)


class Regressor(base.MultiOutputMixin, base.RegressorMixin, Adapter):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **self._accepted())
        return self._fit(x, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.model._traits.log_link
        return tags

    predict = _method("predict")


class Classifier(base.ClassifierMixin, Adapter):
    def __init__(
        self,
        model: Estimator,
        *,
        class_weight: ClassWeight = None,
        random_state: Any = 0,
        dtype: Any = None,
    ) -> None:
        super().__init__(model, random_state=random_state, dtype=dtype)
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # type: ignore[override]
        x, y = validate_data(self, X, y, **self._accepted())
        check_classification_targets(y)
        return self._fit(x, y, sample_weight, class_weight=self.class_weight)

    predict = _method("predict")
    predict_proba = _method("predict_proba", lambda self: self.model._traits.has_probabilities)
    decision_function = _method("decision_function")


class Clusterer(base.ClusterMixin, Adapter):
    predict = _method("predict")


class DensityEstimator(base.DensityMixin, Adapter):
    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density."""
        return self._call("log_density", X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())

    predict = _method("predict")
    predict_proba = _method("predict_proba")


class Transformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, Adapter):
    def transform(self, X: Any) -> np.ndarray:
        return self._call("transform", X)

    @available_if(lambda self: hasattr(steps_of(self.model)[-1], "inverse"))
    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.fitted_.inverse_transform(X)

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.transform(np.zeros((1, *self.fitted_.input_shape))).shape[1]


ADAPTERS: dict[str, type[Adapter]] = {
    "regression": Regressor,
    "classification": Classifier,
    "clustering": Clusterer,
    "density": DensityEstimator,
    "transform": Transformer,
}

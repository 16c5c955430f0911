"""Any jaxbasics estimator as a scikit-learn one. This module needs `jaxbasics[sklearn]`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

try:
    from sklearn import base
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(
        "jaxbasics.sklearn needs scikit-learn 1.6 or later: pip install 'jaxbasics[sklearn]'"
    ) from error

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import check_model
from jaxbasics.data.dataset import ClassWeight
from jaxbasics.data.names import with_names_resolved
from jaxbasics.data.tables import Column, Schema
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline, fitted_steps, steps_of
from jaxbasics.features.polynomial import PolynomialFeatures
from jaxbasics.features.scalers import Scaler
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.linear.shortcuts import takes_sparse
from jaxbasics.models.kernel_density import KernelDensity
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.inference.coefficients import feature_names
from jaxbasics.verbs.fit import fit

__all__ = ["adapt"]

NAMING_STEPS = (Scaler, Imputer, PolynomialFeatures, SplineFeatures)  # name outputs after inputs


def adapt(model: Estimator, **options: Any) -> "Adapter":
    """A scikit-learn estimator of the model's kind, whose parameters include the model's settings.

    Args:
        model: Any jaxbasics estimator or pipeline, other than `Word2Vec`.
        **options: `random_state`, `dtype` and, for a classifier, `class_weight`.

    Returns:
        A regressor, classifier, clusterer, density estimator or transformer, as the model's task
        requires. It works with `clone`, `Pipeline`, `GridSearchCV` and the rest of scikit-learn.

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

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The adapter's parameters, and with `deep` each of the model's settings.

        A setting goes by its own name, or by its path after `model__` if that name is not unique.
        """
        params = super().get_params(deep=False)
        if not deep or not isinstance(self.model, Estimator):
            return params
        settings = list(self.model._settings())
        names = [*params, *(setting.field.name for setting in settings)]
        for setting in settings:
            name = setting.field.name
            path = setting.path.replace(".", "__")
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
            value = getattr(self.fitted_, name.removesuffix("_"))
            if value is not None or name != "classes_":  # scikit-learn knows a classifier by it
                return value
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
            seed = check_random_state(seed).randint(2**31 - 1)
        model = self.model
        if "feature_names_in_" in vars(self):  # X was a frame, of which only the numbers are left
            columns = tuple(Column(name, "number") for name in self.feature_names_in_)
            model = with_names_resolved(model, Schema(columns), len(columns))
        self.fitted_ = fit(model, x, y, weight=weight, seed=seed, dtype=self.dtype, **options)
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

    def _accepted_to_fit(self) -> dict[str, Any]:
        return self._accepted() | {"ensure_min_samples": self.model._traits.fewest_rows}


def _method(name: str, offered: Callable[[Any], bool] = lambda self: True) -> Any:
    """A method that checks X and calls `Fitted`'s. It exists only where `offered` is true."""

    def method(self: Adapter, X: Any) -> np.ndarray:
        return self._call(name, X)

    method.__name__, method.__doc__ = name, f"See `jb.Fitted.{name}`."
    return available_if(offered)(method)


class Regressor(base.MultiOutputMixin, base.RegressorMixin, Adapter):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        accepted = self._accepted_to_fit()
        x, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **accepted)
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = validate_data(self, X, y, **self._accepted_to_fit())
        check_classification_targets(y)
        return self._fit(x, y, sample_weight, class_weight=self._weights_of(np.unique(y).tolist()))

    def _weights_of(self, classes: list[Any]) -> ClassWeight:
        """The class weights, without those of classes that this fold lacks.

        As in scikit-learn, a weight for an absent class is no error if all the others have one.
        """
        weights = self.class_weight
        if isinstance(weights, Mapping) and all(label in weights for label in classes):
            return {label: weights[label] for label in classes}
        return weights

    predict = _method("predict")
    predict_proba = _method("predict_proba", lambda self: self.model._traits.has_probabilities)
    decision_function = _method("decision_function")


class MultilabelClassifier(base.MultiOutputMixin, base.ClassifierMixin, Adapter):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        x, y = validate_data(self, X, y, multi_output=True, **self._accepted_to_fit())
        self._fit(x, y, sample_weight)
        self.classes_ = np.arange(y.shape[1])  # as scikit-learn's own number their labels
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.single_output = False
        return tags

    predict = _method("predict")
    predict_proba = _method("predict_proba")
    decision_function = _method("decision_function")


class Unsupervised(Adapter):
    """An adapter whose `fit` needs no y, and ignores one that is given."""

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        x = validate_data(self, X, **self._accepted_to_fit())
        return self._fit(x, None, sample_weight)


class Clusterer(base.ClusterMixin, Unsupervised):
    predict = _method("predict")


def _has_components(adapter: Adapter) -> bool:
    return not isinstance(steps_of(adapter.model)[-1], KernelDensity)


def _has_inverse(adapter: Adapter) -> bool:
    *earlier, last = steps_of(adapter.model)
    undone = (hasattr(step, "inverse") or step._traits.fills_missing for step in earlier)
    return hasattr(last, "inverse") and all(undone)


class DensityEstimator(base.DensityMixin, Unsupervised):
    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log density."""
        return self._call("log_density", X)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log density."""
        return float(self.score_samples(X).mean())

    predict = _method("predict", _has_components)
    predict_proba = _method("predict_proba", _has_components)


class Transformer(base.ClassNamePrefixFeaturesOutMixin, base.TransformerMixin, Unsupervised):
    def transform(self, X: Any) -> np.ndarray:
        return self._call("transform", X)

    @available_if(_has_inverse)
    def inverse_transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.fitted_.inverse_transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The columns' own names, and "a b" or "a^2" for products. Mixtures are numbered."""
        check_is_fitted(self)
        if not all(isinstance(step, NAMING_STEPS) for step in steps_of(self.model)):
            return super().get_feature_names_out(input_features)
        given = base.OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = _names_after(self.fitted_, given.tolist())
        return np.array(
            [name if name in given else name.replace(" × ", " ") for name in names], object
        )

    @property
    def _n_features_out(self) -> int:
        return self.fitted_.transform(np.zeros((1, *self.fitted_.input_shape))).shape[1]


def _names_after(fitted: Fitted, given: list[str]) -> list[str]:
    """The names of a transformer's outputs, given those of its inputs.

    `feature_names` names what each step takes, so a step that does nothing is added at the end.
    """
    steps, params = zip(*fitted_steps(fitted.model, fitted.params), strict=True)
    longer = dataclasses.replace(
        fitted,
        model=Pipeline(*steps, Estimator()),
        params=(*params, None),
        schema=Schema(tuple(Column(name, "number") for name in given)),
    )
    return feature_names(longer)[-1]


ADAPTERS: dict[str, type[Adapter]] = {
    "regression": Regressor,
    "classification": Classifier,
    "multilabel": MultilabelClassifier,
    "clustering": Clusterer,
    "density": DensityEstimator,
    "transform": Transformer,
}

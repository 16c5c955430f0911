import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import base, decomposition, linear_model, neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxbasics as jb
from jaxbasics.sklearn import adapt

rng = np.random.default_rng(0)
Y = np.resize(["no", "no", "yes"], 60)
X = rng.normal(size=(60, 2)) + (Y == "yes")[:, None]


REPEATS = "check_sample_weight_equivalence_on_dense_data"
NEGATIVE_TARGETS = "check_regressor_multioutput"
# Each model's expected failures, which docs/scikit-learn.md explains.
QUICK = {
    "LinearRegression": set(),
    "LogisticRegression": set(),
    "LinearSVM": set(),
    "QuantileRegression": {REPEATS},
    "PoissonRegression": {REPEATS, NEGATIVE_TARGETS},
}
SLOW = {
    "HuberRegression": {REPEATS},
    "GammaRegression": {REPEATS, NEGATIVE_TARGETS},
    "TweedieRegression": {REPEATS, NEGATIVE_TARGETS},
    "StandardScaler": set(),
    "MinMaxScaler": set(),
    "Imputer": set(),
    "PolynomialFeatures": set(),
    "SplineFeatures": set(),
    "PCA": {REPEATS},
    "KNeighborsClassifier": set(),
    "KNeighborsRegressor": set(),
    "KMeans": {REPEATS},
    "AgglomerativeClustering": {REPEATS},
    "KernelDensity": set(),
    "GaussianMixture": {REPEATS},
    "MLPClassifier": set(),
    "MLPRegressor": set(),
    "Autoencoder": set(),
}
slow = pytest.mark.skipif(
    not os.environ.get("JAXBASICS_SLOW"), reason="compiles for minutes; set JAXBASICS_SLOW=1"
)


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=slow) for name in SLOW)])
def test_check_estimator(name):
    results = check_estimator(adapt(getattr(jb, name)()), on_fail=None, on_skip=None)
    assert len(results) > (50 if name in QUICK else 45)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert {check: failed[check] for check in failed.keys() - (QUICK | SLOW)[name]} == {}


def test_a_classifier_in_a_pipeline_scores_as_scikit_learns_does():
    ours, theirs = (
        make_pipeline(StandardScaler(), model)
        for model in (
            adapt(jb.LogisticRegression(l2=10), class_weight="balanced"),
            linear_model.LogisticRegression(C=0.1, class_weight="balanced", tol=1e-10),
        )
    )
    options = {"cv": 2, "scoring": "neg_log_loss"}
    expected = cross_val_score(theirs, X, Y, **options)
    assert_allclose(cross_val_score(ours, X, Y, **options), expected, rtol=1e-6)
    search = GridSearchCV(ours, {"classifier__l2": [1e4, 10]}, refit=False, **options).fit(X, Y)
    assert search.best_score_ == pytest.approx(expected.mean())


def test_settings_are_parameters():
    model = jb.Pipeline(jb.PCA(2), jb.KNeighborsClassifier(3))
    adapter = base.clone(adapt(model)).set_params(pca__k=1, model__distance="l1", model__1__k=7)
    assert adapter.model == jb.Pipeline(jb.PCA(1), jb.KNeighborsClassifier(7, distance="l1"))
    params = adapter.get_params()
    assert (params["model__0__k"], params["distance"]) == (1, "l1")
    assert adapt(model).set_params(**params).model == adapter.model
    with pytest.raises(ValueError, match="Unknown setting"):
        adapter.set_params(alpha=1)


def test_only_a_model_with_probabilities_offers_them():
    assert hasattr(adapt(jb.LogisticRegression()), "predict_proba")
    assert not hasattr(adapt(jb.LinearSVM()), "predict_proba")


def test_a_transformer_a_density_and_a_clusterer():
    pca = adapt(jb.PCA(1))
    assert_allclose(np.abs(pca.fit_transform(X)), np.abs(decomposition.PCA(1).fit_transform(X)))
    assert pca.get_feature_names_out().tolist() == ["transformer0"]
    density = adapt(jb.KernelDensity(bandwidth=0.5)).fit(X).score_samples(X)
    assert_allclose(density, neighbors.KernelDensity(bandwidth=0.5).fit(X).score_samples(X))
    far = X + 100 * (Y == "yes")[:, None]
    labels = adapt(jb.AgglomerativeClustering(2)).fit_predict(far)
    assert ((labels == labels[2]) == (Y == "yes")).all()


def test_features_are_named_as_scikit_learn_names_them():
    frame = pd.DataFrame(X, columns=["a", "b"])
    ours = adapt(jb.Pipeline(jb.StandardScaler(), jb.PolynomialFeatures(2)))
    theirs = make_pipeline(StandardScaler(), PolynomialFeatures(2, include_bias=False))
    for table in (X, frame):
        names = ours.fit(table).get_feature_names_out()
        assert_array_equal(names, theirs.fit(table).get_feature_names_out(), strict=True)
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        ours.get_feature_names_out(["b", "a"])
    scaled = adapt(jb.StandardScaler()).set_output(transform="pandas").fit_transform(frame)
    assert scaled.columns.tolist() == ["a", "b"]


def test_random_state_none_draws_from_numpys_global_generator(monkeypatch):
    seeds = []
    monkeypatch.setattr("jaxbasics.sklearn.fit", lambda *_, seed, **__: seeds.append(seed))
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        adapt(jb.KMeans(), random_state=None).fit(X).fit(X)
    assert seeds[:2] == seeds[2:] and seeds[0] != seeds[1]


def test_a_class_weight_may_name_a_class_that_the_fold_lacks():
    weights = {"no": 1, "yes": 3, "maybe": 5}
    ours = adapt(jb.LogisticRegression(), class_weight=weights).fit(X, Y)
    theirs = linear_model.LogisticRegression(class_weight=weights, tol=1e-10).fit(X, Y)
    assert_allclose(ours.coef_, theirs.coef_[0], rtol=1e-5)
    with pytest.raises(ValueError, match="class_weight"):
        adapt(jb.LogisticRegression(), class_weight={"Yes": 3}).fit(X, Y)


def test_what_does_not_apply_is_absent():
    assert hasattr(adapt(jb.GaussianMixture()), "predict")
    for method in ("predict", "predict_proba"):
        assert not hasattr(adapt(jb.KernelDensity()), method)
    one_way = jb.Pipeline(jb.PolynomialFeatures(), jb.StandardScaler())
    assert not hasattr(adapt(one_way), "inverse_transform")
    assert not hasattr(adapt(jb.LinearRegression()).fit(X, X[:, 0]), "classes_")

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import base, decomposition, linear_model, neighbors
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import jaxbasics as jb
from jaxbasics.sklearn import adapt

rng = np.random.default_rng(0)
Y = np.resize(["no", "no", "yes"], 60)
X = rng.normal(size=(60, 2)) + (Y == "yes")[:, None]


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "LinearSVM"])
def test_check_estimator(name):
    results = check_estimator(adapt(getattr(jb, name)()), on_fail=None, on_skip=None)
    assert len(results) > 50
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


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

"""A sigmoid for each label, against scikit-learn and against fitting each label alone."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn import linear_model, metrics, multiclass
from sklearn.model_selection import cross_val_score

import jaxbasics as jb
from jaxbasics.sklearn import adapt

pytestmark = pytest.mark.filterwarnings("ignore:The best")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
Y = (X[:, :3] * [3, 1, 0] + RNG.logistic(size=(90, 3)) > 0).astype(int)
FOLDS = jb.splits.kfold(90, 3)
MODEL = jb.LogisticRegression(multilabel=True)
GRID = {"l2": [0.1, 3.0, 1000.0]}


def reference(l2, rows=slice(None)):
    each = linear_model.LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-12)
    return multiclass.OneVsRestClassifier(each).fit(X[rows], Y[rows])


def test_a_fit_is_one_against_the_rest_and_is_saved(tmp_path):
    expected = reference(1).predict_proba(X)
    jb.fit(MODEL, X, Y).with_threshold(0.3).save(tmp_path / "model.safetensors")
    loaded = jb.load(tmp_path / "model.safetensors")
    assert_allclose(loaded.predict_proba(X), expected, atol=1e-8)
    assert_allclose(loaded.predict_proba(sparse.csr_array(X)), expected, atol=1e-8)
    assert_array_equal(loaded.predict(X), expected >= 0.3)


def test_a_sweep_scores_the_mean_over_the_labels():
    result = jb.sweep(MODEL, GRID, X, Y, folds=FOLDS, metric=["log_loss", "roc_auc"])
    train, test = (np.asarray(part[0]) > 0 for part in FOLDS)
    for index, l2 in enumerate(GRID["l2"]):
        p = reference(l2, train).predict_proba(X[test])
        expected = [metrics.log_loss(Y[test].ravel(), p.ravel()), metrics.roc_auc_score(Y[test], p)]
        found = [scores[index, 0] for scores in result.all_scores.values()]
        assert_allclose(found, expected, rtol=2e-3)
    held_out = result.out_of_fold()
    assert_array_equal(held_out.predicted, held_out.probabilities >= 0.5)
    assert_array_equal(held_out.actual, Y)

    assert_allclose(jb.cv_scores(MODEL, GRID, X, Y, FOLDS), result.scores, rtol=1e-3)


def test_each_label_gets_the_penalty_that_it_would_get_alone():
    result = jb.sweep(MODEL, GRID, X, Y, folds=FOLDS, select="each_target")
    for label in range(3):
        alone = jb.sweep(jb.LogisticRegression(), GRID, X, Y[:, label], folds=FOLDS)
        assert_allclose(result.target_scores[..., label], alone.scores, rtol=1e-3)
        assert result.best["l2"][label] == alone.best["l2"]
        assert_allclose(result.fitted.coef[label], alone.fitted.coef, atol=1e-7)
    assert result.best["l2"][0] < result.best["l2"][2]


def test_the_pure_fit_is_the_optimum_and_keeps_a_label_that_never_occurs_away(x64):
    y = np.c_[Y[:, :2], np.zeros(90)]
    params, info = MODEL.solve(X, y)
    assert info.status == jb.Status.CONVERGED
    assert_allclose(params.coef[:2], [each.coef_[0] for each in reference(1).estimators_[:2]])
    assert special.expit(MODEL.apply(params, X))[:, 2].max() < 1e-12
    assert abs(jax.jit(jax.grad(MODEL.objective))(params, X, y).coef).max() < 1e-10


def test_explanations_are_of_each_labels_probability():
    fitted = jb.fit(MODEL, X, Y)
    assert fitted.importance(X, Y, repeats=2).columns[0] == "x0"
    values, mean = fitted.effects(X, ["x0"]).columns["x0"]
    assert_allclose(mean[0], fitted.predict_proba(np.c_[np.full(90, values[0]), X[:, 1:]]).mean(0))


def test_scikit_learn_can_score_it():
    ours = cross_val_score(adapt(MODEL), X, Y, cv=2, scoring="f1_micro")
    assert_allclose(ours, cross_val_score(reference(1), X, Y, cv=2, scoring="f1_micro"))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y[:, 0], {}, r"\(rows, labels\)"),
        (Y * 0.5, {}, "jb.soft_labels"),
        (np.where(Y, 1, np.nan), {}, "y has nan at row"),
        (Y, {"class_weight": "balanced"}, "weight= instead"),
        (Y, {"metric": jb.metrics.top_k(2)}, "not a metric for multilabel"),
        (Y, {"grid": {"multilabel": [False]}}, "changes the task"),
    ],
)
def test_what_has_no_meaning_is_refused(y, options, message):
    with pytest.raises(ValueError, match=message):
        jb.sweep(MODEL, **({"grid": GRID} | options), X=X, y=y)

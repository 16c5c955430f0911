import dataclasses

import numpy as np
import optax
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import jaxbasics as jb
from jaxbasics.results.sweeps.threshold import OutOfFold, best_threshold

rng = np.random.default_rng(1)
X = rng.normal(size=(90, 2))
Y = np.where(X[:, 0] + rng.normal(size=90) > 1, "<b>yes</b>", "no")
FOLD = np.arange(90) % 3


@pytest.fixture(scope="module")
def result():
    return jb.sweep(
        jb.LogisticRegression(),
        {"l2": [1e-3, 1, 1e3]},
        pl.DataFrame({"<i>a</i>": X[:, 0], "b": X[:, 1]}),
        Y,
        folds=FOLD,
        metric=["log_loss", "accuracy"],
        positive="<b>yes</b>",
    )


def with_grid(result, candidates, model=None, metrics=("log_loss",)):
    """The result of another grid, with made-up scores that are best for the second candidate."""
    scores = 1 + np.abs(np.arange(len(candidates)) - 1)[:, None] + np.array([0, 0.1, 0.2])
    return dataclasses.replace(
        result,
        candidates=candidates,
        all_scores=dict.fromkeys(metrics, scores),
        best_index=1,
        _status=np.zeros(scores.shape, int),
        _search=dataclasses.replace(result._search, model=model or result._search.model),
    )


def texts(labels):
    return [label.get_text() for label in labels]


def test_the_table(result):
    status = np.array([[0, 3, 0], [0, 0, 0], [4, 2, 0]])
    table = dataclasses.replace(result, _status=status).table()
    assert (
        " ".join(table.columns) == "l2 log_loss_mean log_loss_se accuracy_mean accuracy_se status"
    )
    assert table["status"].to_list() == ["step limit", "converged", "not finite"]
    assert_allclose(table["log_loss_mean"], result.scores.mean(1))
    assert_allclose(table["accuracy_se"], result.all_scores["accuracy"].std(1, ddof=1) / 3**0.5)


def test_the_table_holds_any_setting(result):
    candidates = [
        {"hidden": (8, 4), "optimizer": optax.sgd, "l2": 1},
        {"hidden": (8,), "optimizer": lambda rate: 1, "l2": 0.5},
        {"hidden": (8,), "optimizer": lambda rate: 2},
    ]
    table = with_grid(result, candidates, jb.MLPClassifier(l2=7)).table()
    assert table.select("hidden", "optimizer", "l2").rows() == [
        ("(8, 4)", "sgd", 1.0),
        ("(8,)", "<lambda>", 0.5),
        ("(8,)", "<lambda> (2)", 7.0),
    ]


def test_text_stays_text_in_a_notebook(result):
    page = result.fitted._repr_html_()
    assert "&lt;i&gt;a&lt;/i&gt;" in page and "&lt;b&gt;yes" in page and "<i>" not in page
    page = dataclasses.replace(result, warnings=["<i>"])._repr_html_()
    assert "<tbody><tr><td>chosen</td><td>1</td>" in page and "<i>" not in page


def test_one_setting_gives_both_curves(result):
    (ax,) = result.plot().axes
    assert (ax.get_xscale(), ax.get_xlabel(), ax.get_ylabel()) == ("log", "l2", "log_loss")
    assert_allclose(ax.lines[0].get_ydata(), result.mean)
    assert_allclose(ax.lines[1].get_ydata(), result.train_scores.mean(1))


def test_two_settings_give_a_heat_map_with_gaps(result):
    pairs = [(9, True), (1, True), (3, True), (1, False)]
    ax = with_grid(result, [{"l2": a, "intercept": b} for a, b in pairs]).plot().axes[0]
    assert texts(ax.get_xticklabels()) == ["1", "3", "9"]
    assert texts(ax.get_yticklabels()) == ["True", "False"]
    assert_allclose(ax.collections[0].get_array().filled(0), [[1.1, 2.1, 2.1], [3.1, 0, 0]])


def test_two_drawn_settings_give_a_scatter(result):
    points = [(0.001, 0.2), (0.02, 0.1), (1.0, 0.4), (30.0, 0.3)]
    ax = with_grid(result, [{"l2": a, "l1": b} for a, b in points]).plot().axes[0]
    assert (ax.get_xlabel(), ax.get_xscale(), ax.get_yscale()) == ("l2", "log", "linear")
    assert_allclose(ax.collections[0].get_offsets(), points)
    assert_allclose(ax.collections[0].get_array(), [2.1, 1.1, 2.1, 3.1])


def test_more_settings_give_a_panel_each(result):
    grid = [
        {"l2": l2, "hidden": (n,), "epochs": e} for l2 in (1, 2) for n in (4, 8) for e in (5, 9)
    ]
    panels = with_grid(result, grid, jb.MLPClassifier()).plot().axes
    assert [ax.get_xlabel() for ax in panels] == ["l2", "hidden", "epochs"]
    assert_allclose(panels[0].lines[0].get_ydata(), [1.1, 4.1])
    assert texts(panels[1].get_xticklabels()) == ["(4,)", "(8,)"]


def test_a_clustering_gives_an_elbow(result):
    grid = [{"k": k} for k in (2, 3, 4)]
    clustering = with_grid(result, grid, jb.KMeans(2), ("log_loss", "inertia", "silhouette"))
    assert [ax.get_ylabel() for ax in clustering.plot().axes] == ["inertia", "silhouette"]


def test_out_of_fold_is_cross_val_predict(result):
    held_out = result.out_of_fold()
    peer = LogisticRegression(C=1 / result.best["l2"], tol=1e-10)
    expected = cross_val_predict(
        peer, X, Y != "no", cv=PredefinedSplit(FOLD), method="predict_proba"
    )
    assert_allclose(held_out.probabilities, expected, atol=1e-3)
    assert_array_equal(held_out.actual, Y)
    assert_array_equal(held_out.fold, FOLD)
    assert_array_equal(held_out.predicted != "no", expected[:, 1] >= 0.5)


@pytest.mark.parametrize("name", ["f1", "balanced_accuracy"])
@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_beats_the_tuned_one(name, seed):
    rng = np.random.default_rng(seed)
    y, weight = np.arange(60) % 3 == 0, rng.integers(1, 4, 60) * 1.0
    logits = np.clip(2 * y + 2 * rng.normal(size=60), -3, 3).round()  # with ties
    logits[:2] = np.inf, -np.inf
    held_out = OutOfFold(*[None] * 5, logits, y * 1.0, weight)
    threshold = best_threshold(held_out, getattr(jb.metrics, name))

    def score(cut):
        return getattr(metrics, f"{name}_score")(y, expit(logits) >= cut, sample_weight=weight)

    assert score(threshold) == pytest.approx(max(map(score, np.unique(expit(logits)))))


def test_the_tuned_model_predicts_by_its_threshold(result):
    tuned = result.tune_threshold("f1")
    assert tuned.threshold < 0.5 == result.fitted.threshold
    assert_array_equal(tuned.predict(X) != "no", tuned.predict_proba(X)[:, 1] >= tuned.threshold)


@pytest.mark.parametrize("name", ["log_loss", "brier", "roc_auc", "average_precision"])
def test_a_metric_of_scores_has_no_threshold(result, name):
    with pytest.raises(ValueError, match="judges scores"):
        result.tune_threshold(name)


def test_a_threshold_that_predicts_one_class_warns():
    held_out = OutOfFold(*[None] * 5, np.array([-2.0, 1]), np.array([1.0, 0]), np.ones(2))
    with pytest.warns(jb.FitWarning, match="one class for every"):
        best_threshold(held_out, jb.metrics.recall)


def test_a_model_without_probabilities_refuses_them(result):
    with pytest.raises(ValueError, match="scores, not probabilities"):
        dataclasses.replace(result.fitted, model=jb.LinearSVM()).predict_proba(X)

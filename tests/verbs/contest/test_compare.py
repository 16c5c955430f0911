"""`jb.compare` and `jb.auto`."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

import jaxbasics as jb
from jaxbasics.results.sweeps.baseline import best_guess
from jaxbasics.verbs.contest.families import Custom, model_for_metrics
from jaxbasics.verbs.contest.judging import choose_metrics
from tests.cli.test_sweep import pairs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2))
Y = X @ [1, -2] + RNG.normal(size=200)
RIDGES = {
    "stiff": (jb.LinearRegression(), {"l2": [100, 300]}),
    "loose": (jb.LinearRegression(l2=1), {}),
}


def errors(model, folds):
    return -cross_val_score(model, X, Y, cv=pairs(folds), scoring="neg_mean_squared_error")


@pytest.mark.parametrize(
    ("options", "folds"),
    [
        ({"seed": 4}, jb.splits.kfold(200, seed=4)),
        # Numbered groups are in the order of their text, as the command reads them.
        ({"groups": np.arange(200) // 8}, jb.splits.grouped((np.arange(200) // 8).astype(str))),
        ({"times": -np.arange(200)}, jb.splits.forward(-np.arange(200))),
    ],
)
def test_the_paired_difference_is_that_of_a_paired_t_test(options, folds):
    result = jb.compare(RIDGES, X, Y, **options)
    loose, stiff = errors(Ridge(1), folds), errors(Ridge(100), folds)
    assert (result.winner, result.sweeps["stiff"].best) == ("loose", {"l2": 100})
    assert result.best_score == pytest.approx(loose.mean(), 1e-3)
    assert result.baseline == pytest.approx(errors(DummyRegressor(), folds).mean())
    first, second = result.table().rows(named=True)
    assert (first["difference"], first["difference_se"]) == (0, 0)
    assert second["difference"] == pytest.approx((stiff - loose).mean(), 1e-3)
    t = stats.ttest_rel(stiff, loose).statistic
    assert second["difference"] / second["difference_se"] == pytest.approx(t, 1e-3)
    assert "Best: loose" in repr(result) and "difference_se" in result._repr_html_()


def test_test_rows_are_held_back_from_everything():
    result = jb.compare(RIDGES, X, Y, test_size=0.2)
    train, _, test = jb.splits.train_test(200)
    expected = Ridge(1).fit(X[train], Y[train]).predict(X[test])
    assert result.test_score == pytest.approx(metrics.mean_squared_error(Y[test], expected))
    folded = result.out_of_fold()
    assert folded.rows.tolist() == train.tolist() and (folded.actual == Y[train]).all()
    low, high = result.with_intervals().predict_interval(X[test], 0.9)
    assert 0.75 < np.mean((low <= Y[test]) & (Y[test] <= high)) < 1


def test_the_baseline_under_an_exposure_is_the_overall_rate():
    years = RNG.uniform(0.1, 9, 200)
    claims = RNG.poisson(years * np.exp(X[:, 0]))
    result = jb.compare([("poisson", {"l2": [0]})], X, claims, exposure=years)
    expected = [
        metrics.mean_poisson_deviance(claims[b], claims[a].sum() / years[a].sum() * years[b])
        for a, b in pairs(jb.splits.kfold(200))
    ]
    assert result.baseline == pytest.approx(np.mean(expected))
    assert result.fitted.predict(X, exposure=years).sum() == pytest.approx(claims.sum(), 1e-4)


def test_a_quantile_in_the_grid_sets_the_metric_as_it_does_in_a_sweep():
    family = Custom("upper", jb.QuantileRegression(), {"quantile": [0.9], "l2": [1, 10]})
    pinball, _ = choose_metrics([], [model_for_metrics(family)])
    expected = metrics.mean_pinball_loss(Y, X[:, 0], alpha=0.9)
    assert pinball(X[:, 0], Y) == pytest.approx(expected, 1e-5)


def test_a_classifiers_baseline_under_an_offset_is_the_best_intercept():
    labels, offset, weight = 1.0 * (Y > 1), 3 * X[:, 0], RNG.uniform(1, 2, 200)
    root = optimize.brentq(lambda b: weight @ (labels - special.expit(b + offset)), -9, 9)
    assert best_guess(jb.LogisticRegression(), labels, weight, offset) == pytest.approx(root)


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ("linear", {}, "must be a list"),
        (["forest"], {}, "not one of linear, lasso"),
        (["svm"], {}, "task= changes it"),
        ([jb.LinearRegression], {}, "is the class"),
        (["linear", ("linear", {"l2": [1]})], {}, "Give a dict"),
        ([jb.LinearRegression(), jb.LogisticRegression()], {}, "classification and regression"),
        ([jb.KMeans(k=2)], {}, "for clustering"),
        (["knn"], {"exposure": np.ones(200)}, "Only the linear models"),
        (["knn"], {"folds": "loo"}, "leave out the model 'knn'"),
        (["auto"], {"folds": "loo", "groups": np.arange(200)}, "neither groups"),
        (["auto"], {"folds": np.arange(200) % 2, "test_size": 0.1}, "as a count"),
        (["auto"], {"weight": np.ones(3)}, "lengths differ"),
        (["auto"], {"times": "day"}, r"frame\['day'\]"),
        (["auto"], {"text": "note"}, "X has none"),
        (["auto"], {"threshold": 0.3}, "exactly two classes"),
    ],
)
def test_a_mistake_gets_one_message(models, options, message):
    with pytest.raises(ValueError, match=message):
        jb.compare(models, X, Y, **options)


def test_auto_refuses_a_frame_that_still_has_the_target():
    frame = pd.DataFrame({"a": X[:, 0], "price": Y})
    with pytest.raises(ValueError, match="still has the target"):
        jb.auto(frame, frame["price"])


def test_estimators_of_one_class_are_numbered():
    result = jb.compare(list(RIDGES.values()), X, Y)
    assert result.table()["model"].to_list() == ["LinearRegression 2", "LinearRegression"]
    assert result.best_score == pytest.approx(errors(Ridge(1), jb.splits.kfold(200)).mean(), 1e-4)


def test_a_fit_says_that_weights_are_not_named():
    with pytest.raises(ValueError, match=r"Pass frame\['size'\]"):
        jb.fit(jb.LinearRegression(), X, Y, weight="size")

"""Proportions and soft labels, against statsmodels and against a weighted row for each class."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn import linear_model, metrics

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 4))
SHARES = special.softmax(X[:, :3] + RNG.normal(size=(90, 3)), axis=1)


def test_proportions_with_their_trials_give_the_binomial_fit():
    trials = RNG.integers(20, 40, size=90)
    hits = RNG.binomial(trials, special.expit(X[:, 0] / 2 - 3))  # no row is mostly hits
    y = jb.soft_labels(hits / trials, classes=["miss", "hit"])
    fitted = jb.fit(jb.LogisticRegression(l2=0), X, y, weight=trials)
    expected = sm.GLM(np.c_[hits, trials - hits], sm.add_constant(X), sm.families.Binomial()).fit()
    summary = fitted.summary()
    assert_allclose(summary.coefficient, expected.params, rtol=1e-6)
    assert_allclose(summary.standard_error, expected.bse, rtol=1e-5)
    assert summary.deviance == pytest.approx(expected.deviance)
    assert set(fitted.predict(X)) == {"miss"}


def test_a_soft_label_is_a_weighted_row_of_each_class():
    def spread(rows):
        return X[rows].repeat(3, axis=0), np.tile([0, 1, 2], len(rows)), SHARES[rows].ravel()

    train, test = np.arange(60), np.arange(60, 90)
    y = jb.soft_labels(SHARES, ["c", "b", "a"])
    options = {"folds": [(train, test)], "metric": ["log_loss", "accuracy", jb.metrics.top_k(2)]}
    result = jb.sweep(jb.LogisticRegression(), {"l2": [1.0]}, X, y, **options)
    expected = linear_model.LogisticRegression(tol=1e-10).fit(*spread(train))
    x, classes, weight = spread(test)
    p = expected.predict_proba(x)
    assert_allclose(
        np.ravel(list(result.all_scores.values())),
        [
            metrics.log_loss(classes, p, sample_weight=weight),
            expected.score(x, classes, weight),
            metrics.top_k_accuracy_score(classes, p, k=2, sample_weight=weight),
        ],
        rtol=1e-3,
    )

    fitted = jb.fit(jb.LogisticRegression(), X[train], y[train])
    assert_allclose(fitted.coef, expected.coef_, atol=1e-5)
    reordered = jb.soft_labels(SHARES[test, ::-1], ["a", "b", "c"])
    score = fitted.importance(X[test], reordered, repeats=2).score
    assert score == pytest.approx(result.best_score, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "shares", "message"),
    [
        (jb.LogisticRegression(), SHARES * 2, "between 0 and 1"),
        (jb.LogisticRegression(), SHARES / 2, "add up to 1"),
        (jb.LogisticRegression(), np.zeros(90), "Only one class"),
        (jb.LogisticRegression(loss="focal"), SHARES, "wholly of one class"),
        (jb.LinearSVM(), SHARES, "wholly of one class"),
        (jb.LinearRegression(), SHARES, "for a classifier"),
    ],
)
def test_shares_that_have_no_meaning_are_refused(model, shares, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(model, X, jb.soft_labels(shares))


def test_unmarked_shares_are_pointed_to_the_way_to_mark_them():
    for y in (SHARES, SHARES[:, 0]):
        with pytest.raises(ValueError, match="jb.soft_labels"):
            jb.fit(jb.LogisticRegression(), X, y)

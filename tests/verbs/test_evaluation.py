"""Nested cross-validation and learning curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, TimeSeriesSplit

import jaxbasics as jb
from jaxbasics.search.search import Search

ROWS = 60
rng = np.random.default_rng(2)
X = rng.normal(size=(ROWS, 5))
Y = X[:, 0] + 1.5 * rng.normal(size=ROWS)
GROUPS, TIMES = rng.permutation(ROWS) // 4, rng.permutation(ROWS) // 2
L2 = [0.1, 3.0, 10.0, 30.0, 300.0]
RIDGE = jb.LinearRegression(l2=1)


@pytest.fixture
def swept(monkeypatch):
    """The (train, test) masks that a verb asks to have scored. Nothing is fitted."""
    seen = []

    def score(self, candidates, folds, metrics):
        seen.extend(zip(folds.train > 0, folds.test > 0, strict=True))
        shape = len(candidates), len(folds.train)
        return np.ones((*shape, len(metrics))), np.zeros(shape, int)

    monkeypatch.setattr(Search, "score", score)
    return seen


def test_nested_equals_a_grid_search_inside_cross_validation():
    splitter = KFold(3, shuffle=True, random_state=0)
    result = jb.nested_cv(RIDGE, {"l2": L2}, X, Y, folds=splitter, metric=["mse", "mae"])
    search = GridSearchCV(Ridge(), {"alpha": L2}, cv=splitter, scoring="neg_mean_squared_error")
    peer = model_selection.cross_validate(search, X, Y, cv=splitter, return_estimator=True)
    assert_allclose(result.scores, -peer["test_score"], rtol=1e-3)
    assert_allclose(result.inner_scores, [-s.best_score_ for s in peer["estimator"]], rtol=1e-3)
    assert result.table()["l2"].to_list() == [s.best_params_["alpha"] for s in peer["estimator"]]
    assert result.table().columns == ["fold", "l2", "inner_mse", "mse", "mae"]
    assert result.mean == pytest.approx(result.scores.mean())


def test_nested_weighs_rows_and_balances_classes_within_each_fold():
    y, weight, splitter = Y > 1, np.resize([1.0, 3, 2], ROWS), StratifiedKFold(2)
    result = jb.nested_cv(
        jb.LogisticRegression(),
        {"l2": L2},
        X,
        y,
        folds=splitter,
        weight=weight,
        class_weight="balanced",
    )
    for (train, test), best, score in zip(
        splitter.split(X, y), result.best, result.scores, strict=True
    ):
        repeated = np.repeat(train, weight[train].astype(int))
        peer = LogisticRegression(C=1 / best["l2"], class_weight="balanced", tol=1e-10)
        logits = peer.fit(X[repeated], y[repeated]).decision_function(X[test])
        losses = np.logaddexp(0, np.where(y[test], -logits, logits))
        assert score == pytest.approx(np.average(losses, weights=weight[test]), rel=1e-3)


def test_inner_folds_keep_groups_apart_and_outer_rows_out(swept):
    jb.nested_cv(RIDGE, {"l2": L2}, X, Y, folds=3, inner_folds=2, groups=GROUPS)
    assert len(swept) == 3 + 3 * 2
    assert not any({*GROUPS[train]} & {*GROUPS[test]} for train, test in swept)
    for index, (train, test) in enumerate(swept[3:]):
        assert_array_equal(train | test, swept[index // 2][0])


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (TIMES, {"folds": 3, "times": TIMES}),
        (TIMES, {"folds": jb.splits.forward(TIMES, 3), "times": TIMES}),
        (np.arange(ROWS), {"folds": jb.splits.forward(ROWS, 3)}),
        (np.arange(ROWS), {"folds": TimeSeriesSplit(3), "inner_folds": 2}),
    ],
)
def test_no_inner_fold_trains_on_the_future(times, options, swept):
    jb.nested_cv(RIDGE, {"l2": L2}, X, Y, **options)
    assert len(swept) > 3
    assert all(times[train].max() < times[test].min() for train, test in swept)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": jb.splits.forward(TIMES, 3)}, "Pass times="),
        ({"folds": KFold(3), "times": TIMES}, "no earlier"),
        ({"times": TIMES[1:]}, "times has shape"),
        ({"inner_folds": GROUPS}, "inner_folds must be"),
        ({"select": "simplest"}, "select is"),
    ],
)
def test_nested_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        jb.nested_cv(RIDGE, {"l2": L2}, X, Y, **options)


def test_the_learning_curve_is_ridge_on_the_latest_rows():
    splitter, weight = TimeSeriesSplit(2), np.resize([1.0, 3, 2], ROWS)
    curve = jb.learning_curve(RIDGE, X, Y, sizes=[20, 8], folds=splitter, weight=weight)
    for fold, (train, test) in enumerate(splitter.split(X)):
        for size, part in enumerate([train[-8:], train[-20:]]):
            errors = (Ridge(1).fit(X[part], Y[part], weight[part]).predict(X) - Y) ** 2
            expected = [np.average(errors[rows], weights=weight[rows]) for rows in (test, part)]
            found = curve.scores[size, fold], curve.train_scores[size, fold]
            assert_allclose(found, expected, rtol=1e-3)
    assert curve.table()["rows"].to_list() == [8, 20]
    assert_allclose(curve.plot().axes[0].lines[0].get_xydata(), curve.table()["rows", "mse_mean"])


def test_parts_grow_by_whole_groups(swept):
    jb.learning_curve(RIDGE, X, Y, sizes=[8, 16, 40], folds=3, groups=GROUPS)
    parts = [train for train, _ in swept[:9]]
    assert [len({*GROUPS[part]}) for part in parts] == [2] * 3 + [4] * 3 + [10] * 3
    assert all((larger >= smaller).all() for smaller, larger in zip(parts, parts[3:], strict=False))
    assert not any({*GROUPS[train]} & {*GROUPS[test]} for train, test in swept[:9])


def test_the_smallest_part_has_every_class_and_no_weightless_row(swept):
    y, weight = np.repeat([0, 1, 2], [50, 5, 5]), np.arange(ROWS) >= 20
    jb.learning_curve(jb.LogisticRegression(), X, y, sizes=[0.01], weight=weight)
    assert all(y[train].tolist() == [0, 1, 2] and weight[train].all() for train, _ in swept)


@pytest.mark.parametrize("sizes", [[], [0.0, 0.5], [1.5], [49], 5, ["half"], [np.nan]])
def test_impossible_sizes_are_refused(sizes):
    with pytest.raises(ValueError, match="sizes is"):
        jb.learning_curve(RIDGE, X, Y, sizes=sizes)

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import datasets, neighbors

import jaxbasics as jb
from jaxbasics.numerics import nearest as search

nearest = jax.jit(search.nearest, static_argnums=(3, 4))


def awkward_rows(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1201, 3))
    return {
        "plain": x,
        "ties": np.round(x),
        "far groups": x + 1e9 * rng.integers(2, size=(len(x), 1)),
        "outlier": np.r_[x[:-1], [[1e30, 0, 0]]],
        "huge": x * 1e100,
        "tiny": x * 1e-100,
    }[kind]


@pytest.mark.parametrize("kind", ["plain", "ties", "far groups", "outlier", "huge", "tiny"])
@pytest.mark.parametrize("power", [1, 2])
def test_the_search_is_exact_and_ties_go_to_the_earlier_row(kind, power, x64):
    x = awkward_rows(kind)
    weight = (np.arange(len(x)) % 7 > 0) * 1.0
    exact = np.where(weight > 0, cdist(x[:-2], x, "minkowski", p=power), np.inf)
    expected = exact.argsort(1, kind="stable")[:, :5]
    distance, index = nearest(x[:-2], x, weight, 5, power)
    assert_array_equal(index, expected)
    assert_allclose(distance, np.take_along_axis(exact, expected, 1), rtol=1e-12, atol=0)


@pytest.mark.parametrize(("power", "k", "features"), [(1, 20, 131), (2, 240, 4)])
def test_the_shortlist_alone_serves_sorted_rows_and_outlying_queries(
    power, k, features, x64, monkeypatch
):
    monkeypatch.setattr(search, "pairwise", lambda a, b, _: np.zeros((len(a), len(b))))
    rng = np.random.default_rng(0)
    x, queries = 1e6 + rng.normal(size=(3001, features)), 1e6 + 3 * rng.normal(size=(70, features))
    x = x[x[:, 0].argsort()]
    index = nearest(queries, x, np.ones(len(x)), k, power)[1]
    assert_array_equal(index, cdist(queries, x, "minkowski", p=power).argsort(1)[:, :k])


def test_the_distance_between_equal_rows_has_a_zero_gradient():
    x = jax.numpy.array([[1.0, 2.0], [5.0, 5.0]])
    gradient = jax.jit(jax.grad(lambda q: search.nearest(q, x, np.ones(2), 1)[0].sum()))(x)
    assert_array_equal(gradient, 0)


@pytest.mark.parametrize(("distance", "weights"), [("l2", "uniform"), ("l1", "distance")])
def test_probabilities_match_scikit_learn(distance, weights):
    x, y = datasets.load_wine(return_X_y=True)
    ours = jb.fit(jb.KNeighborsClassifier(7, distance=distance, weights=weights), x[::2], y[::2])
    theirs = neighbors.KNeighborsClassifier(7, metric=distance, weights=weights).fit(x[::2], y[::2])
    assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-12)


@pytest.mark.filterwarnings("ignore:The best")
def test_a_sweep_matches_scikit_learn_and_its_log_loss_is_finite():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    grid, metric = {"k": [1, 5, 21]}, ["accuracy", "log_loss"]
    result = jb.sweep(jb.KNeighborsClassifier(), grid, x, y, folds=3, metric=metric)
    train, test = result.folds.train[0] > 0, result.folds.test[0] > 0
    peers = [neighbors.KNeighborsClassifier(k).fit(x[train], y[train]) for k in grid["k"]]
    assert_allclose(result.scores[:, 0], [peer.score(x[test], y[test]) for peer in peers])
    assert np.isfinite(result.all_scores["log_loss"]).all()


def test_exact_matches_alone_vote():
    fitted = jb.fit(jb.KNeighborsRegressor(3, weights="distance"), [5, 5, 9], [2, 4, 100])
    assert fitted.predict([5]).tolist() == [3.0]


def test_a_tied_vote_goes_to_class_one_and_light_rows_have_less_say():
    model = jb.KNeighborsClassifier(2)
    assert jb.fit(model, [0, 1, 9], ["a", "b", "a"]).predict([0]).tolist() == ["b"]
    light = jb.fit(model, [0, 1, 9], ["a", "b", "a"], weight=[0.3, 0.1, 1])
    assert_allclose(light.predict_proba([0]), [[0.75, 0.25]])


def test_far_from_the_origin():
    fitted = jb.fit(jb.KNeighborsRegressor(1), [30000, 30001, 30003], [0, 1, 2], dtype=np.float32)
    assert fitted.predict([30002.75]).tolist() == [2]


def test_a_k_above_a_folds_rows_is_refused():
    with pytest.raises(ValueError, match="at least 9 rows"):
        jb.sweep(jb.KNeighborsRegressor(), {"k": [1, 9]}, np.arange(10), np.arange(10), folds=5)


def test_too_many_pairs_are_refused():
    x = jax.ShapeDtypeStruct((400_000, 2), np.float32)
    with pytest.raises(ValueError, match=r"limit is 1e\+11"):
        jax.eval_shape(lambda x: search.nearest(x, x, x[:, 0], 1), x)

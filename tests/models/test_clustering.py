import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn import cluster, datasets, metrics

import jaxbasics as jb
from jaxbasics.metrics import _unsupervised
from jaxbasics.models.seeding import draw, seed_rows
from jaxbasics.numerics.arrays import as_rows

WINE = datasets.load_wine().data
WINE = (WINE - WINE.mean(0)) / WINE.std(0)


def test_kmeans_matches_scikit_learn():
    ours = jb.fit(jb.KMeans(3, restarts=30), WINE)
    theirs = cluster.KMeans(3, n_init=30, random_state=0).fit(WINE)
    assert_allclose(ours.inertia, theirs.inertia_)
    assert_allclose(ours.centres[ours.labels], theirs.cluster_centers_[theirs.labels_], atol=1e-12)
    assert_array_equal(ours.labels, ours.predict(WINE))
    assert list(dict.fromkeys(ours.labels)) == [0, 1, 2]


def test_kmeans_on_duplicates_and_at_every_scale():
    def fit(x):
        return jb.fit(jb.KMeans(3), x, dtype=np.float32)

    with pytest.warns(jb.FitWarning, match="fewer distinct rows"):
        fitted = fit([4, 4, 4, 9, 9, 9])
    assert set(fitted.centres.ravel()) == {4, 9}
    assert fitted.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert fit(np.repeat([0.1, 0.7, 0.3], 2)).inertia == 0
    assert fit(np.repeat([30000, 30001, 30003], 2)).predict([30002.75]).tolist() == [2]
    assert fit([0, 0.1, 1, 1.1, 1e9, 1e9]).labels.tolist() == [0, 0, 1, 1, 2, 2]


def test_weighted_rows_far_from_the_origin_end_at_a_fixed_point_of_scikit_learn():
    rng = np.random.default_rng(0)
    x, weight = 1e6 + rng.normal(size=(5003, 3)), rng.choice([0, 0.3, 2], 5003)
    model = jb.KMeans(30, restarts=7, seeding="random")
    ours = jb.fit(model, x, weight=weight)
    peer = cluster.KMeans(30, init=ours.centres, max_iter=1).fit(x, sample_weight=weight)
    assert_allclose(ours.inertia, peer.inertia_, rtol=1e-5)

    x[:100] = 1e15
    assert np.bincount(jb.fit(model, x).labels)[0] == 100


def test_medians_resist_an_outlier_and_weights_are_repeats():
    x = np.array([[0, 5], [1, 3], [2, 4], [30, 4], [100, 0], [101, 2], [103, 1.0]])
    weight = [1, 1, 1, 1, 3, 1, 2]
    fitted = jb.fit(jb.KMeans(2, centre="median", seeding="random"), x, weight=weight)
    expected = [np.median(x[:4], 0), np.median(np.repeat(x[4:], weight[4:], 0), 0)]
    assert_allclose(fitted.centres, expected)


def test_a_centre_has_the_gradient_of_a_mean():
    x = np.float32([[0], [1], [10], [11], [12]])
    gradient = jax.jit(jax.grad(lambda x: jb.KMeans(2).solve(x)[0].centres[1, 0]))(x)
    assert_allclose(gradient.ravel(), [0, 0, 1 / 3, 1 / 3, 1 / 3], rtol=1e-6)


def test_draws_follow_the_cumulative_chance():
    rng = np.random.default_rng(0)
    chance = np.float32(rng.integers(3, size=103))
    lots = np.float32([0, *rng.random(50), 1 - 2**-24])
    expected = np.searchsorted(chance.cumsum(), lots * float(chance.sum()), side="right")
    assert_array_equal(jax.jit(draw)(chance, lots), expected)


@pytest.mark.parametrize("spread", [False, True])
def test_no_two_seeds_are_copies(spread):
    x = jax.numpy.eye(9).repeat(13, axis=0)
    weight = jax.numpy.ones(len(x))
    (seeds,) = seed_rows(x, weight, jax.random.key(0), restarts=1, k=9, spread=spread, power=2)
    assert sorted((seeds // 13).tolist()) == list(range(9))


def test_a_sweep_scores_as_scikit_learn_does():
    result = jb.sweep(jb.AgglomerativeClustering(), None, WINE)
    assert result.best == {"k": 3}
    assert np.isnan(result.scores[0, 0])
    for k in (2, 3, 10):
        labels = cluster.AgglomerativeClustering(k).fit_predict(WINE)
        inertia = sum(WINE[labels == j].var(0).sum() * (labels == j).sum() for j in range(k))
        assert_allclose(result.scores[k - 1, 0], metrics.silhouette_score(WINE, labels))
        assert_allclose(result.all_scores["inertia"][k - 1, 0], inertia)


def test_a_sweeps_padding_can_win_no_row():
    """Optimised code rounds a centre's copy differently, so a tie with it is not safe."""

    def ties(scores, x, weight):
        return weight @ ((scores == scores.max(1, keepdims=True)).sum(1) > 1)

    x = datasets.load_iris().data
    metric = ["silhouette", jb.metrics.Metric(ties, higher_is_better=False)]
    result = jb.sweep(jb.KMeans(k=2), {"k": [2, 3]}, x, metric=metric)
    labels = cluster.KMeans(2, n_init=10, random_state=0).fit_predict(x)
    assert_allclose(result.scores[0, 0], metrics.silhouette_score(x, labels))
    assert not result.all_scores["ties"].any()


def test_silhouette_treats_weights_as_repeats(x64):
    weight = np.r_[1, np.random.default_rng(0).integers(3, size=len(WINE) - 1)]
    labels = np.r_[3, np.arange(1, len(WINE)) // 60]  # the first row is alone
    expected = metrics.silhouette_score(WINE.repeat(weight, 0), labels.repeat(weight))
    assert_allclose(jax.jit(jb.metrics.silhouette)(np.eye(5)[labels], WINE, weight), expected)


def test_a_sampled_silhouette_is_close(monkeypatch):
    x, labels = datasets.make_blobs(3000, centers=3, random_state=0)
    monkeypatch.setattr(_unsupervised, "SILHOUETTE_PAIRS", 1)
    sampled = jax.jit(jb.metrics.silhouette)(np.eye(3)[labels], x)
    assert_allclose(sampled, metrics.silhouette_score(x, labels), atol=0.02)


@pytest.mark.parametrize("linkage", ["ward", "single", "complete", "average"])
def test_the_linkage_matrix_is_scipys(linkage):
    fitted = jb.fit(jb.AgglomerativeClustering(4, linkage=linkage), WINE)
    expected = hierarchy.linkage(WINE, linkage)
    assert_allclose(fitted.linkage, expected, rtol=1e-10)
    assert_array_equal(fitted.labels, hierarchy.cut_tree(expected, 4).ravel())


def test_a_row_of_zero_weight_joins_its_nearest_row():
    weight = np.arange(len(WINE)) % 3 > 0
    fitted = jb.fit(jb.AgglomerativeClustering(4), WINE, weight=weight)
    assert hierarchy.is_valid_linkage(fitted.linkage)
    assert_array_equal(fitted.labels, fitted.predict(WINE))
    heights = hierarchy.linkage(WINE[weight], "ward")[:, 2]
    assert_allclose(fitted.linkage[-len(heights) :, 2], heights)


def test_a_cut_at_equal_heights_gives_exactly_k_clusters():
    model = jb.AgglomerativeClustering(5, linkage="single")
    rows = as_rows(np.float32([[0], [1], [2], [3], [3]]))
    cut = jax.jit(lambda k: model._finish(model._prepare(rows, None), k, rows)[0].labels)
    assert [len(set(cut(k).tolist())) for k in range(1, 6)] == [1, 2, 3, 4, 5]


def test_linkage_far_from_the_origin():
    fitted = jb.fit(jb.AgglomerativeClustering(2), [30000, 30001, 30003], dtype=np.float32)
    assert fitted.labels.tolist() == [0, 0, 1]
    assert fitted.predict([30002.75]).tolist() == [1]


def test_one_row_makes_a_tree_with_no_merge():
    assert jb.fit(jb.AgglomerativeClustering(1), [[1.0]]).labels.tolist() == [0]


def test_too_many_rows_for_a_linkage_are_refused():
    with pytest.raises(ValueError, match="limit is 20,000 rows"):
        jb.fit(jb.AgglomerativeClustering(), np.zeros((20_001, 1)))

"""Race the sweep of k = 1..50 against one scikit-learn or faiss search a fold, for a single k."""

import warnings
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

import jaxbasics as jb
from bench import workloads
from bench.harness import Peer, Race, main, relative_error

MOST = 50
METRICS = {"l2": "euclidean", "l1": "manhattan"}  # scikit-learn's fast paths go by these names


def by_scikit_learn(queries, x, distance):
    index = NearestNeighbors(n_neighbors=MOST, algorithm="brute", metric=METRICS[distance])
    return index.fit(x).kneighbors(queries, return_distance=False)


def by_faiss(queries, x, distance):
    import faiss

    return faiss.knn(queries, x, MOST, getattr(faiss, f"METRIC_{distance.upper()}"))[1]


def search_each_fold(x, folds, distance, dtype, search=by_scikit_learn):
    """Each fold's neighbours. Only this is timed: the peer gets its fifty votes for free."""
    x = x.astype(dtype, copy=False)
    return [search(x[test > 0], x[train > 0], distance) for train, test in zip(*folds, strict=True)]


def accuracies(found, y, folds):
    scores = []
    for neighbours, train, test in zip(found, folds.train > 0, folds.test > 0, strict=True):
        share = y[train][neighbours].cumsum(1) / np.arange(1, MOST + 1)
        scores.append(((share >= 0.5) == y[test, None]).mean(0))
    return np.mean(scores, axis=0)


def race(distance, rows=20_000, features=50):
    x, y = workloads.correlated(rows, features)
    x = (x - x.mean(0)) / x.std(0)
    folds = jb.splits.stratified(y, 5)
    search = partial(search_each_fold, x, folds, distance)
    exact = []

    def ours():
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            model, grid = jb.KNeighborsClassifier(distance=distance), {"k": range(1, MOST + 1)}
            return jb.sweep(model, grid, x, y, folds=5, progress=False).mean

    def error(answer):
        exact[:] = exact or [accuracies(search(np.float64), y, folds)]
        scores = accuracies(answer, y, folds) if isinstance(answer, list) else answer
        return relative_error(scores, exact[0])

    peers = [
        Peer(f"NearestNeighbors {dtype}", lambda _, dtype=dtype: search(dtype))
        for dtype in ("float64", "float32")
    ]
    return Race(ours, [Peer("faiss", lambda _: search("float32", by_faiss)), *peers], error)


RACES = {
    "knn-l2": partial(race, "l2"),
    "knn-l1": partial(race, "l1"),
    "knn-large": partial(race, "l2", 200_000, 128),  # enough to fill a GPU; runs only when named
}

if __name__ == "__main__":
    main(RACES)

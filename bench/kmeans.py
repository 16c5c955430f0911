"""Race k-means with 10 restarts of 20 steps each against scikit-learn."""

import warnings
from functools import cache, partial

import numpy as np
from sklearn.cluster import KMeans

import jaxbasics as jb
from bench.harness import Peer, Race, main

STEPS = 20


def blobs(rows, features):
    """More blobs than clusters, and overlapping, so that no run ends early."""
    rng = np.random.default_rng(0)
    middles = 0.5 * rng.standard_normal((64, features))
    return middles[rng.integers(len(middles), size=rows)] + rng.standard_normal((rows, features))


def race(seeding, rows=100_000, features=32, k=16):
    x = blobs(rows, features)

    def ours():
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            model = jb.KMeans(k, restarts=10, seeding=seeding, max_steps=STEPS, tolerance=0.0)
            return jb.fit(model, x).inertia

    def theirs(dtype, _=None):
        model = KMeans(k, init=seeding, n_init=10, max_iter=STEPS, tol=0, random_state=0)
        return model.fit(x.astype(dtype, copy=False)).inertia_

    reference = cache(partial(theirs, "float64"))
    peers = [Peer(f"KMeans {dtype}", partial(theirs, dtype)) for dtype in ("float32", "float64")]
    # The seeds differ, and so do the local optima: only a higher inertia counts as an error.
    return Race(ours, peers, lambda inertia: max(float(inertia / reference()) - 1, 0), allowed=5e-3)


RACES = {
    "kmeans-random": partial(race, "random"),
    "kmeans-plus-plus": partial(race, "k-means++"),
    "kmeans-large": partial(race, "k-means++", 2_000_000, 64, 64),  # runs only when named
}

if __name__ == "__main__":
    main(RACES)

"""Race a sweep of multilayer perceptrons on the digits against GridSearchCV.

Both sides train 64 hidden units with Adam at a constant rate, for 30 epochs in batches of 64, on
5 folds of 24 candidates. The error is how far a winner's accuracy falls below GridSearchCV's.

`halving-large` draws 200 candidates, and races successive halving against our own full search. Its
error is how far its winner falls below the full search's, in standard errors of the latter.
"""

import warnings
from functools import cache

import numpy as np
from scipy.stats import loguniform
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb
from bench import workloads
from bench.harness import Peer, Race, main

RATES, PENALTIES = np.logspace(-3.5, -1.5, 6), np.logspace(-2, 1, 4)
HIDDEN, EPOCHS, BATCH, FOLDS = (64,), 30, 64, 5


def digits():
    x, y = workloads.digits()
    folds = jb.splits.stratified(y, FOLDS)
    latest = []

    def ours():
        network = jb.MLPClassifier(hidden=HIDDEN, epochs=EPOCHS, batch_size=BATCH, decay=False)
        model = jb.Pipeline(jb.StandardScaler(), network)
        grid = {"learning_rate": RATES, "l2": PENALTIES}
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            latest[:] = [
                jb.sweep(model, grid, x, y, folds=folds, metric="accuracy", progress=False)
            ]
        return latest[0].mean.max()

    def theirs(_=None):
        network = MLPClassifier(
            HIDDEN, batch_size=BATCH, max_iter=EPOCHS, n_iter_no_change=EPOCHS, random_state=0
        )
        # scikit-learn divides its penalty by the rows of a batch, not by all the training rows.
        alphas = PENALTIES * BATCH / folds.train.sum(1).mean()
        grid = {"mlpclassifier__learning_rate_init": RATES, "mlpclassifier__alpha": alphas}
        splits = [tuple(map(np.flatnonzero, fold)) for fold in zip(*folds, strict=True)]
        model = make_pipeline(StandardScaler(), network)
        with warnings.catch_warnings(action="ignore"):
            return (
                GridSearchCV(model, grid, cv=splits, n_jobs=-1, refit=False).fit(x, y).best_score_
            )

    reference = cache(theirs)
    return Race(
        ours,
        [Peer("GridSearchCV", theirs)],
        error=lambda accuracy: float(max(reference() - accuracy, 0)),
        allowed=0.01,
        refit=lambda: latest[0].fitted,
    )


def halving(seed=0):
    x, y = workloads.digits()
    network = jb.MLPClassifier(hidden=HIDDEN, epochs=EPOCHS, batch_size=BATCH)
    model = jb.Pipeline(jb.StandardScaler(), network)
    grid = {"learning_rate": loguniform(1e-4, 1e-1), "l2": loguniform(1e-3, 1e2)}

    def search(**options):
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            return jb.sweep(model, grid, x, y, samples=200, seed=seed, progress=False, **options)

    reference = cache(search)

    def error(result):
        full = reference()
        behind = full.mean[result.best_index] - full.best_score
        return float(behind / full.standard_error[full.best_index])

    return Race(
        lambda: search(halving=True), [Peer("full search", lambda _: search())], error, allowed=1
    )


if __name__ == "__main__":
    main({"digits": digits, "halving-large": halving})

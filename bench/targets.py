"""Race ridge with a penalty for each of 5,000 targets against himalaya's RidgeCV.

Both sides search 5 folds × 20 penalties on 2,000 × 500, refit, and predict 200 new rows. The error
is the gap in a target's MSE on those rows that 99% of targets stay within: a few may fairly choose
the other of two penalties that tie.
"""

from functools import cache, partial

import numpy as np

import jaxbasics as jb
from bench.cache import fingerprint, remember
from bench.harness import Peer, Race, main

PENALTIES = np.logspace(0, 5, 20)


def ridge(rows=2000, features=500, targets=5000, new_rows=200):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + new_rows, features))
    # Each target has its own strength of signal, and so its own best penalty.
    coef = rng.standard_normal((features, targets)) * 10 ** rng.uniform(-2.3, -0.5, targets)
    y = x @ coef + rng.standard_normal((len(x), targets))
    (x, x_new), (y, y_new) = np.split(x, [rows]), np.split(y, [rows])
    folds = jb.splits.kfold(rows, 5)
    pairs = [tuple(map(np.flatnonzero, fold)) for fold in zip(*folds, strict=True)]

    def ours():
        options = {"folds": 5, "select": "each_target", "progress": False}
        result = jb.sweep(jb.LinearRegression(), {"l2": PENALTIES}, x, y, **options)
        return result.fitted.predict(x_new)

    def theirs(dtype, batch, _=None):
        from himalaya.ridge import RidgeCV

        options = {"fit_intercept": True, "solver_params": {"n_targets_batch": batch}}
        model = RidgeCV(PENALTIES, cv=pairs, **options)
        return model.fit(x.astype(dtype, copy=False), y.astype(dtype, copy=False)).predict(x_new)

    def mse(predictions):
        return ((predictions - y_new) ** 2).mean(0)

    @cache
    def reference():
        name = f"targets-{fingerprint(x, PENALTIES, *folds)}"
        return remember(name, lambda: mse(theirs("float64", None)))

    def error(predictions):
        return float(np.quantile(np.abs(mse(predictions) / reference() - 1), 0.99))

    rivals = [
        Peer(f"RidgeCV float32, batches of {batch}", partial(theirs, "float32", batch))
        for batch in (targets, 500)
    ]
    return Race(ours, rivals, error)


if __name__ == "__main__":
    main({"ridge": ridge})

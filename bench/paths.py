"""The race that every linear model runs: cross-validate a path of penalties, and refit the best."""

from functools import cache, partial

import numpy as np
from scipy import sparse

import jaxbasics as jb
from bench import peers
from bench.cache import fingerprint, remember
from bench.harness import Peer, Race, relative_error


def race(model, grid, x, y, *, score, rivals, exact, folds=5, settings=None):
    """Dense features are standardised in each fold, and sparse ones are left as they are.

    Args:
        model: the name of ours.
        grid: one setting's penalties, strongest first.
        score: a function of `peers`, named as our metric is.
        rivals: each peer's name, with its path and its tolerances.
        exact: the path and the tolerance that give the reference scores.
        settings: of our model, beside the grid's.
    """
    (penalties,), latest = grid.values(), []
    split = (
        jb.splits.stratified(y, folds) if y.dtype.kind == "i" else jb.splits.kfold(len(y), folds)
    )
    split = tuple(map(np.asarray, split))

    def ours():
        steps = [] if sparse.issparse(x) else [jb.StandardScaler()]
        last = getattr(jb, model)(l2=0.0, **settings or {})  # unless the grid sets it
        pipeline = jb.Pipeline(*steps, last)
        options = {"folds": folds, "metric": score.__name__, "progress": False}
        latest[:] = [jb.sweep(pipeline, grid, x, y, **options)]
        return latest[0].mean

    def theirs(path, tolerance):
        return peers.cross_validate(path, score, x, y, split, penalties, tolerance)

    @cache
    def reference():
        name = f"{model}-{fingerprint(x.shape, y, penalties, *split)}"
        return np.array(remember(name, partial(theirs, *exact)))

    def refit(path, tolerance):
        best = penalties[[reference().argmin()]]
        return peers.one_fold(path, score, x, y, slice(None), slice(2), best, tolerance)

    return Race(
        ours,
        [
            Peer(name, partial(theirs, path), tolerances, partial(refit, path))
            for name, (path, tolerances) in rivals.items()
        ],
        (lambda scores: relative_error(scores, reference())) if exact else None,
        refit=lambda: latest[0].fitted,
    )

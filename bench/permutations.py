"""Race `jb.permutation_test` against scikit-learn's permutation_test_score, on 200 × 50.

Both sides score 999 shuffles on the same 5 folds. For a search, the peer runs each penalty on the
same shuffles and keeps each shuffle's best: that is our statistic, and cheaper than GridSearchCV.
The sides draw different shuffles, so their null scores need only agree in the mean.
"""

from functools import cache, partial

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import permutation_test_score

import jaxbasics as jb
from bench import peers, workloads
from bench.cache import fingerprint, remember
from bench.harness import Peer, Race, main, relative_error

SHUFFLES = 999


def ridge(penalty, solver, tolerance):
    return Ridge(penalty, solver=solver)


def logistic(penalty, solver, tolerance):
    return LogisticRegression(C=1 / penalty, solver=solver, tol=tolerance, max_iter=10_000)


# Our model, the peer's, the score, the peer's solvers and their tolerances.
SIDES = {
    "regression": ("LinearRegression", ridge, peers.mse, ["cholesky"], (None,)),
    "classification": (
        *("LogisticRegression", logistic, peers.log_loss),
        *(["newton-cholesky", "lbfgs"], (1e-3, 1e-4, 1e-5)),
    ),
}


def race(task, penalties):
    x, y = workloads.correlated(200, 50, task)
    x = (x - x.mean(0)) / x.std(0)
    model, peer, score, solvers, tolerances = SIDES[task]
    folds = jb.splits.kfold(len(y), 5)
    pairs = [tuple(map(np.flatnonzero, fold)) for fold in zip(*folds, strict=True)]

    def ours():
        options = {"permutations": SHUFFLES, "folds": folds, "progress": False}
        result = jb.permutation_test(getattr(jb, model)(), {"l2": penalties}, x, y, **options)
        return np.r_[result.score, result.null_scores]

    def theirs(solver, tolerance, shuffles=SHUFFLES):
        options = {"cv": pairs, "n_permutations": shuffles, "n_jobs": -1, "random_state": 0}
        options["scoring"] = partial(peers.linear_scorer, score)
        tests = (
            permutation_test_score(peer(penalty, solver, tolerance), x, y, **options)
            for penalty in penalties
        )
        return np.min([np.r_[observed, null] for observed, null, _ in tests], axis=0)

    @cache
    def reference():
        name = f"shuffles-{fingerprint(y, penalties, *folds)}"
        return np.array(remember(name, partial(theirs, solvers[0], 1e-10, 99)))

    def error(scores):
        null, exact = scores[1:], reference()[1:]
        spread = np.sqrt(null.var() / len(null) + exact.var() / len(exact))
        agree = abs(null.mean() - exact.mean()) < 4 * spread
        return relative_error(scores[0], reference()[0]) if agree else np.inf

    rivals = [Peer(f"permutation_test_score {s}", partial(theirs, s), tolerances) for s in solvers]
    return Race(ours, rivals, error)


ONE, SEARCH = np.array([10.0]), np.logspace(-1, 3, 5)
RACES = {
    "ridge": partial(race, "regression", ONE),
    "logistic": partial(race, "classification", ONE),
    "ridge-search": partial(race, "regression", SEARCH),
    "logistic-search": partial(race, "classification", SEARCH),
}

if __name__ == "__main__":
    main(RACES)

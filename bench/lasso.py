"""Race cross-validated L1 sweeps against glmnet, celer, skglm and scikit-learn."""

from functools import partial

import numpy as np

from bench import peers, workloads
from bench.harness import TOLERANCES, main
from bench.paths import race

GLMNET = partial(peers.glmnet, l1_ratio=1)
RIVALS = {
    "glmnet": (GLMNET, (*TOLERANCES[2:], 1e-13, 1e-14)),
    "celer": (peers.celer, TOLERANCES),
    "skglm": (peers.skglm, TOLERANCES),
    "lasso_path": (peers.lasso_path, TOLERANCES),
    "liblinear": (partial(peers.logistic_cv, solver="liblinear", l1_ratio=1), TOLERANCES),
}


def l1_path(load, rivals, folds=5, penalties=50, weakest=1e-2):
    """Down from about the penalty that leaves every coefficient of a fold zero."""
    x, y = load()
    classes = y.dtype.kind == "i"
    targets = np.eye(y.max() + 1)[y] if classes else y
    pull = np.abs((targets - targets.mean(0)).T @ x / x.std(0)).max()
    grid = {"l1": pull * (1 - 1 / folds) * np.geomspace(1, weakest, penalties)}
    options = {"rivals": {name: RIVALS[name] for name in rivals}, "folds": folds}
    if classes:
        options |= {"score": peers.log_loss, "exact": (GLMNET, 1e-15)}
        return race("LogisticRegression", grid, x, y, **options)
    exact = peers.lasso_path if len(x) > x.shape[1] else peers.celer
    return race("LinearRegression", grid, x, y, score=peers.mse, exact=(exact, 1e-11), **options)


LASSOS, CLASSIFIERS = ["glmnet", "celer", "skglm", "lasso_path"], ["glmnet", "skglm", "liblinear"]
TALL = partial(workloads.correlated, 100_000, 200, "regression")
RACES = {
    "nci60": partial(l1_path, workloads.nci60, LASSOS),
    "wide-lasso": partial(l1_path, partial(workloads.few_true, "regression"), LASSOS),
    "wide-logistic": partial(l1_path, workloads.few_true, CLASSIFIERS),
    "spam": partial(l1_path, workloads.spam, CLASSIFIERS),
    "tissue": partial(l1_path, workloads.tissue, ["glmnet"]),  # the others have no softmax
    # Those that form no Gram matrix are far behind on this one.
    "tall-lasso": partial(l1_path, TALL, ["lasso_path", "glmnet"], 10, 100, 1e-4),
}

if __name__ == "__main__":
    main(RACES)

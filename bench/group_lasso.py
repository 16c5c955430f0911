"""Race cross-validated group-lasso sweeps against skglm."""

from functools import partial

import numpy as np

import jaxbasics as jb
from bench import peers, workloads
from bench.harness import TOLERANCES, main
from bench.paths import race


def group_path(load, size, folds=5, penalties=50, weakest=1e-2):
    """Adjacent features form groups. Down from about the penalty that leaves all of them zero."""
    x, y = load()
    pulls = ((y - y.mean()) @ x / x.std(0)).reshape(-1, size)
    top = np.linalg.norm(pulls, axis=1).max() / size**0.5 * (1 - 1 / folds)
    skglm = partial(peers.skglm_groups, size=size)
    classes = y.dtype.kind == "i"
    return race(
        "LogisticRegression" if classes else "LinearRegression",
        {"l1": top * np.geomspace(1, weakest, penalties)},
        x,
        y,
        score=peers.log_loss if classes else peers.mse,
        rivals={"skglm": (skglm, TOLERANCES)},
        exact=(skglm, 1e-8),
        folds=folds,
        settings={"penalty": jb.penalties.group_lasso(np.arange(x.shape[1]) // size)},
    )


RACES = {
    "wide-groups": partial(group_path, partial(workloads.few_true, "regression"), 5),
    "tall-groups": partial(group_path, partial(workloads.correlated, 2000, 200, "regression"), 10),
    "spam-groups": partial(group_path, workloads.spam, 3),
}

if __name__ == "__main__":
    main(RACES)

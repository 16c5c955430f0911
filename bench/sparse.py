"""Race logistic sweeps on sparse matrices against LogisticRegressionCV.

`million-large` has 100,000 rows, a million columns and ten million entries. It has no peer, and is
there for its peak memory.
"""

from functools import partial

import numpy as np

from bench import peers, workloads
from bench.harness import TOLERANCES, main
from bench.paths import race

SOLVERS = ["newton-cg", "lbfgs", "liblinear"]


def logistic(load, solvers=SOLVERS):
    paths = {solver: partial(peers.logistic_cv, solver=solver) for solver in solvers}
    rivals = {f"LogisticRegressionCV {s}": (path, TOLERANCES[2:]) for s, path in paths.items()}
    options = {"rivals": rivals, "exact": (paths["newton-cg"], 1e-10) if paths else None}
    grid = {"l2": np.logspace(2, -2, 30)}
    return race("LogisticRegression", grid, *load(), score=peers.log_loss, **options)


RACES = {
    "sms": partial(logistic, workloads.sms),
    # liblinear has no warm start, and is far behind on this one.
    "words": partial(logistic, partial(workloads.words, 20_000, 100_000, 100), SOLVERS[:2]),
    "million-large": partial(logistic, partial(workloads.words, 100_000, 1_000_000, 114), []),
}

if __name__ == "__main__":
    main(RACES)

"""Race the command line against a scikit-learn GridSearchCV script, as whole processes.

Both read the file, hold back a fifth, impute, scale, try 81 penalties on 5 folds by two metrics,
refit and score the test rows. They draw different rows, so their scores are close but not equal.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from rich.console import Console
from rich.table import Table

from bench.workloads import DATA
from jaxbasics.examples import example_path

TABLES = DATA / "tables"

# The file, its target, its delimiter and the task.
RACES = {
    "breast-cancer": (example_path("breast-cancer"), "diagnosis", ",", "classification"),
    "diabetes": (example_path("diabetes"), "progression", ",", "regression"),
    "wine-quality": (TABLES / "winequality-red.csv", "quality", ";", "regression"),
    "bank": (TABLES / "bank.csv", "y", ";", "classification"),
}

PEER = """
import json, sys
import numpy as np, pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

path, target, delimiter, task, jobs = sys.argv[1:]
frame = pd.read_csv(path, sep=delimiter)
y, x = frame.pop(target).to_numpy(), pd.get_dummies(frame).to_numpy(float)
l2 = np.logspace(-3, 5, 81)
if task == "regression":
    model, grid, scoring = Ridge(), {"model__alpha": l2}, ["neg_mean_squared_error", "r2"]
else:
    y = np.unique(y, return_inverse=True)[1]
    model, grid = LogisticRegression(solver="newton-cholesky"), {"model__C": 1 / l2}
    scoring = ["neg_log_loss", "accuracy"]
x, x_test, y, y_test = train_test_split(
    x, y, test_size=0.2, random_state=0, stratify=None if task == "regression" else y
)
pipeline = Pipeline([("fill", SimpleImputer()), ("scale", StandardScaler()), ("model", model)])
search = GridSearchCV(pipeline, grid, scoring=scoring, refit=scoring[0], n_jobs=int(jobs)).fit(x, y)
print(json.dumps({"cv_score": -search.best_score_, "test_score": -search.score(x_test, y_test)}))
"""


def timed(arguments, environment=None):
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - began, json.loads(output)["cv_score"]


def race(path, target, delimiter, task, repeats):
    ours = ["-m", "jaxbasics", "sweep", path, "--target", target, "--json"]
    peers = [["-c", PEER, path, target, delimiter, task, jobs] for jobs in (1, -1)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
        first, our_score = timed(ours, environment)
        # The peer gets one core or all, whichever is faster. Then the two take turns.
        (fastest, peer_score), peer = min((timed(peer), peer) for peer in peers)
        turns = [(timed(ours, environment)[0], timed(peer)[0]) for _ in range(repeats)]
    second, theirs = map(min, zip(*turns, strict=True))
    theirs = min(theirs, fastest)
    return first, second, theirs, theirs / second, our_score, peer_score


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RACE", help=f"from {', '.join(RACES)}")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many is kept")
    options = parser.parse_args()
    if unknown := set(options.names) - set(RACES):
        parser.error(f"unknown races {sorted(unknown)}; choose from {list(RACES)}")
    table = Table("race", "first s", "second s", "peer s", "ratio", "our score", "peer's score")
    for name in options.names or RACES:
        if RACES[name][0].exists():
            table.add_row(name, *(f"{value:.3g}" for value in race(*RACES[name], options.repeats)))
        else:
            print(f"{name}: skipped ({RACES[name][0]} is absent)", file=sys.stderr)
    Console(width=100, markup=False).print(table)


if __name__ == "__main__":
    main()

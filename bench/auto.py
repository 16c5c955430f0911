"""Race `--model auto` against scikit-learn's GridSearchCV, as whole processes with no cache.

The peer gets the same families, knots and numbers of penalties, on 5 folds of four fifths of the
rows. Its splines have a plain L2 penalty and its rows are its own, so the scores are only close.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
from rich.console import Console
from rich.table import Table

from bench.workloads import DATA

# The file, its target, how pandas reads it, the metric, and the score that a good model reaches.
RACES = {
    "diamonds": ("diamonds.csv.gz", "price", {}, "rmse", 720),
    "ames": ("ames.csv.gz", "Sale_Price", {}, "rmse", 25_000),
    "california": ("california_housing.csv", "median_house_value", {}, "rmse", 58_000),
    "adult": ("adult.data", "column_15", {"header": None}, "roc_auc", 0.912),
    "bank": ("bank.csv", "y", {"sep": ";"}, "roc_auc", 0.895),
}

PEER = """
import json, sys, tempfile
import numpy as np, pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, train_test_split
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

class Products(TransformerMixin, BaseEstimator):
    def fit(self, x, y):
        self.scaler_ = StandardScaler().fit(x)
        coef = Ridge(0.01 * len(x)).fit(self.scaler_.transform(x), y).coef_
        self.best_ = np.argsort(-abs(coef))[:min(knots, 8)]
        return self

    def transform(self, x):
        z = (self.scaler_.transform(x)[:, self.best_] / 4).clip(-1, 1)
        first, second = np.triu_indices(z.shape[1], 1)
        return z[:, first] * z[:, second]

path, target, reading, metric, families = json.loads(sys.argv[1])
frame = pd.read_csv(path, **reading)
y = frame.pop(target if target in frame else frame.columns[-1]).to_numpy()
numbers = list(range(frame.select_dtypes("number").shape[1]))  # the dummies come after them
x = pd.get_dummies(frame).to_numpy(float)
y = y if metric == "rmse" else np.unique(y, return_inverse=True)[1]
x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, random_state=0)
knots = int(np.clip(round(len(x) ** 0.25), 3, 12))

def features(parts):
    if not parts:
        return StandardScaler()
    bent = [j for j in numbers if len(np.unique(x[:, j])) > knots]
    splines = SplineTransformer(knots, knots="quantile", include_bias=False)
    found = {
        "lines": ColumnTransformer([("scale", StandardScaler(), numbers)], remainder="passthrough"),
        "curves": ColumnTransformer([("splines", splines, bent)]),
        "products": Products(),
    }
    return FeatureUnion([(name, found[name]) for name in ("lines", *parts)])

def candidates(family):
    link, *parts = family.split("+")
    l2 = np.logspace(-3, 4, 22) if parts or link == "poisson" else np.logspace(-3, 5, 81)
    model, name, values = {
        "linear": (Ridge(), "alpha", l2),
        "poisson": (PoissonRegressor(solver="newton-cholesky"), "alpha", l2 * y.mean() / len(y)),
        "logistic": (LogisticRegression(solver="newton-cholesky"), "C", 1 / l2),
    }[link]
    return {"features": [features(parts)], "model": [model], f"model__{name}": values}

folds = (KFold if metric == "rmse" else StratifiedKFold)(5, shuffle=True, random_state=0)
scoring = "neg_root_mean_squared_error" if metric == "rmse" else metric
steps = [("fill", SimpleImputer()), ("features", StandardScaler()), ("model", Ridge())]
with tempfile.TemporaryDirectory() as memory:  # so that each fold's features are made once
    pipeline, grid = Pipeline(steps, memory=memory), list(map(candidates, families))
    search = GridSearchCV(pipeline, grid, scoring=scoring, cv=folds, n_jobs=-1).fit(x, y)
print(json.dumps({"cv_score": abs(search.best_score_), "test": search.score(x_test, y_test)}))
"""


def timed(arguments, limit=None):
    """The seconds and the answer, which is None if the process was stopped at the limit."""
    began, environment = time.perf_counter(), {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    with subprocess.Popen(
        [sys.executable, "-W", "ignore", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            answer = json.loads(process.communicate(timeout=limit)[0])
        except subprocess.TimeoutExpired:
            answer = None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its workers
    return time.perf_counter() - began, answer


def race(name, seeds, patience):
    file, target, reading, metric, goal = RACES[name]
    path = DATA / "tables" / file
    command = ["-m", "jaxbasics", "sweep", path, "--target", target, "--model", "auto", "--json"]
    command += ["--metric", metric, *["--no-header"] * ("header" in reading)]
    times, answers = zip(*(timed([*command, "--seed", seed]) for seed in range(seeds)), strict=True)
    scores = [{entry["model"]: entry["cv_score"] for entry in a["models"]} for a in answers]
    plain = np.mean([each.get("linear", each.get("logistic")) for each in scores])
    best, seconds = np.mean([answer["cv_score"] for answer in answers]), np.median(times)
    cells = [
        name,
        answers[0]["model"],
        *(f"{s:.5g}" for s in (plain, best, goal)),
        f"{seconds:.1f}",
    ]
    if not patience:
        return cells
    task = json.dumps([str(path), target, reading, metric, sorted(scores[0])])
    theirs, answer = timed(["-c", PEER, task], patience * seconds)
    more, score = ("", f"{answer['cv_score']:.5g}") if answer else ("> ", "")
    return [*cells, f"{more}{theirs:.1f}", f"{more}{theirs / seconds:.1f}", score]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="RACE", help=f"from {', '.join(RACES)}")
    parser.add_argument("--seeds", type=int, default=1, help="our scores are the mean of these")
    parser.add_argument(
        "--patience", type=float, default=20, help="stop the peer at this ratio; 0 skips it"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(RACES):
        parser.error(f"unknown races {sorted(unknown)}; choose from {list(RACES)}")
    table = Table("race", "winner", "plain", "auto", "goal", "s", "peer s", "ratio", "peer's score")
    for name in options.names or RACES:
        if (DATA / "tables" / RACES[name][0]).exists():
            table.add_row(*(cells := race(name, options.seeds, options.patience)))
            print(*cells, sep="  ", file=sys.stderr)
        else:
            print(f"{name}: skipped ({RACES[name][0]} is absent from {DATA})", file=sys.stderr)
    Console(width=140, markup=False).print(table)


if __name__ == "__main__":
    main()

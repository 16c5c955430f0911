"""How well and how soon `auto` predicts, beside two kinds of boosting.

    python -m bench.auto report --ebm    # or: development, classic, or the names of tables
    python -m bench.auto --time          # the whole command, with its report

Every model gets the same five folds. The error is the RMSE, or for classes the log loss. On each
fold, `auto`'s candidate is chosen by the other four, so that no choice flatters it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import ensemble, metrics, model_selection

import jaxbasics as jb
from bench.public_tables import DEVELOPMENT, REPORT
from bench.workloads import DATA

FOLDS = 5
TIMED_ROWS, TIMED_COLUMNS = (5_000, 50_000), 20


class FileTable(NamedTuple):
    name: str
    file: str
    target: str
    is_regression: bool
    separator: str = ","

    def load(self):
        X = pd.read_csv(DATA / "tables" / self.file, sep=self.separator)
        return X, X.pop(self.target).to_numpy()


CLASSIC = [
    FileTable("diamonds", "diamonds.csv.gz", "price", True),
    FileTable("california", "california_housing.csv", "median_house_value", True),
    FileTable("wine", "winequality-red.csv", "quality", True, ";"),
    FileTable("bank", "bank.csv", "y", False, ";"),
]
GROUPS = {"development": DEVELOPMENT, "report": REPORT, "classic": CLASSIC}


def auto_errors(X, y, folds, is_regression):
    """The result, and on each fold the error of `auto` and of the plain linear model."""
    task, metric = ("regression", "rmse") if is_regression else ("classification", "log_loss")
    result = jb.auto(X, y, folds=folds, task=task, metric=metric)
    scores = {entry.name: entry.result.scores for entry in result._entries}
    plain = scores["linear" if is_regression else "logistic"]
    return (
        result,
        chosen_by_other_folds(np.vstack([*scores.values()])),
        chosen_by_other_folds(plain),
    )


def chosen_by_other_folds(scores):
    on_other_folds = scores.sum(1, keepdims=True) - scores
    return scores[np.nanargmin(on_other_folds, axis=0), np.arange(FOLDS)]


def peer_error(model, X, y, fold):
    train, test = fold
    model.fit(X.iloc[train], y[train])
    if not hasattr(model, "predict_proba"):
        return metrics.root_mean_squared_error(y[test], model.predict(X.iloc[test]))
    return metrics.log_loss(y[test], model.predict_proba(X.iloc[test]), labels=model.classes_)


def boosting(is_regression):
    if is_regression:
        return ensemble.HistGradientBoostingRegressor(random_state=0)
    return ensemble.HistGradientBoostingClassifier(random_state=0)


def explainable_boosting(is_regression):
    from interpret import glassbox

    if is_regression:
        return glassbox.ExplainableBoostingRegressor(n_jobs=-1)
    return glassbox.ExplainableBoostingClassifier(n_jobs=-1)


def compare(table, with_ebm):
    """One row of results. The explainable boosting machine is slow, so it gets only one fold."""
    X, y = table.load()
    splitter = model_selection.KFold if table.is_regression else model_selection.StratifiedKFold
    folds = list(splitter(FOLDS, shuffle=True, random_state=0).split(X, y))
    began = time.perf_counter()
    result, ours, plain = auto_errors(X, y, folds, table.is_regression)
    seconds = time.perf_counter() - began

    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    trees = np.array([peer_error(boosting(table.is_regression), X, y, fold) for fold in folds])
    row = {
        "table": table.name,
        "shape": f"{len(X):,} x {X.shape[1]}",
        "winner": result.winner,
        "auto": ours.mean(),
        "plain": plain.mean(),
        "boosting": trees.mean(),
        "auto/boosting": ours.mean() / trees.mean(),
        "over plain, in s.e.": (ours - plain).mean() / (plain.std(ddof=1) / FOLDS**0.5),
        "optimism": 1 - result.best_score / ours.mean(),
        "s": seconds,
    }
    if with_ebm:
        began = time.perf_counter()
        error = peer_error(explainable_boosting(table.is_regression), X, y, folds[0])
        row |= {"auto/EBM": ours[0] / error, "EBM s": time.perf_counter() - began}
    return row


def timed_table(rows, is_regression):
    """Fifteen correlated numbers and five categories, with curves and two pairs."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, TIMED_COLUMNS - 5)) + 0.5 * rng.normal(size=(rows, 1))
    codes = rng.integers([2, 3, 5, 8, 12], size=(rows, 5))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + abs(x[:, 3]) * codes[:, 0] + np.cos(codes[:, 4])
    y += x[:, 4:10].sum(1) / 3 + rng.normal(size=rows)
    columns = {f"number {j}": each.round(4) for j, each in enumerate(x.T)}
    columns |= {f"kind {j}": np.char.add("level ", e.astype(str)) for j, e in enumerate(codes.T)}
    return pd.DataFrame(columns | {"y": y.round(4) if is_regression else np.where(y > 1, "a", "b")})


def time_command(rows, is_regression, with_ebm):
    """In a new process, with no compilation cache."""
    table = timed_table(rows, is_regression)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        flags = ["--target", "y", "--model", "auto", "--out", Path(folder, "run")]
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "jaxbasics", "sweep", path, *flags],
            env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
            capture_output=True,
            check=True,
        )
    task = "regression" if is_regression else "two classes"
    row = {"rows": rows, "task": task, "s": time.perf_counter() - began}
    if with_ebm:
        began, training = time.perf_counter(), table[: rows * 4 // 5]
        explainable_boosting(is_regression).fit(training.drop(columns="y"), training["y"])
        row["EBM s"] = time.perf_counter() - began
    return row


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=["report"])
    parser.add_argument("--ebm", action="store_true", help="also run InterpretML's model")
    parser.add_argument("--time", action="store_true", help="time the command instead")
    options = parser.parse_args()
    choices = GROUPS | {table.name: [table] for group in GROUPS.values() for table in group}
    if unknown := set(options.names) - set(choices):
        parser.error(f"unknown tables {sorted(unknown)}; choose from {list(choices)}")

    if options.time:
        cases = [(rows, is_regression) for rows in TIMED_ROWS for is_regression in (True, False)]
        results = (time_command(*case, options.ebm) for case in cases)
    else:
        results = (compare(each, options.ebm) for name in options.names for each in choices[name])
    rows = []
    with warnings.catch_warnings(action="ignore"):
        for row in results:
            rows.append(row)
            print(*row.values(), file=sys.stderr)
    print(pd.DataFrame(rows).to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()

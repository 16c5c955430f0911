"""Test scores of one penalty against several, each chosen by `jb.tune` on the training rows alone.

These are scores, not timings: they do not depend on the machine.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

import jaxbasics as jb
from bench import workloads

RIDGE = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression())
LOGISTIC = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
UNGUARDED_STEPS = 30


def grouped(seed):
    """400 independent features in 8 groups, of which 3 carry signal. The noise's variance is 4."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(8), 50)
    truth = rng.standard_normal(400) * np.array([1, 0.5, 0.25, 0, 0, 0, 0, 0])[group]
    x = rng.standard_normal((5300, 400))
    return RIDGE, x, x @ truth + 2 * rng.standard_normal(5300), 300, group


def diabetes(seed, degree=1):
    """With degree 2, the ten columns are one group and their 55 products another."""
    x, y = jb.load_example("diabetes")
    if degree == 1:
        return RIDGE, x.to_numpy(), y, 300, "each"
    model = jb.Pipeline(jb.StandardScaler(), jb.PolynomialFeatures(2), RIDGE)
    return model, x.to_numpy(), y, 300, np.arange(65) >= 10


def cancer(seed, share):
    return LOGISTIC, *workloads.breast_cancer(), 380, share


WORKLOADS = {
    "grouped": grouped,
    "diabetes-products": partial(diabetes, degree=2),
    "diabetes-each": diabetes,
    "cancer-groups": partial(cancer, share=np.arange(30) // 10),  # means, errors and worst values
    "cancer-each": partial(cancer, share="each"),
}


def one_split(workload, seed):
    model, x, y, rows, share = workload(seed)
    train, test = np.split(np.random.default_rng(seed).permutation(len(x)), [rows])
    tune = partial(jb.tune, model, "l2", x[train], y[train], seed=seed)

    def score(tuned):
        if model.task == "regression":
            return float(np.mean((tuned.fitted.predict(x[test]) - y[test]) ** 2))
        return float(jb.metrics.log_loss(tuned.fitted.decision_function(x[test]), y[test]))

    guarded = tune(share=share)
    return {
        "one": score(tune()),
        "guarded": score(guarded),
        "unguarded": score(tune(share=share, steps=UNGUARDED_STEPS)),
        "steps": len(guarded.history) - 1,
    }


def describe(splits):
    """The mean with one penalty, then each change from it with its standard error over splits."""
    one, guarded, unguarded, steps = np.array([list(split.values()) for split in splits]).T
    cells = [f"{one.mean():.4g}"]
    for scores in (guarded, unguarded):
        change = 100 * (scores - one) / one.mean()
        error = f" ± {change.std(ddof=1) / len(change) ** 0.5:.1f}" if len(change) > 1 else ""
        cells.append(f"{scores.mean():.4g} ({change.mean():+.1f}{error}%)")
    return [*cells, f"{steps.min():.0f} to {steps.max():.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"from {', '.join(WORKLOADS)}")
    parser.add_argument("--splits", type=int, default=5, help="random splits for each workload")
    parser.add_argument("--json", type=Path, help="also write every split's scores here")
    options = parser.parse_args()
    if set(options.names) - set(WORKLOADS) or options.splits < 1:
        parser.error(f"choose from {list(WORKLOADS)}, with one split or more")

    results = {}
    table = Table("workload", "one penalty", "several", "without the guard", "steps taken")
    for name in options.names or WORKLOADS:
        results[name] = [one_split(WORKLOADS[name], seed) for seed in range(options.splits)]
        table.add_row(name, *(cells := describe(results[name])))
        print(name, *cells, sep="  |  ", file=sys.stderr)
    Console(width=120).print(table)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

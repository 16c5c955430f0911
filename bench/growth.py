"""Show how a sweep's time and peak memory grow with ten times the rows or the candidates."""

import argparse
import json
import subprocess
import sys
import threading
import warnings

import numpy as np
import psutil
from rich.console import Console
from rich.table import Table

import jaxbasics as jb
from bench import workloads
from bench.harness import timed

MODELS = {"logistic": jb.LogisticRegression(), "ridge": jb.LinearRegression()}
SIZES = [(20_000, 100), (20_000, 1_000), (200_000, 100), (200_000, 1_000), (2_000_000, 100)]


def with_peak(function):
    """The seconds that a function takes, and the most memory that it adds to this process."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds = timed(function)[0]
    done.set()
    return seconds, max(samples) - samples[0]


def measure(name, rows, candidates, max_memory):
    model = jb.Pipeline(jb.StandardScaler(), MODELS[name])
    x, y = workloads.correlated(rows, 100, model.task)
    grid = {"l2": np.logspace(-2, 4, candidates)}

    def sweep():
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            jb.sweep(model, grid, x, y, max_memory=max_memory, progress=False)

    _, peak = with_peak(sweep)
    return {"seconds": timed(sweep)[0], "peak": peak, "data": x.nbytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-memory", type=float, help="in bytes; by default the sweep's own")
    parser.add_argument("--one", nargs=3, metavar=("MODEL", "ROWS", "CANDIDATES"))
    options = parser.parse_args()
    if options.one:
        name, *size = options.one
        return print(json.dumps(measure(name, *map(int, size), options.max_memory)))
    table = Table("model", "rows × 100", "candidates", "warm s", "peak MB added", "X in MB")
    for name in MODELS:
        for size in SIZES:
            command = [sys.executable, "-m", "bench.growth", "--one", name, *map(str, size)]
            run = json.loads(subprocess.check_output(command + sys.argv[1:]))
            figures = f"{run['seconds']:.2f}", *(f"{run[k] / 1e6:,.0f}" for k in ("peak", "data"))
            table.add_row(name, *(f"{count:,}" for count in size), *figures)
    return Console().print(table)


if __name__ == "__main__":
    main()

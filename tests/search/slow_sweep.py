"""A sweep of many slow chunks, for tests to interrupt. Run with the checkpoint's path."""

import signal
import sys

import numpy as np

import jaxbasics as jb

FOLDS = 40


def sweep(**options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 8))
    arguments = {
        "model": jb.LinearRegression(solver=jb.GradientDescent(0.001, 4000)),
        "grid": {"l2": [0, 30]},
        "X": x,
        "y": x.sum(1) + rng.normal(size=400),
        "folds": FOLDS,
    }
    return jb.sweep(**arguments | options)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    sweep(checkpoint=sys.argv[1])

"""Race jit against NumPy on one algorithm: gradient descent for logistic regression with L2.

It is a use of `jb.benchmark`, with a batch that holds one call for each candidate penalty.
"""

import argparse
import dataclasses
import itertools
import json
import math
import os
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbasics as jb
from jaxbasics import losses, reference
from jaxbasics.numerics.arrays import matmul
from jaxbasics.plots import canvas

RATE = 0.5
RENAMED = {"jit loop": "jit", "vmap": "jit + vmap"}  # in the JSON, whose times cover all candidates


def numpy_descent(x, y, l2, steps):
    start = np.zeros((1 + x.shape[1], *np.shape(l2)), x.dtype)
    gradient = reference.logistic_gradient
    return reference.descend(gradient, start, x, y, l2, learning_rate=RATE, steps=steps)


def numpy_batched(x, y, penalties, steps):
    """The candidates as columns of one matrix: by hand, what vmap does."""
    columns = np.broadcast_to(y[:, None], (len(y), len(penalties)))
    return numpy_descent(x, columns, penalties, steps).T


def cost(theta, x, y, l2):
    loss = losses.binary_cross_entropy(theta[0] + matmul(x, theta[1:]), y)
    return (loss.sum() + l2 / 2 * (theta[1:] ** 2).sum()) / len(x)


def descent(x, y, l2, steps):
    """With a Python loop here, jit would compile a copy of the step for every step."""

    def step(_, theta):
        return theta - RATE * jax.grad(cost)(theta, x, y, l2)

    return jax.lax.fori_loop(0, steps, step, jnp.zeros(1 + x.shape[1], x.dtype))


def race(rows, candidates, options):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, options.features), options.dtype)
    y = (x @ rng.standard_normal(options.features) + rng.logistic(size=rows) > 0).astype(x.dtype)
    penalties = itertools.cycle((rows * np.geomspace(1e-4, 1, candidates)).astype(x.dtype))
    return jb.benchmark(
        partial(descent, steps=options.steps),
        lambda _: (x, y, next(penalties)),
        rows,
        against={"numpy": partial(numpy_descent, steps=options.steps)},
        vmap=candidates,
        in_axes=(None, None, 0),
        against_batch={"numpy batched": partial(numpy_batched, steps=options.steps)},
        repeats=options.repeats,
        budget=options.budget,
    )


def too_big(rows, candidates, options, earlier):
    """Judged from the last smaller race, as if time grew in proportion to the rows."""
    if 4 * rows * candidates * np.dtype(options.dtype).itemsize > options.memory * 1e9:
        return "memory"
    loops = [row for row in earlier if row.runner == "jit loop"]
    slow = loops and loops[-1].run * candidates * rows / loops[-1].size > options.budget
    return "slow" if slow else None


def as_json(measured, candidates):
    runners = {}
    for row in measured:  # the loop comes after the single jit call, and replaces it
        entry = runners[RENAMED.get(row.runner, row.runner)] = {"run": row.run * candidates}
        if row.compile is not None:
            calls = math.ceil(row.repaid_at / candidates) if row.repaid_at < math.inf else "never"
            entry |= {"compile": row.trace + row.compile, "break_even": calls, "limit": row.limit}
    return runners


def positive(text):
    if not int(text) > 0:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--rows", type=positive, nargs="+", default=[10**p for p in range(2, 7)], help="sizes")
    add("--candidates", type=positive, nargs="+", default=[1, 10, 100, 1000], help="grid sizes")
    add("--features", type=positive, default=20, help="columns of x")
    add("--steps", type=positive, default=50, help="of gradient descent")
    add("--dtype", choices=["float32", "float64"], default="float32", help="of every runner")
    add("--repeats", type=positive, default=5, help="the fewest turns; slow runs get fewer")
    add("--budget", type=float, default=2.0, help="seconds a runner; a slower race is skipped")
    add("--memory", type=float, default=2.0, help="skip a batch that needs more gigabytes")
    add("--json", type=Path, help="also write the results here")
    add("--plot", type=Path, help="also draw them here, as PNG or SVG")
    options = parser.parse_args()
    for path in filter(None, (options.json, options.plot)):
        path.parent.mkdir(parents=True, exist_ok=True)

    counts, cells = sorted(set(options.candidates)), []
    figure = canvas.Figure(figsize=(7, 3.2 * len(counts)), layout="constrained")
    panels = figure.subplots(len(counts), squeeze=False)[:, 0]
    for candidates, ax in zip(counts, panels, strict=True):
        title, measured = f"{candidates:,} candidate{'s' * (candidates > 1)}", []
        for rows in sorted(set(options.rows)):
            if why := too_big(rows, candidates, options, measured):
                names = ("numpy", "numpy batched", "eager", *RENAMED.values())
                runners = dict.fromkeys(names, {"skipped": why})
                print(f"{title}, {rows:,} rows: skipped ({why})\n")
            else:
                result = race(rows, candidates, options)
                runners = as_json(result.rows, candidates)
                measured += result.rows
                print(f"{title}. {result}\n")
            cells.append({"rows": rows, "candidates": candidates, "runners": runners})
        if measured:
            dataclasses.replace(result, rows=measured).plot(ax=ax)
        ax.set(title=title, xlabel="rows", ylabel="seconds a candidate")

    setup = {name: getattr(options, name) for name in ("features", "steps", "dtype", "budget")}
    setup |= {"device": jax.devices()[0].device_kind, "cores": os.cpu_count()}
    setup |= {"jax": jax.__version__, "numpy": np.__version__}
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "cells": cells}, indent=2))
    if options.plot:
        figure.savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()

"""Race jit against NumPy on one algorithm: gradient descent for logistic regression with L2.

Every runner takes the same steps in the same dtype, for each candidate penalty, from NumPy input
to a NumPy answer. Its answer must agree with the NumPy loop's before its time counts.
"""

import argparse
import json
import math
import os
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.table import Table

from bench.harness import timed
from jaxbasics import losses, reference
from jaxbasics.numerics.arrays import matmul
from jaxbasics.plots import canvas

RATE = 0.5
EAGER_OVERHEAD = 100_000  # rows: with fewer, an eager step takes about as long as with these
BASELINES = ("numpy", "numpy batched")
RUNNERS = (*BASELINES, "eager", "jit", "jit + vmap")


def numpy_loop(x, y, penalties, steps):
    start = np.zeros(1 + x.shape[1], x.dtype)
    descend = partial(reference.descend, reference.logistic_gradient, start, x, y)
    return np.array([descend(l2, learning_rate=RATE, steps=steps) for l2 in penalties])


def numpy_batched(x, y, penalties, steps):
    """The candidates as columns of one matrix: by hand, what vmap does."""
    start = np.zeros((1 + x.shape[1], len(penalties)), x.dtype)
    columns = np.broadcast_to(y[:, None], (len(y), len(penalties)))
    return reference.descend(
        reference.logistic_gradient, start, x, columns, penalties, learning_rate=RATE, steps=steps
    ).T


def cost(theta, x, y, l2):
    loss = losses.binary_cross_entropy(theta[0] + matmul(x, theta[1:]), y)
    return (loss.sum() + l2 / 2 * (theta[1:] ** 2).sum()) / len(x)


def step(theta, x, y, l2):
    return theta - RATE * jax.grad(cost)(theta, x, y, l2)


def eager_descent(x, y, l2, steps):
    theta = jnp.zeros(1 + x.shape[1], x.dtype)
    for _ in range(steps):
        theta = step(theta, x, y, l2)
    return theta


def traced_descent(x, y, l2, steps):
    """With a Python loop here, jit would compile a copy of `step` for every step."""
    start = jnp.zeros(1 + x.shape[1], x.dtype)
    return jax.lax.fori_loop(0, steps, lambda _, theta: step(theta, x, y, l2), start)


def in_turn(descent, x, y, penalties):
    x, y = jax.device_put((x, y))
    return np.array([np.asarray(descent(x, y, l2)) for l2 in penalties])


def prepare(runner, x, y, penalties, steps):
    """A function of no arguments that does the whole job, compiled if the runner compiles."""
    if runner in BASELINES:
        return partial(numpy_loop if runner == "numpy" else numpy_batched, x, y, penalties, steps)
    if runner == "eager":
        in_turn(partial(eager_descent, steps=1), x, y, penalties[:1])  # each operation compiles
        return partial(in_turn, partial(eager_descent, steps=steps), x, y, penalties)
    descent = partial(traced_descent, steps=steps)
    if runner == "jit":
        return partial(
            in_turn, jax.jit(descent).lower(x, y, penalties[0]).compile(), x, y, penalties
        )
    program = jax.jit(jax.vmap(descent, (None, None, 0))).lower(x, y, penalties).compile()
    return lambda: np.asarray(program(x, y, penalties))


def workload(rows, features, dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features), dtype)
    signal = x @ rng.standard_normal(features) + rng.logistic(size=rows)
    return x, (signal > 0).astype(dtype)


def race(x, y, penalties, options, earlier):
    """One cell of the table: each runner's times, or why it was skipped."""
    cell, agreed = {}, None
    for runner in RUNNERS:
        if why := too_big(runner, x, len(penalties), options, earlier):
            cell[runner] = {"skipped": why}
            continue
        jax.clear_caches()
        compiling, run = timed(prepare, runner, x, y, penalties, options.steps)
        seconds, answer = timed(run)
        if agreed is None:  # where the NumPy loop is too slow for all candidates, it checks one
            agreed = answer if runner == "numpy" else numpy_loop(x, y, penalties[:1], options.steps)
        error = np.abs(answer[: len(agreed)] - agreed).max() / np.abs(agreed).max()
        if answer.dtype != x.dtype or not error < np.finfo(x.dtype).eps ** 0.4:
            sys.exit(f"{runner} disagrees with NumPy: {answer.dtype}, off by {error:.1e}.")
        repeats = min(options.repeats - 1, int(options.budget / 2 / seconds))
        seconds = min([seconds, *(timed(run)[0] for _ in range(repeats))])
        cell[runner] = {"run": seconds, "error": float(error)}
        if runner not in BASELINES:
            cell[runner]["compile"] = compiling
    rival = min(cell[runner].get("run", math.inf) for runner in BASELINES)
    for result in cell.values():
        if "compile" in result and rival < math.inf:
            saved = rival - result["run"]
            result["break_even"] = math.ceil(result["compile"] / saved) if saved > 0 else "never"
    return cell


def too_big(runner, x, candidates, options, earlier):
    """Judged from the smaller cells, as if time grew in proportion to the work."""
    batched = runner in ("numpy batched", "jit + vmap")
    if batched and 4 * len(x) * candidates * x.itemsize > options.memory * 1e9:
        return "memory"
    fewest = EAGER_OVERHEAD if runner == "eager" else 0
    work = max(len(x), fewest) * candidates
    estimates = [
        cell["runners"][runner]["run"] * work / max(cell["rows"], fewest) / cell["candidates"]
        for cell in earlier
        if "run" in cell["runners"][runner] and cell["candidates"] <= candidates
    ]
    return "slow" if min(estimates, default=0) > options.budget else None


def show(cells, caption):
    def text(result):
        if "skipped" in result:
            return f"skipped: {result['skipped']}"
        extra = f" + {1e3 * result['compile']:.0f}" if "compile" in result else ""
        return f"{1e3 * result['run']:,.1f}{extra}"

    titles = [f"{runner} ms" + " + compile" * (runner not in BASELINES) for runner in RUNNERS]
    evens = [f"{runner} breaks even at call" for runner in RUNNERS[-2:]]
    table = Table("rows", "candidates", *titles, "fastest", *evens, caption=caption)
    for cell in cells:
        results = cell["runners"]
        times = {runner: result["run"] for runner, result in results.items() if "run" in result}
        table.add_row(
            f"{cell['rows']:,}",
            f"{cell['candidates']:,}",
            *map(text, results.values()),
            min(times, key=times.get, default=""),
            *(str(results[runner].get("break_even", "")) for runner in RUNNERS[-2:]),
        )
    Console(width=170, markup=False).print(table)


def plot(cells):
    counts = sorted({cell["candidates"] for cell in cells})
    figure = canvas.Figure(figsize=(1.5 + 2.8 * len(counts), 3.4), layout="constrained")
    panels = figure.subplots(1, len(counts), sharex=True, sharey=True, squeeze=False)[0]
    for ax, count in zip(panels, counts, strict=True):
        chosen = [cell for cell in cells if cell["candidates"] == count]
        rows = [cell["rows"] for cell in chosen]

        def seconds(runner, part, chosen=chosen):
            return [cell["runners"][runner].get(part, np.nan) for cell in chosen]

        for runner, colour in zip(RUNNERS, canvas.COLOURS, strict=False):
            ax.loglog(rows, seconds(runner, "run"), "o-", color=colour, ms=4, label=runner)
        ax.loglog(rows, seconds(RUNNERS[-1], "compile"), ":", color=canvas.GREY, label="compiling")
        ax.set(title=f"{count:,} candidate{'s' * (count > 1)}", xlabel="rows")
    panels[0].set_ylabel("seconds a call")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def positive(text, kind=int):
    if not kind(text) > 0:
        raise ValueError(text)
    return kind(text)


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
    add("--repeats", type=positive, default=5, help="the best is kept; slow runs get fewer")
    add("--budget", type=float, default=2.0, help="skip a run expected to take more seconds")
    add("--memory", type=float, default=2.0, help="skip a batch that needs more gigabytes")
    add("--json", type=Path, help="also write the results here")
    add("--plot", type=Path, help="also draw them here, as PNG or SVG")
    options = parser.parse_args()
    for path in filter(None, (options.json, options.plot)):
        path.parent.mkdir(parents=True, exist_ok=True)

    jax.config.update("jax_enable_x64", options.dtype == "float64")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.jit(jnp.sin)(1.0).block_until_ready()  # starting the compiler is no runner's cost
    cells = []
    for rows in sorted(set(options.rows)):
        x, y = workload(rows, options.features, np.dtype(options.dtype))
        for candidates in sorted(set(options.candidates)):
            print(f"{rows:,} rows, {candidates:,} candidates", file=sys.stderr)
            penalties = (rows * np.geomspace(1e-4, 1, candidates)).astype(x.dtype)
            results = race(x, y, penalties, options, cells)
            cells.append({"rows": rows, "candidates": candidates, "runners": results})

    setup = {name: getattr(options, name) for name in ("features", "steps", "dtype", "budget")}
    setup |= {"device": jax.devices()[0].device_kind, "cores": os.cpu_count()}
    setup |= {"jax": jax.__version__, "numpy": np.__version__}
    show(cells, f"Break-even is against the faster NumPy. Raise --budget to skip less. {setup}")
    if options.json:
        options.json.write_text(json.dumps({"setup": setup, "cells": cells}, indent=2))
    if options.plot:
        plot(cells).savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()

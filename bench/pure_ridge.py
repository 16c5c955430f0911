"""Race the pure ridge `solve`, under jit(vmap(grad(...))), against the same head written by hand.

The sides take turns, and the best of each counts. Times are the process's CPU time, which other
work on the machine disturbs less than the clock's. Compiling includes tracing.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from rich.console import Console
from rich.table import Table

import jaxbasics as jb

EPISODES, TARGETS = 16, 5
SHAPES = [(25, 64), (25, 256), (100, 16)]
CALLS = 100  # in one timing of a warm program


def ours(x, y, l2):
    return jb.LinearRegression(l2=l2).solve(x, y)[0].coef


def by_hand(x, y, l2):
    """The dual form for wide data, and the primal for tall."""
    x, y = x - x.mean(0), y - y.mean(0)
    rows, features = x.shape
    if features > rows:
        return jnp.linalg.solve(x @ x.T + l2 * jnp.eye(rows), y).T @ x
    return jnp.linalg.solve(x.T @ x + l2 * jnp.eye(features), x.T @ y).T


def gradients(head, y, learns_l2):
    """Each episode's gradient in x, and in l2 if that is learned, and so traced."""

    def cost(x, l2):
        return (head(x, y, l2 if learns_l2 else 1.0) ** 2).sum()

    return jax.jit(jax.vmap(jax.grad(cost, (0, 1) if learns_l2 else (0,)), (0, None)))


def race(rows, features, learns_l2, turns):
    """The seconds to compile and to run, each as (ours, by hand), and the gradients' gap."""
    x = jnp.asarray(np.random.default_rng(0).normal(size=(EPISODES, rows, features)), "float32")
    y = np.eye(TARGETS, dtype=np.float32)[np.arange(rows) % TARGETS]
    l2 = jnp.float32(1)
    compiling, running, answers = np.zeros((turns, 2)), np.zeros((turns, 2)), {}
    for turn in range(turns):
        for side, head in enumerate([ours, by_hand]):
            jax.clear_caches()
            began = time.process_time()
            program = gradients(head, y, learns_l2).lower(x, l2).compile()
            compiling[turn, side] = time.process_time() - began
            answers[head] = np.asarray(program(x, l2)[0])
            began = time.process_time()
            for _ in range(CALLS):
                jax.block_until_ready(program(x, l2))
            running[turn, side] = (time.process_time() - began) / CALLS
    gap = abs(answers[ours] - answers[by_hand]).max() / abs(answers[by_hand]).max()
    return compiling.min(0), running.min(0), gap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="timings of each side")
    turns = parser.parse_args().turns
    table = Table(
        "head", "l2", "compile ms", "by hand", "ratio", "run ms", "by hand", "ratio", "gap"
    )
    for learns_l2 in (False, True):
        for rows, features in SHAPES:
            *times, gap = race(rows, features, learns_l2, turns)
            cells = [f"{rows} × {features}", "traced" if learns_l2 else "constant"]
            for mine, theirs in times:
                cells += [f"{1e3 * mine:.4g}", f"{1e3 * theirs:.4g}", f"{mine / theirs:.2f}"]
            table.add_row(*cells, f"{gap:.0e}")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()

"""The command `bench`: each model's cost and gradient, by JAX and by the formulas in NumPy."""

import functools
import itertools
import math

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxbasics import reference
from jaxbasics.cli import console
from jaxbasics.cli.options import Bench, split_commas
from jaxbasics.cli.values import parse_values
from jaxbasics.data.memory import require_host_memory
from jaxbasics.linear.logistic import LogisticRegression
from jaxbasics.linear.model import LinearParams
from jaxbasics.linear.regression import LinearRegression
from jaxbasics.report.summary import Summary
from jaxbasics.results.benchmark import BenchmarkResult
from jaxbasics.verbs.benchmark import benchmark

MODELS = {
    "linear": (LinearRegression, reference.linear_cost, reference.linear_gradient),
    "logistic": (LogisticRegression, reference.logistic_cost, reference.logistic_gradient),
    "softmax": (LogisticRegression, reference.softmax_cost, reference.softmax_gradient),
}
SIZES = "100,3000,100000"
FEATURES, CLASSES, L2 = 20, 5, 1.0


def run(options: Bench, warnings: list[str]) -> None:
    names = split_commas(options.model) or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        raise ValueError(f"--model is {unknown[0]}. Choose from {', '.join(MODELS)}.")
    sizes = _sizes(options.sizes)
    results = {name: _race(name, sizes) for name in names}
    device = results[names[0]].device
    if options.json:
        versions = {"jax": jax.__version__, "numpy": np.__version__}
        setup = {"device": device, **versions, "dtype": "float32", "features": FEATURES}
        rows = [{"model": name} | row._asdict() for name in names for row in results[name].rows]
        console.show_json(setup | {"results": rows, "warnings": warnings})
        return
    tables = {}
    for name, result in results.items():
        header, *cells = result._cells()
        # XLA's counts would not fit a terminal's width.
        kept = [title not in ("flops", "bytes", "spread") for title in header]
        titles = ["rows", name, *header[2:]]
        tables[name] = [list(itertools.compress(row, kept)) for row in (titles, *cells)]
    facts = {
        "Data": f"{FEATURES} features in float32, and {CLASSES} classes for softmax",
        "Repaid at": "the call at which jit has made up for its transfer, trace and compile",
    }
    console.show(Summary(f"One cost and gradient, on {device}", tables, facts))


def _sizes(texts: list[str] | None) -> list[int]:
    text = ",".join(split_commas(texts)) or SIZES
    sizes = parse_values(text)
    if not all(type(size) in (int, float) and 1 <= size < math.inf for size in sizes):
        raise ValueError(f"--sizes is {text}. Give numbers of rows, as in --sizes 100,1e5.")
    rows = [round(size) for size in sizes]
    needed = 4 * max(rows) * (FEATURES + CLASSES) * np.float32().nbytes
    require_host_memory(needed, f"A race on {max(rows):,} rows", "Give smaller --sizes.")
    return rows


def _race(name: str, sizes: list[int]) -> BenchmarkResult:
    kind, cost, gradient = MODELS[name]
    model = kind(l2=L2)

    @jax.value_and_grad
    def automatic(theta: Float[Array, "terms *classes"], x: Array, y: Array) -> Array:
        return model.objective(LinearParams(theta[1:].T, theta[0]), x, y)

    def by_hand(theta: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        return cost(theta, x, y, L2), gradient(theta, x, y, L2)

    console.tell(f"Timing {name}...")
    workload = functools.partial(_workload, name)
    # The tolerances are loose, since a float32 sum of millions of rows keeps only a few digits.
    return benchmark(automatic, workload, sizes, {"numpy": by_hand}, rtol=1e-2, atol=1e-3)


def _workload(name: str, rows: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, FEATURES), np.float32)
    y: np.ndarray
    if name == "softmax":
        y = np.eye(CLASSES, dtype=np.float32)[x[:, :CLASSES].argmax(1)]
    else:
        y = (x[:, 0] > 0 if name == "logistic" else x[:, 0]).astype(np.float32)
    return rng.standard_normal((1 + FEATURES, *y.shape[1:]), np.float32) / 4, x, y

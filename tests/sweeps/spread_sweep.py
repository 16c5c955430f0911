"""Sweeps for tests to run on several devices: `spread_sweep.py OUT [ADDRESS HOSTS THIS_HOST]`."""

import re
import sys
import warnings

import jax
import numpy as np
import pytest

import jaxbasics as jb
from jaxbasics.runtime import compiler

ROWS = 403


def sweeps(mine=slice(None), shard="candidates"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 5)) * [1, 10, 0.1, 1, 1] + 20
    value = (x - 20) @ [1, 0.1, 5, 0, -1] + rng.normal(size=ROWS)
    label = np.array(["low", "middle", "top"])[np.digitize(value, [-1, 1])]
    order = np.argsort(value)  # so that each host lacks a class
    x, value, label = (part[order][mine] for part in (x, value, label))
    options = {"folds": (np.arange(ROWS) % 3)[mine], "shard": shard}
    results = {}
    for name, model, y, metric in [
        ("ridge", jb.LinearRegression(), value, "mae"),
        ("softmax", jb.LogisticRegression(), label, "log_loss"),
    ]:
        pipeline, grid = jb.Pipeline(jb.StandardScaler(), model), {"l2": np.logspace(-2, 3, 7)}
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            result = jb.sweep(pipeline, grid, x, y, metric=metric, **options)
        results[f"{name} scores"] = result.scores
        if shard == "rows":
            results[f"{name} coef"] = result.fitted.coef
    return results


def largest_transfer(programs):
    """The most numbers that any one exchange between devices yields."""
    exchanges = r"= (.*) (?:all-gather|all-reduce|all-to-all|collective-permute)\S*\("
    outputs = " ".join(re.findall(exchanges, "\n".join(p.run.as_text() for p in programs)))
    shapes = re.findall(r"\[([\d,]+)\]", outputs)
    return max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes)


if __name__ == "__main__":
    out, *cluster = sys.argv[1:]
    hosts, host = map(int, cluster[1:] or (1, 0))
    if cluster:
        jax.distributed.initialize(cluster[0], hosts, host, coordinator_bind_address=cluster[0])
        with pytest.raises(ValueError, match="the same columns"):
            jb.sweep(jb.LinearRegression(), {}, np.eye(9, 3 + host), np.arange(9), shard="rows")
    programs, compile_ = [], compiler._compile
    by_candidates = sweeps()
    compiler._compile = lambda *arguments: programs.append(compile_(*arguments)) or programs[-1]
    by_rows = sweeps([slice(0, 150), slice(150, None)][host] if cluster else slice(None), "rows")
    np.savez(
        out,
        devices=jax.device_count(),
        transfer=largest_transfer(programs),
        **{f"candidates/{name}": values for name, values in by_candidates.items()},
        **{f"rows/{name}": values for name, values in by_rows.items()},
    )

"""Sweeps for tests to run on several devices: `spread_sweep.py OUT [ADDRESS HOSTS THIS_HOST]`."""

import sys
import warnings

import jax
import numpy as np
import pytest

import jaxbasics as jb
from jaxbasics.engine import resources
from jaxbasics.engine.table import Table
from jaxbasics.runtime import placement

ROWS = 1603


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
        ("lasso", jb.LinearRegression(l1=20.0), value, "r2"),
        ("softmax", jb.LogisticRegression(), label, "log_loss"),
    ]:
        pipeline, grid = jb.Pipeline(jb.StandardScaler(), model), {"l2": np.logspace(-2, 3, 7)}
        with warnings.catch_warnings(action="ignore", category=jb.FitWarning):
            result = jb.sweep(pipeline, grid, x, y, metric=metric, **options)
        results[f"{name} scores"] = result.scores
        if shard == "rows":
            results[f"{name} coef"] = result.fitted.coef
    return results


if __name__ == "__main__":
    out, *cluster = sys.argv[1:]
    hosts, host = map(int, cluster[1:] or (1, 0))
    if cluster:
        jax.distributed.initialize(cluster[0], hosts, host, coordinator_bind_address=cluster[0])
        with pytest.raises(ValueError, match="the same columns"):
            jb.sweep(jb.LinearRegression(), {}, np.eye(9, 3 + host), np.arange(9), shard="rows")
    exchanged, exchange, used, slab = [0], placement.from_all_hosts, set(), Table._slab
    Table._slab = lambda *a: used.update(slab(*a).x.devices()) or slab(*a)
    by_candidates = sweeps()
    assert len(used) > 1 or cluster, "the table stayed on one device"
    used.clear()
    resources.CPU = resources.CPU._replace(tile_rows=32)
    placement.from_all_hosts = lambda local: exchanged.append(np.size(local)) or exchange(local)
    by_rows = sweeps([slice(0, 150), slice(150, None)][host] if cluster else slice(None), "rows")
    assert used == set(jax.local_devices()), "the rows stayed on one device"
    np.savez(
        out,
        devices=jax.device_count(),
        transfer=max(exchanged),
        **{f"candidates/{name}": values for name, values in by_candidates.items()},
        **{f"rows/{name}": values for name, values in by_rows.items()},
    )

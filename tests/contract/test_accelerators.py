"""Each estimator's sweep and fit must lower for a GPU and a TPU, in full-precision float32."""

import re

import jax
import numpy as np
import pytest

from jaxbasics.core.crossval import map_folds
from jaxbasics.search.arguments.grid import expand, into_batches
from jaxbasics.search.arguments.scoring import read_metrics
from jaxbasics.search.compiled.program import Chunk, Picks, Table, score_chunk
from tests.contract.case import ROWS
from tests.contract.test_contract import CASES


def fit_and_sweep(case):
    """A function that does both, and its arguments."""
    x, y = jax.tree.map(np.float32, case.core_data())
    model, swept, _ = into_batches(case.model, expand(case.grid))[-1]
    swept = {p: v.astype("i4" if model._find(p).rule.static else "f4") for p, v in swept.items()}
    table = Table(*jax.tree.map(lambda rows: rows[None], (x, y)))
    picks = Picks(np.zeros((2, 1, ROWS), np.int32), np.ones((2, 1, ROWS), np.float32))
    chunk = Chunk(model, swept, (table, table), (picks, picks), np.uint32(0))

    def program(chunk, x, y):
        params, _ = chunk.model.solve(x, y, key=jax.random.key(0))
        scores = case.grid and score_chunk(chunk, read_metrics(None, model))
        return chunk.model.apply(params, x), scores

    return program, (chunk, x, y)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_lowers_for_gpu_and_tpu(case, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")  # take an accelerator's branches
    program, arguments = fit_and_sweep(case)
    text = jax.export.export(jax.jit(program), platforms=["cuda", "tpu"])(*arguments).mlir_module()
    assert "f64" not in text
    assert "callback" not in text
    for product in re.findall(r"stablehlo\.(?:dot_general|convolution).*xf32>.*", text):
        assert "HIGHEST" in product


@pytest.mark.parametrize(("backend", "turns"), [("cpu", 3), ("gpu", 1), ("tpu", 1)])
def test_folds_run_in_turn_only_on_a_cpu(backend, turns, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    program = jax.make_jaxpr(lambda folds: map_folds(lambda fold: 2 * fold, folds))(np.ones(3))
    assert [step.params["length"] for step in program.eqns if step.primitive.name == "scan"] == [
        turns
    ]

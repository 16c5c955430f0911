"""What an accelerator would be asked to do, counted and lowered on a CPU that is told it is one."""

import collections
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxbasics as jb
from jaxbasics.engine import table
from jaxbasics.runtime import compiler

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 6)) * (RNG.random((400, 6)) < 0.6)
SIGNAL = X @ [1, -1, 0.5, 0, 0, 2] + RNG.normal(size=400)
L2, L1 = {"l2": [0.1, 10, 1000]}, {"l1": [1.0, 20]}
CASES = {
    "ridge": (jb.LinearRegression(), L2, X, SIGNAL),
    "lasso": (jb.LinearRegression(), L1, X, SIGNAL),
    "logistic": (jb.LogisticRegression(), L2, X, SIGNAL > 0),
    "sparse logistic": (jb.LogisticRegression(), L2, sparse.csr_array(X), SIGNAL > 0),
    "l1 softmax": (jb.LogisticRegression(), L1, X, np.digitize(SIGNAL, [-1, 1])),
    "median": (jb.QuantileRegression(), L2, X, SIGNAL),
}


def tell(monkeypatch, backend):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)


def swept(model, grid, x, y, **options):
    result = jb.sweep(jb.Pipeline(jb.StandardScaler(), model), grid, x, y, **options)
    return result.scores, result.fitted.coef


@pytest.fixture
def traffic(monkeypatch):
    """Counts each call of a compiled program, and the bytes that go in from the host and back."""
    seen, put, call = collections.Counter(), jax.device_put, jax.stages.Compiled.__call__

    def host_bytes(tree):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray))

    def counted_put(tree, *arguments):
        seen["sent"] += host_bytes(tree)
        return put(tree, *arguments)

    def counted_call(program, arguments):
        result = call(program, arguments)
        seen["calls"] += 1
        seen["largest argument"] = max(seen["largest argument"], host_bytes(arguments))
        seen["reads"] += len(jax.tree.leaves(result))
        seen["largest read"] = max(seen["largest read"], *(a.size for a in jax.tree.leaves(result)))
        return result

    monkeypatch.setattr(jax, "device_put", counted_put)
    monkeypatch.setattr(jax.stages.Compiled, "__call__", counted_call)
    return seen


@pytest.fixture(scope="module")
def tall():
    x = np.random.default_rng(1).normal(size=(6000, 127)).astype(np.float32)
    return x, x[:, :8].sum(1) + np.random.default_rng(2).logistic(size=len(x)) > 0


@pytest.mark.parametrize("backend", ["gpu", "tpu"])
@pytest.mark.parametrize("case", CASES)
def test_the_programs_lower_for_an_accelerator_and_give_the_cpus_answer(case, backend, monkeypatch):
    expected, programs = swept(*CASES[case], folds=3), {}

    def noted(function, inputs, *static, **options):
        programs[static, inputs.slab.train.dtype] = function, inputs
        return compiler.compiled(function, inputs, *static, **options)

    tell(monkeypatch, backend)
    monkeypatch.setattr(table, "compiled", noted)
    with jax.transfer_guard("disallow"):
        scores, coef = swept(*CASES[case], folds=3)
    assert_allclose(scores, expected[0], rtol=1e-3)
    assert_allclose(coef, expected[1], atol=1e-6)

    assert len(programs) >= 3
    for (static, dtype), (function, inputs) in list(programs.items()):
        is_wide = dtype == np.float64
        if is_wide and backend == "tpu":  # these run on the host's CPU
            continue
        program = jax.jit(function, static_argnums=(1, 2))
        with jax.enable_x64(is_wide), jax.default_matmul_precision("highest"):
            export = jax.export.export(program, platforms=["cuda" if backend == "gpu" else "tpu"])
            text = export(inputs, *static).mlir_module()
        assert "callback" not in text
        assert is_wide or "f64" not in text
        assert all("HIGHEST" in line for line in re.findall(r"stablehlo\.dot_general.*", text))


def test_the_table_is_sent_once_and_only_small_things_come_back(tall, traffic, monkeypatch):
    tell(monkeypatch, "gpu")
    (x, y), model = tall, jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
    result = jb.sweep(model, {"l2": np.logspace(-2, 4, 200)}, x, y)
    # Beside the table go the targets and the folds' weights.
    assert x.nbytes < traffic["sent"] < 1.2 * x.nbytes
    assert traffic["largest argument"] < x.nbytes / 10
    sent = traffic["sent"]
    assert result.fitted.status == "converged"
    assert traffic["sent"] - sent < 2.2 * x.nbytes
    assert traffic["calls"] < 100
    assert traffic["reads"] < 300
    assert traffic["largest read"] <= 6 * 128**2, "more than a Gram matrix for each part"


def test_nothing_runs_eagerly(monkeypatch):
    """An eager operation compiles a program of its own, so every program must be one of ours."""
    tell(monkeypatch, "gpu")
    compiles = []

    def note(event, seconds, fun_name=None, **_):
        if "backend_compile" in event:
            compiles.append(fun_name)

    jax.clear_caches()
    compiler._compile.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        swept(*CASES["logistic"])
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiles == ["jit(sum_over_tiles)"] * 8, "five for the sweep, and three for the refit"


def test_a_jax_array_stays_on_its_device(traffic, monkeypatch):
    tell(monkeypatch, "gpu")
    x = RNG.normal(size=(48_000, 63)).astype(np.float32)
    y, model = x[:, 0] + RNG.normal(size=len(x)), jb.LinearRegression()
    expected, on_device = swept(model, L2, x, y), jnp.asarray(x)
    swept(model, L2, on_device, y)  # compiling takes memory too
    traffic.clear()
    tracemalloc.start()
    try:
        scores, coef = swept(model, L2, on_device, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * x.nbytes, "a float64 copy would take twice that of x"
    assert traffic["sent"] < x.nbytes
    assert_allclose(scores, expected[0], rtol=1e-5)
    assert_allclose(coef, expected[1], atol=1e-9)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float32, jnp.float64])
def test_a_jax_array_with_blanks_and_offsets_equals_its_numpy_copy(dtype):
    x = np.where(RNG.random(X.shape) < [[0.1, 0, 0, 0.3, 0, 0]], np.nan, X + [[0, 50, 0, 0, 0, 0]])
    with jax.enable_x64(dtype == jnp.float64):
        x = jnp.asarray(x, dtype)
    model = jb.Pipeline(jb.Imputer(), jb.LogisticRegression())
    ours, theirs = (jb.sweep(model, L2, each, SIGNAL > 0) for each in (x, np.asarray(x, float)))
    assert_allclose(ours.scores, theirs.scores, rtol=1e-4)
    assert_allclose(ours.fitted.coef, theirs.fitted.coef, atol=1e-9)


def test_a_table_beyond_max_memory_streams_through_the_same_passes(tall):
    (x, y), model, allowed = tall, jb.LinearRegression(), 2**22
    kept = swept(model, L2, x, y)
    largest_slab = [0]
    with pytest.MonkeyPatch.context() as patch:
        send = table.Table._send

        def noted(*arguments):
            slab = send(*arguments)
            largest_slab.append(slab.x.nbytes)
            return slab

        patch.setattr(table.Table, "_send", noted)
        streamed = swept(model, L2, x, y, max_memory=allowed)
    assert 0 < max(largest_slab) < allowed / 2
    assert_allclose(streamed[0], kept[0], rtol=1e-9)
    assert_allclose(streamed[1], kept[1], atol=1e-12)


def test_a_results_methods_run_under_the_transfer_guard():
    with jax.transfer_guard("disallow"):
        result = jb.sweep(jb.LogisticRegression(), L2, X, SIGNAL > 0)
        predicted = result.tune_threshold("f1").predict(X)
    assert (predicted == (SIGNAL > 0)).mean() > 0.75

"""Living in someone else's process."""

import contextlib
import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest
import threadpoolctl

import jaxbasics as jb
from jaxbasics.data import checks, memory
from jaxbasics.runtime import compiler, threads

FORK = """
import os, jax
from jaxbasics.runtime.precision import precision_scope
for _ in range(2):
    if not os.fork():
        try:
            with precision_scope(float):
                print("free", flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    jax.devices()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_is_refused_once_jax_has_started():
    printed = subprocess.run([sys.executable, "-c", FORK], capture_output=True, text=True).stdout
    before, after = printed.splitlines()
    assert (before, "spawn" in after) == ("free", True)


def test_programs_follow_jaxs_contexts():
    def program():
        return compiler.compiled(jax.numpy.negative, np.ones(3, np.float32))

    for context in (jax.default_device(jax.devices()[0]), jax.default_matmul_precision("highest")):
        with context:
            inside = program()
        assert program() is program() is not inside


def test_a_wait_for_a_program_can_be_ended():
    endless, ended = mock.Mock(is_ready=lambda: False), threading.Event()
    threading.Timer(0.01, ended.set).start()
    with pytest.raises(CancelledError):
        compiler.fetch(endless, ended)


@pytest.mark.skipif(sys.platform != "linux" or threads.cores() < 2, reason="needs threads")
def test_ctrl_c_ends_a_wait_for_threads_though_system_calls_restart():
    released = threading.Event()

    def work(_):
        released.wait(0.1)  # until the main thread waits
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        found.append(released.wait(10))

    found, before = [], signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.siginterrupt(signal.SIGINT, False)  # as Polars does
    with threads.parallel_map(2) as each:
        with pytest.raises(KeyboardInterrupt):
            list(each(work, [0]))
        released.set()
    signal.signal(signal.SIGINT, before)
    assert found == [True]


def test_overlapping_sweeps_restore_the_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threadpoolctl.threadpool_info()
        with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
            first.enter_context(threads.one_blas_thread())
            second.enter_context(threads.one_blas_thread())
            first.close()
        assert threadpoolctl.threadpool_info() == before


def test_blas_gets_its_threads_back_when_another_thread_ends_last():
    def limits():
        return {each["num_threads"] for each in blas.info()}

    blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
    first, second = threads.one_blas_thread(), threads.one_blas_thread()
    original = blas.limit(limits=2)
    try:
        first.__enter__()
        with ThreadPoolExecutor(1) as other:
            other.submit(second.__enter__).result()
            first.__exit__(None, None, None)
            during = limits()
            other.submit(second.__exit__, None, None, None).result()
        assert (during, limits()) == ({1}, {2})
    finally:
        original.restore_original_limits()


def test_a_warning_reaches_code_whose_globals_have_no_name():
    with pytest.warns(jb.FitWarning, match="from exec"):
        exec("warn('from exec')", {"warn": checks.warn})


def test_a_chunk_that_the_compiler_refuses_is_shrunk(monkeypatch):
    model = jb.LinearRegression(solver=jb.GradientDescent(0.1, 7))
    x, real, shapes = np.arange(20.0) % 3, jax.stages.Lowered.compile, []

    def refusing(lowered, *options):
        shapes.append(lowered.out_info[1].shape)
        if shapes[-1][1] > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in hbm")
        return real(lowered, *options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", refusing)
    result = jb.sweep(model, {"l2": [0, 1, 2, 3]}, x, x, folds=2)
    assert list(dict.fromkeys(shapes)) == [(1, 4), (1, 2)]
    assert (np.diff(result.mean) > 0).all()


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "a/b/memory.max": "max", "a/memory.max": "5000"},
        {"proc/self/cgroup": "5:cpu:/c\n4:memory:/d", "memory/memory.limit_in_bytes": "5000\n"},
    ],
)
def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch, files):
    for name, text in files.items():
        path = tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    limits = memory.container_limits(tmp_path)
    monkeypatch.setattr(memory, "container_limits", lambda: limits)
    assert memory.host_memory() == 5000
    with pytest.raises(MemoryError, match="1,000 classes"):
        jb.fit(jb.LogisticRegression(), np.zeros(20_000), np.arange(20_000) % 1000)

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load
from scipy import sparse

import jaxbasics as jb
from jaxbasics.search.ledger import PENDING, Ledger
from jaxbasics.storage import fingerprint
from jaxbasics.storage.fingerprint import digest
from tests.search import slow_sweep

FIXTURE = Path(__file__).parents[1] / "fixtures/version-1.checkpoint"


def folds_done(path):
    return (load(path.read_bytes())["status"] != PENDING).all(0).sum() if path.exists() else 0


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "finished"
    return path, slow_sweep.sweep(checkpoint=path)


@pytest.fixture
def folds_run(monkeypatch):
    seen, record = [], Ledger.record

    def noted(ledger, members, folds, *results):
        seen.extend(folds)
        record(ledger, members, folds, *results)

    monkeypatch.setattr(Ledger, "record", noted)
    return seen


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_stopped_process_resumes_to_the_same_result(tmp_path, finished, folds_run, name):
    path = tmp_path / "checkpoint"
    command = [sys.executable, slow_sweep.__file__, path]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not folds_done(path):
            time.sleep(0.002)
        process.send_signal(getattr(signal, name))
        errors = process.stderr.read()
    done = folds_done(path)
    assert 0 < done < slow_sweep.FOLDS
    assert (b"KeyboardInterrupt" in errors) == (name == "SIGINT")
    assert_array_equal(slow_sweep.sweep(checkpoint=path).scores, finished[1].scores)
    assert len(folds_run) == slow_sweep.FOLDS - done


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"y": np.arange(400)}, "data"),
        ({"weight": np.arange(400) % 3 + 1}, "data"),
        ({"folds": np.arange(400) % 40}, "folds"),
        ({"grid": {"l2": [0, 31]}}, "settings"),
        ({"metric": "mae"}, "settings"),
        ({"model": jb.LinearRegression(solver=jb.GradientDescent(0.002, 4000))}, "settings"),
    ],
)
def test_another_sweeps_checkpoint_is_refused_and_kept(finished, change, part):
    path, before = finished[0], finished[0].read_bytes()
    with pytest.raises(ValueError, match=f"other {part}\\."):
        slow_sweep.sweep(checkpoint=path, **change)
    assert path.read_bytes() == before


def test_damaged_and_foreign_files_are_refused(tmp_path, finished):
    whole, path = finished[0].read_bytes(), tmp_path / "checkpoint"
    for contents in (whole[:-9], whole[:-1] + b"\x07", b"a,b\n1,2\n"):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match="damaged, or is not"):
            slow_sweep.sweep(checkpoint=path)
        assert path.read_bytes() == contents


def test_a_version_2_checkpoint_resumes_though_the_last_bits_differ(tmp_path):
    """The file holds the first of three folds, with scores that no fit would give."""
    x = np.arange(24.0).reshape(12, 2) ** 2 % 7
    path = shutil.copy(FIXTURE.with_stem("version-2"), tmp_path)

    def sweep(l2, **options):
        y, folds = np.arange(12.0) % 5, np.arange(12) % 3
        return jb.sweep(jb.LinearRegression(), {"l2": l2}, x, y, folds=folds, **options).scores

    resumed = sweep(np.nextafter([0.1, 3], [1, 0]), checkpoint=path)
    assert_array_equal(resumed[:, 0], [100, 200])
    assert_allclose(resumed[:, 1:], sweep([0.1, 3])[:, 1:])
    with pytest.raises(ValueError, match="other settings"):
        sweep([0.1, 3 + 1e-9], checkpoint=path)


def test_large_and_sparse_tables_are_hashed_whole(monkeypatch):
    x = np.arange(60.0).reshape(20, 3)
    whole = digest(x)
    monkeypatch.setattr(fingerprint, "BLOCK_BYTES", 100)
    assert digest(np.asfortranarray(x)) == whole
    assert (
        digest(sparse.csr_array(x)) == digest(sparse.csr_array(x)) != digest(sparse.csr_array(-x))
    )


def users_functions():
    def holding(value):
        return lambda z: (value, z)

    def reading(scale):
        return eval("lambda z: (lambda: SCALE)() * z", {"SCALE": scale, "__name__": "__main__"})

    def layers(activation):
        return eqx.nn.MLP(2, 1, 3, 1, activation, key=jax.random.key(0))

    def estimator(power):
        return type("Own", (jb.Estimator,), {"apply": lambda self, params, x: x**power})()

    held = [1, 2, (8,), (8, 8), jnp.tanh, jnp.sin, jnp.ones(2), jnp.zeros(2), jax.random.key(0)]
    return [
        *(lambda z: z + 1, lambda z: z + 2, lambda z: z - 1, lambda z: z * (1, 0)),
        *(lambda z: z * (1, 1), lambda z: lambda: jnp.tanh(z), lambda z: lambda: jnp.sin(z)),
        *(jax.jit(lambda z: z * 3), jax.jit(lambda z: z * 4), jax.vmap(holding(5))),
        *(jax.vmap(holding(6)), *map(holding, held), reading(1), reading(2), users_functions),
        *(layers(jax.nn.relu).__call__, layers(jnp.tanh).__call__, estimator(1), estimator(2)),
    ]


def test_any_edit_to_a_users_code_shows_and_another_process_agrees():
    digests = list(map(digest, users_functions()))
    assert len(set(digests)) == len(digests)
    script = f"from {__name__} import *; print(*map(digest, users_functions()))"
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root)
    assert printed.split() == digests


def test_a_version_1_checkpoint_resumes(tmp_path, folds_run):
    """The file holds the first of three folds."""
    x = np.arange(24.0).reshape(12, 2) ** 2 % 7
    arguments = jb.LinearRegression(), {"l2": [0, 3]}, x, np.arange(12.0) % 5
    path = shutil.copy(FIXTURE, tmp_path)
    resumed = jb.sweep(*arguments, folds=np.arange(12) % 3, checkpoint=path)
    assert len(folds_run) == 2
    assert_allclose(resumed.scores, jb.sweep(*arguments, folds=np.arange(12) % 3).scores)

import contextlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest

pytest_plugins = ["tests.speed"]
jax.config.update("jax_numpy_rank_promotion", "raise")

DATA = Path(os.environ.get("JAXBASICS_DATA", Path(__file__).resolve().parents[2] / "shared/data"))


def pytest_addoption(parser):
    parser.addoption("--backend", choices=["gpu", "tpu"], help="tell the package that it is on one")


@pytest.fixture(autouse=True)
def told_backend(request, monkeypatch):
    """The work still runs on the CPU, but with the sizes and dtypes of the accelerator."""
    if backend := request.config.getoption("--backend", None):
        monkeypatch.setattr(jax, "default_backend", lambda: backend)


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets. Tests that need it skip where it is absent."""
    if not DATA.is_dir():
        pytest.skip("set JAXBASICS_DATA to the folder of public data sets")
    return DATA


@pytest.fixture
def x64(request, monkeypatch):
    """The module's arrays are copied, since JAX may go on taking those that it sees as float64."""
    for name, value in list(vars(request.module).items()):
        if isinstance(value, np.ndarray):
            monkeypatch.setattr(request.module, name, value.copy())
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def table():
    """103 rows, so that five folds are uneven: x, a number to predict, and a label."""
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(103, 6)).cumsum(1)
    value = plain @ rng.normal(size=6) / 2 + 2 * rng.normal(size=103)
    return plain * np.logspace(-2, 2, 6) + 40, value, value > 0


@pytest.fixture
def compilations():
    """A context that lists the programs that were lowered within it."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, seconds, **details):
            if "jaxpr_to_mlir" in event:
                seen.append(details)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


class Clock:
    """It ticks when it is read, and otherwise moves only when a test says so."""

    def __init__(self):
        self.now, self.tick = 0.0, 2.0**-9

    def __call__(self):
        self.now += self.tick
        return self.now

    def spend(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    """A test that uses this depends neither on real time nor on the speed of the machine."""
    # Imported late, so that `contract/shape_checks.py` can put its checks in first.
    from jaxbasics.runtime import roofline, stopwatch

    clock = Clock()
    monkeypatch.setattr(stopwatch, "clock", clock)
    monkeypatch.setattr(stopwatch, "wait_for_quiet", lambda: None)
    monkeypatch.setattr(roofline, "measure_roof", lambda *_: roofline.Roof(1e10, 1e10, 1e-6))
    return clock

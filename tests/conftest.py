import os
from pathlib import Path

import jax
import pytest
import scipy.linalg  # noqa: F401  (so that its BLAS is loaded, and limited below)
import threadpoolctl

# Idle BLAS threads spin, which makes small factorisations crawl when test workers share the cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1, "blas")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Compiling takes most of the suite's time. Set this to 0 to test fully optimised programs.
quick = os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
jax.config.update("jax_disable_most_optimizations", quick == "1")

MAPS = Path("/proc/self/maps")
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
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def forget_programs():
    """Each compiled program holds memory maps, of which a process may have only so many."""
    yield
    if MAPS.exists() and MAPS.read_bytes().count(b"\n") > 50_000:
        jax.clear_caches()

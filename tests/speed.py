"""Settings that make the suite quick. Nearly all its time goes into tracing and compiling.

`JAX_DISABLE_MOST_OPTIMIZATIONS=0` leaves XLA as a user has it, to test fully optimised programs.
"""

import functools
import gc
import os
import tempfile
import time
import types

import jax
import jaxlib.version
import pytest
import scipy.linalg  # noqa: F401  (so that its BLAS is loaded, and limited below)
import threadpoolctl

# These compile several times faster. An unknown flag ends the process, and later XLAs lack one.
QUICK_FLAGS_FOR_JAXLIB_0_10 = (
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_disable_hlo_passes=cpu-parallel-task-assigner,tree_reduction_rewriter",
)
OBJECTS_BETWEEN_COLLECTIONS = 50_000
MOST_MAPS = 45_000  # Linux ends a process that passes 65,530
SECONDS_PER_COUNT = 3  # of work between two counts of the maps, which are slow


def configure_jax(name, value):
    """Set an option in this process, and in those that it starts."""
    os.environ[name.upper()] = str(value)
    jax.config.update(name, value)


def pytest_configure(config):
    # Idle BLAS threads spin, which makes small factorisations crawl when workers share the cores.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpoolctl.threadpool_limits(1, "blas")
    # Lowering would otherwise note a Python traceback for each operation.
    configure_jax("jax_traceback_in_locations_limit", 0)
    if os.environ.get("JAX_DISABLE_MOST_OPTIMIZATIONS", "1") == "1":
        optimise_little()
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        share_compilations(config)
    # A worker may read an entry that another is still writing. JAX then compiles the program.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent::jax._src.compiler")


def optimise_little():
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    jax.config.update("jax_disable_most_optimizations", True)
    if jaxlib.version.__version__.startswith("0.10."):
        os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_FLAGS_FOR_JAXLIB_0_10))


def share_compilations(config):
    """Give all the workers one compilation cache, which lasts for this run."""
    folder = tempfile.TemporaryDirectory(prefix="jaxbasics-tests-")
    config.add_cleanup(folder.cleanup)
    configure_jax("jax_compilation_cache_dir", folder.name)
    configure_jax("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_collection_finish():
    """Tracing makes millions of objects, and Python would keep searching them all for cycles."""
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


@pytest.fixture(scope="session", autouse=True)
def patient_compiler():
    """The package's compiler, made to remember more programs than one user would need."""
    # Imported late, so that `contract/shape_checks.py` can put its checks in first.
    from jaxbasics.runtime import compiler

    compiler._compile = functools.cache(compiler._compile.__wrapped__)
    return compiler


@pytest.fixture(scope="session")
def last_count():
    return types.SimpleNamespace(time=time.process_time())


@pytest.fixture(autouse=True)
def forget_programs(patient_compiler, last_count):
    """Each compiled program holds memory maps, of which a process may have only so many."""
    yield
    if time.process_time() - last_count.time < SECONDS_PER_COUNT:
        return
    last_count.time = time.process_time()
    if patient_compiler.memory_maps() > MOST_MAPS:
        patient_compiler._compile.cache_clear()
        jax.clear_caches()
        gc.collect()

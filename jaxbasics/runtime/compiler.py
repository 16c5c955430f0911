"""Compile ahead of the call, which reveals a program's memory needs before it runs."""

import functools
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax._src.config import trace_context  # what JAX's own cache keys on; it has no public name
from jax.sharding import NamedSharding, PartitionSpec

from jaxbasics.data.memory import TooLargeError

# A CPU program holds hundreds of memory maps, and Linux kills a process that passes 65,530.
MOST_PROGRAMS = 64
MOST_MAPS = 50_000
MAPS = Path("/proc/self/maps")
PROGRAMS_PER_COUNT = 8  # counting the maps can take 50 ms, so it is done only this often
# On a CPU, jaxlib 0.10.2 gets some fused sums wrong: past 128 kB, the result repeats its start.
# Those fusions are turned off, and plain products still go to the same library.
SAFE_ON_0_10_2 = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}
OPTIONS: dict[str, Any] = SAFE_ON_0_10_2 if jax.lib.__version__ == "0.10.2" else {}
outermost_jit: Any = functools.partial(jax.jit, compiler_options=OPTIONS or None)
OLDER_GENERATOR: tuple = (("xla_cpu_use_fusion_emitters", False),)
SKIPPED_PASSES = (
    "cpu-parallel-task-assigner",  # it divides loops among XLA's own threads
    "tree_reduction_rewriter",  # it makes two kernels of each sum
    "cse_barrier_expander",  # it removes an `optimization_barrier` before fusion can see it
)
SERIAL: tuple = (
    ("xla_cpu_prefer_vector_width", 512),
    *SAFE_ON_0_10_2.items(),
    ("xla_cpu_parallel_codegen_split_count", 1),
    ("xla_disable_hlo_passes", ",".join(SKIPPED_PASSES)),
    ("xla_cpu_multi_thread_eigen", False),
)
# For a pass, LLVM's first level compiles in two thirds of the time, and runs as fast as its third.
LIGHTLY_OPTIMISED: tuple = (("xla_backend_optimization_level", 1),)
_locks = [threading.RLock() for _ in range(251)]  # enough that two programs seldom share one
_program_numbers = itertools.count()


class Program(NamedTuple):
    run: jax.stages.Compiled
    memory: int  # the bytes that one call allocates on each device


def compiled(
    function: Callable, arguments: Any, *static: Any, quickly: bool = False, serial: bool = False
) -> Program:
    """`function(arguments, *static)` for any arguments of these shapes, dtypes and shardings.

    If they span several hosts, the result is copied to all, so that each can read it.
    `quickly` takes XLA's older CPU code generator: half the time to compile, but slower scatters.
    A `serial` program keeps to one CPU core, because the caller's own threads divide the work.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype, _spread(leaf)) for leaf in leaves)
    wanted: tuple = ()  # of XLA's options
    if quickly or serial:
        wanted += OLDER_GENERATOR
    if serial:
        wanted += SERIAL
    if serial and not jax.config.read("jax_disable_most_optimizations"):
        wanted += LIGHTLY_OPTIMISED
    key = (function, tree, shapes, static, wanted, trace_context())
    # Threads that want the same program wait for one of them to compile it.
    with _locks[hash(key) % len(_locks)]:
        return _compile(*key)


def fetch(result: Any, abandon: threading.Event | None = None) -> Any:
    """`jax.device_get`, but waiting in Python, where Ctrl-C can end the wait."""
    start = time.monotonic()
    for leaf in jax.tree.leaves(result):
        while not leaf.is_ready():
            if abandon and abandon.is_set():
                raise CancelledError
            time.sleep(min((time.monotonic() - start) / 30, 0.05))
    return jax.device_get(result)


def memory_maps() -> int:
    """How many this process holds, or 0 where the system does not say."""
    return MAPS.read_bytes().count(b"\n") if MAPS.exists() else 0


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _compile(
    function: Callable, tree: Any, shapes: tuple, static: tuple, wanted: tuple, context: Any
) -> Program:
    # JAX itself keeps whatever ran outside these programs, for every shape that it has seen.
    if next(_program_numbers) % PROGRAMS_PER_COUNT == 0 and memory_maps() > MOST_MAPS:
        jax.clear_caches()
    arguments = tree.unflatten(jax.ShapeDtypeStruct(*shape, sharding=s) for *shape, s in shapes)
    meshes = [sharding.mesh for *_, sharding in shapes if sharding and jax.process_count() > 1]
    everywhere = NamedSharding(meshes[0], PartitionSpec()) if meshes else None
    # JAX keeps a function's programs for as long as the function lives, so this one is disposable.
    disposable = functools.wraps(function)(lambda arguments: function(arguments, *static))
    try:
        lowered = jax.jit(disposable, out_shardings=everywhere).lower(arguments)
        run = _with_options(lowered, wanted)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise TooLargeError(
            "The device has too little memory for this work. Use fewer rows or features, or a "
            f"smaller model. Its compiler said: {str(error).splitlines()[0]}"
        ) from None
    plan = run.memory_analysis()
    return Program(run, plan.temp_size_in_bytes + plan.output_size_in_bytes if plan else 0)


def _with_options(lowered: jax.stages.Lowered, wanted: tuple) -> jax.stages.Compiled:
    """The options only save time, so any that this version of XLA has dropped are left out."""
    try:
        return lowered.compile(OPTIONS | dict(wanted))
    except jax.errors.JaxRuntimeError as error:
        if not wanted or "RESOURCE_EXHAUSTED" in str(error):
            raise
        return _with_options(lowered, wanted[1:])


def _spread(leaf: Any) -> NamedSharding | None:
    """An array's sharding, if it is laid out over a mesh of devices."""
    sharding = getattr(leaf, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None

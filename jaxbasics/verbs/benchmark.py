"""Time any JAX function, eager and compiled, beside plain ones."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxbasics.data.checks import warn
from jaxbasics.data.memory import require_host_memory
from jaxbasics.results.benchmark import BenchmarkResult, measurements
from jaxbasics.runtime import roofline
from jaxbasics.runtime.agreement import Tolerance
from jaxbasics.runtime.race import RUNNERS, Batch, Call, Race

DEFAULT_BATCH = 16
LOOPS = (
    "f has a compiled loop. XLA counts its body once, so flops, bytes and the limit are those of "
    "one iteration. Eager, it may be compiled anew at every call."
)
NO_ARRAYS = (
    "make_args gave no NumPy array, so XLA may have worked out the answer while compiling. "
    "Pass the data as arrays."
)
OPAQUE = "f calls a library routine, such as LAPACK's, whose work XLA does not count."


def benchmark(
    f: Callable[..., Any],
    make_args: Callable[[int], tuple],
    sizes: int | Iterable[int],
    against: Mapping[str, Callable[..., Any]] | None = None,
    *,
    vmap: bool | int = False,
    in_axes: Sequence[int | None] | None = None,
    against_batch: Mapping[str, Callable[..., Any]] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    repeats: int = 5,
    budget: float = 0.2,
) -> BenchmarkResult:
    """Time `f(*make_args(size))`, eager and under `jit`, beside the functions in `against`.

    Every function gets the same values and dtypes, and must give the same answer. They take turns
    until each one's median time is known to 1%.

    Args:
        f: the JAX function to time.
        make_args: a function from a size to a tuple of arguments. NumPy arrays, or pytrees of
            them, are traced. Anything else in the tuple stays a constant.
        sizes: one size, or several.
        against: other functions by name, such as `{"numpy": g}`.
        vmap: also time a batch of this many calls (16 for True), under `vmap` and in a loop. Each
            call gets its own result of `make_args`.
        in_axes: for each argument, 0 if it varies over the batch, or None if the calls share it.
        against_batch: other functions by name that take the whole batch, as `vmap(f, in_axes)`
            does.
        rtol: the relative difference allowed between answers. By default it allows for rounding.
        atol: the absolute difference allowed between answers, likewise.
        repeats: the fewest turns that each function takes within its budget.
        budget: the seconds that a function may use at one size before it stops taking turns.

    Returns:
        A `BenchmarkResult`, which prints as a table of times, and has `table()` and `plot()`.

    >>> import jaxbasics as jb, numpy as np
    >>> def make_args(size):
    ...     return (np.ones(size, np.float32),)
    >>> result = jb.benchmark(lambda x: 2 * x, make_args, sizes=[100], budget=0.01)
    >>> result.table()["runner"].to_list()
    ['eager', 'jit']
    """
    given = sizes if isinstance(sizes, Iterable) else [sizes]
    counts = list(dict.fromkeys(_count(size, "A size") for size in given))
    batch_size = _read_batch_size(vmap)
    repeats = _count(repeats, "repeats")
    peers = _peers(against, RUNNERS)
    batch_peers = _peers(against_batch, [*RUNNERS, *(against or ())])
    if not counts:
        raise ValueError("sizes is empty. Give one or more, as in sizes=[100, 10_000].")
    if not batch_size and (in_axes is not None or batch_peers):
        raise ValueError("in_axes and against_batch describe a batch. Give its size as vmap=.")
    for name, value in {"budget": budget, "rtol": rtol or 0, "atol": atol or 0}.items():
        if not isinstance(value, numbers.Real) or not 0 <= float(value) < np.inf:
            raise ValueError(f"{name} is {value!r}. Give a finite number that is at least 0.")

    device = jax.device_put(0).device
    rows, doubts, notes = [], [], []
    for size in counts:
        arguments = _draw(make_args, size)
        call = Call.of(arguments)
        # Left alone, JAX would narrow 64-bit arrays, and a GPU would round float32 products.
        with jax.enable_x64(_needs_x64(call)), jax.default_matmul_precision("highest"):
            double = any(a.dtype in (np.float64, np.complex128) for a in call.arrays)
            # This also starts the compiler, which is no function's cost.
            roof = roofline.measure_roof(device, np.float64 if double else np.float32)
            race = Race(f, call, Tolerance(rtol, atol))
            race.enter_one(peers)
            if batch_size:
                batch = _batch(make_args, size, arguments, batch_size, in_axes)
                race.enter_batch(batch, batch_peers)
            results = race.run(repeats, budget)
        rows += measurements(size, results, roof)
        doubts += race.doubts
        if not call.arrays:
            doubts.append(NO_ARRAYS)
        for work in (result.built.work for result in results.values() if result.built):
            if work.loops:
                notes.append(LOOPS)
            if work.opaque:
                notes.append(OPAQUE)
    for doubt in dict.fromkeys(doubts):
        warn(doubt)
    return BenchmarkResult(rows, device.device_kind, list(dict.fromkeys(doubts + notes)))


def _read_batch_size(vmap: bool | int) -> int:
    """How many calls make a batch, or 0 if none is to be timed."""
    if vmap is True:
        return DEFAULT_BATCH
    return _count(vmap, "vmap") if vmap else 0


def _count(value: Any, name: str) -> int:
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or value < 1:
        raise ValueError(f"{name} is {value!r}. Give a whole number that is at least 1.")
    return int(float(value))


def _peers(given: Any, taken: Sequence[str]) -> Mapping[str, Callable]:
    """The user's other functions by name, checked against the names that are `taken`."""
    peers = {} if given is None else given
    if not isinstance(peers, Mapping) or not all(
        isinstance(name, str) and callable(peer) for name, peer in peers.items()
    ):
        raise ValueError(f'Give the other functions by name, as in {{"numpy": g}}, not {given!r}.')
    if clashes := [name for name in peers if name in taken]:
        raise ValueError(f"Another runner is already named {clashes[0]!r}. Choose another name.")
    return peers


def _draw(make_args: Callable, size: int) -> tuple:
    """One call's arguments, with their arrays on the host."""
    arguments = make_args(size)
    if not isinstance(arguments, tuple | list):
        raise ValueError(
            f"make_args returned {type(arguments).__name__}. Return a tuple of arguments: "
            "for one array, (x,)."
        )
    return jax.tree.map(_on_host, tuple(arguments))


def _on_host(leaf: Any) -> Any:
    """A random key has no NumPy form, and stays a constant."""
    numeric = isinstance(leaf, jax.Array) and isinstance(leaf.dtype, np.dtype)
    return np.asarray(leaf) if numeric else leaf


def _needs_x64(call: Call) -> bool:
    wide = (np.float64, np.complex128, np.int64, np.uint64)
    return jax.enable_x64.value or any(array.dtype in wide for array in call.arrays)


def _batch(make_args: Callable, size: int, first: tuple, batch_size: int, in_axes: Any) -> Batch:
    """The arguments of a batch of calls: `first` and further draws, stacked where they vary."""
    in_axes = (0,) * len(first) if in_axes in (None, 0) else in_axes
    if not isinstance(in_axes, tuple | list) or len(in_axes) != len(first):
        raise ValueError(f"in_axes is {in_axes!r}. Give one entry for each of f's arguments.")
    axes = [axis for axis, part in zip(in_axes, first, strict=True) for _ in Call.of(part).arrays]
    if 0 not in axes or any(axis not in (0, None) for axis in in_axes):
        raise ValueError(
            f"in_axes is {in_axes!r}. Give None for an argument that the batch shares, and 0 for "
            "one that varies. At least one must vary, and be a NumPy array or a NumPy number."
        )
    arrays = Call.of(first).arrays
    varying = [index for index, axis in enumerate(axes) if axis == 0]
    needed = 3 * batch_size * sum(arrays[index].nbytes for index in varying)
    require_host_memory(
        needed, f"A batch of {batch_size} at size {size:,}", "Give a smaller vmap=."
    )
    columns = {index: [arrays[index]] for index in varying}
    for _ in range(batch_size - 1):
        drawn = Call.of(_draw(make_args, size)).arrays
        if [(a.shape, a.dtype) for a in drawn] != [(a.shape, a.dtype) for a in arrays]:
            raise ValueError("For vmap, make_args must give the same shapes and dtypes each time.")
        for index, column in columns.items():
            column.append(drawn[index])
    stacked = [np.stack(columns[i]) if i in columns else array for i, array in enumerate(arrays)]
    return Batch(stacked, axes, batch_size)

"""One function on one set of arguments, run in every way and timed beside its peers."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbasics.runtime import agreement, roofline
from jaxbasics.runtime.stopwatch import Job, Timing, take_turns

EAGER = "eager"
JIT = "jit"
LOOP = "jit loop"
VMAP = "vmap"
RUNNERS = (EAGER, JIT, LOOP, VMAP)


class Call(NamedTuple):
    """Arguments, split into the arrays that JAX traces and the rest, which stay constants."""

    arrays: list[Any]
    constants: list[Any]  # with None in each array's place
    structure: Any

    @classmethod
    def of(cls, arguments: tuple) -> "Call":
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf for leaf in leaves if is_array(leaf)]
        return cls(arrays, [None if is_array(leaf) else leaf for leaf in leaves], structure)

    def arguments(self, arrays: Iterable[Any]) -> tuple:
        rest = iter(arrays)
        return self.structure.unflatten(next(rest) if c is None else c for c in self.constants)


class Batch(NamedTuple):
    """The arrays of several calls."""

    arrays: list[Any]
    axes: list[int | None]  # 0 for those that are stacked, None for those that all calls share
    size: int

    def arrays_of(self, arrays: Sequence[Any], index: int) -> list[Any]:
        """One call's arrays, with the shared ones taken from `arrays`."""
        parts = zip(self.arrays, arrays, self.axes, strict=True)
        return [shared if axis is None else stacked[index] for stacked, shared, axis in parts]


class Result(NamedTuple):
    """One runner's times. They cover `calls` calls of the function."""

    calls: int
    run: Timing
    transfer: float | None = None  # the arguments to the device, and the answer back
    built: roofline.Built | None = None


class Entry(NamedTuple):
    job: Job
    calls: int = 1
    transfer: Job | None = None
    built: roofline.Built | None = None


@dataclasses.dataclass
class Race:
    """Entering a runner compiles it, warms it up and checks its answer. Then `run` times all."""

    f: Callable
    call: Call
    tolerance: agreement.Tolerance
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)
    doubts: list[str] = dataclasses.field(default_factory=list)

    def enter_one(self, peers: Mapping[str, Callable]) -> None:
        """Enter one call of f, eager and under `jit`, and of each peer."""
        placed = jax.device_put(self.call.arrays)
        try:
            built = roofline.build(self._apply, placed)
        except Exception as error:
            self._apply(placed)  # a plain bug is raised as it is
            raise ValueError(
                f"f runs eagerly, but not under jit ({type(error).__name__}). It must use "
                "jax.numpy, return arrays, and let no array's value decide a shape or a Python "
                "branch: see jnp.where and jax.lax.cond. A plain function belongs in against=."
            ) from error
        answer = jax.device_get(built.run(placed))
        if not jax.tree.leaves(answer):
            raise ValueError("f returns nothing, so jit would drop all its work. Return a result.")
        self._check("eager f", answer, jax.device_get(self._apply(placed)))
        for name, peer in peers.items():
            self._enter_peer(name, peer, self.call.arrays, answer, calls=1)
        transfer = _transfer(self.call.arrays, built.run(placed))
        arguments = self.call.arguments(placed)
        self.entries[EAGER] = Entry(Job(_waiting(self.f), lambda: arguments), 1, transfer)
        self.entries[JIT] = Entry(Job(_waiting(built.run), lambda: (placed,)), 1, transfer, built)

    def enter_batch(self, batch: Batch, peers: Mapping[str, Callable]) -> None:
        """Enter a batch of calls: as a loop over the jitted f, under `vmap`, and for each peer."""
        one = self.entries[JIT].built
        assert one is not None
        placed = jax.device_put(batch.arrays)
        calls = [jax.device_put(batch.arrays_of(placed, index)) for index in range(batch.size)]
        loop = _waiting(lambda: [one.run(arrays) for arrays in calls])
        answer = jax.tree.map(lambda *parts: np.stack(parts), *jax.device_get(loop()))

        built = roofline.build(jax.vmap(self._apply, in_axes=(batch.axes,)), placed)
        self._check("vmap(f)", answer, jax.device_get(built.run(placed)))
        for name, peer in peers.items():
            self._enter_peer(name, peer, batch.arrays, answer, batch.size)
        transfer = _transfer(batch.arrays, built.run(placed))
        job = _waiting(built.run)
        self.entries[LOOP] = Entry(Job(loop), batch.size, transfer, one)
        self.entries[VMAP] = Entry(Job(job, lambda: (placed,)), batch.size, transfer, built)

    def run(self, repeats: int, budget: float) -> dict[str, Result]:
        jobs = [job for e in self.entries.values() for job in (e.job, e.transfer) if job]
        times = take_turns(jobs, repeats, budget)
        return {
            name: Result(calls, times[job], times[transfer].seconds if transfer else None, built)
            for name, (job, calls, transfer, built) in self.entries.items()
        }

    def _enter_peer(self, name: str, peer: Callable, arrays: list, answer: Any, calls: int) -> None:
        def copies() -> tuple:
            return self.call.arguments(map(np.copy, arrays))

        own = copies()
        theirs = peer(*own)
        self._check(repr(name), answer, theirs)
        # Looking for something to wait for takes as long as a small NumPy call.
        on_device = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(theirs))
        run = _waiting(peer) if on_device else peer
        # A peer that works in place would otherwise be timed on its own output.
        pairs = zip(Call.of(own).arrays, arrays, strict=False)
        intact = all(a.shape == b.shape and a.tobytes() == b.tobytes() for a, b in pairs)
        self.entries[name] = Entry(Job(run, (lambda: own) if intact else copies), calls)

    def _apply(self, arrays: Sequence[Any]) -> Any:
        return self.f(*self.call.arguments(arrays))

    def _check(self, name: str, answer: Any, other: Any) -> None:
        self.doubts += agreement.compare(answer, other, name, self.tolerance, self.call.arrays)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _waiting(function: Callable) -> Callable:
    """The function, made to wait for its result, since JAX returns before its work is done."""
    return lambda *arguments: jax.block_until_ready(function(*arguments))


def _transfer(arrays: list[Any], answer: Any) -> Job:
    def there_and_back(answer: Any) -> None:
        jax.block_until_ready(jax.device_put(arrays))
        jax.device_get(answer)

    # An array keeps its host copy once fetched, so each call needs a new one.
    return Job(there_and_back, _waiting(lambda: (jax.device_put(answer, may_alias=False),)))

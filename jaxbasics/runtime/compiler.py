"""Compile ahead of the call, which reveals a program's memory needs before it runs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec


class Program(NamedTuple):
    run: jax.stages.Compiled
    memory: int  # the bytes that one call allocates on each device


def compiled(function: Callable, arguments: Any, *static: Any) -> Program:
    """`function(arguments, *static)` for any arguments of these shapes, dtypes and shardings.

    If they span several hosts, the result is copied to all, so that each can read it.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype, _spread(leaf)) for leaf in leaves)
    return _compile(function, tree, shapes, static, jax.config.jax_enable_x64)  # type: ignore[attr-defined]


# A CPU program holds hundreds of memory maps, and Linux kills a process that passes 65,530.
@functools.lru_cache(maxsize=64)
def _compile(function: Callable, tree: Any, shapes: tuple, static: tuple, x64: bool) -> Program:
    arguments = tree.unflatten(jax.ShapeDtypeStruct(*shape, sharding=s) for *shape, s in shapes)
    meshes = [sharding.mesh for *_, sharding in shapes if sharding and jax.process_count() > 1]
    everywhere = NamedSharding(meshes[0], PartitionSpec()) if meshes else None
    # JAX keeps a function's programs for as long as the function lives, so this one is disposable.
    disposable = functools.wraps(function)(lambda arguments: function(arguments, *static))
    run = jax.jit(disposable, out_shardings=everywhere).lower(arguments).compile()
    plan = run.memory_analysis()
    return Program(run, plan.temp_size_in_bytes + plan.output_size_in_bytes if plan else 0)


def _spread(leaf: Any) -> NamedSharding | None:
    sharding = getattr(leaf, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None

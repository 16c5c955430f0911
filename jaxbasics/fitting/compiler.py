"""Compile ahead of the call, which reveals a program's memory needs before it runs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def compiled(function: Callable, arguments: Any, *static: Any) -> jax.stages.Compiled:
    """`function(arguments, *static)` for any arguments of these shapes, dtypes and shardings.

    If they span several hosts, the result is copied to all, so that each can read it.
    """
    leaves, tree = jax.tree.flatten(arguments)
    shapes = tuple((leaf.shape, leaf.dtype, _spread(leaf)) for leaf in leaves)
    return _compile(function, tree, shapes, static, jax.config.jax_enable_x64)  # type: ignore[attr-defined]


@functools.lru_cache(maxsize=256)
def _compile(
    function: Callable, tree: Any, shapes: tuple, static: tuple, x64: bool
) -> jax.stages.Compiled:
    arguments = tree.unflatten(jax.ShapeDtypeStruct(*shape, sharding=s) for *shape, s in shapes)
    meshes = [sharding.mesh for *_, sharding in shapes if sharding and jax.process_count() > 1]
    everywhere = NamedSharding(meshes[0], PartitionSpec()) if meshes else None
    jitted = jax.jit(function, static_argnums=range(1, 1 + len(static)), out_shardings=everywhere)
    return jitted.lower(arguments, *static).compile()


def _spread(leaf: Any) -> NamedSharding | None:
    sharding = getattr(leaf, "sharding", None)
    return sharding if isinstance(sharding, NamedSharding) else None

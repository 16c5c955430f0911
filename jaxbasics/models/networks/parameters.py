"""Which of a network's parameters are trained, and which are penalised, by Flax's conventions."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array

from jaxbasics.core.estimator import Params

TRAINED = "params"  # the one Linen collection that gradients change
STATISTICS = "batch_stats"
BOXES = ("value", "raw_value")  # what Flax's wrappers call the array that they hold
SHORT_BIAS = re.compile(r"b(\d+|_.*)?")  # b, b1, b_out


def trainable(params: Params) -> Params:
    """The params without Linen's other collections, and with None for NNX's other variables."""

    def kept(node: Any) -> Any:
        if _is_nnx_constant(node):
            return None
        constants = _constant_collections(node)
        if constants:
            return {name: trainable(part) for name, part in node.items() if name not in constants}
        return node

    return jax.tree.map(kept, params, is_leaf=_holds_constants)


def with_trained(start: Params, trained: Params) -> Params:
    """The inverse of `trainable`: what it left out comes from `start`."""

    def merged(old: Any, new: Any) -> Any:
        if _is_nnx_constant(old):
            return old
        if _constant_collections(old):
            changed = {name: with_trained(old[name], part) for name, part in new.items()}
            return type(old)({**old, **changed})
        return new

    return jax.tree.map(merged, start, trained, is_leaf=_holds_constants)


def penalised(params: Params) -> list[Array]:
    """The arrays that have two or more axes and are no biases."""
    leaves = jax.tree.leaves_with_path(params)
    return [leaf for path, leaf in leaves if leaf.ndim > 1 and not _is_bias(_name(path), leaf)]


def _is_bias(name: str, leaf: Array) -> bool:
    """A matrix may be called b too, so that name counts only for a vector with spare axes."""
    is_vector = leaf.size == max(leaf.shape)
    return "bias" in name.lower() or (is_vector and bool(SHORT_BIAS.fullmatch(name)))


def _name(path: tuple[Any, ...]) -> str:
    """The last name on a leaf's path, past positions in lists and past Flax's wrappers."""
    for key in reversed(path):
        if isinstance(key, jax.tree_util.GetAttrKey) and key.name not in BOXES:
            return key.name
        if isinstance(key, jax.tree_util.DictKey) and isinstance(key.key, str):
            return key.key
    return ""


def _holds_constants(node: Any) -> bool:
    return _is_nnx_constant(node) or bool(_constant_collections(node))


def _constant_collections(node: Any) -> set[str]:
    """If this is a dict of Linen collections, the names of those that are not trained.

    A collection is itself a dict. An array beside them, or another module's variables, is the
    user's own addition, and is trained.
    """
    if not isinstance(node, Mapping) or isinstance(node, _nnx("State")):
        return set()
    constants = {STATISTICS} & node.keys()
    if isinstance(node.get(TRAINED), Mapping):
        dicts = {name for name, part in node.items() if isinstance(part, Mapping)}
        constants |= {name for name in dicts - {TRAINED} if TRAINED not in node[name]}
    return constants


def _is_nnx_constant(node: Any) -> bool:
    return isinstance(node, _nnx("Variable")) and not isinstance(node, _nnx("Param"))


def _nnx(name: str) -> Any:
    """One of NNX's classes, for `isinstance`. Unless the user imported NNX, nothing can be one."""
    return getattr(sys.modules.get("flax.nnx"), name, ())

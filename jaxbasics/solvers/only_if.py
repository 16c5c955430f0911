"""A conditional step that stays cheap under `vmap`.

When its condition differs within a batch of fits, `lax.cond` always runs both branches, and gives
each fit a copy of every array that they read, such as the table. `only_if` asks instead whether any
fit needs the step, which is one answer for all. Each fit then keeps or drops the result.

`custom_vmap` lets a function say what it computes for a batch. Its rule returns the result, and
whether that result has the batch's axis.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

Conditions = Bool[Array, "*fits"]


def only_if(condition: Bool[Array, ""], change: Callable[[Any], Any], tree: Any) -> Any:
    """`change(tree)` if the condition holds, or else the tree as it is.

    The change must keep the tree's shapes and dtypes. In a batch, it also runs for the fits whose
    condition is false.
    """

    def change_where_needed(tree: Any) -> Any:
        return optax.tree.where(_keeps_change(condition), change(tree), tree)

    return jax.lax.cond(_for_any_fit(condition), change_where_needed, lambda tree: tree, tree)


@custom_vmap
def _for_any_fit(condition: Conditions) -> Bool[Array, ""]:
    return condition.any()


@_for_any_fit.def_vmap
def _for_any_fit_in_batch(size: int, is_batched: Any, conditions: Conditions) -> tuple[Array, bool]:
    return _for_any_fit(conditions), False  # the call lets an outer `vmap` apply this rule too


@custom_vmap
def _keeps_change(condition: Bool[Array, ""]) -> Bool[Array, ""]:
    """In a batch, each fit's own condition. For a lone fit, True.

    A lone fit gets here only if it needs the change, and XLA drops a `where` on a constant.
    """
    return jnp.array(True)


@_keeps_change.def_vmap
def _keeps_change_in_batch(size: int, is_batched: Any, needed: Conditions) -> tuple[Array, bool]:
    return needed, True

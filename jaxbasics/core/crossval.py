"""Cross-validation as a pure, differentiable function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, checked_rows, mean_held_out_loss


class Folds(NamedTuple):
    """Each fold as two weight vectors. With one shape for every fold, `vmap` can batch them."""

    train: Float[ArrayLike, "folds rows"]
    test: Float[ArrayLike, "folds rows"]


def cv_loss(
    model: Estimator,
    x: Float[Array, "rows ..."],
    y: Float[Array, "rows ..."] | None,
    folds: Folds,
    *,
    weight: Float[Array, " rows"] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """The mean held-out loss: log loss for classes, half the squared error for regression.

    Two classes are 0 and 1, and more are one-hot.
    `jax.grad(cv_loss)(model, ...)` is a model whose settings are the derivatives.
    """
    rows = checked_rows(model, x, y, weight)
    if not isinstance(folds, Folds) or jnp.shape(folds.train)[1:] != rows.weight.shape:
        raise ValueError(
            f"cv_loss takes Folds of shape (folds, {len(rows.weight)}), such as "
            "jb.splits.kfold gives."
        )

    def held_out_loss(fold: Folds) -> Float[Array, ""]:
        train, test = (rows.weight * jnp.asarray(part, rows.x.dtype) for part in fold)
        params, _ = model.solve(rows.x, rows.y, weight=train, key=key)
        return mean_held_out_loss(model, params, checked_rows(model, rows.x, rows.y, test))

    return map_folds(held_out_loss, folds).mean()


def map_folds(function: Callable[[Any], Any], folds: Any) -> Any:
    """Run a function on each fold: all at once to fill an accelerator, in turn on a CPU's cache."""
    count = len(jax.tree.leaves(folds)[0])
    return jax.lax.map(
        function, folds, batch_size=None if jax.default_backend() == "cpu" else count
    )

"""The host's arrays for what a sweep keeps. Their shapes are known before anything is fitted.

An *outline* is a pytree of `jax.ShapeDtypeStruct`: the shapes and dtypes of arrays, without values.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.core.folds import Folds
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.memory import require_host_memory, require_memory
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.params import LinearParams
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.memory import read_max_memory
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import precision_scope, search_features
from jaxbasics.search.arguments.grid import Batch
from jaxbasics.search.compiled.curves import Curves, count_epochs
from jaxbasics.search.compiled.keeping import NO_RECORDS, SCORES_ONLY, Keep, Records

SMALLER = "Use fewer candidates or folds, or keep less."


class Store(NamedTuple):
    """Records whose arrays have the leading axes (candidates, folds), and are filled in place."""

    keep: Keep
    records: Records

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """By their names in a checkpoint."""
        return {f"kept.{index}": leaf for index, leaf in enumerate(jax.tree.leaves(self.records))}

    def put(self, members: np.ndarray, folds: np.ndarray, records: Records) -> None:
        """Enter a chunk's records, which come as (folds, members, ...). A curve may be short."""
        for kept, new in zip(*map(jax.tree.leaves, (self.records, records)), strict=True):
            kept[members[None], folds[:, None], *map(slice, new.shape[2:])] = new

    def rest_of(self, max_memory: int | None) -> int | None:
        """What this store leaves of the user's bound, for the fits to work in."""
        if max_memory is None:
            return None
        held = sum(array.nbytes for array in self.arrays.values())
        return max(read_max_memory(max_memory) - held, 1)


NO_STORE = Store(SCORES_ONLY, NO_RECORDS)


def open_store(
    keep: Keep,
    batches: list[Batch],
    data: Dataset,
    folds: Folds,
    dtype: Any,
    max_memory: int | None,
) -> Store:
    """An empty store for these candidates, or a refusal that says why there can be none."""
    if not any(keep):
        return NO_STORE
    if jax.process_count() > 1:
        raise ValueError("keep does not work across several hosts. Leave it out, or use one host.")
    models = [batch.model for batch in batches]
    if all(map(on_engine, models)):
        dtype = np.dtype(np.float64)
    else:
        pool = Placement().pool
        dtype = search_features(models, data.x, dtype, pool, data.y, not keep.params).dtype

    outline = Records(
        params=_shared_outline(models, _rows_outline(data, folds, dtype)) if keep.params else None,
        curves=_curves_outline(models, dtype) if keep.history else None,
    )
    fits = (sum(len(batch.members) for batch in batches), np.shape(folds.train)[0])
    one_fit = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(outline))
    needed = one_fit * math.prod(fits)
    what = f"What is kept of {math.prod(fits):,} fits"
    require_memory(needed, read_max_memory(max_memory), what, "is allowed by max_memory", SMALLER)
    require_host_memory(needed, what, SMALLER)

    def filled(tree: Any, value: float) -> Any:
        return jax.tree.map(lambda leaf: np.full(fits + leaf.shape, value, leaf.dtype), tree)

    return Store(keep, Records(filled(outline.params, 0), filled(outline.curves, np.nan)))


def _curves_outline(models: list[Estimator], dtype: np.dtype) -> Curves:
    longest = 0
    for model in models:
        epochs = count_epochs(model)
        if epochs is None:
            raise ValueError(
                f"A history follows training from epoch to epoch, which {model!r} does not allow. "
                "Use a network, or a linear model with solver=jb.GradientDescent()."
            )
        longest = max(longest, epochs)
    return Curves._make([jax.ShapeDtypeStruct((longest,), dtype)] * len(Curves._fields))


def _rows_outline(data: Dataset, folds: Folds, dtype: np.dtype) -> Rows:
    """As many rows as the longest fold trains on, since some models' params are their rows."""
    longest = max(np.count_nonzero(data.training_weight(part)) for part in np.asarray(folds.train))
    shapes = jax.tree.map(
        lambda part: jax.ShapeDtypeStruct((longest, *part.shape[1:]), dtype),
        (data.x, data.y, data.weight, data.offset),
    )
    return Rows(*shapes)


def _shared_outline(models: list[Estimator], rows: Rows) -> Params:
    """The shapes of the params, which must be the same for all the models."""
    first = _params_outline(models[0], rows)
    for model in models[1:]:
        if _shapes(_params_outline(model, rows)) != _shapes(first):
            raise ValueError(
                f"The params of {models[0]!r} and of {model!r} differ in shape, so they cannot be "
                'stacked. Sweep each shape by itself, or leave "params" out of keep.'
            )
    return first


def _params_outline(model: Estimator, rows: Rows) -> Params:
    def params(rows: Rows) -> Params:
        key = jax.random.key(0)
        if not on_engine(model):
            return model.solve(rows.x, rows.y, key=key, **rows.keywords)[0]
        # These shapes are plain, so the exact solvers need not be traced for them.
        early, _, rows = Pipeline(*steps_of(model))._solve_transforms(rows, key)
        outputs, features = rows.y.shape[1:], rows.x.shape[1]
        own = LinearParams(jnp.zeros((*outputs, features)), jnp.zeros(outputs))
        return (*early, own) if isinstance(model, Pipeline) else own

    with precision_scope(rows.x.dtype):
        return jax.eval_shape(params, rows)


def _shapes(tree: Any) -> tuple[Any, list[tuple[int, ...]]]:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [leaf.shape for leaf in leaves]

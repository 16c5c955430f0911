"""The steps before a linear model that are not affine, and so give each fold its own features."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.memory import require_memory
from jaxbasics.engine.layout import FoldedRows
from jaxbasics.engine.resources import Resources, on_device, rounded_up
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.precision import resolve_dtype

KEPT_BYTES = 2**22  # of one fold's params; larger ones are learned again when they are needed


class LearnedSteps(NamedTuple):
    params: tuple[Params, ...]
    status: Any  # the worst among the steps


def transformed(
    steps: tuple[Estimator, ...],
    model: Estimator,
    rows: FoldedRows,
    seed: int,
    resources: Resources,
    kept: dict[Any, LearnedSteps],
) -> tuple[FoldedRows, LearnedSteps]:
    """One fold's rows after the steps that come before this model, and what the steps learned.

    One program serves every fold and the refit. `kept` spares later work on the same fold, such as
    out-of-fold predictions, from fitting the steps again.
    """
    dtype = resolve_dtype(None, np.float64)
    train = _padded(rows, dtype)
    # Unless a step reads the model's loss, a placeholder keeps its settings out of the programs.
    reads_loss = any(step._traits.reads_loss for step in steps)
    pipeline = Pipeline(*steps, model.replace(l2=0) if reads_loss else Estimator())
    key = (pipeline, _digest(train))
    pipeline = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), pipeline)

    def run(function: Callable, *arguments: Any) -> Any:
        program = compiled(function, arguments, quickly=True)
        remedy = "Use fewer rows or features."
        require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
        return fetch(program.run(arguments), resources.stop)

    with on_device(resources.devices_for(dtype)[0], dtype):
        learned = kept.get(key) or run(_learn, pipeline, train, np.uint32(seed))
        features = run(_apply, pipeline, learned.params, train.x)
    if sum(leaf.nbytes for leaf in jax.tree.leaves(learned)) <= KEPT_BYTES:
        kept[key] = learned
    return rows.with_features(features[: rows.train.shape[1]]), learned


def _padded(rows: FoldedRows, dtype: np.dtype) -> Rows:
    """The fold's rows as the pure core takes them, padded to one of a few sizes."""
    count = rows.train.shape[1]
    index = np.arange(max(rounded_up(count, digits=4), -(-count // 32) * 32))

    def pad(values: np.ndarray) -> Any:
        return values.take(index, 0, mode="clip").astype(dtype, copy=False)

    def rows_first(cells: np.ndarray) -> np.ndarray:
        outputs = cells.reshape(-1, count)
        return outputs[0] if len(outputs) == 1 else outputs.T

    offset = None if rows.offset is None else pad(rows_first(rows.offset))
    return Rows(pad(rows.x), pad(rows_first(rows.y)), pad(rows.train[0]) * (index < count), offset)


def _digest(train: Rows) -> bytes:
    """Of the weights and the targets. Within one search, the weights settle what x is."""
    return hashlib.sha1(train.weight.tobytes() + train.y.tobytes()).digest()


def _learn(arguments: tuple[Pipeline, Rows, Array]) -> LearnedSteps:
    pipeline, train, seed = arguments
    # Zero weight would not cancel a held-out row that overflows.
    is_counted = train.weight.reshape(-1, *[1] * (train.x.ndim - 1)) > 0
    seen = jnp.where(is_counted, train.x, train.x[train.weight.argmax()][None])
    params, status, _ = pipeline._solve_transforms(train._replace(x=seen), jax.random.key(seed))
    return LearnedSteps(params, status)


def _apply(arguments: tuple[Pipeline, tuple[Params, ...], Array]) -> Array:
    pipeline, params, x = arguments
    return pipeline._features(params, x)

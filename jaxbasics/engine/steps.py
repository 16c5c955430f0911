"""The steps before a linear model that are not affine, and so give each fold its own features."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.memory import require_memory
from jaxbasics.engine.layout import FoldedRows
from jaxbasics.engine.resources import Resources, divided_up, on_device, rounded_up
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.precision import resolve_dtype


class LearnedSteps(NamedTuple):
    params: tuple[Params, ...]
    status: Any  # the worst among the steps


def transformed(
    steps: tuple[Estimator, ...],
    model: Estimator,
    rows: FoldedRows,
    seed: int,
    resources: Resources,
    learned: LearnedSteps | None = None,
) -> tuple[FoldedRows, LearnedSteps]:
    """One fold's rows after the steps that come before this model, and what the steps learned.

    One program serves every fold and the refit. If the steps have already been fitted to this
    fold, pass what they `learned`.
    """
    dtype = resolve_dtype(None, np.float64)
    train = _padded(rows, dtype)
    pipeline = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), _as_pipeline(steps, model))

    def run(function: Callable, *arguments: Any) -> Any:
        program = compiled(function, arguments, quickly=True)
        remedy = "Use fewer rows or features."
        require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
        return fetch(program.run(arguments), resources.stop)

    with on_device(resources.devices_for(dtype)[0], dtype):
        learned = learned or run(_learn, pipeline, train, np.uint32(seed))
        features = run(_apply, pipeline, learned.params, train.x)
    return rows.with_features(features[: rows.train.shape[1]]), learned


def steps_key(steps: tuple[Estimator, ...], model: Estimator, rows: FoldedRows) -> Hashable:
    """Equal for two calls of `transformed` in one search only if the steps learn the same.

    It leaves out x, because within one search the weights settle what that is.
    """
    digest = hashlib.sha1(rows.train[0].tobytes() + rows.y.tobytes()).digest()
    return _as_pipeline(steps, model), digest


def _as_pipeline(steps: tuple[Estimator, ...], model: Estimator) -> Pipeline:
    """Unless a step reads the model's loss, a placeholder keeps its settings out of programs."""
    reads_loss = any(step._traits.reads_loss for step in steps)
    return Pipeline(*steps, model.replace(l2=0) if reads_loss else Estimator())


def _padded(rows: FoldedRows, dtype: np.dtype) -> Rows:
    """The fold's rows as the pure core takes them, padded to one of a few sizes."""
    count = rows.train.shape[1]
    index = np.arange(max(rounded_up(count, significant_bits=4), divided_up(count, 32) * 32))

    def pad(values: np.ndarray) -> Any:
        return values.take(index, 0, mode="clip").astype(dtype, copy=False)

    def rows_first(cells: np.ndarray) -> np.ndarray:
        outputs = cells.reshape(-1, count)
        return outputs[0] if len(outputs) == 1 else outputs.T

    offset = None if rows.offset is None else pad(rows_first(rows.offset))
    return Rows(pad(rows.x), pad(rows_first(rows.y)), pad(rows.train[0]) * (index < count), offset)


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

"""A cross-validated score as a function of a setting's logarithm, with its gradient."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.core.settings import Setting
from jaxbasics.features.batching import score_alone
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.precision import fit_dtype, precision_scope
from jaxbasics.search.search import Search
from jaxbasics.search.stepping import Point, Vector


@dataclasses.dataclass(frozen=True)
class Landscape:
    """Its loss is the metric, with the sign that makes lower better."""

    search: Search
    setting: Setting
    metric: Metric

    @property
    def sign(self) -> int:
        return -1 if self.metric.higher_is_better else 1

    def values(self, position: Vector) -> Vector:
        rule = self.setting.rule
        return np.clip(np.exp(position), rule.at_least or rule.above or 0, rule.at_most)

    def coarse(self, folds: Folds, positions: Vector) -> Vector:
        """The loss at each of many single values, by a batched sweep."""
        candidates = [{self.setting.path: value} for value in self.values(positions).tolist()]
        scores, status = self.search.score(candidates, folds, (self.metric,))
        losses = self.sign * scores[..., 0].mean(1)
        return np.where((status <= Status.FINISHED).all(1) & np.isfinite(losses), losses, np.inf)

    def at(self, folds: Folds, member: Int[np.ndarray, "*features"], position: Vector) -> Point:
        """`position` has an entry for each group, and `member` names each feature's group."""
        search, data, values = self.search, self.search.dataset, self.values(position)
        dtype = fit_dtype(search.model, data.x, data.y, search.dtype)
        cast = partial(jax.tree.map, partial(np.asarray, dtype=dtype))
        with precision_scope(dtype):
            shared = jax.device_put(cast((search.model, values[member], data.x, data.y)))

        def one_fold(train: np.ndarray, test: np.ndarray) -> Any:
            weights = cast((data.training_weight(train), data.weight * test))
            with precision_scope(dtype):  # the scope belongs to a thread
                return jax.device_get(
                    _fold(self.setting.path, self.metric, *shared, weights, np.uint32(search.seed))
                )

        train, test = map(np.asarray, folds)
        first = one_fold(train[0], test[0])  # alone, so that only one thread compiles
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = [first, *pool.map(one_fold, train[1:], test[1:])]
        scores, status, slopes = (np.array(part, float) for part in zip(*results, strict=True))
        # A group's slope is the sum of its features'; and d/d log v = v · d/dv.
        gradient = self.sign * values * np.bincount(member.ravel(), slopes.mean(0).ravel())
        sound = (status <= Status.FINISHED).all() and np.isfinite([*scores, *gradient]).all()
        return Point(position, self.sign * scores.mean() if sound else np.inf, gradient)


@partial(jax.jit, static_argnums=(0, 1))
def _fold(
    path: str,
    metric: Metric,
    model: Estimator,
    value: Float[Array, "*features"],
    x: Float[Array, "rows ..."],
    y: Any,
    weights: tuple[Float[Array, " rows"], Float[Array, " rows"]],
    seed: Array,
) -> tuple[Array, Array, Array]:
    """One fold's score, its fit's status, and the score's derivative in the setting."""
    train, test = (Rows(x, y, weight) for weight in weights)

    def score(output: Array, rows: Rows) -> Array:
        return metric(output, rows.x if rows.y is None else rows.y, rows.weight)

    def held_out(value: Array) -> tuple[Array, Array]:
        return score_alone(model._with(path, value), train, test, jax.random.key(seed), score)

    (result, status), slope = jax.value_and_grad(held_out, has_aux=True)(value)
    return result, status, slope


def has_slope(metric: Metric, y: Float[np.ndarray, "rows ..."]) -> bool:
    """False for a metric that counts or ranks rows, and so moves only in jumps."""
    outputs = np.random.default_rng(0).standard_normal(y.shape, np.float32)
    return bool(jnp.any(jax.jit(jax.grad(metric.__call__))(outputs, y.astype(np.float32))))

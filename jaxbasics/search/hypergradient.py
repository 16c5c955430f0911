"""A cross-validated score as a function of a setting's logarithm, with its gradient."""

import dataclasses
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator, Status
from jaxbasics.core.settings import Setting
from jaxbasics.data.memory import require_host_memory
from jaxbasics.features.batching import score_alone
from jaxbasics.linear.shortcuts import linear_step, on_engine
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import fetch, outermost_jit
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.runtime.threads import parallel_map
from jaxbasics.search.linear_fits import score_slopes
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
        y, below = self.search.dataset.y, rule.below
        if self.setting.field.name == "power" and y is not None and not y.all():
            below = 2  # from there on a target of zero is impossible
        highest = rule.at_most if below is None else below - 1e-3
        return np.clip(np.exp(position), rule.at_least or rule.above or 0, highest)

    def coarse(self, folds: Folds, positions: Vector) -> Vector:
        """The loss at each of many single values, by a batched sweep."""
        candidates = [{self.setting.path: value} for value in self.values(positions).tolist()]
        scores, status = self.search.score(candidates, folds, (self.metric,))
        losses = self.sign * scores[..., 0].mean(1)
        return np.where((status <= Status.FINISHED).all(1) & np.isfinite(losses), losses, np.inf)

    def at(self, folds: Folds, member: Int[np.ndarray, "*features"], position: Vector) -> Point:
        """`position` has an entry for each group, and `member` names each feature's group."""
        values, name = self.values(position), self.setting.field.name
        model = self.search.model._with(self.setting.path, values[member])
        if name in ("l1", "l2") and on_engine(model) and linear_step(model)._loss.form != "kinked":
            results = score_slopes(self.search.linear, model, name, folds, self.metric)
        else:
            results = self._traced(folds, values[member])
        scores, status, slopes = (np.array(part, float) for part in zip(*results, strict=True))
        # A group's slope is the sum of its features'; and d/d log v = v · d/dv.
        gradient = (
            self.sign
            * values
            * np.bincount(*np.broadcast_arrays(member.ravel(), slopes.mean(0).ravel()))
        )
        sound = (status <= Status.FINISHED).all() and np.isfinite([*scores, *gradient]).all()
        return Point(position, self.sign * scores.mean() if sound else np.inf, gradient)

    def _traced(self, folds: Folds, value: np.ndarray) -> list[Any]:
        """By `jax.grad` through the model's own `solve`."""
        search, data = self.search, self.search.dataset
        dtype = resolve_dtype(search.dtype, search.model._traits.fit_dtype)
        cast = partial(jax.tree.map, partial(np.asarray, dtype=dtype))
        x = data.x
        if sparse.issparse(x):
            what = f"X as a dense table, for the slope in {self.setting.field.name},"
            require_host_memory(64 * x.shape[0] * x.shape[1], what, "Use jb.sweep.")
            x = x.toarray()
        with precision_scope(dtype):
            shared = jax.device_put(cast((search.model, value, x, data.y)))

        def one_fold(train: np.ndarray, test: np.ndarray) -> Any:
            weights = cast((data.training_weight(train), data.weight * test))
            with precision_scope(dtype):  # the scope belongs to a thread
                seed = np.uint32(search.seed)
                return fetch(_fold(self.setting.path, self.metric, *shared, weights, seed))

        train, test = map(np.asarray, folds)
        first = one_fold(train[0], test[0])  # alone, so that only one thread compiles
        with parallel_map(len(train) - 1) as each:
            return [first, *each(one_fold, train[1:], test[1:])]


@partial(outermost_jit, static_argnums=(0, 1))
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
    outputs = (
        np.random.default_rng(0)
        .uniform(-1 if metric.task != "regression" else 0.1, 1, y.shape)
        .astype(np.float32)
    )
    return bool(jnp.any(outermost_jit(jax.grad(metric.__call__))(outputs, y.astype(np.float32))))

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
from jaxbasics.data.vocabulary import each_vocabulary
from jaxbasics.features.batching import score_alone
from jaxbasics.linear.shortcuts import linear_step, on_engine
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import fetch, outermost_jit
from jaxbasics.runtime.precision import precision_scope, resolve_dtype
from jaxbasics.runtime.threads import parallel_map
from jaxbasics.search.linear.fits import score_slopes
from jaxbasics.search.search import Search
from jaxbasics.search.tuning.stepping import Point, Vector

MARGIN = 1e-3  # how far a value stays below a bound that it may not reach


@dataclasses.dataclass(frozen=True)
class Landscape:
    """The function that `tune` minimises.

    A *position* is the logarithm of the setting's values. The *loss* there is the metric's mean
    over the folds, with the sign that makes lower better.
    """

    search: Search
    setting: Setting
    metric: Metric

    @property
    def sign(self) -> int:
        return -1 if self.metric.higher_is_better else 1

    def values(self, position: Vector) -> Vector:
        """The setting's values at a position, kept within the range that the setting allows."""
        rule = self.setting.rule
        y = self.search.dataset.y
        below = rule.below
        if self.setting.field.name == "power" and y is not None and not y.all():
            below = 2  # from there on a target of zero is impossible
        highest = rule.at_most if below is None else below - MARGIN
        return np.clip(np.exp(position), rule.at_least or rule.above or 0, highest)

    def coarse(self, folds: Folds, positions: Vector) -> Vector:
        """The loss at each of many single values, by a batched sweep."""
        candidates = [{self.setting.path: value} for value in self.values(positions).tolist()]
        scores, status = self.search.score(candidates, folds, (self.metric,))
        losses = self.sign * scores[..., 0].mean(1)
        return np.where((status <= Status.FINISHED).all(1) & np.isfinite(losses), losses, np.inf)

    def at(self, folds: Folds, member: Int[np.ndarray, "*features"], position: Vector) -> Point:
        """The loss and its gradient.

        `position` has an entry for each group of features, and `member` names each feature's group.
        """
        values = self.values(position)
        model = self.search.model._with(self.setting.path, values[member])
        results = []
        for dataset, own in each_vocabulary(self.search.dataset, folds):
            part = dataclasses.replace(
                self, search=dataclasses.replace(self.search, dataset=dataset)
            )
            some = Folds(*(np.asarray(weights)[own] for weights in folds))
            results += part._on_engine(some, model) or part._traced(some, values[member])
        scores, status, slopes = (np.array(part, float) for part in zip(*results, strict=True))
        # A group's slope is the sum of its features'; and d/d log v = v · d/dv.
        by_group = np.bincount(*np.broadcast_arrays(member.ravel(), slopes.mean(0).ravel()))
        gradient = self.sign * values * by_group
        sound = (status <= Status.FINISHED).all() and np.isfinite([*scores, *gradient]).all()
        return Point(position, self.sign * scores.mean() if sound else np.inf, gradient)

    def _on_engine(self, folds: Folds, model: Estimator) -> list[Any] | None:
        """Each fold's (score, status, slopes) from the linear engine, or None if it cannot say.

        It differentiates by a penalty that is the product of two settings, such as l2 · l2_scale.
        """
        name = self.setting.field.name
        penalty = name.removesuffix("_scale")
        if penalty not in ("l1", "l2") or not on_engine(model):
            return None
        last = linear_step(model)
        other = getattr(last, f"{penalty}_scale" if name == penalty else penalty)
        if last._loss.form == "kinked" or np.ndim(other) > 1:
            return None
        factor = 1.0 if other is None else other
        each_fold = score_slopes(self.search.linear, model, penalty, folds, self.metric)
        return [(score, status, factor * slopes) for score, status, slopes in each_fold]

    def _traced(self, folds: Folds, value: np.ndarray) -> list[Any]:
        """Each fold's (score, status, slopes), by `jax.grad` through the model's own `solve`."""
        search = self.search
        data = search.dataset
        dtype = resolve_dtype(search.dtype, search.model._traits.fit_dtype)
        cast = partial(jax.tree.map, partial(np.asarray, dtype=dtype))
        x = data.x
        if sparse.issparse(x):
            what = f"X as a dense table, for the slope in {self.setting.field.name},"
            require_host_memory(64 * x.shape[0] * x.shape[1], what, "Use jb.sweep.")
            x = x.toarray()
        with precision_scope(dtype):
            shared = jax.device_put(cast((search.model, value, x, data.y, data.offset)))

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
    offset: Any,
    weights: tuple[Float[Array, " rows"], Float[Array, " rows"]],
    seed: Array,
) -> tuple[Array, Array, Array]:
    """One fold's score, its fit's status, and the score's derivative in the setting."""
    train, test = (Rows(x, y, weight, offset) for weight in weights)

    def score(output: Array, rows: Rows) -> Array:
        return metric(output, rows.x if rows.y is None else rows.y, rows.weight)

    def held_out(value: Array) -> tuple[Array, Array]:
        return score_alone(model._with(path, value), train, test, jax.random.key(seed), score)

    (result, status), slope = jax.value_and_grad(held_out, has_aux=True)(value)
    return result, status, slope


def has_slope(metric: Metric, y: Float[np.ndarray, "rows ..."]) -> bool:
    """False for a metric that counts or ranks rows, and so moves only in jumps."""
    lowest = 0.1 if metric.task == "regression" else -1  # a deviance needs positive predictions
    outputs = np.random.default_rng(0).uniform(lowest, 1, y.shape).astype(np.float32)
    gradient = outermost_jit(jax.grad(metric.__call__))(outputs, y.astype(np.float32))
    return bool(jnp.any(gradient))

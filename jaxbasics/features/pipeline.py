"""Steps and a model as one estimator, so that every step is fitted inside the fold."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.arrays import Rows
from jaxbasics.estimator import UNSURE, Estimator, Info, Params, Score, Scored, Status, Swept


def _of_step(index: int, name: str) -> Any:
    return property(lambda self: getattr(self.steps[index], name))


class Pipeline(Estimator):
    """Transforms, then any estimator. Its params are a tuple with each step's own.

    A setting that only one step has is also the pipeline's attribute: `pipeline.l2`.
    """

    steps: tuple[Estimator, ...]

    def __init__(self, *steps: Estimator) -> None:
        if not steps or not all(isinstance(step, Estimator) for step in steps):
            raise ValueError(
                "Pipeline takes estimators as its arguments: "
                "Pipeline(StandardScaler(), LogisticRegression())."
            )
        vars(self)["steps"] = tuple(inner for step in steps for inner in steps_of(step))
        for step in self.steps[:-1]:
            if step.task != "transform":
                raise ValueError(f"{step!r} makes no features, so it must be the last step.")

    task = _of_step(-1, "task")
    _default_metrics = _of_step(-1, "_default_metrics")
    _fit_dtype = _of_step(-1, "_fit_dtype")
    _search_dtype = _of_step(-1, "_search_dtype")
    _input_axes = _of_step(0, "_input_axes")
    _takes_lengths = _of_step(0, "_takes_lengths")
    _fills_missing = _of_step(0, "_fills_missing")

    def solve(
        self,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[tuple[Params, ...], Info]:
        params, status, train = self._solve_transforms(self._as_rows(x, y, weight), key)
        last, info = self.steps[-1].solve(train.x, train.y, weight=train.weight, key=key)
        return (*params, last), info._replace(status=jnp.maximum(status, info.status))

    def apply(self, params: tuple[Params, ...], x: Float[Array, "rows ..."]) -> Array:
        return self.steps[-1].apply(params[-1], self._features(params, x))

    def objective(
        self,
        params: tuple[Params, ...],
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
    ) -> Float[Array, ""]:
        return self.steps[-1].objective(params[-1], self._features(params, x), y, weight=weight)

    def _features(self, params: tuple[Params, ...], x: Array) -> Array:
        """x as the last step sees it."""
        for step, learned in zip(self.steps[:-1], params, strict=False):
            x = step.apply(learned, x)
        return x

    def _solve_transforms(
        self, train: Rows, key: PRNGKeyArray | None
    ) -> tuple[tuple[Params, ...], Array, Rows]:
        """The params of all steps but the last, their worst status, and the rows they produce."""
        params, status = [], jnp.int32(Status.CONVERGED)
        for index, step in enumerate(self.steps[:-1]):
            step_key = None if key is None else jax.random.fold_in(key, index)
            learned, info = step.solve(train.x, train.y, weight=train.weight, key=step_key)
            train = train._replace(x=step.apply(learned, train.x))
            params.append(learned)
            status = jnp.maximum(status, info.status)
        return tuple(params), status, train

    def _batches(self, path: str) -> bool:
        # An earlier step's setting changes the features, and then there is no work to share.
        index, _, rest = path.partition(".")
        return int(index) == len(self.steps) - 1 and self.steps[-1]._batches(rest)

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        params, early, train = self._solve_transforms(train, key)
        test = test._replace(x=self._features(params, test.x))
        swept = {path.partition(".")[2]: values for path, values in swept.items()}
        scores, status = self.steps[-1]._sweep(swept, train, test, key, score)
        return scores, jnp.where(status == UNSURE, UNSURE, jnp.maximum(early, status))

    def _fit_and_score(
        self, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> tuple[Array, Array]:
        params, early, train = self._solve_transforms(train, key)
        test = test._replace(x=self._features(params, test.x))
        scores, status = self.steps[-1]._fit_and_score(train, test, key, score)
        return scores, jnp.maximum(early, status)

    def _held_out_loss(self, params: tuple[Params, ...], rows: Rows) -> Float[Array, " rows"]:
        rows = rows._replace(x=self._features(params, rows.x))
        return self.steps[-1]._held_out_loss(params[-1], rows)

    def _stand_in(self) -> Estimator | None:
        last = self.steps[-1]._stand_in()
        return last and Pipeline(*self.steps[:-1], last)

    def _facts(self, params: tuple[Params, ...], train: Rows) -> dict[str, Array]:
        return self.steps[-1]._facts(params[-1], train._replace(x=self._features(params, train.x)))

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        last = self.steps[-1]
        grid = last._default_grid(_transformed(self, train) if last._grid_needs_x else train)
        shared = {setting.field.name for step in self.steps[:-1] for setting in step._settings()}
        prefix = f"{type(last).__name__.lower()}."
        return {prefix * (key in shared) + key: values for key, values in grid.items()}

    def _advice(self, status: Status) -> str:
        return self.steps[-1]._advice(status)

    @property
    def _ignores_origin(self) -> bool:
        return next((s._ignores_origin for s in self.steps if not s._fills_missing), False)

    @property
    def _needs_only_moments(self) -> bool:
        return all(step._needs_only_moments for step in self.steps)

    @property
    def _fewest_rows(self) -> int:
        return max(step._fewest_rows for step in self.steps)

    def _children(self) -> dict[str, Any]:
        return {str(index): step for index, step in enumerate(self.steps)}

    def _with_child(self, name: str, value: Any) -> Self:
        return type(self)(*(self._children() | {name: value}).values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "steps":
            raise AttributeError(name)
        try:
            return self._find(name).value
        except ValueError as error:
            raise AttributeError(str(error)) from None

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(repr, self.steps))})"


@jax.jit
def _transformed(pipeline: Pipeline, train: Rows) -> Rows:
    return pipeline._solve_transforms(train, None)[2]


def steps_of(model: Estimator) -> tuple[Estimator, ...]:
    """Any model as a sequence of steps."""
    return model.steps if isinstance(model, Pipeline) else (model,)


def fitted_steps(model: Estimator, params: Params) -> list[tuple[Estimator, Params]]:
    """Each step beside its own params."""
    each = params if isinstance(model, Pipeline) else (params,)
    return list(zip(steps_of(model), each, strict=True))

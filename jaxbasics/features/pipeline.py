"""Steps and a model as one estimator, so that every step is fitted inside the fold."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Params,
    Status,
    Traits,
    checked_fit,
    checked_rows,
)
from jaxbasics.core.settings import USUAL_METHODS, no_attribute
from jaxbasics.numerics.arrays import Rows


class Pipeline(Estimator):
    """Transforms, then any estimator. Its params are a tuple with each step's own.

    A setting that only one step has is also the pipeline's attribute: `pipeline.l2`.

    Args:
        *steps: the estimators, in order and without names. All but the last must make features.

    >>> import jaxbasics as jb
    >>> pipeline = jb.Pipeline(jb.StandardScaler(), jb.PCA(2), jb.LinearRegression(l2=0.5))
    >>> pipeline.task, pipeline.k, pipeline.l2
    ('regression', 2, 0.5)
    """

    steps: tuple[Estimator, ...]

    def __init__(self, *steps: Estimator) -> None:
        causes = [not_an_estimator(step) for step in steps if not isinstance(step, Estimator)]
        if causes or not steps:
            raise ValueError(
                "Pipeline takes estimators as its arguments: "
                f"jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression()). {''.join(causes[:1])}"
            )
        vars(self)["steps"] = tuple(inner for step in steps for inner in steps_of(step))
        for step in self.steps[:-1]:
            if step.task != "transform":
                raise ValueError(f"{step!r} makes no features, so it must be the last step.")

    @property
    def task(self) -> str:
        return self.steps[-1].task

    @property
    def _traits(self) -> Traits:
        """The first step says what goes in, and the last what comes out."""
        each = [step._traits for step in self.steps]
        return each[-1]._replace(
            input_axes=each[0].input_axes,
            takes_lengths=each[0].takes_lengths,
            takes_sparse=each[0].takes_sparse,
            takes_tokens=each[0].takes_tokens,
            fills_missing=each[0].fills_missing,
            ignores_origin=next((t.ignores_origin for t in each if not t.fills_missing), False),
            reads_loss=any(traits.reads_loss for traits in each),
            fewest_rows=max(traits.fewest_rows for traits in each),
        )

    @property
    def _takes_multi_hot(self) -> bool:
        return self.steps[-1]._takes_multi_hot

    def _takes_target(self, y: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return self.steps[-1]._takes_target(y)

    def solve(
        self,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        offset: Float[Array, "rows ..."] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[tuple[Params, ...], Info]:
        """Fit each step on the output of the one before. The status is the worst of theirs."""
        rows = checked_rows(self, x, y, weight, offset)
        params, status, train = self._solve_transforms(rows, key)
        last, info = self.steps[-1].solve(train.x, train.y, key=key, **train.keywords)
        worst = jnp.maximum(status, jnp.asarray(info.status, status.dtype))
        return checked_fit((*params, last), info._replace(status=worst))

    def apply(self, params: tuple[Params, ...], x: Float[Array, "rows ..."]) -> Array:
        """The last step's output, on the features that the other steps make of x."""
        return self.steps[-1]._output(params[-1], self._features(params, x))

    def objective(
        self,
        params: tuple[Params, ...],
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        offset: Float[Array, "rows ..."] | None = None,
    ) -> Float[Array, ""]:
        """The last step's objective, on the features that the other steps make of x."""
        features = self._features(params, checked_rows(self, x, None, weight).x)
        if_any = {} if offset is None else {"offset": offset}
        return self.steps[-1].objective(params[-1], features, y, weight=weight, **if_any)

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
            learned, info = step._solve_before(self.steps[-1], train, step_key)
            train = train._replace(x=step.apply(learned, train.x))
            params.append(learned)
            status = jnp.maximum(status, jnp.asarray(info.status, status.dtype))
        return tuple(params), status, train

    def _held_out_loss(self, params: tuple[Params, ...], rows: Rows) -> Float[Array, " rows"]:
        rows = rows._replace(x=self._features(params, rows.x))
        return self.steps[-1]._held_out_loss(params[-1], rows)

    def _facts(self, params: tuple[Params, ...], train: Rows) -> dict[str, Array]:
        return self.steps[-1]._facts(params[-1], train._replace(x=self._features(params, train.x)))

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        last = self.steps[-1]
        if last._traits.grid_needs_x:
            transform = _transformer(jax.tree.structure(self), train.x.shape)
            train = train._replace(x=transform(self, train))
        grid = last._default_grid(train)
        shared = {setting.field.name for step in self.steps[:-1] for setting in step._settings()}
        prefix = f"{type(last).__name__.lower()}."
        # A key that an earlier step has too must say which step it means.
        return {(prefix + key if key in shared else key): values for key, values in grid.items()}

    def _advice(self, status: Status) -> str:
        return self.steps[-1]._advice(status)

    def _children(self) -> dict[str, Any]:
        return {str(index): step for index, step in enumerate(self.steps)}

    def _with_child(self, name: str, value: Any) -> Self:
        return type(self)(*(self._children() | {name: value}).values())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "steps":
            raise AttributeError(name)
        if name in USUAL_METHODS:
            raise no_attribute(self, name)
        try:
            return self._find(name).value
        except ValueError as error:
            raise AttributeError(str(error)) from None

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(repr, self.steps))})"


@functools.lru_cache(maxsize=8)
def _transformer(*key: Any) -> Callable[[Pipeline, Rows], Array]:
    """A jitted function from a pipeline and its rows to the features that its last step sees.

    There is one for each key, since JAX frees a program only along with its function.
    """
    return jax.jit(lambda pipeline, train: pipeline._solve_transforms(train, None)[2].x)


def not_an_estimator(given: Any) -> str:
    """What was given in an estimator's place, and what to write instead."""
    kind = given if isinstance(given, type) else type(given)
    if issubclass(kind, Estimator):
        return f"{kind.__name__} is the class: write {kind.__name__}()."
    if hasattr(kind, "get_params"):
        return (
            f"This {kind.__name__} is a scikit-learn estimator, which JAX cannot trace. Use "
            "jaxbasics' own, or put those of jaxbasics.sklearn in scikit-learn's tools."
        )
    if hasattr(given, "params") and isinstance(getattr(given, "model", None), Estimator):
        return "This one is already fitted: pass its .model."
    if isinstance(given, list | tuple):
        return f"This is a {kind.__name__}: give steps one by one to jb.Pipeline, without names."
    return f"This is of type {kind.__name__}, and not a model such as jb.LogisticRegression()."


def steps_of(model: Estimator) -> tuple[Estimator, ...]:
    """Any model as a sequence of steps."""
    return model.steps if isinstance(model, Pipeline) else (model,)


def fitted_steps(model: Estimator, params: Params) -> list[tuple[Estimator, Params]]:
    """Each step beside its own params."""
    each = params if isinstance(model, Pipeline) else (params,)
    return list(zip(steps_of(model), each, strict=True))

"""Cross-validation as a pure, differentiable function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import metrics
from jaxbasics.core.candidates import stack_candidates
from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Params,
    Status,
    Swept,
    checked_rows,
    mean_held_out_loss,
    scored_output,
    scored_targets,
)
from jaxbasics.core.folds import Folds, Split, checked_folds
from jaxbasics.core.weight_check import check_weight_is_used
from jaxbasics.metrics import Metric
from jaxbasics.numerics.arrays import Rows

# From a candidate, its fit and the held-out rows, to the score.
Judge = Callable[[Estimator, Params, Info, Rows], Float[Array, ""]]


def cv_scores(
    model: Estimator,
    grid: Any,
    x: Float[Array, "rows ..."],
    y: Float[Array, "rows ..."] | None,
    folds: Folds | Split,
    *,
    metric: str | Metric | None = None,
    weight: Float[Array, " rows"] | None = None,
    offset: Float[Array, "rows ..."] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, "candidates folds"]:
    """Each candidate's score on each fold: `jb.sweep`'s `scores`, as a pure function.

    `jit`, `vmap` and `grad` apply to it, in the grid's values, the model, the data and the weights.

    Args:
        model: an estimator or a pipeline. It keeps the settings that the grid does not name.
        grid: a dict of arrays (their product), or a list of dicts, of continuous settings. JAX
            sorts the keys of a dict that is an argument of `jit`, which changes the candidates'
            order. So build the dict inside your function, or pass an `OrderedDict`.
        x, y: arrays, as `solve` takes them. Two classes are 0 and 1, and more are one-hot.
        folds: `Folds`, or a split, from `jb.splits`.
        metric: one from `jb.metrics`, or its name; a fit that diverged then scores NaN. By default
            the score is the held-out loss: log loss, half the squared error, or a family's own.
        weight: a row counts as this many copies, in training and in scoring.
        offset: added to a linear model's logits. For an exposure, give its logarithm.
        key: for a model that draws random numbers. `jb.sweep` uses `jax.random.key(seed)`.

    Returns:
        The scores, of shape (candidates, folds).

    >>> import jaxbasics as jb
    >>> x = jnp.arange(12.0)[:, None]
    >>> folds = jb.splits.kfold(12, 3)
    >>> cv_scores(jb.LinearRegression(), {"l2": [0.1, 10]}, x, 2 * x[:, 0], folds).shape
    (2, 3)
    """
    model, x = model._with_array(x, y)  # a network packs a pytree x, and learns to unpack it
    rows = checked_rows(model, x, y, weight, offset)
    folds = checked_folds(folds, len(rows.weight), rows.weight.dtype)
    candidates = stack_candidates(model, grid, rows.weight.dtype)
    judge = _held_out_loss if metric is None else _judge_by(metric, model, candidates, rows)

    def score(settings: Swept, fold: Folds) -> Float[Array, ""]:
        """One candidate on one fold. A fold is only weights, so every fit has the same shapes."""
        candidate = model.replace(**settings)
        train = rows._replace(weight=rows.weight * fold.train)
        params, info = candidate.solve(train.x, train.y, key=key, **train.keywords)
        held_out = checked_rows(candidate, rows.x, rows.y, rows.weight * fold.test, rows.offset)
        return judge(candidate, params, info, held_out)

    # An empty grid is one candidate: the model as it is.
    over_candidates = jax.vmap(score, in_axes=(0, None), axis_size=None if candidates else 1)
    # The folds are mapped too: by `vmap` on an accelerator, and one after another on a CPU.
    over_folds = map_folds(lambda fold: over_candidates(candidates, fold), folds)
    return over_folds.T


def cv_loss(
    model: Estimator,
    x: Float[Array, "rows ..."],
    y: Float[Array, "rows ..."] | None,
    folds: Folds | Split,
    *,
    weight: Float[Array, " rows"] | None = None,
    offset: Float[Array, "rows ..."] | None = None,
    key: PRNGKeyArray | None = None,
) -> Float[Array, ""]:
    """The mean held-out loss: log loss for classes, half the squared error for regression.

    It is `cv_scores` with one candidate, the model itself, averaged over the folds.
    `jax.grad(cv_loss)(model, ...)` is a model whose settings are the derivatives.

    Args:
        model, x, y, folds, weight, offset, key: as in `cv_scores`.

    Returns:
        One number.

    >>> import jaxbasics as jb
    >>> x = jnp.arange(12.0)[:, None]
    >>> folds = jb.splits.kfold(12, 3)
    >>> loss = jax.jit(lambda l2: cv_loss(jb.LinearRegression(l2=l2), x, 2 * x[:, 0], folds))
    >>> bool(loss(0.1) < loss(10.0))
    True
    """
    return cv_scores(model, {}, x, y, folds, weight=weight, offset=offset, key=key).mean()


def map_folds(function: Callable[[Any], Any], folds: Any) -> Any:
    """Run a function on each fold, and stack the results.

    With a `batch_size`, `lax.map` is `vmap`, which fills an accelerator. Without one it is a loop,
    which suits a CPU because one fold's arrays stay in its cache.
    """
    count = len(jax.tree.leaves(folds)[0])
    batch_size = None if jax.default_backend() == "cpu" else count
    return jax.lax.map(function, folds, batch_size=batch_size)


def _held_out_loss(candidate: Estimator, params: Params, _: Info, rows: Rows) -> Float[Array, ""]:
    return mean_held_out_loss(candidate, params, rows)


def _judge_by(given: Any, model: Estimator, candidates: Swept, rows: Rows) -> Judge:
    named = getattr(metrics, given, None) if isinstance(given, str) else given
    metric = metrics.for_task(named, model.task)
    if metric is None:
        raise ValueError(
            f"{given!r} is not a metric for {model.task}. Give one from jb.metrics or its name, or "
            "wrap your own function: jb.metrics.Metric(function, higher_is_better=...)."
        )
    check_weight_is_used(metric, model.task, scored_targets(model, rows).shape[1:])
    options = _metric_options(metric, model, candidates)

    def judge(candidate: Estimator, params: Params, info: Info, rows: Rows) -> Float[Array, ""]:
        outputs = scored_output(candidate, params, rows.x, rows.offset)
        score = metric(outputs, scored_targets(candidate, rows), rows.weight, **options)
        # A loss shows by itself that a fit diverged, but an accuracy could look plausible.
        return jnp.where(info.status == Status.NOT_FINITE.value, jnp.nan, score)

    return judge


def _metric_options(metric: Metric, model: Estimator, candidates: Swept) -> dict[str, Any]:
    """The `power` or `quantile` for a metric that takes one.

    It is the candidates' own if they all agree. Otherwise it is the model's, so that all of them
    are scored on one scale.
    """
    name = {metrics.tweedie_deviance: "power", metrics.pinball: "quantile"}.get(metric)
    for setting in model._settings():
        if setting.field.name == name:
            values = candidates.get(setting.path, jnp.asarray([setting.value]))
            return {name: jnp.where((values == values[0]).all(), values[0], setting.value)}
    return {}

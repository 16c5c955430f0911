"""The contract between a model and the verbs."""

import enum
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.settings import Settings
from jaxbasics.numerics.arrays import (
    Rows,
    as_bcoo,
    as_float,
    as_rows,
    is_half,
    is_sparse,
    tamed,
    weighted_mean,
)
from jaxbasics.numerics.labels import is_multi_hot, is_share, labels_are_sound, refuse_bad_labels

Params = Any  # a pytree of arrays
Swept = dict[str, Array]  # a setting's path, to its value in each candidate
Score = Callable[[Array, Rows], Array]  # (one candidate's outputs, the test rows) to its scores
Scored = tuple[Float[Array, "candidates ..."], Int[Array, " candidates"]]  # scores and statuses


class Status(enum.IntEnum):
    """How a fit ended, from best to worst. A failure is a value, since a batch cannot raise."""

    CONVERGED = 0  # reached the optimum
    FINISHED = 1  # ran the fixed number of steps that it was asked for
    DEGENERATE = 2  # the data admits no proper optimum, as with separable classes
    STEP_LIMIT = 3
    NOT_FINITE = 4
    DROPPED = 5  # by a halving search, before its last epoch

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Info(NamedTuple):
    """A fit's diagnostics. `history` is the cost along the way, if the solver keeps one."""

    status: Int[ArrayLike, ""] = Status.CONVERGED.value
    steps: Int[ArrayLike, ""] = 0
    history: Float[Array, " steps"] | None = None


class Traits(NamedTuple):
    """What the verbs may assume about an estimator. The defaults are safe for any."""

    input_axes: tuple[str, ...] | None = ("features",)  # after rows; None is any shape
    takes_lengths: bool = False  # X may be (padded, lengths); see `data.inputs`
    takes_sparse: bool = False  # x may be JAX's BCSR or BCOO
    takes_tokens: bool = False  # x may be whole numbers that name things, which must not be rounded
    fills_missing: bool = False  # takes NaN, and keeps the origin where it was
    ignores_origin: bool = False  # a shift of a column changes no output, so a verb may centre it
    fewest_rows: int = 1
    compiles_quickly: bool = False  # seldom scatters, so the quicker compiler costs it no speed
    fit_dtype: type = np.float64
    search_dtype: type = np.float64
    default_metrics: tuple[str, ...] = ()  # if not the task's own
    has_probabilities: bool = True  # a classifier's outputs are log odds, and not mere scores
    log_link: bool = False  # a regression's outputs are the logarithms of its predictions
    grid_needs_x: bool = True  # `_default_grid` reads the features, so a pipeline computes them


class Estimator(Settings):
    """A model's settings. A subclass sets `task` and writes `solve` and `apply` as pure functions.

    What `apply` returns depends on the task:

    - "regression": predictions, shaped as y; or under a log link, their logarithms;
    - "classification": logits, (rows,) for two classes and (rows, classes) for more;
    - "clustering": a score for each cluster, (rows, clusters), highest for the row's own;
    - "density": the log density, (rows,), or each component's share of it, (rows, components);
    - "transform": new features.
    """

    task: ClassVar[str]

    def solve(
        self,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Params, Info]:
        """Fit the parameters. A row of zero weight must have no effect."""
        raise NotImplementedError(f"{type(self).__name__} must define solve.")

    def apply(self, params: Params, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        """The model's output for each row."""
        raise NotImplementedError(f"{type(self).__name__} must define apply.")

    def objective(
        self,
        params: Params,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
    ) -> Float[Array, ""]:
        """What `solve` minimises: by default the mean loss, with no penalty."""
        return mean_held_out_loss(self, params, checked_rows(self, x, y, weight))

    # The rest is private: hints to the verbs, each with a default that is right for any model.

    @property
    def _traits(self) -> Traits:
        return Traits()

    @property
    def _takes_multi_hot(self) -> bool:
        """Whether a row may have several classes or none, as it may if no softmax judges it."""
        has_own_loss = callable(getattr(self, "loss", None))
        return has_own_loss or not self._traits.has_probabilities

    def _takes_target(self, y: Float[Array, "*shape"]) -> Bool[Array, "*shape"]:
        """Whether the loss has a value for each target."""
        if self.task == "classification":
            return is_share(y)
        return y >= 0 if self._traits.log_link else jnp.ones(y.shape, bool)

    def _output(self, params: Params, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        """`apply`, for x as the verbs and the pipelines hand it on: always floats."""
        return self.apply(params, x)

    def _advice(self, status: Status) -> str:
        """The cause and the remedy, for the warning about fits that ended this way."""
        return {
            Status.DEGENERATE: "The data does not determine the model. Choose a simpler one.",
            Status.STEP_LIMIT: "Raise the step limit, or scale the features.",
            Status.NOT_FINITE: "Scale the features, or lower the learning rate if there is one.",
        }[status]

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        """The grid for `sweep(model, None, ...)`. It is called outside jit."""
        raise ValueError(f"{type(self).__name__} has no default grid. Give one as a dict of lists.")

    def _facts(self, params: Params, train: Rows) -> dict[str, Array]:
        """What a `Fitted` should keep about its training rows, such as their cluster labels."""
        return {}

    def _held_out_loss(self, params: Params, rows: Rows) -> Float[Array, " rows"]:
        """The task's natural loss, whatever the model was trained with."""
        output = scored_output(self, params, rows.x)
        if self.task == "classification":
            return losses.log_loss(output, rows.y)
        if self.task == "clustering":
            return -output.max(1)
        if self.task == "density":
            return -jax.nn.logsumexp(output.reshape(len(output), -1), axis=1)
        return losses.squared_error(output, rows.y if self.task == "regression" else rows.x)

    def _batches(self, path: str) -> bool:
        """Whether one call of `_sweep` can vary this setting. Any other runs in an outer loop.

        An override may claim a static whole number, and `self` then holds its largest value.
        """
        return not self._find(path).rule.static

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        """Fit and score a batch of candidates on one fold. Override it to share work among them."""

        def candidate(values: Swept) -> tuple[Array, Array]:
            return fit_and_score(self.replace(**values), train, test, key, score)

        return jax.vmap(candidate, axis_size=None if swept else 1)(swept)


def checked_rows(
    model: Estimator, x: ArrayLike, y: ArrayLike | None, weight: ArrayLike | None
) -> Rows:
    """The arguments of `solve`, in at least float32, with no row of zero weight able to do harm.

    A classifier's targets are held to class shares in every row that has weight. Others are
    refused; under `jit`, which cannot raise, they turn all the targets into NaN.
    """
    classifies = model.task == "classification"
    exclusive = classifies and not model._takes_multi_hot
    if classifies and y is not None:
        refuse_bad_labels(y, weight, exclusive)
    if is_sparse(x) and model._traits.takes_sparse:
        rows = _sparse_rows(as_bcoo(x), y, weight)
    else:
        rows = as_rows(x, y, weight, keep_missing=model._traits.fills_missing)
    if rows.y is None:
        return rows

    targets = rows.y
    if weight is not None:
        targets = tamed(targets, rows.weight, model._takes_target(targets))
    if classifies:
        if weight is not None and exclusive and targets.ndim == 2:
            targets = _one_class_at_most(targets, rows.weight)
        targets = jnp.where(labels_are_sound(targets, rows.weight, exclusive), targets, jnp.nan)
    return rows._replace(y=targets)


def _sparse_rows(table: Any, y: ArrayLike | None, weight: ArrayLike | None) -> Rows:
    """As `as_rows`, for a BCOO matrix. Each stored value has the weight of its row."""
    rows = as_rows(jnp.zeros(table.shape[0], table.dtype), y, weight)
    if weight is None:
        return rows._replace(x=table)
    own_weight = rows.weight if table.n_batch else rows.weight[table.indices[:, 0]]
    harmless = type(table)(
        (tamed(table.data, own_weight), table.indices),
        shape=table.shape,
        indices_sorted=table.indices_sorted,
        unique_indices=table.unique_indices,
    )
    return rows._replace(x=harmless)


def _one_class_at_most(
    y: Float[Array, "rows classes"], weight: Float[Array, " rows"]
) -> Float[Array, "rows classes"]:
    """A softmax's loss is NaN for a multi-hot row, so one of zero weight gets no class instead."""
    return jnp.where((weight == 0)[:, None] & is_multi_hot(y), 0, y)


def mean_held_out_loss(model: Estimator, params: Params, rows: Rows) -> Float[Array, ""]:
    """The weighted mean. A row of zero weight may still have a loss that overflows."""
    return weighted_mean(tamed(model._held_out_loss(params, rows), rows.weight), rows.weight)


def scored_output(model: Estimator, params: Params, x: Array) -> Array:
    """What metrics judge. A transform that has an `inverse` is judged by its reconstruction."""
    output = model._output(params, x)
    output = as_float(output) if is_half(output) else output
    if model._traits.log_link:
        return jnp.exp(output)
    inverse = getattr(model, "inverse", None) if model.task == "transform" else None
    return inverse(params, output) if inverse else output


def fit_and_score(
    model: Estimator, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
) -> tuple[Array, Array]:
    params, info = model.solve(train.x, train.y, weight=train.weight, key=key)
    return score(scored_output(model, params, test.x), test), checked_status(params, info)


def is_overridden(
    model: Estimator, hook: str, methods: tuple[str, ...] = ("solve", "apply", "objective")
) -> bool:
    """Whether one of these methods was redefined below the class that wrote a hook.

    The hook's shortcut then no longer stands for them.
    """
    for kind in type(model).__mro__:
        if hook in vars(kind):
            return False
        ours = kind.__module__.startswith("jaxbasics.")
        if not ours and vars(kind).keys() & methods:
            return True
    return False


def checked_fit(params: Params, info: Info) -> tuple[Params, Info]:
    """What `solve` returns: the params, and their diagnostics with the `checked_status`."""
    return params, info._replace(status=checked_status(params, info))


def checked_status(params: Params, info: Info) -> Int[Array, ""]:
    """The fit's status, or NOT_FINITE if a parameter is."""
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(params)]).all()
    return jnp.where(finite, info.status, Status.NOT_FINITE.value).astype(jnp.int32)

"""The contract between a model and the verbs."""

import enum
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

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
    as_offset,
    as_rows,
    is_half,
    is_sparse,
    tamed,
    weighted_mean,
    with_offset,
)
from jaxbasics.numerics.labels import is_multi_hot, is_share, labels_are_sound, refuse_bad_labels

Params = Any  # a pytree of arrays
Swept = dict[str, Array]  # a setting's path, to its value in each candidate
Score = Callable[[Array, Rows], Array]  # (one candidate's outputs, the test rows) to its scores
Scored = tuple[Float[Array, "candidates ..."], Int[Array, " candidates"]]  # scores and statuses

LABELLED = ("classification", "multilabel")  # the tasks whose targets are shares, from 0 to 1
SUPERVISED = ("regression", *LABELLED)


class Status(enum.IntEnum):
    """How a fit ended, from best to worst. A failure is a value, since a batch cannot raise.

    - CONVERGED: it reached the optimum.
    - FINISHED: it ran the fixed number of steps that it was asked for.
    - DEGENERATE: the data admits no proper optimum, as with separable classes.
    - STEP_LIMIT: it ran out of steps before it converged.
    - NOT_FINITE: it diverged, or a parameter is NaN or infinite.
    - DROPPED: a halving search stopped it before its last epoch.

    >>> Status(3).label
    'step limit'
    """

    CONVERGED = 0
    FINISHED = 1
    DEGENERATE = 2
    STEP_LIMIT = 3
    NOT_FINITE = 4
    DROPPED = 5

    @property
    def label(self) -> str:
        """The name in plain words, as results show it."""
        return self.name.lower().replace("_", " ")


class Info(NamedTuple):
    """A fit's diagnostics, which `solve` returns beside the params.

    Attributes:
        status: how the fit ended, as the number of a `Status`.
        steps: how many steps or epochs it took.
        history: the cost along the way, if the solver keeps one.

    >>> Status(Info().status).label
    'converged'
    """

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
    pairs_logits: bool = False  # two classes may get a logit each, and not one between them
    grid_needs_x: bool = True  # `_default_grid` reads the features, so a pipeline computes them
    reads_loss: bool = False  # a step that learns under the loss of the model after it


class Estimator(Settings):
    """A model's settings. A subclass sets `task` and writes `solve` and `apply` as pure functions.

    What `apply` returns depends on the task:

    - "regression": predictions, shaped as y; or under a log link, their logarithms;
    - "classification": logits, (rows,) for two classes and (rows, classes) for more;
    - "multilabel": logits, (rows, labels), each for a sigmoid of its own;
    - "clustering": a score for each cluster, (rows, clusters), highest for the row's own;
    - "density": the log density, (rows,), or each component's share of it, (rows, components);
    - "transform": new features.

    Declare each setting with `jb.continuous` or `jb.static`. The class then works with every verb.

    >>> import jaxbasics as jb
    >>> class ShrunkMean(jb.Estimator):
    ...     task = "regression"
    ...     shrink: float = jb.continuous(0.0, at_least=0)
    ...
    ...     def solve(self, x, y=None, *, weight=None, key=None):
    ...         return jnp.average(y, weights=weight) / (1 + self.shrink), jb.Info()
    ...
    ...     def apply(self, params, x):
    ...         return jnp.full(len(x), params)
    >>> model, x = ShrunkMean(shrink=1.0), jnp.zeros((2, 1))
    >>> params, info = model.solve(x, jnp.array([2.0, 6.0]))
    >>> model.apply(params, x).tolist()
    [2.0, 2.0]
    """

    if TYPE_CHECKING:  # it is only ever read: most classes set it, and a pipeline computes it

        @property
        def task(self) -> str: ...

    else:
        task: ClassVar[str]

    def solve(
        self,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Params, Info]:
        """Fit the parameters.

        Args:
            x: the features. The fit is computed in their dtype.
            y: the targets, if the task has any. Two classes are 0 and 1, and more are one-hot.
            weight: a row counts as this many copies, so a row of zero weight must have no effect.
            key: for a model that draws random numbers.

        Returns:
            The params, which are a pytree of arrays, and the fit's `Info`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define solve.")

    def apply(self, params: Params, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        """The output for each row of x, from the params of `solve`. `task` says what it is."""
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
        if self.task in LABELLED:
            return is_share(y)
        return y >= 0 if self._traits.log_link else jnp.ones(y.shape, bool)

    def _with_array(self, x: Any, y: Any) -> tuple[Self, Any]:
        """x as one array, and the model that reads it so. Only a network takes any other x."""
        return self, x

    def _output(self, params: Params, x: Float[Array, "rows ..."]) -> Float[Array, "rows ..."]:
        """`apply`, for x as the verbs and the pipelines hand it on: always floats."""
        return self.apply(params, x)

    def _solve_before(
        self, model: "Estimator", train: Rows, key: PRNGKeyArray | None
    ) -> tuple[Params, Info]:
        """`solve`, as a step of a pipeline that ends in this model."""
        return self.solve(train.x, train.y, weight=train.weight, key=key)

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
        output = scored_output(self, params, rows.x, rows.offset)
        if self.task == "classification":
            return losses.log_loss(output, scored_targets(self, rows))
        if self.task == "multilabel":  # the mean over the labels, as in the metric
            return losses.multilabel_log_loss(output, rows.y) / rows.y[0].size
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
        """Fit and score a batch of candidates on one fold.

        This `vmap` is what batches a sweep. Override it if the candidates can share more work.
        """

        def candidate(values: Swept) -> tuple[Array, Array]:
            return fit_and_score(self.replace(**values), train, test, key, score)

        return jax.vmap(candidate, axis_size=None if swept else 1)(swept)


def checked_rows(
    model: Estimator,
    x: ArrayLike,
    y: ArrayLike | None,
    weight: ArrayLike | None,
    offset: ArrayLike | None = None,
) -> Rows:
    """The arguments of `solve`, in at least float32, with no NaN left in rows of zero weight.

    A classifier's targets are held to class shares in every row that has weight. Others are
    refused; under `jit`, which cannot raise, they turn all the targets into NaN.
    """
    classifies = model.task in LABELLED
    exclusive = model.task == "classification" and not model._takes_multi_hot
    if classifies and y is not None:
        refuse_bad_labels(y, weight, exclusive)
    if is_sparse(x) and model._traits.takes_sparse:
        rows = _sparse_rows(as_bcoo(x), y, weight)
    else:
        rows = as_rows(x, y, weight, keep_missing=model._traits.fills_missing)
    if rows.y is None:
        return rows
    if offset is not None:
        rows = rows._replace(offset=tamed(as_offset(offset, rows.y), rows.weight))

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


def scored_output(model: Estimator, params: Params, x: Array, offset: Array | None = None) -> Array:
    """What metrics judge. A transform that has an `inverse` is judged by its reconstruction."""
    output = model._output(params, x)
    output = as_float(output) if is_half(output) else output
    output = with_offset(output, offset)
    if model._traits.log_link:
        return jnp.exp(output)
    if model._traits.pairs_logits and output.shape[1:] == (2,):
        return output[:, 1] - output[:, 0]  # the log odds, as any classifier of two classes gives
    inverse = getattr(model, "inverse", None) if model.task == "transform" else None
    return inverse(params, output) if inverse else output


def scored_targets(model: Estimator, rows: Rows) -> Array:
    """What metrics compare the `scored_output` with. Without targets, that is the rows."""
    if rows.y is None:
        return rows.x
    return rows.y[:, 1] if model._traits.pairs_logits and rows.y.shape[1:] == (2,) else rows.y


def fit_and_score(
    model: Estimator, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
) -> tuple[Array, Array]:
    """One candidate's scores on the test rows, and the status of its fit."""
    params, info = model.solve(train.x, train.y, key=key, **train.keywords)
    output = scored_output(model, params, test.x, test.offset)
    return score(output, test), checked_status(params, info)


def is_overridden(
    model: Estimator, hook: str, methods: tuple[str, ...] = ("solve", "apply", "objective")
) -> bool:
    """Whether a user's subclass redefines one of these methods, but inherits the hook.

    A hook such as `_sweep` is a shortcut for the methods of the class that wrote it. It would
    ignore the user's own, so it must not be used then.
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

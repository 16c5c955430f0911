"""What the networks share: their objective, their seed, and how they join a sweep."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics import losses
from jaxbasics.core.crossval import map_folds
from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Params,
    Score,
    Scored,
    Status,
    Swept,
    Traits,
    checked_fit,
    checked_rows,
    fit_and_score,
)
from jaxbasics.core.settings import continuous, static
from jaxbasics.models.networks.parameters import penalised
from jaxbasics.numerics.arrays import Rows, as_float, as_rows, cast, matmul, tamed
from jaxbasics.solvers.minibatch import Minibatches, Training, Variables

# The default grid trains for about this many steps, which suit most tables, whatever their size.
GRID_STEPS = 2000
GRID_FEWEST_EPOCHS = 10
GRID_MOST_EPOCHS = 200


class Neural(Minibatches, Estimator):
    """A function trained by minibatches to minimise, with m the total weight of the rows,

        (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ w²

    where w runs over the weight matrices, not the biases. A subclass writes `_start` and `apply`.
    """

    l2: float = continuous(0.0, at_least=0, simpler="higher")
    seed: int = static(0, at_least=0, at_most=2**31 - 1)
    _vmaps_on_cpu: ClassVar[bool] = True

    @property
    def _traits(self) -> Traits:
        fewest_rows = 2 if self.early_stopping else 1  # early stopping sets a row aside
        return super()._traits._replace(search_dtype=np.float32, fewest_rows=fewest_rows)

    def _start(self, key: PRNGKeyArray, rows: Rows) -> Params:
        """The initial values of the parameters that descent changes."""
        raise NotImplementedError

    def _completion(self, rows: Rows) -> Callable[[Params], Params]:
        """The function from the trained parameters to the whole params.

        A model overrides this if its params also hold statistics of the rows, such as their mean.
        """
        return lambda trained: trained

    def _loss(
        self, params: Params, x: Array, y: Any, key: PRNGKeyArray | None = None
    ) -> Float[Array, " rows"]:
        """Each row's loss. A key is given only in training, for a model that uses dropout."""
        return cross_entropy(self.apply(params, x), y)

    def _penalty(self, params: Params) -> Float[Array, ""]:
        squares = sum((as_float(leaf) ** 2).sum() for leaf in penalised(params))
        dtype = as_float(jax.tree.leaves(params)[0]).dtype
        return jnp.asarray(self.l2, dtype) * squares / 2

    def objective(
        self,
        params: Params,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
    ) -> Float[Array, ""]:
        x, y, weight, _ = self._rows(x, y, weight)
        total = matmul(weight, tamed(self._loss(params, x, y), weight))
        return (total + self._penalty(params)) / weight.sum()

    def solve(
        self,
        x: Float[Array, "rows ..."],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Params, Info]:
        rows = self._rows(x, y, weight)
        # The seed goes into the key. Left in the model, it would be part of the compiled program.
        return cast(self.replace(seed=0), rows.weight.dtype)._solve(rows, self._seeded(key))

    def _seeded(self, key: PRNGKeyArray | None) -> PRNGKeyArray:
        return jax.random.fold_in(jax.random.key(0) if key is None else key, self.seed)

    @jax.jit
    def _solve(self, rows: Rows, key: PRNGKeyArray) -> tuple[Params, Info]:
        training, complete = self._training(rows, key)
        variables, info = training.run()
        return checked_fit(complete(variables), info)

    def _training(
        self, rows: Rows, key: PRNGKeyArray
    ) -> tuple[Training, Callable[[Variables], Params]]:
        """The descent, and the function from its variables to the params."""
        start_key, key = jax.random.split(key)
        complete = self._completion(rows)

        def loss(variables: Variables, batch: Rows, key: PRNGKeyArray | None) -> tuple[Array, None]:
            return self._loss(complete(variables.weights), batch.x, batch.y, key), None

        training = Training(
            self, loss, self._penalty, Variables(self._start(start_key, rows)), rows, key
        )
        return training, lambda variables: complete(variables.weights)

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        return self._each(lambda own, _: fit_and_score(own, train, test, key, score), swept)

    def _each(self, function: Callable[[Self, Any], Any], swept: Swept, extra: Any = None) -> Any:
        """`function` of each candidate, and of its own part of `extra`.

        This is where `vmap` trains all the candidates of a sweep as one batch.
        """

        def candidate(parts: tuple[Swept, Any]) -> Any:
            settings, own_extra = parts
            return function(self.replace(**settings), own_extra)

        # With nothing swept, the model's own l2 makes a batch of one.
        parts = (swept or {"l2": jnp.asarray(self.l2)[None]}, extra)
        return jax.vmap(candidate)(parts) if self._vmaps_on_cpu else map_folds(candidate, parts)

    def _batches(self, path: str) -> bool:
        return path == "seed" or super()._batches(path)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        batches = math.ceil(np.count_nonzero(train.weight) / self.batch_size)
        epochs = min(max(GRID_STEPS // batches, GRID_FEWEST_EPOCHS), GRID_MOST_EPOCHS)
        return {"l2": [0.01, 0.1, 1.0, 10.0, 100.0], "epochs": [epochs]}

    def _advice(self, status: Status) -> str:
        if status == Status.NOT_FINITE:
            return "Lower learning_rate, or scale the features."
        return super()._advice(status)

    def _rows(self, x: Array, y: Array | None, weight: Array | None) -> Rows:
        if self.task == "transform":
            return as_rows(self._checked(x), None, weight)
        if y is None:
            raise ValueError(f"{type(self).__name__} is a {self.task} model, so it needs y.")
        return checked_rows(self, self._checked(x), y, weight)

    def _checked(self, x: Array) -> Float[Array, "rows ..."]:
        x = as_float(x)
        axes = self._traits.input_axes
        if axes is not None and x.ndim != 1 + len(axes):
            raise ValueError(
                f"x has shape {x.shape}, but {type(self).__name__} expects "
                f"(rows, {', '.join(axes)})."
            )
        return x


def cross_entropy(logits: Float[Array, "rows *classes"], y: Array) -> Float[Array, " rows"]:
    if logits.ndim == 1:
        return losses.binary_cross_entropy(logits, y)
    # The softmax cross-entropy down columns, as the layers make them: a faster backward pass.
    return -(jax.nn.log_softmax(logits.T, axis=0) * losses.aligned(logits, y)[1].T).sum(0)


def output_count(rows: Rows) -> int:
    return math.prod(rows.y.shape[1:])


def as_sizes(model: Neural, *names: str) -> None:
    """Let one number stand for one layer, and refuse what is not a flat list of sizes."""
    for name in names:
        value = vars(model)[name]
        sizes = value if isinstance(value, tuple) else (value,)
        vars(model)[name] = sizes  # the model is frozen, so it cannot be assigned to
        if not all(type(size) is int and size > 0 for size in sizes):
            raise ValueError(
                f"{name} is {value!r}. Give a whole number above 0 for each layer, as in (64, 32)."
            )

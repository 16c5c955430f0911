"""Prediction by the k nearest training rows."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Score,
    Scored,
    Swept,
    Traits,
    checked_fit,
    checked_rows,
)
from jaxbasics.core.settings import static
from jaxbasics.numerics.arrays import Rows, as_float, divide
from jaxbasics.numerics.nearest import nearest

Table = Float[Array, "rows features"]
Votes = Float[Array, "queries k"]

# A class with no vote gets this probability, which keeps the log loss finite.
FLOOR = float(np.finfo(np.float64).eps)


class Memory(NamedTuple):
    """The training data, which is all that the model learns."""

    rows: Table
    targets: Float[Array, "rows *outputs"]
    weight: Float[Array, " rows"]


class Neighbours(NamedTuple):
    """Each query's neighbours, nearest first, with all that a vote among the first few needs."""

    targets: Float[Array, "queries k *outputs"]
    ahead: Votes  # the places that nearer rows take
    places: Votes  # the places that this row can take
    vote_per_place: Votes


class KNeighbors(Estimator):
    """The k nearest rows vote: equally, or with `weights="distance"` by 1 / distance.

    Under distance weights, exact matches alone vote if there are any. Of equally distant rows the
    earlier is nearer. A row of weight 3 takes up to 3 of the k places, as its copies would, and a
    row of weight ½ takes one place with half a vote.
    """

    k: int = static(5, kw_only=False, at_least=1, simpler="higher")
    distance: Literal["l1", "l2"] = static("l2", choices=("l1", "l2"))
    weights: Literal["uniform", "distance"] = static("uniform", choices=("uniform", "distance"))

    @property
    def _traits(self) -> Traits:
        traits = super()._traits
        return traits._replace(ignores_origin=True, fewest_rows=self.k, compiles_quickly=True)

    def _decide(self, votes: Votes, targets: Array) -> Float[Array, "queries *outputs"]:
        """The model's output for each query, from its neighbours' votes and targets."""
        raise NotImplementedError

    def solve(
        self,
        x: Table,
        y: Float[Array, "rows *outputs"] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Memory, Info]:
        rows = checked_rows(self, x, y, weight)
        if rows.y is None or rows.x.ndim != 2 or len(rows.x) < self.k:
            raise ValueError(
                f"{self!r} takes y, and x of shape (rows, features) with at least {self.k} rows."
            )
        return checked_fit(Memory(rows.x, rows.y, rows.weight), Info())

    @jax.jit
    def apply(self, params: Memory, x: Table) -> Float[Array, "rows *outputs"]:
        return self._vote(self._neighbours(params, as_float(x)), self.k)

    def _neighbours(self, params: Memory, x: Table) -> Neighbours:
        power = 2 if self.distance == "l2" else 1
        distance, index = nearest(x, params.rows, params.weight, self.k, power)
        weight = params.weight[index]
        places = jnp.maximum(weight, 1)
        vote_per_place = weight / places
        if self.weights == "distance":
            # As a share of the nearest row's vote, so that nothing overflows.
            distance = jnp.where(weight > 0, distance, 0)
            vote_per_place *= divide(distance[:, :1], distance, otherwise=1)
        return Neighbours(params.targets[index], places.cumsum(1) - places, places, vote_per_place)

    def _vote(
        self, neighbours: Neighbours, k: Int[ArrayLike, ""]
    ) -> Float[Array, "queries *outputs"]:
        """The output when the nearest rows fill k places. k may be traced, up to `self.k`."""
        taken = jnp.clip(k - neighbours.ahead, 0, neighbours.places)
        return self._decide(taken * neighbours.vote_per_place, neighbours.targets)

    def _batches(self, path: str) -> bool:
        return path == "k"

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        """One search for the largest k serves every smaller one."""
        params, info = self.solve(train.x, train.y, weight=train.weight)
        neighbours = self._neighbours(params, test.x)
        counts = swept.get("k", jnp.array([self.k]))
        scores = jax.lax.map(lambda k: score(self._vote(neighbours, k), test), counts)
        return scores, jnp.full(len(counts), info.status)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        # Half of the rows, so that even two folds leave enough.
        most = min(50, max(int((train.weight > 0).sum()) // 2, 1))
        return {"k": list(range(1, most + 1))}


class KNeighborsClassifier(KNeighbors):
    """A class's probability is its share of the votes of the k nearest training rows.

    A tied vote goes to class 1 of two, and otherwise to the first class.

    Args:
        k: The number of neighbours.
        distance: "l2" for the Euclidean distance, or "l1" for the Manhattan distance.
        weights: "uniform" for equal votes, or "distance" for votes of 1 / distance.

    The fitted model keeps the training rows, and has `predict` and `predict_proba`.

    >>> import jaxbasics as jb
    >>> jb.fit(KNeighborsClassifier(1), [0, 1, 10], [0, 0, 1]).predict([8])
    array([1])
    """

    task = "classification"

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=("accuracy",))

    def _decide(self, votes: Votes, targets: Array) -> Float[Array, "queries *classes"]:
        def log_share(members: Array) -> Array:
            return jnp.log(jnp.maximum(_average(votes, members), FLOOR))

        if targets.ndim == 2:
            return log_share(targets) - log_share(1 - targets)
        return log_share(targets)


class KNeighborsRegressor(KNeighbors):
    """The mean target of the k nearest training rows.

    Args:
        k: The number of neighbours.
        distance: "l2" for the Euclidean distance, or "l1" for the Manhattan distance.
        weights: "uniform" for a plain mean, or "distance" to weight each row by 1 / distance.

    The fitted model keeps the training rows, and has `predict`.

    >>> import jaxbasics as jb
    >>> jb.fit(KNeighborsRegressor(2), [0, 1, 10], [2, 4, 100]).predict([0.4])
    array([3.])
    """

    task = "regression"

    def _decide(self, votes: Votes, targets: Array) -> Float[Array, "queries *outputs"]:
        return _average(votes, targets)


def _average(votes: Votes, values: Array) -> Float[Array, "queries *outputs"]:
    votes = jnp.expand_dims(votes, range(2, values.ndim))
    return (votes * values).sum(1) / votes.sum(1)

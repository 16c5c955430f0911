"""k-means and k-medians, by Lloyd's algorithm from several starts.

`_prepare` draws the starting rows, which serve every k of a sweep. For k-means, `_finish` then runs
all the restarts together in float32, which we call the *race*, and finishes the best one in the
dtype of the data. If float32 cannot rank them, and always for k-medians, each restart runs in that
dtype from its start.
"""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info, Status, Traits
from jaxbasics.core.settings import static
from jaxbasics.core.sized import Sized
from jaxbasics.models import lloyd
from jaxbasics.models.seeding import seed_rows
from jaxbasics.numerics.arrays import Rows, as_float, matmul
from jaxbasics.numerics.distances import Frame, frame_of, paired, pairwise

Table = Float[Array, "rows features"]

# Float32 can rank runs whose inertia is at least this share of the rows' total squared size.
RESOLUTION = 1e-3
LARGEST_VALUE = 1e12  # in the race, so that sums of squares cannot overflow float32


class Centres(NamedTuple):
    centres: Float[Array, "k features"]


class Start(NamedTuple):
    """What the fits for every k share."""

    frame: Frame  # the shift and scale that make the rows fit float32
    small: Rows  # the rows in that frame
    total: Float[Array, ""]  # their Σ weight · |row|²
    seeds: Int[Array, "restarts k"]  # the rows at which the centres start


class KMeans(Sized):
    """k centres that minimise the inertia, Σ weightᵢ · |xᵢ - its nearest centre|².

    With `centre="median"` they minimise the sum of L1 distances instead, which outliers sway less.
    The best of `restarts` runs is kept. A run has converged when a step would lower the inertia by
    less than the share `tolerance`. Clusters are numbered in the order of their first rows.

    Args:
        k: The number of clusters.
        restarts: The number of runs, each from other starting centres.
        seeding: "k-means++" spreads the starting centres out, and "random" draws any rows.
        centre: "mean" for k-means, or "median" for k-medians.
        max_steps: The most steps that one run may take.
        tolerance: The share of the inertia that a step must gain for the run to go on.

    The fitted model has `centres`, `labels` and `inertia`, and `predict` gives a row's cluster.

    >>> import jaxbasics as jb
    >>> jb.fit(KMeans(2), [4, 4, 4, 9, 9, 9]).centres.tolist()
    [[4.0], [9.0]]
    """

    restarts: int = static(10, at_least=1)
    seeding: Literal["k-means++", "random"] = static("k-means++", choices=("k-means++", "random"))
    centre: Literal["mean", "median"] = static("mean", choices=("mean", "median"))
    max_steps: int = static(300, at_least=1)
    tolerance: float = static(1e-6, at_least=0)

    task = "clustering"

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(compiles_quickly=True)

    def apply(self, params: Centres, x: Table) -> Float[Array, "rows k"]:
        """Minus each row's squared distance to each centre, or minus its L1 distance to medians."""
        return -pairwise(params.centres, as_float(x), self._power).T

    def _prepare(self, rows: Rows, key: PRNGKeyArray) -> Start:
        x, weight = jax.lax.stop_gradient((rows.x, rows.weight))
        frame = frame_of(x, weight)
        small = jnp.where(weight[:, None] > 0, frame.narrow(x), 0).clip(
            -LARGEST_VALUE, LARGEST_VALUE
        )
        share = (weight / weight.max()).astype(jnp.float32)
        spread = self.seeding == "k-means++"
        seeds = seed_rows(
            small, share, key, restarts=self.restarts, k=self.k, spread=spread, power=self._power
        )
        return Start(frame, Rows(small, None, share), matmul(share, paired(small, 0)), seeds)

    def _finish(self, shared: Start, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Centres, Info]:
        active = jnp.arange(self.k) < k
        frozen = jax.lax.stop_gradient(rows)
        starts = frozen.x[shared.seeds]
        exact_runs = jnp.int32(self.restarts)
        steps_spent = jnp.int32(0)
        if self.centre == "mean":
            # The restarts race in float32, and only the winner is finished exactly. If that is too
            # coarse to tell, as when an outlier dwarfs the clusters, they all run exactly.
            runs = self._race(shared, active)
            winner = jax.tree.map(lambda leaf: leaf[runs.inertia.argmin()], runs)
            sure = (winner.inertia > RESOLUTION * shared.total) & jnp.isfinite(winner.inertia)
            starts = jnp.where(sure, shared.frame.widen(winner.centres)[None], starts)
            exact_runs = jnp.where(sure, 1, exact_runs)
            steps_spent = jnp.where(sure, winner.steps, 0)

        step = lloyd.exact_step(frozen, active, self._power)
        run = partial(lloyd.run, step, limit=self.max_steps - steps_spent, tolerance=self.tolerance)
        best = lloyd.best_of(run, starts, exact_runs)

        centres = lloyd.with_derivative(rows, active, self._power, best.centres)
        centres = centres[jnp.argsort(best.first_rows)]
        used = (best.first_rows < len(rows.x)).sum()
        status = jnp.where(used < k, Status.DEGENERATE, Status.CONVERGED)
        status = jnp.where(best.settled, status, Status.STEP_LIMIT)
        # A copy of the first centre never wins a row, so it serves as padding.
        centres = jnp.where(active[:, None], centres, centres[:1])
        return Centres(centres), Info(status.astype(jnp.int32), steps_spent + best.steps)

    def _race(self, shared: Start, active: lloyd.Active) -> lloyd.Run:
        """The restarts in float32, with a step left over for the winner."""
        return lloyd.run(
            lloyd.rough_step(shared.small, active, shared.total),
            shared.small.x[shared.seeds],
            limit=self.max_steps - 1,
            tolerance=self.tolerance,
            floor=RESOLUTION * shared.total,
        )

    def _facts(self, params: Centres, train: Rows) -> dict[str, Array]:
        labels, gaps = lloyd.assign(train.x, params.centres, jnp.ones(self.k, bool), self._power)
        gaps = jnp.where(train.weight > 0, gaps, 0)
        return {"labels": labels.astype(int), "inertia": matmul(train.weight, gaps)}

    def _advice(self, status: Status) -> str:
        return {
            Status.DEGENERATE: "There are fewer distinct rows than clusters, so some clusters are "
            "empty. Lower k.",
            Status.STEP_LIMIT: "Raise max_steps or tolerance.",
            Status.NOT_FINITE: "Scale the features.",
        }[status]

    @property
    def _power(self) -> int:
        return 2 if self.centre == "mean" else 1

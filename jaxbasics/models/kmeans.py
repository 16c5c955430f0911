"""k-means and k-medians."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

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


class Centres(NamedTuple):
    centres: Float[Array, "k features"]


class Start(NamedTuple):
    frame: Frame
    small: Rows  # the rows in that frame
    total: Float[Array, ""]  # their squared size
    seeds: Int[Array, "restarts k"]
    runs: lloyd.Run | None = None  # the race from those seeds, if a verb has run it already


class KMeans(Sized):
    """k centres that minimise the inertia, Σ weightᵢ · |xᵢ - its nearest centre|².

    With `centre="median"` they minimise the sum of L1 distances instead, which outliers sway less.
    The best of `restarts` runs is kept. A run has converged when a step would lower the inertia by
    less than the share `tolerance`. Clusters are numbered in the order of their first rows.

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
        x, _, weight = jax.lax.stop_gradient(rows)
        frame = frame_of(x, weight)
        small = jnp.where(weight[:, None] > 0, frame.narrow(x), 0).clip(-1e12, 1e12)
        share = (weight / weight.max()).astype(jnp.float32)
        spread = self.seeding == "k-means++"
        seeds = seed_rows(
            small, share, key, restarts=self.restarts, k=self.k, spread=spread, power=self._power
        )
        return Start(frame, Rows(small, None, share), matmul(share, paired(small, 0)), seeds)

    def _finish(self, shared: Start, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Centres, Info]:
        active = jnp.arange(self.k) < k
        frozen = jax.lax.stop_gradient(rows)
        starts, count, spent = frozen.x[shared.seeds], jnp.int32(self.restarts), jnp.int32(0)
        if self.centre == "mean":
            # The restarts race in float32, and only the winner is finished exactly. If that is too
            # coarse to tell, as when an outlier dwarfs the clusters, they all run exactly.
            tally, seeds = lloyd.tally_by_products(shared.small), shared.small.x[shared.seeds]
            runs = shared.runs or self._race(tally, seeds, active, shared.total)
            winner = jax.tree.map(lambda leaf: leaf[runs.inertia.argmin()], runs)
            sure = (winner.inertia > RESOLUTION * shared.total) & jnp.isfinite(winner.inertia)
            starts = jnp.where(sure, shared.frame.widen(winner.centres)[None], starts)
            count, spent = jnp.where(sure, 1, count), jnp.where(sure, winner.steps, 0)

        step = lloyd.exact_step(frozen, active, self._power)
        run = partial(lloyd.run, step, limit=self.max_steps - spent, tolerance=self.tolerance)
        best = lloyd.best_of(run, starts, count)

        centres = lloyd.following(rows, active, self._power, best.centres)
        centres = centres[jnp.argsort(best.first_rows)]
        used = (best.first_rows < len(rows.x)).sum()
        status = jnp.where(used < k, Status.DEGENERATE, Status.CONVERGED)
        status = jnp.where(best.settled, status, Status.STEP_LIMIT)
        # A copy of the first centre never wins a row, so it serves as padding.
        centres = jnp.where(active[:, None], centres, centres[:1])
        return Centres(centres), Info(status.astype(jnp.int32), spent + best.steps)

    def _race(
        self, tally: lloyd.Tally, seeds: Any, active: Any, total: Any, **loop: Callable
    ) -> lloyd.Run:
        """The restarts in float32, with a step left over for the winner."""
        step, floor = lloyd.rough_step(tally, active, total), RESOLUTION * total
        return lloyd.run(
            step, seeds, limit=self.max_steps - 1, tolerance=self.tolerance, floor=floor, **loop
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

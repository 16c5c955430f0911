"""k-means and k-medians."""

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


class Centres(NamedTuple):
    centres: Float[Array, "k features"]


class Start(NamedTuple):
    frame: Frame
    small: Rows  # the rows in that frame
    seeds: Int[Array, "restarts k"]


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
        seed = partial(seed_rows, small, share, k=self.k, spread=spread, power=self._power)
        seeds = jax.vmap(seed)(jax.random.split(key, self.restarts))
        return Start(frame, Rows(small, None, share), seeds)

    def _finish(self, shared: Start, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Centres, Info]:
        active = jnp.arange(self.k) < k
        frozen = jax.lax.stop_gradient(rows)
        starts, count, spent = frozen.x[shared.seeds], jnp.int32(self.restarts), jnp.int32(0)
        if self.centre == "mean":
            # The restarts race in float32, and only the winner is finished exactly. If that is too
            # coarse to tell, as when an outlier dwarfs the clusters, they all run exactly.
            winner, sure = self._race(shared, active)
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

    def _race(self, start: Start, active: Array) -> tuple[lloyd.Run, Array]:
        """The best of all restarts in float32, and whether it can be trusted."""
        x, _, weight = start.small
        floor = RESOLUTION * matmul(weight, paired(x, 0))
        step = lloyd.rough_step(start.small, active)
        run = partial(lloyd.run, step, limit=self.max_steps - 1, tolerance=self.tolerance)
        runs = jax.vmap(partial(run, floor=floor))(x[start.seeds])
        winner = jax.tree.map(lambda leaf: leaf[runs.inertia.argmin()], runs)
        return winner, (winner.inertia > floor) & jnp.isfinite(winner.inertia)

    def _facts(self, params: Centres, train: Rows) -> dict[str, Array]:
        scores = self.apply(params, train.x)
        gaps = jnp.where(train.weight > 0, -scores.max(1), 0)
        return {"labels": scores.argmax(1), "inertia": matmul(train.weight, gaps)}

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

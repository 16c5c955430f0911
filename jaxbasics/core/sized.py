"""Models whose size is one whole number, k, and which fit every k with one program."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Info,
    Params,
    Score,
    Scored,
    Swept,
    Traits,
    checked_fit,
    checked_status,
    scored_output,
)
from jaxbasics.core.settings import static
from jaxbasics.numerics.arrays import Rows, as_rows

LARGEST_DEFAULT_K = 10


class Sized(Estimator):
    """A fit in two parts: `_prepare` does what every k can share, and `_finish` does the rest.

    k sets the params' shapes, and each new shape would compile again. So in a sweep `self.k` is
    the largest, `_finish` is given the real k as an array, and it pads its params to `self.k`.
    """

    k: int = static(2, kw_only=False, at_least=1, simpler="lower")

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(ignores_origin=True, fewest_rows=self.k or 1)

    def _prepare(self, rows: Rows, key: PRNGKeyArray) -> Any:
        raise NotImplementedError

    def _finish(self, shared: Any, k: Int[ArrayLike, ""], rows: Rows) -> tuple[Params, Info]:
        raise NotImplementedError

    def solve(
        self,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Params, Info]:
        rows = as_rows(x, None, weight)
        if rows.x.ndim != 2 or len(rows.x) < self._traits.fewest_rows:
            raise ValueError(
                f"x has shape {rows.x.shape}, but {self!r} takes (rows, features), with at least "
                f"{self._traits.fewest_rows} rows."
            )
        return self._solve(rows, jax.random.key(0) if key is None else key)

    @jax.jit
    def _solve(self, rows: Rows, key: PRNGKeyArray) -> tuple[Params, Info]:
        return checked_fit(*self._finish(self._prepare(rows, key), self.k, rows))

    def _batches(self, path: str) -> bool:
        return path == "k"

    def _sweep(
        self, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
    ) -> Scored:
        if not swept:
            return super()._sweep(swept, train, test, key, score)
        shared = self._prepare(train, key)
        params, info = jax.lax.map(lambda k: self._finish(shared, k, train), swept["k"])

        def judged(own: Params, k: Int[Array, ""]) -> Array:
            output = scored_output(self, own, test.x)
            if self.task == "clustering":
                # Padding that ties with a real cluster could otherwise win its rows by rounding.
                output = jnp.where(jnp.arange(self.k)[None] < k, output, -jnp.inf)
            return score(output, test)

        # Under `vmap`, what a metric computes from the rows alone is computed once for every k.
        scores = jax.vmap(judged)(params, swept["k"])
        return scores, jax.vmap(checked_status)(params, info)

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        rows = int((train.weight > 0).sum())
        most = min(LARGEST_DEFAULT_K, max(rows // 2, 2))
        return {"k": list(range(1, most + 1))}


def first_rows(
    labels: Int[Array, " rows"], weight: Float[Array, " rows"], clusters: int
) -> Int[Array, " clusters"]:
    """Each cluster's first row that has weight, or the number of rows if there is none."""
    rows = jnp.where(weight > 0, jnp.arange(len(labels), dtype=jnp.int32), len(labels))
    return jnp.full(clusters, len(labels), jnp.int32).at[labels].min(rows)

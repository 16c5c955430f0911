"""What the steps that learn from x alone have in common."""

from jaxtyping import Array, Float, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Info, Params, checked_fit, checked_rows


class Step(Estimator):
    """A transform with a closed form. Subclasses write `_learn` and `apply`."""

    task = "transform"

    def solve(
        self,
        x: Float[Array, "rows features"],
        y: Float[Array, "rows ..."] | None = None,
        *,
        weight: Float[Array, " rows"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Params, Info]:
        rows = checked_rows(self, x, None, weight)
        return checked_fit(self._learn(rows.x, rows.weight), Info())

    def _learn(self, x: Float[Array, "rows features"], weight: Float[Array, " rows"]) -> Params:
        raise NotImplementedError

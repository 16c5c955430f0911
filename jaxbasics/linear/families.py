"""Regression for counts, costs, outliers and quantiles. Each model is a loss, and little else.

All minimise (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.
"""

from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.estimator import Status, Traits
from jaxbasics.core.settings import continuous
from jaxbasics.linear.loss import Loss, as_cells
from jaxbasics.linear.model import Elastic
from jaxbasics.linear.params import LinearParams
from jaxbasics.numerics.arrays import Rows


class Family(Elastic):
    task = "regression"
    _metric: ClassVar[str]

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=(self._metric,))

    def _held_out_loss(self, params: LinearParams, rows: Rows) -> Float[Array, " rows"]:
        return self._loss.rows(as_cells(self.apply(params, rows.x)), as_cells(rows.y))

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        """l2 pulls against the loss's curvature, which here depends on the target's units."""
        grid, loss = super()._default_grid(train), self._loss
        y = np.asarray(train.y, float)[np.asarray(train.weight) > 0]
        if loss.link == "log":
            curvature = (np.abs(y).mean() or 1) ** (2 - float(loss.variance_power))
        else:
            spread = np.abs(y - np.median(y)).mean() or 1
            curvature = 1 / spread if loss.form == "kinked" else min(1, loss.setting / spread)
        return {"l2": grid["l2"] * 10 ** np.round(np.log10(curvature))} if "l2" in grid else grid

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The target is zero in all the training rows, or in all those of some category, so "
                "its logarithm falls without bound. Set l2 above zero, or merge rare categories."
            )
        return super()._advice(status)


class PoissonRegression(Family):
    """For counts and rates, y ≥ 0. The loss is half the deviance of the mean exp(x · coefᵀ + b).

    `apply` gives the logarithm, and a fitted model's `predict` the mean. For an exposure, fit
    `counts / exposure` with `weight=exposure`.
    """

    _metric = "poisson_deviance"

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.poisson, form="convex", link="log", is_likelihood=True)


class GammaRegression(Family):
    """For amounts whose spread grows with their size, y > 0. See `PoissonRegression`."""

    _metric = "gamma_deviance"

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.gamma, form="convex", link="log", is_likelihood=True)


class TweedieRegression(Family):
    """For a variance proportional to mean^power. Between 1 (Poisson) and 2 (Gamma) it suits
    amounts that are often exactly zero, such as claims. See `PoissonRegression`.
    """

    _metric = "tweedie_deviance"

    power: float | Array = continuous(1.5, at_least=1)

    @property
    def _loss(self) -> Loss:
        return Loss(
            function=losses.tweedie,
            form="smooth",
            link="log",
            setting=self.power,
            is_likelihood=True,
        )

    def _advice(self, status: Status) -> str:
        if status != Status.DEGENERATE:
            return super()._advice(status)
        return (
            f"{super()._advice(status)} Or, with a power above 2, the deviance is not convex, and "
            "most of it comes from a few targets far below their predictions, so the fit may be "
            "only a local minimum. Use a power of 2 or less, or look into the smallest targets."
        )


class HuberRegression(Family):
    """Least squares for errors up to `delta`, in the target's units. Larger ones pull no harder."""

    _metric = "mae"

    delta: float | Array = continuous(1.345, above=0)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.huber, form="convex", setting=self.delta)


class QuantileRegression(Family):
    """The line that this share of the targets lies below, by the pinball loss."""

    _metric = "pinball"

    quantile: float | Array = continuous(0.5, above=0, below=1)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.pinball, form="kinked", setting=self.quantile)

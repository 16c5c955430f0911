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
from jaxbasics.numerics.arrays import Rows, less_offset, with_offset


class Family(Elastic):
    """A regression whose default metric and default grid follow from its loss."""

    task = "regression"
    _metric: ClassVar[str]

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=(self._metric,))

    def _held_out_loss(self, params: LinearParams, rows: Rows) -> Float[Array, " rows"]:
        logits = with_offset(self.apply(params, rows.x), rows.offset)
        return self._loss.rows(as_cells(logits), as_cells(rows.y))

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        """The grid of l2 is scaled to the loss's curvature, which depends on the target's units."""
        grid = super()._default_grid(train)
        loss = self._loss
        targets = train.y if loss.link == "log" else less_offset(train.y, train.offset)
        y = np.asarray(targets, float)[np.asarray(train.weight) > 0]
        if loss.link == "log":
            curvature = (np.abs(y).mean() or 1) ** (2 - float(loss.variance_power))
        else:
            spread = np.abs(y - np.median(y)).mean() or 1
            if loss.form == "kinked":
                curvature = 1 / spread
            elif loss.setting is None:
                curvature = 1  # as that of squared error
            else:  # Huber's loss curves only for the errors that are within its delta
                curvature = min(1, loss.setting / spread)
        return {"l2": grid["l2"] * 10 ** np.round(np.log10(curvature))} if "l2" in grid else grid

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The target is zero in all the training rows, or in all those of some category, so "
                "its logarithm falls without bound. Set l2 above zero, or merge rare categories."
            )
        return super()._advice(status)


class PoissonRegression(Family):
    """Regression for counts and rates, y ≥ 0, whose mean is exp(x · coefᵀ + intercept).

    The loss is half the Poisson deviance. `apply` gives the mean's logarithm, and a fitted model's
    `predict` the mean. For counts over unequal times or populations, give the verbs an `exposure`.
    The penalties, bounds and params are those of `LinearRegression`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 2, 4, 8, 16]
    >>> jb.fit(jb.PoissonRegression(), X, y).predict([[5]]).round(1)
    array([32.])
    """

    _metric = "poisson_deviance"

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.poisson, form="convex", link="log", is_likelihood=True)


class GammaRegression(Family):
    """Regression for amounts whose spread grows with their size, y > 0.

    The loss is half the Gamma deviance of the mean exp(x · coefᵀ + intercept). `apply` gives the
    mean's logarithm, and a fitted model's `predict` the mean. The penalties, bounds and params are
    those of `LinearRegression`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 2, 4, 8, 16]
    >>> jb.fit(jb.GammaRegression(), X, y).predict([[5]]).round(1)
    array([32.])
    """

    _metric = "gamma_deviance"

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.gamma, form="convex", link="log", is_likelihood=True)


class TweedieRegression(Family):
    """Regression for a target whose variance is proportional to a power of its mean.

    The loss is half the Tweedie deviance of the mean exp(x · coefᵀ + intercept). `apply` gives the
    mean's logarithm, and a fitted model's `predict` the mean.

    Args:
        power: At least 1. Between 1 (Poisson) and 2 (Gamma), it suits amounts that are often
            exactly zero, such as insurance claims.

    The penalties, bounds and params are those of `LinearRegression`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 2, 4, 8, 16]
    >>> jb.fit(jb.TweedieRegression(power=1.5), X, y).predict([[5]]).round(1)
    array([32.])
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
    """Robust regression, whose loss is squared for small errors and linear for large ones.

    Args:
        delta: The error at which the loss turns linear, in the target's units. A row with a larger
            error has no more influence than one with this error.

    The penalties, bounds and params are those of `LinearRegression`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 3, 50, 7, 9]  # the line 1 + 2x, with one outlier
    >>> jb.fit(jb.HuberRegression(delta=1.0), X, y).predict([[5]]).round(2)
    array([11.25])
    """

    _metric = "mae"

    delta: float | Array = continuous(1.345, above=0)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.huber, form="convex", setting=self.delta)


class QuantileRegression(Family):
    """The line that a chosen share of the targets lies below, found by the pinball loss.

    Args:
        quantile: That share, between 0 and 1. The default, 0.5, fits the median.

    `l2`, `l1` and the params are those of `LinearRegression`. The loss has a kink, so this model
    takes no `penalty`, `lower` or `upper`, and its fit cannot be differentiated.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 3, 50, 7, 9]  # the line 1 + 2x, with one outlier
    >>> jb.fit(jb.QuantileRegression(quantile=0.5), X, y).predict([[5]]).round(1)
    array([11.])
    """

    _metric = "pinball"

    quantile: float | Array = continuous(0.5, above=0, below=1)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.pinball, form="kinked", setting=self.quantile)

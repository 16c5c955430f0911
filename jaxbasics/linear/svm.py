"""The linear support vector machine."""

from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import continuous
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.model import Linear, LinearParams
from jaxbasics.numerics.arrays import Rows, with_offset


class LinearSVM(Linear):
    """A linear support vector machine. With m the rows' total weight, minimise

        (1/m) Σ weightᵢ · max(0, 1 - marginᵢ)  +  l2/(2m) · Σ coef².

    With more than two classes, each is fitted against the rest. The fitted params are `coef` and
    `intercept`, and `apply` gives scores, which are not probabilities.

    Args:
        l2: The penalty, above 0, which is 1/C of scikit-learn's `SVC(kernel="linear")`.
        l2_scale: A factor on `l2`, so that one number can sweep a penalty that varies by feature.
        intercept: Whether to fit an intercept, which is never penalised.
        solver: `AutoSolver()`, the default, or `GradientDescent()`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [0, 0, 0, 1, 1]
    >>> jb.fit(jb.LinearSVM(), X, y).predict([[5]])
    array([1])
    """

    task = "classification"

    l2: float | Array = continuous(1.0, above=0, simpler="higher")
    l2_scale: float | Array | None = continuous(None, above=0, simpler="higher")

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=("accuracy",), has_probabilities=False)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.hinge, form="kinked", link="logit")

    def _held_out_loss(self, params: LinearParams, rows: Rows) -> Float[Array, " rows"]:
        return losses.hinge(with_offset(self.apply(params, rows.x), rows.offset), rows.y)

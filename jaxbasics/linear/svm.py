"""The linear support vector machine."""

from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.estimator import Traits
from jaxbasics.core.settings import continuous
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.model import Linear, LinearParams
from jaxbasics.numerics.arrays import Rows


class LinearSVM(Linear):
    """Minimise (1/m) Σ weightᵢ · max(0, 1 - marginᵢ)  +  l2/(2m) · Σ coef².

    m is the total weight, so `l2` is 1/C of scikit-learn's `SVC(kernel="linear")`. With more than
    two classes, each is fitted against the rest. The outputs are scores, not probabilities.
    """

    task = "classification"

    l2: float | Array = continuous(1.0, above=0, simpler="higher")

    @property
    def _traits(self) -> Traits:
        return super()._traits._replace(default_metrics=("accuracy",), has_probabilities=False)

    @property
    def _loss(self) -> Loss:
        return Loss(function=losses.hinge, form="kinked", link="logit")

    def _held_out_loss(self, params: LinearParams, rows: Rows) -> Float[Array, " rows"]:
        return losses.hinge(self.apply(params, rows.x), rows.y)

"""Logistic and softmax regression."""

from collections.abc import Callable

from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.core.estimator import Status
from jaxbasics.core.settings import continuous, static
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.model import Elastic

LOSS_NAMES: dict[Callable, str] = {
    losses.log_loss: "log",
    losses.binary_cross_entropy: "log",
    losses.softmax_cross_entropy: "log",
    losses.focal: "focal",
    losses.dice: "dice",
}


class LogisticRegression(Elastic):
    """Minimise (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    m is the total weight, so `l2` is scikit-learn's 1/C. Each penalty may be one value a feature.
    Two classes use the sigmoid, with y in {0, 1}. More use the softmax, with y one-hot.

    `loss` is "log" (cross-entropy), "focal" (with exponent `gamma`), "dice", or a smooth function
    from `(logits, targets)` to one value a row. Only "log" is sure to be convex: the others get
    the local minimum that descent from zero reaches.
    """

    task = "classification"

    l2: float | Array = continuous(1.0, at_least=0, simpler="higher")
    loss: str | Callable[[Array, Array], Array] = static("log")
    gamma: float | Array = continuous(2.0, at_least=0)

    def __post_init__(self) -> None:
        if self.loss in ("hinge", losses.hinge):
            raise ValueError("The hinge loss needs a solver of its own. Use LinearSVM.")
        if callable(self.loss):
            vars(self)["loss"] = LOSS_NAMES.get(self.loss, self.loss)
        elif self.loss not in LOSS_NAMES.values():
            raise ValueError(
                f"loss is {self.loss!r}. Choose 'log', 'focal' or 'dice', or give a function of "
                "(logits, targets)."
            )
        super().__post_init__()

    @property
    def _loss(self) -> Loss:
        if self.loss == "log":
            return Loss(
                function=losses.log_loss,
                form="convex",
                link="logit",
                couples_outputs=True,
                is_likelihood=True,
            )
        if self.loss == "dice":
            return Loss(function=losses.dice, form="whole", link="logit", couples_outputs=True)
        function, setting = (self.loss, None) if callable(self.loss) else (losses.focal, self.gamma)
        return Loss(
            function=function, form="smooth", link="logit", setting=setting, couples_outputs=True
        )

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The classes are separable, at least along one column, and under such separation "
                "the coefficients grow without bound. Set l2 above zero."
            )
        return super()._advice(status)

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
    """Logistic and softmax regression. With m the rows' total weight, minimise

        (1/m) Σ weightᵢ · lossᵢ  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    Two classes use the sigmoid, and more use the softmax. The verbs, such as `jb.fit`, take any
    labels; the pure `solve` takes y in {0, 1}, or one-hot. `apply` gives the logits.

    Args:
        l2: The ridge penalty, which is scikit-learn's 1/C. It is 1 by default.
        loss: "log" (cross-entropy), "focal", "dice", or a smooth function from `(logits, targets)`
            to one value a row. Only "log" is sure to be convex: the others get the local minimum
            that descent from zero reaches.
        gamma: The exponent of the focal loss.
        multilabel: Whether y is (rows, labels) of 0 and 1, where a row may have any number of
            labels. Each label then gets a sigmoid of its own, and a row's loss is their sum.

    The other settings, and the params, are those of `LinearRegression`.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [0, 0, 0, 1, 1]
    >>> jb.fit(jb.LogisticRegression(), X, y).predict([[5]])
    array([1])
    """

    l2: float | Array = continuous(1.0, at_least=0, simpler="higher")
    loss: str | Callable[[Array, Array], Array] = static("log")
    gamma: float | Array = continuous(2.0, at_least=0)
    multilabel: bool = static(False, choices=(True, False))

    @property
    def task(self) -> str:
        return "multilabel" if self.multilabel else "classification"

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
        if self.multilabel and self.loss == "dice":
            raise ValueError("The dice loss takes one class a row. With multilabel, use 'focal'.")
        super().__post_init__()

    @property
    def _loss(self) -> Loss:
        couples = not self.multilabel
        if self.loss == "log":
            return Loss(
                function=losses.log_loss,
                form="convex",
                link="logit",
                couples_outputs=couples,
                is_likelihood=True,
            )
        if self.loss == "dice":
            return Loss(function=losses.dice, form="whole", link="logit", couples_outputs=True)
        function, setting = (self.loss, None) if callable(self.loss) else (losses.focal, self.gamma)
        return Loss(
            function=function, form="smooth", link="logit", setting=setting, couples_outputs=couples
        )

    def _advice(self, status: Status) -> str:
        if status == Status.DEGENERATE:
            return (
                "The classes are separable, at least along one column, and under such separation "
                "the coefficients grow without bound. Set l2 above zero."
            )
        return super()._advice(status)

"""Linear regression."""

from collections.abc import Callable

from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.core.settings import static
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.model import Elastic


class LinearRegression(Elastic):
    """Minimise (1/m) Σ weightᵢ · ½(predictionᵢ - yᵢ)²  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    m is the total weight, so `l2` is scikit-learn's Ridge `alpha`, and `l1` is m times its Lasso
    `alpha`. Each may be one value a feature. y is (rows,) or (rows, targets). Without `l1`,
    dependent columns get the shortest solution.

    `loss` may be any twice-differentiable function from `(logits, targets)` to one value a row.
    If it is not convex, the fit is the local minimum that descent from the targets' mean reaches.
    """

    task = "regression"

    loss: str | Callable[[Array, Array], Array] = static("squared")

    def __post_init__(self) -> None:
        for function, model in [
            (losses.pinball, "QuantileRegression"),
            (losses.poisson, "PoissonRegression"),
            (losses.gamma, "GammaRegression"),
            (losses.tweedie, "TweedieRegression"),
        ]:
            if self.loss is function:
                raise ValueError(f"This loss needs a link or a solver of its own. Use jb.{model}.")
        if self.loss is losses.squared_error:
            vars(self)["loss"] = "squared"
        if not callable(self.loss) and self.loss != "squared":
            raise ValueError(
                f"loss is {self.loss!r}. Give a function of (logits, targets), or use a model such "
                "as jb.HuberRegression or jb.PoissonRegression."
            )
        super().__post_init__()

    @property
    def _loss(self) -> Loss:
        if callable(self.loss):
            return Loss(function=self.loss, form="smooth", couples_outputs=True)
        return Loss(function=losses.squared_error, form="quadratic", is_likelihood=True)

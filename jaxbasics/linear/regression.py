"""Linear regression."""

from collections.abc import Callable

from jaxtyping import Array

from jaxbasics import losses
from jaxbasics.core.settings import static
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.model import Elastic


class LinearRegression(Elastic):
    """Least squares, ridge, the lasso and the elastic net. With m the total weight, minimise

        (1/m) Σ weightᵢ · ½(predictionᵢ - yᵢ)²  +  l2/(2m) · Σ coef²  +  l1/m · Σ |coef|.

    y is (rows,) or (rows, targets). The fitted params are `coef` and `intercept`, and `apply`
    gives the predictions. Without `l1`, dependent columns get the shortest solution.

    Args:
        l2: The ridge penalty, which is scikit-learn's Ridge `alpha`. It is 0 by default. Like `l1`,
            `lower` and `upper`, it may be one number, one for each feature, or under a verb such as
            `jb.fit` a dict by column name.
        l2_scale: A factor on `l2`, so that one number can sweep a penalty that varies by feature.
        intercept: Whether to fit an intercept, which is never penalised.
        solver: `AutoSolver()`, the default, or `GradientDescent()`.
        l1: The lasso penalty, which is m times scikit-learn's Lasso `alpha`, or None for none.
        l1_scale: A factor on `l1`.
        penalty: A penalty from `jb.penalties` in place of Σ |coef|. Its strength is `l1`.
        lower: The least value of a coefficient, or None.
        upper: The greatest value of a coefficient, or None.
        loss: "squared", or a twice-differentiable function from `(logits, targets)` to one value a
            row. If it is not convex, the fit is the local minimum that descent from the targets'
            mean reaches.

    >>> import jaxbasics as jb
    >>> X = [[0], [1], [2], [3], [4]]
    >>> y = [1, 3, 5, 7, 9]
    >>> jb.fit(jb.LinearRegression(), X, y).predict([[5]]).round(1)
    array([11.])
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

"""A loss, with all that a linear model's solvers need to know about it."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.settings import Settings, continuous, static
from jaxbasics.numerics.arrays import matmul

Cells = Float[Array, "outputs rows"]  # rows last, so that they fill the processor's vectors


class Loss(Settings):
    """`function(logits, targets)`, or `function(logits, targets, setting)`, gives one value a row.

    Its `form` is "quadratic", "convex", "smooth" (but maybe not convex), "kinked" (two straight
    pieces) or "whole" (no sum over rows: the function takes the weights, and gives their mean).
    """

    function: Callable = static()
    form: Literal["quadratic", "convex", "smooth", "kinked", "whole"] = static()
    link: Literal["identity", "logit", "log"] = static("identity")
    setting: Any = continuous(None)
    couples_outputs: bool = static(False)  # otherwise each output is a problem of its own
    is_likelihood: bool = static(False)  # standard errors rest on that

    @property
    def variance_power(self) -> Any:
        """Under a log link, the variance is proportional to this power of the mean."""
        return {losses.poisson: 1, losses.gamma: 2}.get(self.function, self.setting)

    @property
    def is_convex(self) -> bool:
        """Tweedie's is up to a power of 2. This reads that power, so it cannot be traced."""
        if self.form == "smooth":
            return self.is_likelihood and bool(self.variance_power <= 2)
        return self.form != "whole"

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a factor that must be estimated."""
        return self.link != "logit" and self.function is not losses.poisson

    def rows(self, logits: Cells, y: Cells) -> Float[Array, " rows"]:
        extra = () if self.setting is None else (self.setting,)
        # The labels have been checked once, and need not be again in every pass.
        function = losses.unchecked_log_loss if self.function is losses.log_loss else self.function
        try:
            each = function(rows_first(logits), rows_first(y), *extra)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise ValueError(
                "JAX cannot trace the loss. Write it with jax.numpy in place of NumPy or math, "
                "and jnp.where in place of if."
            ) from error
        if jnp.shape(each) != y.shape[1:]:
            raise ValueError(
                f"The loss returned shape {jnp.shape(each)}. Return one value for each row, "
                "so that rows can be weighted and held out."
            )
        return each.astype(logits.dtype)

    def total(self, logits: Cells, y: Cells, weight: Float[Array, " rows"]) -> Float[Array, ""]:
        if self.form == "whole":
            return weight.sum() * self.function(rows_first(logits), rows_first(y), weight)
        if self.link == "log":  # a row without weight must not overflow, nor be out of range
            logits = jnp.where((weight[None] == 0) & (abs(logits) > 30), 0, logits)
        return matmul(weight, self.rows(logits, y))

    def slope(self, logits: Cells, y: Cells) -> Cells:
        """Each row's gradient in its own logits."""
        return jax.grad(lambda logits: self.rows(logits, y).sum())(logits)

    def hvp(self, logits: Cells, y: Cells, direction: Cells) -> Cells:
        """Each row's Hessian, times a change of its logits."""
        return jax.jvp(lambda logits: self.slope(logits, y), (logits,), (direction,))[1]

    def curvature(self, logits: Cells, y: Cells) -> Cells:
        """The second derivative. Where outputs are coupled, it is only roughly the diagonal."""
        if self.form == "whole":
            return jnp.full_like(logits, 0.25)
        if len(logits) > 1 and self.link == "logit":
            p = jax.nn.softmax(logits, axis=0)
            return p * (1 - p)
        if self.function is losses.log_loss:  # known in closed form, which is quicker to trace
            odds = jnp.exp(-abs(logits))
            return odds / (1 + odds) ** 2
        return self.hvp(logits, y, jnp.ones_like(logits))

    def stiffness(self, logits: Cells, y: Cells) -> Cells:
        """A positive curvature to damp with. It is not zero where the loss is a straight line.

        slope² / (2 · loss) is the curvature of the parabola that has this value and this slope,
        and that touches zero.
        """
        curvature = abs(self.curvature(logits, y))
        if self.form == "whole":
            return curvature
        value, slope = self.rows(logits, y)[None], self.slope(logits, y)
        return curvature + slope * jnp.where(value != 0, slope / abs(2 * value), 0)

    def ignores_shift(self, outputs: int) -> bool:
        """Whether adding one number to all of a row's logits changes nothing: the softmax."""
        return outputs > 1 and self.function in (losses.log_loss, losses.focal, losses.dice)

    def kink(self, xp: Any, y: Float[Any, "*cells"]) -> tuple[Any, Any]:
        """Where a kinked loss is zero, and its slope to the right of there."""
        if self.link == "logit":
            return 2 * y - 1, 1 - y
        return y, xp.ones_like(y) - self.setting


def as_cells(values: Float[Any, "rows ..."]) -> Float[Any, "outputs rows"]:
    return values.reshape(len(values), -1).T


def rows_first(cells: Cells) -> Float[Array, "rows ..."]:
    return cells[0] if len(cells) == 1 else cells.T

"""A loss, with all that a linear model's solvers need to know about it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxbasics import losses
from jaxbasics.core.settings import Settings, continuous, static
from jaxbasics.numerics.arrays import matmul

Cells = Float[Array, "outputs rows"]  # rows last, so that they fill the processor's vectors

LARGEST_SAFE_LOGIT = 30  # its exponential, even squared, is finite in float32


class Derivatives(NamedTuple):
    """Each row's loss, and its first two derivatives in the row's own logits."""

    value: Float[Array, " rows"]
    slope: Cells
    curvature: Cells

    @property
    def stiffness(self) -> Cells:
        """A positive curvature to damp with. It is not zero where the loss is a straight line.

        slope² / (2 · loss) is the curvature of the parabola that has this value and this slope,
        and that touches zero.
        """
        value = self.value[None]
        of_parabola = self.slope * jnp.where(value != 0, self.slope / abs(2 * value), 0)
        return abs(self.curvature) + of_parabola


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

    @property
    def is_of_shares(self) -> bool:
        """Whether this is one of our losses that compare probabilities with the classes' shares."""
        return self.function in (losses.log_loss, losses.focal, losses.dice)

    @property
    def has_sigmoids(self) -> bool:
        """Whether each output is a label of its own, where a softmax would make them rivals."""
        return self.link == "logit" and not self.couples_outputs and self.form != "kinked"

    def rows(self, logits: Cells, y: Cells) -> Float[Array, " rows"]:
        """Each row's loss, without its weight."""
        if len(logits) > 1 and self.has_sigmoids:
            return jax.vmap(self.rows)(logits[:, None], y[:, None]).sum(0)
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
        """The weighted sum of the rows' losses."""
        if self.form == "whole":
            return weight.sum() * self.function(rows_first(logits), rows_first(y), weight)
        if self.link == "log":  # a row without weight must not overflow, nor be out of range
            logits = jnp.where((weight[None] == 0) & (abs(logits) > LARGEST_SAFE_LOGIT), 0, logits)
        return matmul(weight, self.rows(logits, y))

    def value_and_slope(self, logits: Cells, y: Cells) -> tuple[Float[Array, " rows"], Cells]:
        """Each row's loss, and its gradient in its own logits."""
        value, vjp = jax.vjp(lambda logits: self.rows(logits, y), logits)
        return value, vjp(jnp.ones_like(value))[0]

    def slope(self, logits: Cells, y: Cells) -> Cells:
        return self.value_and_slope(logits, y)[1]

    def hvp(self, logits: Cells, y: Cells, direction: Cells) -> Cells:
        """Each row's Hessian, times a change of its logits."""
        return jax.jvp(lambda logits: self.slope(logits, y), (logits,), (direction,))[1]

    def curvature(self, logits: Cells, y: Cells, damping: Array | None = None) -> Cells:
        """The second derivative, plus `damping` times the stiffness.

        Where outputs are coupled, it is only roughly the diagonal.
        """
        if damping is None and (known := self._known_curvature(logits)) is not None:
            return known
        each = self.derivatives(logits, y)
        return each.curvature if damping is None else each.curvature + damping * each.stiffness

    def stiffness(self, logits: Cells, y: Cells) -> Cells:
        if self.form == "whole":
            return self.curvature(logits, y)
        return self.derivatives(logits, y).stiffness

    def derivatives(self, logits: Cells, y: Cells) -> Derivatives:
        """The value, slope and curvature from one trace of the loss, since tracing takes time."""
        if (known := self._known_curvature(logits)) is not None:
            return Derivatives(*self.value_and_slope(logits, y), known)
        (value, slope), (_, curvature) = jax.jvp(
            lambda logits: self.value_and_slope(logits, y), (logits,), (jnp.ones_like(logits),)
        )
        return Derivatives(value, slope, curvature)

    def _known_curvature(self, logits: Cells) -> Cells | None:
        """The curvature where a closed form or a bound is known, which spares differentiating."""
        if self.form == "whole":
            return jnp.full_like(logits, 0.25)
        if len(logits) > 1 and self.link == "logit" and not self.has_sigmoids:
            p = jax.nn.softmax(logits, axis=0)
            return p * (1 - p)
        if self.function is losses.log_loss:
            odds = jnp.exp(-abs(logits))
            return odds / (1 + odds) ** 2
        return None

    def ignores_shift(self, outputs: int) -> bool:
        """Whether adding one number to all of a row's logits changes nothing: the softmax."""
        return outputs > 1 and self.is_of_shares and not self.has_sigmoids

    def kink(self, xp: Any, y: Float[Any, "*cells"]) -> tuple[Any, Any]:
        """Where a kinked loss is zero, and its slope to the right of there."""
        if self.link == "logit":
            return 2 * y - 1, 1 - y
        return y, xp.ones_like(y) - self.setting


def as_cells(values: Float[Any, "rows ..."]) -> Float[Any, "outputs rows"]:
    return values.reshape(len(values), -1).T


def rows_first(cells: Cells) -> Float[Array, "rows ..."]:
    return cells[0] if len(cells) == 1 else cells.T

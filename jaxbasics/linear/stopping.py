"""The stopping rule: when a step of the coefficients is too small to matter.

A small gain in the objective proves little. One outlying row can hold the curvature high while its
logit creeps outward, a unit a step; and where the fit is very close, the held-out score is far more
sensitive than the objective. So a step is negligible only if

1. it moves no training row's logit so far that the loss's curvature there would change, and
2. in a sweep, it changes the held-out loss by a small share of that loss.

Newton's method asks this of the step that it has just taken. L-BFGS asks it of the step that
remains, and so needs a tighter share.
"""

from typing import Any, NamedTuple

from jaxbasics.linear.loss import Loss
from jaxbasics.solvers.driver import Mask, Scalars

# A step's direction is rough, so this share of the rows' changes may fail to cancel.
UNCANCELLED = 0.1


class Tolerance(NamedTuple):
    movement: float  # of any training logit, in units of `logit_scale`
    held_out: float | None = None  # as a share of the held-out loss
    product: float | None = None  # of those two, which measures what a Newton step leaves


class HeldOut(NamedTuple):
    """Sums over the held-out rows: of the loss, and of each row's change under the step."""

    loss: Scalars
    net: Scalars
    squares: Scalars  # these include the square of the rounding in the row's logit
    gross: Scalars  # of the changes' sizes

    @property
    def change(self) -> Scalars:
        """A generous estimate of how far the step moves the held-out loss."""
        return abs(self.net) + self.squares**0.5 + UNCANCELLED * self.gross


def full_precision(eps: float) -> Tolerance:
    """The tolerance for a Newton step, which leaves an error of about its own square.

    So a step of eps^0.37 leaves about eps^0.74, which is near what rounding lets a sum resolve.
    """
    return Tolerance(movement=eps**0.37)


def logit_scale(xp: Any, loss: Loss, slope_size: Scalars, stiffness: Scalars) -> Scalars:
    """How far a logit must move before the loss's curvature changes much.

    `slope_size` and `stiffness` are the summed sizes of the rows' slopes and curvatures, so their
    ratio is a typical residual. Under a log or a logit link, the curvature also changes by a factor
    of about e over a distance of 1.
    """
    residual = slope_size / stiffness
    if loss.link == "identity":
        return residual
    return xp.minimum(residual, 1) if loss.link == "log" else xp.ones_like(residual)


def is_negligible(
    xp: Any, tolerance: Tolerance, movement: Scalars, unit: Scalars, held_out: HeldOut | None
) -> Mask:
    """Whether each fit's step meets both conditions above. Any NaN makes it false."""
    short = (movement <= tolerance.movement * unit) | (movement == 0)
    if tolerance.held_out is None or held_out is None:
        return short
    is_harmless = held_out.change <= tolerance.held_out * held_out.loss
    if tolerance.product is not None:
        remaining = held_out.change * movement / unit
        is_harmless = is_harmless & (remaining <= tolerance.product * held_out.loss)
    return short & is_harmless & xp.isfinite(held_out.loss)

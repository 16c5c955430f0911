"""The covariance of one target's coefficients, held in factors that keep all its digits.

The coefficients are a vector of *terms*, the intercept first. Their covariance is

    axes · diag(gain) · middle · diag(gain) · axesᵀ.

The axes and gains come from an SVD of the information's triangular factor, and make the information
the identity. So `middle` is well conditioned, however nearly the columns depend on each other.
An axis of zero gain is *free*: moving along it changes no prediction, as when every dummy of a
category rises and the intercept falls. A combination of terms has an error only if no free axis
changes it. The difference of two dummies has one, though neither dummy does.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

Combinations = Float[Any, "count terms"]  # dense or sparse

SINGULAR = 1e-10  # a variance, as a share of the largest, that is taken for rounding error


class Wald(NamedTuple):
    statistic: float  # NaN if the covariance of what is tested is singular
    terms: int  # the independent combinations that were tested


class Covariance(NamedTuple):
    axes: Float[np.ndarray, "terms terms"]
    gain: Float[np.ndarray, " terms"]
    middle: Float[np.ndarray, "..."]  # the dispersion as one number, or a sandwich's matrix
    eps: float = float(np.finfo(float).eps)  # of the dtype in which combinations were worked out

    def errors(self, combinations: Combinations | None = None) -> Float[np.ndarray, " count"]:
        """The standard error of each combination, or of each term. NaN where there is none."""
        whitened = self._whitened(self.axes if combinations is None else combinations @ self.axes)
        variance = np.vecdot(np.dot(whitened, self.middle), whitened)
        return np.sqrt(np.maximum(variance, 0))

    def matrix(self) -> Float[np.ndarray, "terms terms"]:
        whitened = self._whitened(self.axes)
        return np.dot(whitened, self.middle) @ whitened.T

    def is_singular(self) -> bool:
        """Whether a sandwich gives some combination no variance, as one group alone fits it."""
        used = np.flatnonzero(self.gain)
        if self.middle.ndim == 0 or not np.isfinite(self.middle).all():
            return False
        variances = np.linalg.eigvalsh(self.middle[np.ix_(used, used)])
        return bool((variances < SINGULAR * self.middle.max()).any())

    def wald(self, theta: Float[np.ndarray, " terms"], chosen: np.ndarray) -> Wald:
        """Test that the chosen terms could be left out: eᵀ · cov(e)⁻¹ · e.

        e holds all the combinations of those terms that no free axis changes.
        """
        size = np.linalg.norm(self.axes[chosen], axis=1)
        axes, theta = self.axes[chosen] / size[:, None], theta[chosen] / size
        left, moved, _ = np.linalg.svd(axes[:, self.gain == 0])
        combinations = left[:, np.count_nonzero(moved**2 > self.eps) :].T
        if not len(combinations):
            return Wald(np.nan, 0)

        # cov(e) = rᵀ · (qᵀ · middle · q) · r, which is inverted a factor at a time.
        q, r = np.linalg.qr((combinations @ axes * self.gain).T)
        estimate = linalg.solve_triangular(r, combinations @ theta, trans="T")
        variances, directions = np.linalg.eigh(np.dot(q.T, self.middle) @ q)
        if not variances[0] > SINGULAR * np.max(self.middle):
            return Wald(np.nan, len(combinations))
        return Wald(float((estimate @ directions) ** 2 @ (1 / variances)), len(combinations))

    def _whitened(self, along_axes: Combinations) -> Combinations:
        squares = along_axes**2
        is_determined = squares @ (self.gain == 0) <= self.eps * squares.sum(1)
        return np.where(is_determined[:, None], along_axes * self.gain, np.nan)

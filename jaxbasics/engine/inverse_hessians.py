"""The inverse Hessians of fits on all rows, in the factored form that `leverage.py` takes.

An inverse is never formed. It is held as basisᵀ · diag(gains) · basis, so that a leverage is a sum
of squares, and keeps its digits where columns depend on one another.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg.lapack import dpotrf, dtrtri

from jaxbasics.data.memory import TooLargeError
from jaxbasics.engine.design import Design
from jaxbasics.engine.least_squares import EPS, Eigenbasis, eigenbasis
from jaxbasics.engine.leverage import Optima
from jaxbasics.engine.passes import CompiledPasses, Grams
from jaxbasics.engine.qr import triangle
from jaxbasics.engine.requests import Request
from jaxbasics.engine.solve import null_of
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.tiles import Fit
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

# In coefficients. Every fit factorises a Hessian of its own, unless it is a ridge.
LARGEST_HESSIAN = 2048
GRAM_ACCURACY = 1e-7  # the share of a gain that a Gram matrix's rounding may change
# Shares of a Hessian's diagonal that are added in turn, until dependent columns factorise.
PADDINGS = (1e-13, 1e-11, 1e-8)

Theta = Float[np.ndarray, "outputs width"]
Entries = Int[np.ndarray, " entries"]  # places in a flattened theta


class Factored(NamedTuple):
    """Some fits that share a basis."""

    fits: Int[np.ndarray, " fits"]  # each is its candidate × the target sets + its target set
    features: Int[np.ndarray, " chosen"]
    optima: Optima


class InverseHessians:
    """Of one request's fits, on a design that has a single fold."""

    def __init__(self, design: Design, request: Request, plan: Plan) -> None:
        self.design = design
        self.request = request
        self.plan = plan
        self.passes = CompiledPasses(design, request.loss, np.float64, plan.quick or plan.exact)
        self.target_sets, self.outputs, _ = design.layout.y.shape
        self.is_ridge = plan.exact is Method.LEAST_SQUARES
        self._present = null_of(design, request).present[0]
        if not self.is_ridge and request.penalties.l1 is None:
            _check_size(self.outputs * design.width, "Use fewer features, or an l1 penalty")

    def factored(
        self, candidates: Int[np.ndarray, " candidates"], theta: Float[np.ndarray, "fits ..."]
    ) -> Iterator[Factored]:
        """`theta` has each candidate's target sets in turn. A fit that is not finite is skipped."""
        candidate = candidates.repeat(self.target_sets)
        target_set = np.tile(np.arange(self.target_sets), len(candidates))
        waiting = np.isfinite(theta).all((1, 2))
        if self.is_ridge:
            yield from self._of_ridges(candidate, target_set, theta, waiting)
            return
        for fit in np.flatnonzero(waiting):
            features, basis = self._root(candidate[fit], target_set[fit], theta[fit])
            gains = np.ones((1, len(basis)))
            optima = Optima(basis, gains, theta[[fit]][..., features], target_set[[fit]])
            yield Factored(np.array([fit]), features, optima)

    # Ridge, whose Hessian is the Gram matrix and the penalty

    def _of_ridges(
        self,
        candidate: Int[np.ndarray, " fits"],
        target_set: Int[np.ndarray, " fits"],
        theta: Float[np.ndarray, "fits 1 width"],
        waiting: Bool[np.ndarray, " fits"],
    ) -> Iterator[Factored]:
        """By one eigenbasis where that is accurate, and otherwise by QR for each penalty."""
        features = np.arange(self.design.width)
        l2, _ = self.request.penalties.of_fits(candidate, target_set, (1, len(features)))

        def sharing(basis: np.ndarray, fits: np.ndarray, gains: np.ndarray) -> Factored:
            optima = Optima(basis.T[:, None], gains, theta[fits], target_set[fits])
            return Factored(fits, features, optima)

        if self._eigenbasis is not None:
            eigen, pattern = self._eigenbasis
            strength = l2.max(1, keepdims=True) / pattern.max()
            gains = 1 / (eigen.gram[None] + strength * eigen.penalty[None])
            rounding = eigen.noise[None] + EPS * (1 + strength * eigen.penalty.max())
            is_accurate = (rounding * gains).max(1) <= GRAM_ACCURACY
            fits = np.flatnonzero(waiting & is_accurate)
            if len(fits):
                yield sharing(eigen.basis, fits, gains[fits])
            waiting = waiting & ~is_accurate

        while waiting.any():
            own_l2 = l2[waiting.argmax()]
            is_alike = waiting & (l2 == own_l2[None]).all(1)
            fits = np.flatnonzero(is_alike)
            yield sharing(self._root_by_qr(own_l2), fits, np.ones((len(fits), len(features))))
            waiting = waiting & ~is_alike

    @functools.cached_property
    def _grams(self) -> Grams:
        return self.passes.grams()[1]

    @functools.cached_property
    def _eigenbasis(self) -> tuple[Eigenbasis, Float[np.ndarray, " width"]] | None:
        """With the pattern that all the penalties are multiples of, if there is one."""
        multiples = self.request.penalties.l2_as_multiples()
        if multiples is None:
            return None
        strengths, pattern = multiples
        pattern = np.append(np.broadcast_to(pattern, self.design.width - 1), 0)
        weakest = strengths[strengths > 0].min() if strengths.any() else 0
        return eigenbasis(self._grams.xx[0], pattern, weakest, self._grams.noise[0]), pattern

    @functools.cached_property
    def _triangle(self) -> Float[np.ndarray, "width width"]:
        weight = self.design.layout.train[0]
        no_targets = np.empty((0, len(weight)))
        return triangle(self.design, 0, weight, np.arange(self.design.width), no_targets)

    def _root_by_qr(self, l2: Float[np.ndarray, " width"]) -> Float[np.ndarray, "width width"]:
        """A basis by columns, from the SVD of the rows' triangle above the penalty's root."""
        stacked = np.concatenate([self._triangle, np.diag(np.sqrt(l2))])
        noise = rank_noise(EPS, self.design.layout.rows, len(l2))
        _, gain, vectors, shrink = unit_svd(np, stacked, noise)
        return shrink[:, None] * vectors * gain[None]

    # Any other fit

    def _root(
        self, candidate: int, target_set: int, theta: Theta
    ) -> tuple[Int[np.ndarray, " chosen"], Float[np.ndarray, "size outputs chosen"]]:
        """The features that a fit uses, and a basis for the coefficients that are free to move."""
        place = np.array([candidate]), np.array([target_set])
        l2, l1 = self.request.penalties.of_fits(*place, theta.shape)
        is_used = np.ones(theta.shape, bool)
        if l1 is not None:
            is_used = (theta != 0) | (l1.reshape(theta.shape) == 0)
            _check_size(is_used.sum(), "Raise the grid's smallest l1")
        present = self._present[target_set]
        is_free = is_used & present[:, None]
        is_free[:, -1] &= self.design.columns.has_intercept

        used = np.flatnonzero(is_used)
        free = np.flatnonzero(is_free)
        among_used = used.searchsorted(free)
        hessian = self._loss_hessian(target_set, theta, used)[np.ix_(among_used, among_used)]
        root = _inverse_root(hessian + np.diag(l2[0, free]))

        features = np.flatnonzero(is_used.any(0))
        output, feature = np.divmod(free, self.design.width)
        basis = np.zeros((len(free), self.outputs, len(features)))
        basis[:, output, features.searchsorted(feature)] = root
        if self.request.loss.ignores_shift(self.outputs):
            # Nothing resists a shift of all the logits, so its huge gain would drown the others.
            basis[:, present] -= basis[:, present].mean(1, keepdims=True)
        return features, basis

    def _loss_hessian(
        self, target_set: int, theta: Theta, entries: Entries
    ) -> Float[np.ndarray, "entries entries"]:
        if self.plan.quick is Method.LASSO:
            return self._grams.xx[0][np.ix_(entries, entries)]
        fit = Fit(np.zeros(1, int), np.array([target_set]))
        coef = theta.ravel()[entries]
        return self.passes.hessian(fit, coef[None], entries[None], np.zeros(1), np.ones(1, bool))[0]


def _inverse_root(hessian: Float[np.ndarray, "size size"]) -> Float[np.ndarray, "size size"]:
    """The inverse of the lower Cholesky factor; NaN if the Hessian is not that of a minimum."""
    if not len(hessian):
        return hessian
    diagonal = abs(np.diag(hessian))
    for share in PADDINGS:
        padding = np.where(diagonal == 0, 1, share * diagonal)
        lower, failed = dpotrf(hessian + np.diag(padding), lower=True)
        if not failed:
            return dtrtri(lower, lower=True)[0]
    return np.full_like(hessian, np.nan)


def _check_size(coefficients: int, remedy: str) -> None:
    if coefficients > LARGEST_HESSIAN:
        raise TooLargeError(
            f"Leave-one-out must factorise the Hessian of a fit's {coefficients:,} coefficients, "
            f"and takes at most {LARGEST_HESSIAN:,}. {remedy}, or give a number of folds."
        )

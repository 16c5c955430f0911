"""The squared loss, which depends on the rows only through their Gram matrix.

One pass over the table gives every fold's matrix, and often its held-out errors too. Ridge and the
lasso are then small problems for the host. A Gram matrix squares the condition number, so each
answer is checked against the matrix's rounding, and ridge falls back on `by_qr`.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg.lapack import dtrtri

from jaxbasics.engine.passes import CompiledPasses, Grams
from jaxbasics.engine.requests import FIT, Penalties, Request, Solved, SquaredErrors
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.linear.tiles import Fit
from jaxbasics.runtime.workers import in_threads
from jaxbasics.solvers.driver import HOST
from jaxbasics.solvers.least_squares import least_squares, rank_noise
from jaxbasics.solvers.quadratic import Quadratic, minimise_quadratic

EPS = float(np.finfo(float).eps)
CLEARLY_ABOVE_ROUNDING = 1e6  # times it, for a sum of squared errors that is found by subtraction
LEAST_GAIN = 1e-20  # that can be told from rounding, as a share of the targets' sum of squares
LASSO_RESOLUTION = 1e-9  # the share of the objective that rounding may change
MOST_CELLS = 2**21  # of the thetas that are made at once, so that they stay near the cache
THREADED_WIDTH = 64  # a narrower Gram matrix is factorised sooner than a thread can start on it

Spectrum = Float[np.ndarray, " size"]


class Eigenbasis(NamedTuple):
    """A basis in which the Gram matrix and the penalty are both diagonal.

    So is their sum, at any strength of the penalty, which is what lets all candidates share it.
    """

    basis: Float[np.ndarray, "size size"]  # by columns
    gram: Spectrum
    penalty: Spectrum
    noise: Spectrum  # how much of `gram` may be rounding


class _FoldSystem(NamedTuple):
    """One fold's normal equations, and its held-out sums, in its eigenbasis."""

    eigen: Eigenbasis
    target: Float[np.ndarray, "target_sets size"]
    held_out: Grams | None


def ridge_by_gram(passes: CompiledPasses, request: Request) -> Iterator[tuple[np.ndarray, Solved]]:
    """Solve ridge for every candidate. Yield a few at a time, with their numbers."""
    origin, train, test = passes.grams()
    candidates = np.arange(len(request.penalties.l2))
    # Candidates whose penalties are multiples of one another share an eigenbasis.
    is_one_family = request.penalties.l2_as_multiples() is not None
    families = candidates[None] if is_one_family else candidates[:, None]
    for family in families:
        for members, solved in _ridge_family(passes, request.take(family), origin, train, test):
            yield family[members], solved


def _ridge_family(
    passes: CompiledPasses, request: Request, origin: np.ndarray, train: Grams, test: Grams | None
) -> Iterator[tuple[np.ndarray, Solved]]:
    """In a fold's eigenbasis, each strength's solution is target / (gram + strength · penalty)."""
    resources = passes.design.resources
    multiples = request.penalties.l2_as_multiples()
    assert multiples is not None
    strengths = multiples.strengths
    pattern = np.append(multiples.pattern + np.zeros(passes.width - 1), 0)  # 0 for the intercept
    pivot = strengths.min(where=strengths > 0, initial=np.inf) if strengths.any() else 0
    folds = range(len(train.xx))
    threads = resources.threads if passes.width > THREADED_WIDTH else 1

    def prepare(fold: int) -> _FoldSystem:
        eigen = eigenbasis(train.xx[fold], pattern, pivot, train.noise[fold])
        target = train.yx[fold] @ eigen.basis
        held_out = None if test is None else _in_basis(test, fold, eigen.basis)
        return _FoldSystem(eigen, target, held_out)

    prepared = in_threads(prepare, folds, threads)
    basis = np.array([system.eigen.basis for system in prepared])

    def solve(l2: np.ndarray, theta: np.ndarray, fold: int) -> tuple:
        """Fill in one fold's theta. Return which fits are sure, and their held-out errors."""
        eigen, target, held_out = prepared[fold]
        eigenvalues = eigen.gram + l2 * eigen.penalty
        coef = np.divide(target, eigenvalues, out=theta[:, fold, :, 0])
        rounding = eigen.noise + EPS * (1 + abs(l2 - pivot) * eigen.penalty.max())
        relative_error = (rounding / eigenvalues).max(-1)
        is_sure = (relative_error <= request.accuracy.gram) & np.ones(coef.shape[:2], bool)
        if request.accuracy is not FIT:
            # Where the fit is perfect, moments cannot tell how near to zero its error is.
            unexplained = train.yy[fold] - np.vecdot(coef, target)
            least = CLEARLY_ABOVE_ROUNDING * passes.rounding_share * train.yy[fold]
            is_sure &= unexplained >= least
        elif is_sure.any():
            # A Newton step from the rows' own residuals squares the error.
            slope = _slope(passes, fold, coef @ eigen.basis.T, origin, l2 * pattern)
            coef -= slope @ eigen.basis / eigenvalues
        if held_out is None:
            return is_sure, None
        return is_sure, _squared_errors(held_out, coef, passes.rounding_share)

    cells = min(MOST_CELLS, int(resources.memory * FITS_SHARE) // 32)
    at_once = max(cells // train.yx.size, 1)
    for start in range(0, len(strengths), at_once):
        members = np.arange(start, min(start + at_once, len(strengths)))
        theta = np.empty((len(members), *train.yx.shape[:2], 1, passes.width))
        of_fold = functools.partial(solve, strengths[members][..., None], theta)
        own_threads = 1 if request.accuracy is FIT else threads  # a pass must not be in a thread
        is_sure, errors = zip(*in_threads(of_fold, folds, own_threads), strict=True)
        solved = Solved.checked(theta, np.stack(is_sure, axis=1))
        held_out = None
        if test is not None:
            held_out = _trusted(np.stack(errors, axis=1), test, passes.rounding_share)
        yield members, solved._replace(basis=basis, origin=origin, errors=held_out)


def lasso_by_gram(passes: CompiledPasses, request: Request) -> Iterator[tuple[np.ndarray, Solved]]:
    """Solve the lasso by the active-set method, on all folds' Gram matrices together.

    Each candidate starts from the one before. A fit is sure if the method finished, and if the
    matrix's rounding cannot change its objective by more than `LASSO_RESOLUTION`.
    """
    origin, train, test = passes.grams()
    share = passes.rounding_share
    count = len(request.penalties.l2)
    folds, target_sets, width = train.yx.shape
    theta = np.zeros((count, folds, target_sets, 1, width))
    is_sure = np.zeros(theta.shape[:3], bool)

    diagonal = np.einsum("fii->fi", train.xx)
    padded = np.where(diagonal == 0, 1, diagonal + train.noise)
    hessian = train.xx.copy()
    every_fold = np.ones(folds, bool)
    for own in range(target_sets):
        target = train.yx[:, own]
        total = train.yy[:, own]
        point = np.zeros((folds, width))
        for candidate in range(count):
            fits = np.full(folds, candidate), np.full(folds, own)
            l2, l1 = request.penalties.of_fits(*fits, (1, width))
            np.einsum("fii->fi", hessian)[...] = padded + l2
            slope = (hessian @ point[..., None])[..., 0] - target
            model = Quadratic(point, slope, hessian, padded + l2, l1)
            if request.penalty_or_bounds is not None:
                penalty = request.penalty_or_bounds.of_fits(HOST, l1, width)
                model = model._replace(penalty=penalty).at(penalty.feasible(point))
            end, solved = minimise_quadratic(HOST, model, every_fold, LEAST_GAIN * total)

            value = (total + np.vecdot(end.point, end.slope - target)) / 2
            if model.penalty is None:
                value += np.vecdot(l1, abs(end.point))
            else:
                value += model.penalty.value(end.point)
            rounding = np.vecdot(train.noise, end.point**2) + share * total
            is_sure[candidate, :, own] = solved & (rounding <= LASSO_RESOLUTION * value)
            theta[candidate, :, own, 0] = end.point
            point = np.nan_to_num(end.point)

    held_out = None
    if test is not None:
        each_fold = [
            _squared_errors(Grams(*(part[fold] for part in test)), theta[:, fold, :, 0], share)
            for fold in range(folds)
        ]
        held_out = _trusted(np.stack(each_fold, axis=1), test, share)
    theta[..., 0, -1] += origin
    yield np.arange(count), Solved.checked(theta, is_sure)._replace(errors=held_out)


def by_qr(
    passes: CompiledPasses, penalties: Penalties, mean: np.ndarray, chosen: Bool[np.ndarray, "..."]
) -> Float[np.ndarray, "candidates folds target_sets 1 width"]:
    """Ridge to full accuracy, for the `chosen` fits; the shortest, if columns are dependent.

    A fold's rows are reduced to a triangle once, and each candidate takes an SVD of that. `mean` is
    each fold's mean target, or zero without an intercept.
    """
    width = passes.width
    features = width - 1
    ones = 1 if passes.columns.has_intercept else 0  # the number of columns of ones
    theta = np.full((*chosen.shape, 1, width), np.nan)
    # With the ones first, the rest of the triangle is that of the centred columns.
    order = np.roll(np.arange(width), 1)[1 - ones :]
    for fold in np.flatnonzero(chosen.any((0, 2))).tolist():
        triangle, rows = passes.triangle(fold, order, mean[fold])
        squares = np.square(triangle[:, : len(order)]).sum(0)
        if not (np.isfinite(triangle).all() and np.isfinite(squares).all()):
            continue
        x = triangle[ones:, ones : len(order)]
        y = triangle[ones:, len(order) :]
        noise = rank_noise(EPS, rows, features)
        for candidate in np.flatnonzero(chosen[:, fold].any(1)):
            own = theta[candidate, fold, :, 0]
            l2 = np.broadcast_to(penalties.l2[candidate], (len(own), penalties.l2.shape[2]))
            for value in np.unique(l2, axis=0):
                targets = (l2 == value).all(1)
                residual = functools.partial(_with_residual, x, y[:, targets])
                start = np.zeros((features, targets.sum()))
                each_l2 = value + np.zeros(features)
                own[targets, :-1] = least_squares(HOST, residual, each_l2, start, noise).T
            own[:, -1] = mean[fold]
            if ones:
                means = triangle[0] / triangle[0, 0]
                own[:, -1] += means[len(order) :] - own[:, :-1] @ means[1 : len(order)]
    return theta


def eigenbasis(gram: np.ndarray, pattern: Spectrum, pivot: float, noise: Spectrum) -> Eigenbasis:
    """Diagonalise the Gram matrix and the penalty together, as a generalised eigenproblem.

    The Cholesky factor of gram + pivot · pattern turns that sum into the identity, and a rotation
    then makes the penalty diagonal (Golub and Van Loan, section 8.7). `pivot` is the weakest
    strength wanted. A Gram matrix that is not finite gives NaN.
    """
    size = len(pattern)
    extra = pivot * pattern + noise + (np.diag(gram) == 0)
    try:
        # Cholesky, unlike an eigendecomposition, is indifferent to the columns' units.
        basis = dtrtri(np.linalg.cholesky(gram + np.diag(extra)).T)[0]
        rooted = basis * np.sqrt(pattern)[:, None]
        _, vectors = np.linalg.eigh(rooted.T @ rooted)
    except np.linalg.LinAlgError:
        return Eigenbasis(np.full_like(gram, np.nan), *np.full((3, size), np.nan))
    basis = basis @ vectors
    # Small eigenvalues are known only to the largest one's rounding, and the basis knows better.
    penalty = pattern @ basis**2
    return Eigenbasis(basis, np.maximum(1 - pivot * penalty, 0), penalty, noise @ basis**2)


def _slope(
    passes: CompiledPasses, fold: int, coef: np.ndarray, origin: np.ndarray, l2: np.ndarray
) -> np.ndarray:
    """The objective's gradient, from the rows. `coef` is (candidates, target_sets, width)."""
    theta = coef.copy()
    theta[..., -1] += origin
    target_set = np.indices(coef.shape[:2])[1].ravel()
    fits = Fit(np.full_like(target_set, fold), target_set)
    gradient = passes.gradient(fits, theta.reshape(len(target_set), 1, -1))
    return gradient.reshape(coef.shape) + l2 * coef


def _in_basis(grams: Grams, fold: int, basis: np.ndarray) -> Grams:
    own = Grams(*(part[fold] for part in grams))
    return own._replace(xx=basis.T @ own.xx @ basis, yx=own.yx @ basis, noise=own.noise @ basis**2)


def _squared_errors(held_out: Grams, coef: np.ndarray, share: float) -> np.ndarray:
    """One fold's mean squared errors; NaN for any that the subtraction leaves too few digits."""
    product = (coef.reshape(-1, coef.shape[-1]) @ held_out.xx).reshape(coef.shape)
    total = held_out.yy + np.vecdot(coef, product) - 2 * np.vecdot(coef, held_out.yx)
    rounding = share * held_out.yy + np.square(coef, out=product) @ held_out.noise
    return np.where(total >= CLEARLY_ABOVE_ROUNDING * rounding, total / held_out.mass, np.nan)


def _trusted(errors: np.ndarray, held_out: Grams, share: float) -> SquaredErrors | None:
    """The errors, or None if any has lost its digits, so that the rows must be scored instead."""
    mass = held_out.mass[:, None]
    scatter = held_out.yy - held_out.y**2 / mass
    has_digits = scatter > CLEARLY_ABOVE_ROUNDING * share * held_out.yy
    is_trusted = np.isfinite(errors).all() and has_digits.all()
    return SquaredErrors(errors, scatter / mass) if is_trusted else None


def _with_residual(x: np.ndarray, y: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return np.c_[x, y - x @ coef]

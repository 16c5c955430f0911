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
LASSO_RESOLUTION = 1e-9  # the share of the objective that rounding may change
MOST_CELLS = 2**21  # of the thetas that are made at once, so that they stay near the cache

Spectrum = Float[np.ndarray, " size"]


class Eigenbasis(NamedTuple):
    """A basis in which the Gram matrix and the penalty are both diagonal.

    So is their sum, at any strength of the penalty, which is what lets all candidates share it.
    """

    basis: Float[np.ndarray, "size size"]  # by columns
    gram: Spectrum
    penalty: Spectrum
    noise: Spectrum  # how much of `gram` may be rounding


def ridge_by_gram(passes: CompiledPasses, request: Request) -> Iterator[tuple[np.ndarray, Solved]]:
    """Yield a few candidates at a time, with their numbers."""
    moments, penalties = passes.grams(), request.penalties
    candidates = np.arange(len(penalties.l2))
    # Candidates whose penalties are multiples of one another share an eigenbasis.
    for family in [candidates] if penalties.l2_as_multiples() else candidates[:, None]:
        for members, solved in _ridge_family(passes, request.take(family), *moments):
            yield family[members], solved


def _ridge_family(
    passes: CompiledPasses, request: Request, origin: np.ndarray, train: Grams, test: Grams | None
) -> Iterator[tuple[np.ndarray, Solved]]:
    multiples, resources = request.penalties.l2_as_multiples(), passes.design.resources
    assert multiples is not None
    strengths, pattern = multiples[0], np.append(multiples[1] + np.zeros(passes.width - 1), 0)
    pivot = strengths.min(where=strengths > 0, initial=np.inf) if strengths.any() else 0
    folds, threads = range(len(train.xx)), resources.threads if passes.width > 64 else 1

    def prepare(fold: int) -> tuple[Eigenbasis, np.ndarray, Grams | None]:
        eigen = eigenbasis(train.xx[fold], pattern, pivot, train.noise[fold])
        return eigen, train.yx[fold] @ eigen.basis, test and _in_basis(test, fold, eigen.basis)

    prepared = in_threads(prepare, folds, threads)
    basis = np.array([eigen.basis for eigen, *_ in prepared])

    def solve(l2: np.ndarray, theta: np.ndarray, fold: int) -> tuple:
        eigen, target, held_out = prepared[fold]
        stiffness = eigen.gram + l2 * eigen.penalty
        coef = np.divide(target, stiffness, out=theta[:, fold, :, 0])
        rounding = eigen.noise + EPS * (1 + abs(l2 - pivot) * eigen.penalty.max())
        doubt = (rounding / stiffness).max(-1)
        is_sure = (doubt <= request.accuracy.gram) & np.ones(coef.shape[:2], bool)
        if request.accuracy is not FIT:
            # Where the fit is perfect, moments cannot tell how near to zero its error is.
            unexplained = train.yy[fold] - np.vecdot(coef, target)
            is_sure &= (
                unexplained >= CLEARLY_ABOVE_ROUNDING * passes.rounding_share * train.yy[fold]
            )
        elif is_sure.any():
            # A Newton step from the rows' own residuals squares the error.
            slope = _slope(passes, fold, coef @ eigen.basis.T, origin, l2 * pattern)
            coef -= slope @ eigen.basis / stiffness
        return is_sure, held_out and _squared_errors(held_out, coef, passes.rounding_share)

    cells = min(MOST_CELLS, int(resources.memory * FITS_SHARE) // 32)
    at_once = max(cells // train.yx.size, 1)
    for start in range(0, len(strengths), at_once):
        members = np.arange(start, min(start + at_once, len(strengths)))
        theta = np.empty((len(members), *train.yx.shape[:2], 1, passes.width))
        of_fold = functools.partial(solve, strengths[members][..., None], theta)
        own_threads = 1 if request.accuracy is FIT else threads  # a pass must not be in a thread
        is_sure, errors = zip(*in_threads(of_fold, folds, own_threads), strict=True)
        solved = Solved.checked(theta, np.stack(is_sure, axis=1))
        held_out = test and _trusted(np.stack(errors, axis=1), test, passes.rounding_share)
        yield members, solved._replace(basis=basis, origin=origin, errors=held_out)


def lasso_by_gram(passes: CompiledPasses, request: Request) -> Iterator[tuple[np.ndarray, Solved]]:
    """All folds together, and each candidate from the one before."""
    (origin, train, test), share = passes.grams(), passes.rounding_share
    count, (folds, target_sets, width) = len(request.penalties.l2), train.yx.shape
    theta = np.zeros((count, folds, target_sets, 1, width))
    is_sure = np.zeros(theta.shape[:3], bool)

    diagonal = np.einsum("fii->fi", train.xx)
    padded = np.where(diagonal == 0, 1, diagonal + train.noise)
    hessian, every_fold = train.xx.copy(), np.ones(folds, bool)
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
            end, solved = minimise_quadratic(HOST, model, every_fold)

            value = (total + np.vecdot(end.point, end.slope - target)) / 2
            value += np.vecdot(l1, abs(end.point))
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
    width, ones = passes.width, int(passes.columns.has_intercept)
    features, theta = width - 1, np.full((*chosen.shape, 1, width), np.nan)
    # With the ones first, the rest of the triangle is that of the centred columns.
    order = np.roll(np.arange(width), 1)[1 - ones :]
    for fold in np.flatnonzero(chosen.any((0, 2))).tolist():
        triangle, rows = passes.triangle(fold, order, mean[fold])
        squares = np.square(triangle[:, : len(order)]).sum(0)
        if not (np.isfinite(triangle).all() and np.isfinite(squares).all()):
            continue
        x, y = triangle[ones:, ones : len(order)], triangle[ones:, len(order) :]
        noise = rank_noise(EPS, rows, features)
        for candidate in np.flatnonzero(chosen[:, fold].any(1)):
            own = theta[candidate, fold, :, 0]
            l2 = np.broadcast_to(penalties.l2[candidate], (len(own), penalties.l2.shape[2]))
            for value in np.unique(l2, axis=0):
                targets = (l2 == value).all(1)
                residual = functools.partial(_with_residual, x, y[:, targets])
                start, each_l2 = np.zeros((features, targets.sum())), value + np.zeros(features)
                own[targets, :-1] = least_squares(HOST, residual, each_l2, start, noise).T
            own[:, -1] = mean[fold]
            if ones:
                means = triangle[0] / triangle[0, 0]
                own[:, -1] += means[len(order) :] - own[:, :-1] @ means[1 : len(order)]
    return theta


def eigenbasis(gram: np.ndarray, pattern: Spectrum, pivot: float, noise: Spectrum) -> Eigenbasis:
    """`pivot` is the weakest strength wanted. A Gram matrix that is not finite gives NaN."""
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
    return (
        passes.gradient(fits, theta.reshape(len(target_set), 1, -1)).reshape(coef.shape) + l2 * coef
    )


def _in_basis(grams: Grams, fold: int, basis: np.ndarray) -> Grams:
    own = Grams(*(part[fold] for part in grams))
    return own._replace(xx=basis.T @ own.xx @ basis, yx=own.yx @ basis, noise=own.noise @ basis**2)


def _squared_errors(held_out: Grams, coef: np.ndarray, share: float) -> np.ndarray:
    """One fold's mean squared errors; NaN for any that the subtraction leaves too few digits."""
    pull = (coef.reshape(-1, coef.shape[-1]) @ held_out.xx).reshape(coef.shape)
    total = held_out.yy + np.vecdot(coef, pull) - 2 * np.vecdot(coef, held_out.yx)
    rounding = share * held_out.yy + np.square(coef, out=pull) @ held_out.noise
    return np.where(total >= CLEARLY_ABOVE_ROUNDING * rounding, total / held_out.mass, np.nan)


def _trusted(errors: np.ndarray, held_out: Grams, share: float) -> SquaredErrors | None:
    mass = held_out.mass[:, None]
    scatter = held_out.yy - held_out.y**2 / mass
    has_digits = scatter > CLEARLY_ABOVE_ROUNDING * share * held_out.yy
    is_trusted = np.isfinite(errors).all() and has_digits.all()
    return SquaredErrors(errors, scatter / mass) if is_trusted else None


def _with_residual(x: np.ndarray, y: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return np.c_[x, y - x @ coef]

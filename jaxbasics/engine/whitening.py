"""A change of basis for each fit, after which its Hessian is near the identity.

With H = R⁻ᵀ · R⁻¹, a gradient g becomes Rᵀ · g, and a step s in the new basis is R · s in the old.
So R · Rᵀ · g is a Newton step. H is the loss's Hessian, with one block for each class, plus the
penalty. Fits of one fold whose penalties are close share a factor R. On a table too wide for a Gram
matrix, H is only a diagonal.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import get_lapack_funcs

from jaxbasics.linear.intercepts import without_shift
from jaxbasics.linear.passes import Thetas
from jaxbasics.runtime.workers import in_threads

SHARED_DECADES = 0.7  # of l2, that one factor serves
# Where rounding hides a direction's curvature, only the penalty holds it. Under a penalty below
# this share of the rounding, the rounding of the table itself can move the optimum.
LEAST_RIDGE = 1e-3
THREADED_CELLS = 2**16  # of all the factors; with fewer, threads only wait for each other
THREADED_PRODUCTS = 2**20  # the same, for a product with the factors

Numbers = Int[np.ndarray, " fits"]


class Whitening(NamedTuple):
    """Its methods take the numbers of the fits that they are given, in rising order."""

    roots: list[np.ndarray]  # each run's R, (blocks, width, width); or none, with a `scale`
    run_ends: Int[np.ndarray, " runs"]  # a run is the consecutive fits that share R
    scale: Thetas | None
    present: Bool[np.ndarray, "fits outputs"]  # see `linear/intercepts.py`
    ignores_shift: bool
    threads: int = 1

    def whiten(self, slope: Thetas, fits: Numbers) -> Thetas:
        """A softmax's slopes already sum to zero, but for their rounding.

        Centring them would hand the common classes' rounding to a rare class, and drown its slope.
        """
        if not self.present.all():
            slope = np.where(self.present[fits, :, None], slope, 0)
        return self._times(slope, fits, transposed=False)

    def restore(self, step: Thetas, fits: Numbers) -> Thetas:
        return self._movable(self._times(step, fits, transposed=True), fits)

    def _movable(self, values: Thetas, fits: Numbers) -> Thetas:
        """Without the directions in which no step may go."""
        if self.present.all():
            return values - values.mean(1, keepdims=True) if self.ignores_shift else values
        if self.ignores_shift:
            return without_shift(np, values, self.present[fits])
        return np.where(self.present[fits, :, None], values, 0)

    def _times(self, values: Thetas, fits: Numbers, transposed: bool) -> Thetas:
        if self.scale is not None:
            return values * (self.scale if len(fits) == len(self.scale) else self.scale[fits])
        found = np.empty_like(values)
        ends = fits.searchsorted([0, *self.run_ends]).tolist()

        def multiply(run: int) -> None:
            root, own = self.roots[run], slice(ends[run], ends[run + 1])
            by_block = values[own].reshape(-1, len(root), values.shape[-1])
            product = by_block.swapaxes(0, 1) @ (root.mT if transposed else root)
            found[own] = product.swapaxes(0, 1).reshape(-1, *values.shape[1:])

        runs = [run for run in range(len(self.roots)) if ends[run + 1] > ends[run]]
        is_large = len(runs) * self.roots[0].size >= THREADED_PRODUCTS
        in_threads(multiply, runs, self.threads if is_large else 1)
        return found


def whitening(
    grams: Float[np.ndarray, "hessians ..."],
    noises: Float[np.ndarray, "hessians blocks width"] | None,
    hessian_of: Numbers,
    strength: Float[np.ndarray, " fits"],
    pattern: Float[np.ndarray, " width"],
    present: Bool[np.ndarray, "fits outputs"],
    *,
    ignores_shift: bool,
    cautious: bool,
    threads: int,
) -> Whitening:
    """Factorise the Hessians of fits that are sorted by Hessian, and then by falling strength.

    `grams` and `noises` are as in `LowerHessians`. A `cautious` H lies below the true one, so that
    its Newton step errs on the long side: it has the weakest penalty of the fits that share it, and
    all that may be rounding is subtracted from it.
    """
    if grams.ndim == 3:
        # A diagonal bounds nothing from below, so a cautious step trusts the penalty alone.
        diagonal = grams * (pattern == 0) if cautious else grams
        diagonal = diagonal[hessian_of] + strength[:, None, None] * pattern
        scale = np.where(diagonal == 0, 0 * diagonal, 1 / np.sqrt(diagonal))
        return Whitening([], np.zeros(0, int), scale, present, ignores_shift)

    assert noises is not None  # only a diagonal comes without

    # The strengths are cut into bands, and a run is the fits that have one Hessian and one band.
    decades = np.log10(strength.max() / strength)
    bands = max(np.ceil(decades.max() / SHARED_DECADES - 1e-3), 1)
    band = np.minimum(np.floor(decades / max(decades.max(), 1e-9) * bands), bands - 1)
    is_last = (np.diff(hessian_of) != 0) | (np.diff(band) != 0)
    run_ends = np.append(np.flatnonzero(is_last) + 1, len(band))
    run_starts = np.append(0, run_ends[:-1])

    def roots_of(number: int) -> list[np.ndarray]:
        gram, noise = grams[number], noises[number]
        if cautious:
            least_ridge = strength.min() * pattern
            pairs = zip(gram, noise, strict=True)
            gram = np.array([_less_noise(block, own, least_ridge) for block, own in pairs])
            noise = np.zeros_like(noise)
        roots = []
        for start, stop in zip(run_starts, run_ends, strict=True):
            if hessian_of[start] == number:
                weakest, strongest = strength[stop - 1], strength[start]
                ridge = pattern * (weakest if cautious else np.sqrt(weakest) * np.sqrt(strongest))
                blocks = zip(gram, noise, strict=True)
                roots.append(np.array([_inverse_root(own, ridge + extra) for own, extra in blocks]))
        return roots

    threads = threads if grams.size * bands >= THREADED_CELLS else 1
    each = in_threads(roots_of, range(len(grams)), threads)
    return Whitening(list(itertools.chain(*each)), run_ends, None, present, ignores_shift, threads)


def _inverse_root(gram: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The R with R · Rᵀ = (gram + ridge)⁻¹; NaN if that is not positive definite."""
    upper, failed = _cholesky(gram, ridge)
    if failed:
        return np.full_like(gram, np.nan)
    (invert_triangle,) = get_lapack_funcs(["trtri"], [upper])
    return invert_triangle(upper, overwrite_c=True)[0]


def _cholesky(gram: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, int]:
    matrix = gram.copy()
    diagonal = np.einsum("ii->i", matrix)
    diagonal += extra
    diagonal[diagonal == 0] = 1  # an empty column with no penalty, whose slope is zero
    (factorise,) = get_lapack_funcs(["potrf"], [matrix])
    return factorise(matrix.T, overwrite_a=True)


def _less_noise(gram: np.ndarray, noise: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """A Gram matrix less its rounding, but nowhere far below zero, since the true one is not."""
    trusted = gram - np.diag(noise)
    if not np.isfinite(trusted).all() or not _cholesky(trusted, ridge / 2)[1]:
        return trusted
    if ((ridge > 0) & (ridge < LEAST_RIDGE * noise)).any():
        return np.full_like(gram, np.nan)  # so that every fit fails its check
    unit = np.sqrt(np.where(noise > 0, noise, 1))
    values, vectors = np.linalg.eigh(gram / unit / unit[:, None])  # the noise is now 1
    unresolved = vectors[:, values < 1] * unit[:, None]
    below_zero = (unresolved * (1 - values[values < 1])) @ unresolved.T
    return trusted + below_zero * np.outer(noise > 0, noise > 0)

"""Least squares under L2: one Gram matrix for all penalties, or QR where that loses digits."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxbasics.engine.design import Design
from jaxbasics.engine.fold import Part
from jaxbasics.engine.penalties import Penalties, Solved
from jaxbasics.runtime.precision import resolve_dtype
from jaxbasics.solvers.curvature import factorise
from jaxbasics.solvers.driver import HOST
from jaxbasics.solvers.least_squares import least_squares, rank_noise


def gram_noise(dtype: np.dtype, width: int) -> float:
    """A bound on a Gram matrix's rounding error, as a share of its diagonal."""
    return 4 * width**0.5 * float(np.finfo(dtype).eps)


def centred_targets(
    part: Part,
) -> tuple[Float[np.ndarray, "copies rows"], Float[np.ndarray, " copies"]]:
    mean = part.mean()[:, 0] * part.intercept
    return part.y[:, 0] - mean[:, None], mean


def by_gram(
    part: Part, penalties: Penalties, tolerance: float, refine: bool
) -> Callable[[np.ndarray], Solved]:
    """A function that solves any of the candidates, each within a relative `tolerance` or unsure.

    To `refine` is to solve again for the rows' own residuals, which squares that error.
    """
    design = part.design(resolve_dtype(None, np.float64))
    (y, mean), eps = centred_targets(part), np.finfo(float).eps
    strengths, pattern = penalties.l2_strengths(design.width)
    pivot = strengths.min(where=strengths > 0, initial=np.inf) if strengths.any() else 0
    gram, share = design.gram(part.weight).astype(float), gram_noise(design.dtype, design.width)
    diagonal = np.diag(gram)
    curvature = factorise(gram + np.diag(diagonal == 0), pattern, pivot, share * diagonal)
    target = design.pull(y * part.weight) @ curvature.basis
    total = part.resources.total([y**2 @ part.weight])
    basis = np.c_[curvature.basis, np.arange(design.width) == design.width - 1]  # for the mean

    def solve(members: np.ndarray) -> Solved:
        l2 = strengths[members][..., None]
        stiffness = curvature.loss + l2 * curvature.penalty
        noise = curvature.noise + eps * (1 + abs(l2 - pivot) * curvature.penalty.max())
        theta = np.empty((len(members), len(y), 1, design.width + 1))
        coef, theta[:, :, 0, -1] = np.divide(target, stiffness, out=theta[:, :, 0, :-1]), mean
        if refine:
            flat = coef.reshape(-1, design.width) @ basis[:, :-1].T
            residual = y - design.times(flat).reshape(*coef.shape[:2], -1)
            slope = design.pull(residual * part.weight) - l2 * pattern * flat.reshape(coef.shape)
            coef += slope @ curvature.basis / stiffness
        # Where the fit is perfect, moments cannot tell how near to zero its error is.
        imperfect = total - np.vecdot(coef, target) >= 1e6 * share * total
        return Solved.unless(
            (noise <= tolerance * stiffness).all(-1) & (imperfect | refine), theta, basis
        )

    return solve


def by_qr(part: Part, penalties: Penalties) -> Solved:
    """The rows are reduced to a triangle once, and each candidate takes an SVD of that."""
    design, (y, mean) = part.design(np.float64), centred_targets(part)
    features, skip = design.width - 1, int(part.intercept)
    # With the ones first, the rest of the triangle is that of the centred columns.
    order = np.roll(np.arange(design.width), 1)[1 - skip :]
    triangle = triangle_of(design, part.weight, order, y)
    a, b = triangle[skip:, skip : len(order)], triangle[skip:, len(order) :]
    rows = int(part.resources.total([len(part.weight)]))
    noise = rank_noise(float(np.finfo(float).eps), rows, features)

    theta = np.full((len(penalties.l2), len(y), 1, design.width), np.nan)
    for own, l2 in zip(theta[:, :, 0], penalties.l2, strict=True):
        values, group = np.unique(
            np.broadcast_to(l2, (len(y), l2.shape[1])), axis=0, return_inverse=True
        )
        for index, value in enumerate(values if np.isfinite(triangle).all() else []):
            targets = group.ravel() == index
            residual = functools.partial(_with_residual, a, b[:, targets])
            start = np.zeros((features, targets.sum()))
            own[targets, :-1] = least_squares(
                HOST, residual, value + np.zeros(features), start, noise
            ).T
        own[:, -1] = mean
        if skip:
            first = triangle[0] / triangle[0, 0]
            own[:, -1] += first[len(order) :] - own[:, :-1] @ first[1 : len(order)]
    return Solved.unless(np.ones(theta.shape[:2], bool), theta)


def triangle_of(
    design: Design, weight: np.ndarray, order: np.ndarray, y: Float[np.ndarray, "targets rows"]
) -> Float[np.ndarray, "columns columns+targets"]:
    """The top of the R in the QR of these weighted columns, with the targets beside them."""
    top = np.zeros((len(order), len(order) + len(y)))

    def merged(top: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = np.linalg.qr(np.concatenate([rows, top[top.any(1)]]), mode="r")[: len(top)]
        return np.pad(found, ((0, len(top) - len(found)), (0, 0)))

    for span, block in design.blocks():
        top = merged(top, np.sqrt(weight[span])[:, None] * np.c_[block[:, order], y[:, span].T])
    return functools.reduce(merged, design.resources.placement.pool(top))


def _with_residual(a: np.ndarray, b: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return np.c_[a, b - a @ coef]

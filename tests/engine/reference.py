"""Penalised likelihoods by Newton's method in NumPy, sharing no code with the package."""

import numpy as np
from scipy.special import log_softmax


def log_losses(logits, y):
    """Accurate even where the true class is nearly certain."""
    own = np.eye(logits.shape[1], dtype=bool)[y]
    return np.logaddexp(0, np.logaddexp.reduce(np.where(own, -np.inf, logits), 1) - logits[own])


def softmax_optimum(x, y, weight, l2, theta):
    """theta is (features + 1, classes - 1), in a basis of the logits that has no common shift."""
    classes = y.max() + 1
    basis = np.eye(2)[1:] if classes == 2 else np.linalg.svd(np.ones((1, classes)))[2][1:]
    own, ridge = np.eye(classes)[y], np.append(np.full(x.shape[1] - 1, l2), 0)[:, None]

    # A row's curvature is half the sum, over pairs of classes, of p_a p_b (gap_ab gap_ab').
    features, square = x.shape[1], (len(basis), len(basis))
    gaps = basis[:, :, None] - basis[:, None]
    gap_products = np.einsum("iab,jab->abij", gaps, gaps).reshape(classes**2, -1)
    products = np.einsum("nf,ng->nfg", x, x).reshape(len(x), -1)

    def cost(theta):
        return weight @ log_losses(x @ theta @ basis, y) + (ridge * theta**2).sum() / 2

    for _ in range(300):
        p = np.exp(log_softmax(x @ theta @ basis, axis=1))
        wrong = p * (1 - own)
        slope = x.T @ (weight[:, None] * (wrong - own * wrong.sum(1)[:, None])) @ basis.T
        pairs = (weight[:, None, None] / 2 * p[:, :, None] * p[:, None]).reshape(len(x), -1)
        hessian = (products.T @ (pairs @ gap_products)).reshape(features, features, *square)
        hessian = hessian.transpose(0, 2, 1, 3).reshape(theta.size, -1)
        hessian += np.diag(np.repeat(ridge, len(basis)))
        unit = np.diag(hessian) ** -0.5
        step = np.linalg.solve(
            hessian * np.outer(unit, unit), (slope + ridge * theta).ravel() * unit
        )
        step = -(step * unit).reshape(theta.shape)
        if abs(x @ step).max() < 1e-7 * (1 + abs(x @ theta).max() * 1e-4):
            return theta + step, basis
        highest = cost(theta) * (1 + 1e-12)
        while cost(theta + step) > highest:
            step /= 2
        theta = theta + step
    raise AssertionError("The reference did not converge.")


def cross_validated_log_loss(x, y, weight, folds, grid):
    """On features standardised in each fold, for a falling grid of l2."""
    scores = []
    for train in (folds != fold for fold in np.unique(folds)):
        spread = np.sqrt(np.cov(x[train].T, aweights=weight[train], ddof=0).diagonal())
        spread[np.ptp(x[train], axis=0) == 0] = 1
        design = np.c_[(x - np.median(x[train], 0)) / spread, np.ones(len(x))]
        theta = np.zeros((design.shape[1], y.max()))
        for l2 in grid:
            theta, basis = softmax_optimum(design[train], y[train], weight[train], l2, theta)
            each = log_losses(design[~train] @ theta @ basis, y[~train])
            scores.append(np.average(each, weights=weight[~train]))
    return np.reshape(scores, (-1, len(grid))).mean(0)

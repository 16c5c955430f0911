"""Large working sets, whose Newton steps are solved by conjugate gradients that may stop early."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import Lasso

import jaxbasics as jb
from jaxbasics.linear import plan

pytestmark = pytest.mark.filterwarnings("ignore:The best")


@pytest.mark.parametrize(("classes", "l2"), [(3, 0.0), (4, 0.0), (4, 1.0)])
def test_a_softmax_under_l1_meets_the_optimality_conditions(monkeypatch, classes, l2):
    monkeypatch.setattr(plan, "LARGEST_AVOIDABLE_HESSIAN", 16)
    rng = np.random.default_rng(classes)
    x = rng.normal(size=(200, 45)) + rng.normal(size=(200, 1))
    y = (x[:, :classes] + rng.gumbel(size=(200, classes))).argmax(1)
    fitted = jb.fit(jb.LogisticRegression(l1=0.5, l2=l2), x, y)

    error = special.softmax(x @ fitted.coef.T + fitted.intercept, axis=1) - np.eye(classes)[y]
    slope = error.T @ x + l2 * fitted.coef
    is_active = fitted.coef != 0
    assert fitted.status == "converged"
    assert is_active.sum() > 16
    assert_allclose(slope[is_active], -0.5 * np.sign(fitted.coef[is_active]), atol=1e-6)
    assert abs(slope[~is_active]).max() <= 0.5 + 1e-6


def test_a_tall_sparse_lassos_path_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_FOR_TALL_LASSO", 16)
    monkeypatch.setattr(plan, "WIDEST_FOR_STEPS", (2048, 16))  # so that it has no Gram matrix
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 150)) * (rng.random((600, 150)) < 0.05)
    y = x @ rng.normal(size=150) + rng.normal(size=600)
    folds, penalties = np.arange(600) % 3, [10, 3, 1, 0.1]
    result = jb.sweep(
        jb.LinearRegression(l2=0.0), {"l1": penalties}, sparse.csr_array(x), y, folds=folds
    )
    for l1, scores in zip(penalties, result.scores, strict=True):
        for fold, score in enumerate(scores):
            test = folds == fold
            peer = Lasso(l1 / 400, tol=1e-12, max_iter=10**5).fit(x[~test], y[~test])
            expected = np.mean((peer.predict(x[test]) - y[test]) ** 2)
            assert score == pytest.approx(expected, rel=1e-3)

"""The linear support vector machine."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import jaxbasics as jb

X, Y = datasets.load_breast_cancer(return_X_y=True)


def objective(coef, intercept, x, y, l2):
    return np.maximum(0, 1 - (2 * y - 1) * (x @ coef + intercept)).sum() + l2 / 2 * coef @ coef


def best_objective(x, y, l2):
    peer = SVC(kernel="linear", C=1 / l2, tol=1e-7).fit(x, y)
    return objective(peer.coef_[0], peer.intercept_[0], x, y, l2)


@pytest.mark.parametrize("l2", [0.1, 10.0, 1e4])
def test_the_objective_is_that_of_libsvm(l2):
    fitted = jb.fit(jb.LinearSVM(l2=l2), scale(X), Y)
    ours = objective(fitted.coef, fitted.intercept, scale(X), Y, l2)
    theirs = best_objective(scale(X), Y, l2)
    assert theirs * (1 - 1e-4) <= ours <= theirs * (1 + 1e-9)


def test_unscaled_columns_are_the_same_as_a_penalty_for_each():
    raw = jb.fit(jb.LinearSVM(l2=X.var(0)), X, Y)
    assert_allclose(raw.coef * X.std(0), jb.fit(jb.LinearSVM(), scale(X), Y).coef, atol=1e-5)


def test_each_class_is_fitted_against_the_rest():
    x, y = datasets.load_iris(return_X_y=True)
    fitted = jb.fit(jb.LinearSVM(), x, y)
    for label, (coef, intercept) in enumerate(zip(fitted.coef, fitted.intercept, strict=True)):
        ours = objective(coef, intercept, x, y == label, 1.0)
        assert_allclose(ours, best_objective(x, y == label, 1.0), rtol=1e-4)


def test_its_gradient_is_refused():
    with pytest.raises(ValueError, match="cannot be differentiated"):
        jax.grad(jb.cv_loss)(jb.LinearSVM(), X, Y, jb.splits.kfold(len(X), 2))

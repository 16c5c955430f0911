"""Logistic regression under other losses, and on classes that can be separated."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

import jaxbasics as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
Y = (X @ [2, -1, 0] + RNG.logistic(size=300) > 3.5).astype(int)


def focal(p):
    right = np.where(Y == 1, p, 1 - p)
    return -((1 - right) ** 2 * np.log(right)).sum()


def dice(p):
    return len(Y) * (1 - (2 * p @ Y + 1) / (p.sum() + Y.sum() + 1))


def brier(logits, targets):
    return (jb.sigmoid(logits) - targets) ** 2


@pytest.mark.parametrize(
    ("loss", "total"), [("focal", focal), ("dice", dice), (brier, lambda p: ((p - Y) ** 2).sum())]
)
def test_the_minimum_is_scipys(loss, total):
    def objective(theta):
        return total(expit(X @ theta[:-1] + theta[-1])) + theta[:-1] @ theta[:-1] / 2

    fitted = jb.fit(jb.LogisticRegression(loss=loss), X, Y)
    best = minimize(objective, np.zeros(4), method="BFGS")
    assert_allclose(objective(np.append(fitted.coef, fitted.intercept)), best.fun, rtol=1e-7)


def test_the_gradient_in_gamma_matches_finite_differences(x64):
    folds = jb.splits.kfold(len(X), 2)

    @jax.jit
    @jax.value_and_grad
    def loss(gamma):
        return jb.cv_loss(jb.LogisticRegression(loss="focal", gamma=gamma), X, Y, folds)

    assert_allclose(loss(1.5)[1], (loss(1.5001)[0] - loss(1.4999)[0]) / 2e-4, rtol=1e-5)


def test_known_functions_are_kept_as_their_names():
    assert jb.LogisticRegression(loss=jb.losses.focal) == jb.LogisticRegression(loss="focal")


@pytest.mark.parametrize(
    ("loss", "message"),
    [("focul", "Choose"), (jb.losses.hinge, "LinearSVM"), (lambda z, y: z.sum(), "one value")],
)
def test_unfit_losses_are_refused(loss, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.LogisticRegression(loss=loss), X, Y)


def test_sweeping_an_ignored_gamma_is_refused():
    with pytest.raises(ValueError, match="gamma"):
        jb.sweep(jb.LogisticRegression(), {"gamma": [0, 2]}, X, Y)


def test_a_dummy_of_one_class_is_reported_as_separation():
    x = np.c_[X, (Y == 0) & (np.arange(len(X)) < 10)]
    with pytest.warns(jb.FitWarning, match="separation"):
        jb.fit(jb.LogisticRegression(l2=0), x, Y)


def test_overlapping_classes_raise_no_alarm(data):
    spam = pd.read_csv(data / "books/spam_esl.csv")
    heart = pd.read_csv(data / "books/SAheart.csv")
    heart["famhist"] = heart["famhist"] == "Present"
    exams = pd.read_csv(data / "course/ex2data1.txt", header=None)
    held_out = spam.pop("test")
    for table in [spam, spam[held_out == 0], heart, exams]:
        values = table.to_numpy(float)
        fitted = jb.fit(jb.LogisticRegression(l2=0), values[:, :-1], values[:, -1])
        assert fitted.status == "converged"

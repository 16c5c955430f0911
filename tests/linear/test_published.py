"""Values from a course, a textbook and NIST."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.linear.model import LinearParams


def course(data, name):
    table = np.loadtxt(data / "course" / f"{name}.txt", delimiter=",")
    return table[:, :-1], table[:, -1]


def parameters(fitted):
    return np.r_[fitted.intercept, fitted.coef]


def test_gradient_descent_on_one_feature(data):
    x, y = course(data, "ex1data1")
    fitted = jb.fit(jb.LinearRegression(solver=jb.GradientDescent(0.01, 1500)), x, y)
    assert fitted.history[0] == pytest.approx(32.07, abs=0.005)
    assert (np.diff(fitted.history) < 0).all()
    assert fitted.status == "finished"
    assert_allclose(parameters(fitted), [-3.6303, 1.1664], atol=5e-5)
    assert_allclose(parameters(jb.fit(jb.LinearRegression(), x, y)), [-3.8958, 1.1930], atol=5e-5)


def test_least_squares_on_unscaled_features(data):
    fitted = jb.fit(jb.LinearRegression(), *course(data, "ex1data2"))
    assert_allclose(parameters(fitted), [89597.91, 139.2107, -8738.019], rtol=1e-6)


def test_exam_scores(data, x64):
    x, y = course(data, "ex2data1")
    model = jb.LogisticRegression(l2=0)
    cost, slope = jax.value_and_grad(model.objective)(LinearParams(np.zeros(2), 0.0), x, y)
    assert_allclose(
        [cost, slope.intercept, *slope.coef], [0.6931, -0.1, -12.0092, -11.2628], atol=1e-4
    )
    fitted = jb.fit(model, x, y)
    assert model.objective(fitted.params, x, y) == pytest.approx(0.203, abs=5e-4)
    assert_allclose(parameters(fitted), [-25.161, 0.206, 0.201], atol=5e-4)
    assert (fitted.predict(x) == y).mean() == 0.89
    assert fitted.predict_proba([[45, 85]])[0, 1] == pytest.approx(0.776, abs=5e-4)


def test_microchips(data):
    x, y = course(data, "ex2data2")
    model = jb.Pipeline(jb.PolynomialFeatures(6), jb.LogisticRegression(l2=1))
    assert (jb.fit(model, x, y).predict(x) == y).mean() == pytest.approx(0.831, abs=5e-4)
    ones = ((), LinearParams(np.ones(27), 1.0))
    assert model.replace(l2=10).objective(ones, x, y) == pytest.approx(3.16, abs=5e-3)


def test_prostate(data):
    frame = pd.read_csv(data / "books/prostate.csv")
    x, y, train = frame.iloc[:, 1:9], frame["lpsa"], frame["train"] == "T"
    x = (x - x.mean()) / x.std()
    fitted = jb.fit(jb.LinearRegression(), x[train], y[train])
    published = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose(parameters(fitted), published, atol=5e-4)
    assert ((fitted.predict(x[~train]) - y[~train]) ** 2).mean() == pytest.approx(0.521, abs=5e-4)


def test_heart_disease(data):
    frame = pd.read_csv(data / "books/SAheart.csv")
    frame["famhist"] = frame["famhist"] == "Present"
    x = frame[["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]]
    fitted = jb.fit(jb.LogisticRegression(l2=0), x, frame["chd"])
    published = [-4.130, 0.006, 0.080, 0.185, 0.939, -0.035, 0.001, 0.043]
    assert_allclose(parameters(fitted), published, atol=5e-4)


def test_spam(data):
    table = pd.read_csv(data / "books/spam_esl.csv").to_numpy()
    test, x, y = table[:, 0] == 1, table[:, 1:-1], table[:, -1]
    fitted = jb.fit(jb.LogisticRegression(l2=0), x[~test], y[~test])
    assert (fitted.predict(x[test]) != y[test]).mean() == pytest.approx(0.076, abs=5e-4)


# About a digit below the worst that Householder QR gets over many orders of the rows.
NIST_DIGITS = {
    "Filip": 6,
    "Longley": 10,
    "NoInt1": 14,
    "NoInt2": 14,
    "Norris": 11,
    "Pontius": 11,
    "Wampler1": 8,
    "Wampler2": 11,
    "Wampler3": 8,
    "Wampler4": 6,
    "Wampler5": 4.5,
}


@pytest.mark.parametrize(("name", "digits"), NIST_DIGITS.items())
def test_nist_coefficients_have_their_certified_digits(data, name, digits):
    path = data / "nist" / f"{name}.dat"
    certified = dict(re.findall(r"^\s+B(\d+)\s+(\S+)\s+\S+\s*$", path.read_text(), re.MULTILINE))
    table, intercept = np.loadtxt(path, skiprows=60), "0" in certified
    y, x = table[:, 0], table[:, 1:]
    model = jb.LinearRegression(intercept=intercept)
    if x.shape[1] == 1:
        model = jb.Pipeline(jb.PolynomialFeatures(len(certified) - intercept), model)
    truth = np.array(list(certified.values()), float)
    assert_allclose(parameters(jb.fit(model, x, y))[-len(truth) :], truth, rtol=10.0**-digits)

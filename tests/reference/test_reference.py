import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxbasics as jb
from jaxbasics import reference
from jaxbasics.linear.model import LinearParams

RNG = np.random.default_rng(0)
X = RNG.standard_normal((30, 4))
CASES = {
    "linear": (jb.LinearRegression, RNG.standard_normal(30)),
    "logistic": (jb.LogisticRegression, RNG.integers(2, size=30) * 1.0),
    "softmax": (jb.LogisticRegression, np.eye(3)[RNG.integers(3, size=30)]),
}


@pytest.mark.parametrize("name", CASES)
def test_jax_grad_equals_the_formula(name, x64):
    kind, y = CASES[name]
    cost, gradient = (getattr(reference, f"{name}_{part}") for part in ("cost", "gradient"))

    @jax.jit
    @jax.value_and_grad
    def automatic(theta):
        return kind(l2=2.5).objective(LinearParams(theta[1:].T, theta[0]), X, y)

    for scale in (1, 500):
        theta = scale * np.random.default_rng(1).standard_normal((5, *y.shape[1:]))
        value, slope = automatic(theta)
        assert cost(theta, X, y, 2.5) == pytest.approx(float(value), rel=1e-12)
        np.testing.assert_allclose(gradient(theta, X, y, 2.5), slope, rtol=1e-10, atol=1e-14)


def test_the_sigmoids_derivative(x64):
    z = np.linspace(-30, 30, 61)
    automatic = jax.jit(jax.vmap(jax.grad(lambda z: 1 / (1 + jax.numpy.exp(-z)))))(z)
    np.testing.assert_allclose(reference.sigmoid_derivative(z), automatic, atol=1e-15)


def test_the_courses_published_values(data):
    table = np.loadtxt(data / "course/ex1data1.txt", delimiter=",")
    x, y = table[:, :1], table[:, 1]
    assert reference.linear_cost(np.zeros(2), x, y) == pytest.approx(32.07, abs=0.005)
    theta = reference.descend(
        reference.linear_gradient, np.zeros(2), x, y, learning_rate=0.01, steps=1500
    )
    assert theta == pytest.approx([-3.6303, 1.1664], abs=5e-5)

    table = np.loadtxt(data / "course/ex2data1.txt", delimiter=",")
    slope = reference.logistic_gradient(np.zeros(3), table[:, :2], table[:, 2])
    assert slope == pytest.approx([-0.1, -12.0092, -11.2628], abs=5e-5)


def test_a_column_of_targets_is_refused():
    with pytest.raises(ValueError, match="shape"):
        reference.linear_cost(np.zeros(5), X, np.zeros((30, 1)))


def test_it_does_not_import_jax():
    code = "import sys, jaxbasics.reference; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

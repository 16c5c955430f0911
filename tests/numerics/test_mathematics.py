"""Activations, information and losses, against hand-worked values and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbasics as jb
from jaxbasics import losses


def test_activations():
    z = np.array([-800.0, -2, 0, 3, 800])
    assert jb.unit_step(z).tolist() == [0, 0, 1, 1, 1]
    assert_allclose(jb.sigmoid(z), special.expit(z), rtol=1e-6)
    assert_allclose(np.log(jb.odds(jb.sigmoid(z[1:4]))), z[1:4], atol=1e-5)
    assert_allclose(jb.softmax([1, 2, 3]), [0.090, 0.245, 0.665], atol=5e-4)
    assert_allclose(jb.softmax([1000, 1000, -np.inf]), [0.5, 0.5, 0])


def test_information_with_a_zero():
    p, q = jnp.array([0.5, 0.5, 0]), jnp.array([0.25, 0.25, 0.5])
    assert jb.entropy(p, base=2) == pytest.approx(1)
    assert jb.kl_divergence(p, p) == 0
    assert jb.cross_entropy(p, q) == pytest.approx(jb.entropy(p) + jb.kl_divergence(p, q))
    assert jb.kl_divergence(q, p) == np.inf
    assert np.isfinite(jax.grad(jb.entropy)(p)).all()


@pytest.mark.parametrize("base", [2, np.e, 10])
def test_information_matches_scipy(base):
    p, q = np.random.default_rng(0).dirichlet(np.ones(5), (2, 20))
    assert_allclose(jb.entropy(p, base=base), stats.entropy(p, base=base, axis=1), rtol=1e-5)
    expected = stats.entropy(p, q, base=base, axis=1)
    assert_allclose(jb.kl_divergence(p, q, base=base), expected, atol=1e-5)


def test_textbook_softmax_loss():
    assert losses.softmax_cross_entropy([1, 2, 3], 0) == pytest.approx(2.408, abs=5e-4)
    in_base_ten = jb.cross_entropy([1, 0, 0], jb.softmax([1, 2, 3]), base=10)
    assert in_base_ten == pytest.approx(1.046, abs=5e-4)


@pytest.mark.parametrize(
    ("logits", "loss", "gradient"),
    [([-500.0, 500], 1000, [-1, 1]), ([2, -np.inf, 2], 0.6931, [-0.5, 0, 0.5])],
)
def test_saturated_logits(logits, loss, gradient):
    value, slope = jax.value_and_grad(losses.softmax_cross_entropy)(jnp.array(logits), 0)
    assert value == pytest.approx(loss, abs=1e-4)
    assert_allclose(slope, gradient, atol=1e-6)


def test_saturated_binary_logits():
    values = losses.binary_cross_entropy([-500, 500, np.inf, 30], [1, 1, 1, 1])
    assert_allclose(values, [500, 0, 0, np.exp(-30)], rtol=1e-5)


@pytest.mark.parametrize(("gamma", "last"), [(0, 0.6931), (0.5, 0.4901), (2, 0.1733)])
def test_focal_with_small_gamma(gamma, last):
    logits, labels = jnp.array([60.0, -60, 0]), jnp.array([1, 0, 1])
    assert losses.focal(logits, labels, gamma)[-1] == pytest.approx(last, abs=1e-4)
    hessian = jax.jit(jax.hessian(lambda z: losses.focal(z, labels, gamma).sum()))(logits)
    assert np.isfinite(hessian).all()


def test_focal_matches_its_formula_for_many_classes():
    logits = np.random.default_rng(0).normal(size=(6, 3))
    labels = np.arange(6) % 3
    p = special.softmax(logits, axis=1)[np.arange(6), labels]
    assert_allclose(losses.focal(logits, labels, 1.5), -((1 - p) ** 1.5) * np.log(p), rtol=1e-5)


def test_dice_on_empty_sets():
    value, slope = jax.value_and_grad(losses.dice)(jnp.full(4, -60.0), jnp.zeros(4))
    assert value == pytest.approx(0, abs=1e-6)
    assert np.isfinite(slope).all()


def test_hinge_takes_zero_one_labels():
    assert losses.hinge([-4, 4, 0.25], [0, 1, 0]).tolist() == [0, 0, 1.25]


@pytest.mark.parametrize(
    ("loss", "targets"),
    [
        (losses.squared_error, [0.3, 1, 2]),
        (losses.binary_cross_entropy, [0.0, 1, 0.4]),
        (losses.softmax_cross_entropy, [0.2, 0.5, 0.3]),
    ],
)
def test_derivatives_match_finite_differences(loss, targets, x64):
    check_grads(jax.jit(loss), (jnp.array([-1.0, 0, 2]), jnp.array(targets)), order=2)


@pytest.mark.parametrize(
    "function",
    [losses.squared_error, losses.binary_cross_entropy, losses.focal, losses.hinge, losses.dice]
    + [jb.metrics.mse, jb.metrics.accuracy],
)
def test_a_column_of_targets_is_never_broadcast(function):
    with pytest.raises(ValueError, match="shape"):
        function(jnp.zeros(3), jnp.zeros((3, 1)))


def test_the_penalty_has_a_zero_gradient_at_zero():
    model, x, y = jb.LinearRegression(l2=2.0), jnp.zeros((3, 2)), jnp.zeros(3)
    params, _ = model.solve(x, y)
    assert jax.grad(model.objective)(params, x, y).coef.tolist() == [0, 0]


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0, 3.0])
def test_tweedies_derivatives_equal_finite_differences(x64, power):
    y = np.array([0.0 if power < 2 else 0.1, 0.5, 7.0])

    def total(logits, power=power):
        return jb.losses.tweedie(logits, y, power).sum()

    logits = np.array([-1.0, 0.3, 2.5])
    check_grads(total, (logits,), order=2)
    check_grads(total, (logits, min(power, 1.9)), order=1)

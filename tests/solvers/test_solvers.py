"""Each solver on problems whose answers are known, under both drivers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import Lasso

from jaxbasics.solvers.conjugate_gradients import conjugate_gradients
from jaxbasics.solvers.driver import HOST, TRACED
from jaxbasics.solvers.interior_point import Kinked, minimise_kinked
from jaxbasics.solvers.lbfgs import lbfgs
from jaxbasics.solvers.multipliers import minimise_by_multipliers
from jaxbasics.solvers.newton import Evaluation, newton
from jaxbasics.solvers.quadratic import Quadratic, minimise_quadratic

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6)) + RNG.normal(size=(40, 1))
Y = X @ [2, 0, -1, 0, 0, 0.5] + RNG.normal(size=40)
GRAM = X.T @ X


@pytest.fixture(params=[HOST, TRACED], ids=["host", "traced"])
def driver(request, x64):
    with np.errstate(all="ignore"):
        yield request.param


def run(driver, function):
    return jax.jit(function)() if driver is TRACED else function()


def test_conjugate_gradients_solve_each_fit_and_report_a_downward_curve(driver):
    matrices, targets = np.stack([GRAM, GRAM + 5 * np.eye(6), -GRAM]), RNG.normal(size=(3, 6))

    def times(vectors):
        return (matrices @ vectors[..., None])[..., 0]

    found, curves_upward = run(
        driver, lambda: conjugate_gradients(driver, times, lambda r: r, targets, 1e-24)
    )
    assert curves_upward.tolist() == [True, True, False]
    assert_allclose(found[:2], np.linalg.solve(matrices, targets[..., None])[:2, :, 0], rtol=1e-8)


def test_the_active_set_method_gives_scikit_learns_lasso(driver):
    strengths, xp = np.array([0.1, 10, 40, 1e4]), driver.xp

    def solve():
        zeros = xp.zeros((4, 6))
        slope, l1 = zeros - (X.T @ Y)[None], zeros + strengths[:, None]
        model = Quadratic(zeros, slope, xp.stack([GRAM] * 4), zeros + np.diag(GRAM)[None], l1)
        end, solved = minimise_quadratic(driver, model, xp.ones(4, bool))
        return end.point, solved

    points, solved = run(driver, solve)
    assert solved.all()
    for point, l1 in zip(points, strengths, strict=True):
        expected = Lasso(l1 / 40, fit_intercept=False, tol=1e-14).fit(X, Y).coef_
        assert_allclose(point, expected, atol=1e-9)
        assert ((point == 0) == (expected == 0)).all()


class Rosenbrock(NamedTuple):
    """(1 - a)² + 100 (b - a²)², whose minimum is at (1, 1), at the end of a curved valley."""

    xp: object
    l1: None = None

    def evaluate(self, point, step, wanted):
        a, b = point.T
        value = (1 - a) ** 2 + 100 * (b - a**2) ** 2
        slope = self.xp.stack([-2 * (1 - a) - 400 * a * (b - a**2), 200 * (b - a**2)], axis=1)
        return Evaluation(point, value, slope, abs(step).max(-1) < 1e-8)

    def working_set(self, here, wanted):
        return None

    def expand(self, here, damping, entries, wanted):
        a, b = here.point.T
        cells = [2 - 400 * b + 1200 * a**2 + 200 * damping, -400 * a, -400 * a, 200 + 200 * damping]
        hessian = self.xp.stack(cells, axis=1).reshape(-1, 2, 2)
        return Quadratic(here.point, here.slope, hessian, self.xp.ones_like(here.point), None)


def test_newtons_method_follows_rosenbrocks_valley(driver):
    starts = np.array([[-1.2, 1], [0, 1], [3, -3]])  # the second one curves downward
    problem, start = Rosenbrock(driver.xp), driver.xp.asarray(starts)
    end = run(driver, lambda: newton(driver, problem, start, None))
    assert end.converged.all()
    assert_allclose(end.here.point, 1, atol=1e-9)
    assert not run(driver, lambda: newton(driver, problem, start, 2)).converged.any()


def test_lbfgs_finds_each_fits_minimum_and_names_those_that_did_not():
    centres = RNG.normal(size=(3, 6))
    stiffness = np.array([np.ones(6), np.linspace(0.5, 2, 6), np.geomspace(0.01, 10, 6)])

    def gradient(points, fits):
        return stiffness[fits] * np.sinh(points - centres[fits])

    def descend(max_steps):
        with np.errstate(all="ignore"):
            slope = gradient(np.zeros((3, 6)), np.arange(3))
            return lbfgs(gradient, slope, np.full(3, 1e-20), max_steps)

    assert_allclose(descend(500).point, centres, atol=1e-7)
    assert not len(descend(500).unfinished)
    assert 2 in descend(3).unfinished


def quantile_problem(xp, quantile):
    ones = xp.ones((1, 40))
    return Kinked(
        matvec=lambda theta: theta @ X.T,
        rmatvec=lambda values: values @ X,
        gram=lambda values: (X.T[None] * values[:, None]) @ X,
        gram_diagonal=lambda values: values @ X**2,
        kink=ones * Y[None],
        right_slope=ones * (1 - quantile),
        weight=ones,
        l2=xp.zeros((1, 6)),
        parabola_width=0 * ones,
    )


@pytest.mark.parametrize("method", [minimise_kinked, minimise_by_multipliers])
def test_kinked_solvers_reach_the_linear_programs_optimum(driver, method):
    quantile, l1, xp = 0.7, 3.0, driver.xp
    # The unknowns are the coefficients' two signs, and then the residuals' two signs.
    costs = np.r_[np.full(12, l1), np.full(40, quantile), np.full(40, 1 - quantile)]
    best = optimize.linprog(costs, A_eq=np.c_[X, -X, np.eye(40), -np.eye(40)], b_eq=Y).fun

    def solve():
        problem = quantile_problem(xp, quantile)
        return method(driver, problem, xp.full((1, 6), l1), 1e-8, None)

    found = run(driver, solve)
    residual = Y - X @ found.theta[0]
    value = (residual * (quantile - (residual < 0))).sum() + l1 * jnp.abs(found.theta).sum()
    assert found.converged.all()
    assert value == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize(("l2", "steps"), [(0.0, 1), (1e-3, 4)])
def test_the_interior_point_method_stops_once_full_jitter_has_failed(driver, l2, steps):
    """With an L2 penalty, it first tries three lighter jitters."""

    def solve():
        sound = quantile_problem(driver.xp, 0.5)
        indefinite = sound._replace(gram=lambda values: -sound.gram(values), l2=sound.l2 + l2)
        return minimise_kinked(driver, indefinite, None, 1e-8, None)

    found = run(driver, solve)
    assert found.steps[0] == steps
    assert not found.converged[0]
    assert not found.theta.any()

"""Derivatives through a fit, in both modes, against finite differences of the fit itself."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasics as jb
from jaxbasics.solvers.implicit import at_optimum, checked_solve

pytestmark = pytest.mark.usefixtures("x64")


class Inputs(NamedTuple):
    l2: np.ndarray
    weight: np.ndarray
    x: np.ndarray
    y: np.ndarray


def make(rows, features, target, l2):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features)) * rng.uniform(0.3, 3, features) + 1
    signal = x[:, :3] - 1 + 2 * rng.standard_normal((rows, 3))
    y = {
        "value": signal.sum(1),
        "values": signal[:, :2],
        "binary": (signal.sum(1) > 0) * 1.0,
        "classes": np.eye(3)[signal.argmax(1)],
    }[target]
    weight = rng.uniform(0.5, 2, rows) * (np.arange(rows) % 5 > 0)
    return Inputs(np.asarray(l2, float), weight, x, y)


class Derivatives:
    """Of a random sum of all the parameters, which misses no entry as a held-out loss might."""

    def __init__(self, model):
        def probe(inputs):
            fit = model.replace(l2=inputs.l2).solve(inputs.x, inputs.y, weight=inputs.weight)[0]
            rng = np.random.default_rng(1)
            return sum((a * rng.standard_normal(a.shape)).sum() for a in jax.tree.leaves(fit))

        self.forward = jax.jit(lambda inputs, change: jax.jvp(probe, (inputs,), (change,)))
        self.reverse = jax.jit(jax.grad(probe))

    def agree(self, inputs, step=1e-4, **changes):
        """Along each given change. The differences are one-sided, so a zero may only rise."""
        gradient, still = self.reverse(inputs), jax.tree.map(np.zeros_like, inputs)
        for name, change in changes.items():
            here = getattr(inputs, name)
            moved = [
                inputs._replace(**{name: np.asarray(here + k * step * change)}) for k in range(4)
            ]
            values = [self.forward(point, still)[0] for point in moved]
            expected = np.dot([-11, 18, -9, 2], values) / (6 * step)
            forward = self.forward(inputs, still._replace(**{name: np.asarray(change)}))[1]
            assert abs(expected) > 1e-4, name
            assert forward == pytest.approx(expected, rel=1e-5), name
            assert (getattr(gradient, name) * change).sum() == pytest.approx(expected, rel=1e-5), (
                name
            )


def changes(inputs, *names):
    rng = np.random.default_rng(2)
    return {name: rng.uniform(0, 1, np.shape(getattr(inputs, name))) for name in names}


RIDGE, LOGISTIC = jb.LinearRegression(), jb.LogisticRegression()
CASES = {
    "ridge after steps, two targets": (
        jb.Pipeline(jb.Imputer(), jb.PolynomialFeatures(2), jb.StandardScaler(), RIDGE),
        make(40, 3, "values", np.arange(1, 10)),
    ),
    "two classes, wide, no intercept": (
        jb.Pipeline(jb.StandardScaler(), LOGISTIC.replace(intercept=False)),
        make(15, 30, "binary", 2),
    ),
    "softmax": (LOGISTIC, make(40, 4, "classes", [0.5, 0, 2, 30])),
}


@pytest.mark.parametrize(("model", "inputs"), CASES.values(), ids=CASES)
def test_both_modes_match_finite_differences(model, inputs):
    derivatives = Derivatives(model)
    names = ["l2", "weight", "x"] + ["y"] * (model.task == "regression")
    if model.task == "regression":  # the imputer needs something to do
        inputs = inputs._replace(x=np.where(np.arange(120).reshape(40, 3) % 7, inputs.x, np.nan))
    derivatives.agree(inputs, **changes(inputs, *names))
    derivatives.agree(inputs, weight=1.0 * (inputs.weight == 0))

    dependent = inputs._replace(x=np.c_[inputs.x[:, :-1], 3 * inputs.x[:, 0]])
    derivatives.agree(dependent, **changes(inputs, *names))

    if inputs.y.shape[1:] == (3,):  # a class without a training row has no optimum, but is pinned
        absent = inputs._replace(weight=inputs.weight * (1 - inputs.y[:, 2]))
        # That fit is exact to about 1e-9 only, which a shorter step would magnify too much.
        along = changes(inputs, "l2", "x")
        derivatives.agree(absent, step=2e-3, l2=along["l2"])
        derivatives.agree(absent, step=1e-2, x=along["x"])


def test_least_squares_follows_the_shortest_of_many_optima():
    derivatives = Derivatives(RIDGE)
    wide = make(15, 30, "value", 0)
    derivatives.agree(wide, **changes(wide, "l2", "x", "y"))
    derivatives.agree(wide._replace(l2=np.asarray(2.0)), **changes(wide, *Inputs._fields))

    # Two directions of data spread over all the columns, one of which is constant.
    mixing = np.random.default_rng(3).standard_normal((2, 30)) * (np.arange(30) > 0)
    flat = wide._replace(x=wide.x[:, :2] @ mixing)
    tilt = flat.x @ np.random.default_rng(4).standard_normal((30, 30)) / 30  # keeps the rank
    derivatives.agree(flat, x=tilt, **changes(flat, "l2", "weight", "y"))


def test_the_gradient_of_cv_loss_is_a_model_of_derivatives():
    _, _, x, y = make(40, 4, "value", 0)
    model, folds = jb.Pipeline(jb.StandardScaler(), RIDGE.replace(l2=3)), jb.splits.kfold(40, 4)

    def by_hand(l2):
        losses = []
        for train, test in zip(*np.asarray(folds) > 0, strict=True):
            z = (x - x[train].mean(0)) / x[train].std(0)
            coef = np.linalg.solve(z[train].T @ z[train] + l2 * np.eye(4), z[train].T @ y[train])
            losses.append(np.mean((z[test] @ coef + y[train].mean() - y[test]) ** 2) / 2)
        return np.mean(losses)

    loss, gradient = jax.jit(jax.value_and_grad(jb.cv_loss))(model, x, y, folds)
    assert loss == pytest.approx(by_hand(3), rel=1e-12)
    assert gradient.l2 == pytest.approx((by_hand(3.001) - by_hand(2.999)) / 0.002, rel=1e-6)


def test_a_learning_rate_is_differentiated_through_the_steps():
    _, _, x, y = make(40, 4, "binary", 0)
    model, folds = LOGISTIC.replace(solver=jb.GradientDescent(0.05, 20)), jb.splits.kfold(40, 4)
    assert jb.gradients.check(jb.cv_loss, model, x, y, folds, tolerance=1e-7)


def test_memory_does_not_grow_with_the_solvers_steps():
    _, _, x, y = make(40, 4, "binary", 0)

    def largest_array(solver):
        def sizes(jaxpr):
            for equation in jaxpr.eqns:
                yield from (getattr(variable.aval, "size", 0) for variable in equation.outvars)
                for inner in jax.tree.leaves(equation.params):
                    inner = getattr(inner, "jaxpr", inner)
                    yield from sizes(inner) if hasattr(inner, "eqns") else ()

        gradient = jax.grad(lambda model: model.solve(x, y)[0].coef.sum())
        return max(sizes(jax.make_jaxpr(gradient)(LOGISTIC.replace(solver=solver)).jaxpr))

    assert largest_array(jb.AutoSolver(max_steps=10**6)) < 10 * x.size
    assert largest_array(jb.GradientDescent(steps=10**6)) > 10**6  # what unrolling costs


@pytest.mark.parametrize("mode", [jax.jacfwd, jax.jacrev])
def test_a_derivative_that_cannot_be_found_is_nan(mode):
    @jax.jit
    @mode
    def slope(target, curvature, converged):
        def gradient(params, inputs):
            return inputs[0] * params - inputs[1]

        inputs = (curvature, target)
        return at_optimum(gradient, lambda *_: lambda g: g, jnp.zeros(2), inputs, converged).sum()

    assert slope(np.zeros(2), np.array([2.0, 4.0]), True) == pytest.approx([0.5, 0.25])
    assert np.isnan(slope(np.zeros(2), np.array([2.0, 0.0]), True)[1])
    assert np.isnan(slope(np.zeros(2), np.array([2.0, 4.0]), False)).all()


def test_conjugate_gradients_admits_running_out_of_iterations():
    spectrum = np.geomspace(1e-12, 1, 3000)
    solve = jax.jit(
        lambda rough: checked_solve(lambda x: spectrum * x, lambda r: r / rough, jnp.ones(3000))
    )
    assert not solve(np.ones(3000))[1]
    x, solved = solve(spectrum * np.linspace(1, 3, 3000))
    assert solved
    np.testing.assert_allclose(x * spectrum, 1, rtol=1e-4)

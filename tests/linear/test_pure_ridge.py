"""The pure ridge: values against NumPy, derivatives against finite differences, and its program."""

import re
from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxbasics.core.estimator import Status
from jaxbasics.linear.ridge import ridge
from tests.linear.test_published import NIST_DIGITS

pytestmark = pytest.mark.usefixtures("x64")

TALL, WIDE = (30, 6), (10, 24)
both_shapes = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])


class Problem(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray
    l2: np.ndarray


def make(shape, l2, rank=None):
    """Two targets, and no weight on every fifth row. Whole numbers keep a low rank exact."""
    rng, (rows, features) = np.random.default_rng(0), shape
    x = rng.normal(size=shape) + 1
    if rank:
        x = 1.0 * rng.integers(-3, 4, (rows, rank)) @ rng.integers(-3, 4, (rank, features))
    weight = rng.uniform(0.5, 2, rows) * (np.arange(rows) % 5 > 0)
    return Problem(x, rng.normal(size=(rows, 2)), weight, np.asarray(l2, float))


def by_numpy(x, y, weight, l2, intercept=True):
    """The shortest solution in float64, with the penalty as more rows. The intercept is last."""
    x, y, weight = (np.asarray(each, float) for each in (x, y, weight))
    x_mean, y_mean = (intercept * np.average(each, 0, weight) for each in (x, y))
    a, b = np.sqrt(weight)[:, None] * (x - x_mean), np.sqrt(weight)[:, None] * (y - y_mean)
    coef = []
    for target, penalty in zip(b.T, np.broadcast_to(l2, (y.shape[1], x.shape[1])), strict=True):
        stacked = np.r_[a, np.diag(np.sqrt(np.float64(penalty)))]
        coef.append(np.linalg.lstsq(stacked, np.r_[target, 0 * penalty], rcond=1e-12)[0])
    return np.c_[coef, y_mean - np.array(coef) @ x_mean]


def by_ridge(x, y, weight, l2, intercept=True):
    coef, offset, _ = ridge(x, y, weight, l2, intercept)
    return jax.numpy.c_[coef, offset]


def narrow(problem):
    return Problem(*(np.asarray(each, np.float32) for each in problem))


def assert_near(actual, expected, share):
    assert_allclose(actual, expected, rtol=0, atol=share * abs(expected).max())


@both_shapes
def test_values_at_any_rank_and_penalty(shape):
    for l2, rank in [(2, None), (1e-9, None), (0, None), (2, 3), (0, 3)]:
        problem = make(shape, l2, rank)
        assert_near(by_ridge(*problem), by_numpy(*problem), 1e-10)


@both_shapes
def test_a_row_without_weight_may_hold_any_number(shape):
    for l2 in (2, 0):
        problem = make(shape, l2)
        padded = problem._replace(x=np.where(problem.weight[:, None] > 0, problem.x, 1e30))
        assert_near(by_ridge(*padded), by_numpy(*problem), 1e-10)


@both_shapes
def test_each_feature_or_target_may_have_a_penalty_of_its_own(shape):
    for l2 in (np.arange(shape[1]) % 3, [[0], [2]]):
        problem = make(shape, l2)
        assert_near(by_ridge(*problem, False), by_numpy(*problem, False), 1e-10)


@both_shapes
def test_float32_keeps_its_digits_on_hard_columns(shape):
    problem = make(shape, 1e-6)
    x, features = problem.x, shape[1]
    for hard, share in [
        (x + 1e4, 1e-5),
        (x * np.geomspace(1e-2, 1e2, features), 1e-5),
        (x * np.r_[np.ones(features - 1), 1e4], 1e-5),
        (x[:, :1] + x / 300, 1e-3),  # the normal equations would keep one digit or two
    ]:
        single = narrow(problem._replace(x=hard))
        found = by_ridge(*single)
        assert found.dtype == np.float32
        assert_near(found[:, :-1], by_numpy(*single)[:, :-1], share)
    minute = narrow(problem._replace(x=x * 1e-20, l2=0))
    assert_near(by_ridge(*minute)[:, :-1], by_numpy(*minute)[:, :-1], 1e-5)


@pytest.mark.parametrize("name", ["Filip", "Longley", "NoInt1", "Wampler5"])
def test_nist_coefficients_have_their_certified_digits(data, name):
    path = data / "nist" / f"{name}.dat"
    certified = dict(re.findall(r"^\s+B(\d+)\s+(\S+)\s+\S+\s*$", path.read_text(), re.MULTILINE))
    table, intercept = np.loadtxt(path, skiprows=60), "0" in certified
    y, x = table[:, 0], table[:, 1:]
    if x.shape[1] == 1:
        x = x ** np.arange(1, len(certified) - intercept + 1)
    coef, offset, _ = ridge(x, y, None, 0.0, intercept)
    truth = np.array(list(certified.values()), float)
    assert_allclose(np.r_[offset, coef][-len(truth) :], truth, rtol=10.0 ** -NIST_DIGITS[name])


def along(problem, change, t):
    """A path on which x keeps its rank: its rows and its columns are both mixed."""
    mix_rows, mix_columns, shift, y, weight, l2 = change
    x = problem.x + t * mix_rows @ problem.x
    x = x + t * x @ mix_columns + t * shift
    return Problem(x, problem.y + t * y, problem.weight + t * weight, problem.l2 + t * l2)


@jax.jit
def slopes(problem, change, probe):
    """The first derivative along the path in both modes, and the second."""

    def value(t):
        return (by_ridge(*along(problem, change, t)) * probe).sum()

    forward = jax.jvp(value, (0.0,), (1.0,))[1]
    reverse, second = jax.jvp(jax.grad(value), (0.0,), (1.0,))
    return forward, reverse, second


@both_shapes
def test_first_and_second_derivatives_match_finite_differences(shape):
    rng, (rows, features), step = np.random.default_rng(1), shape, 1e-3
    probe = rng.normal(size=(2, features + 1))
    mixings = [rng.normal(size=(size, size)) / size for size in shape]
    shift, y, rise = rng.normal(size=shape), rng.normal(size=(rows, 2)), rng.uniform(size=rows)
    plain, flat = make(shape, 2), make(shape, 0, rank=3)
    steep = flat._replace(x=flat.x * 1e3, l2=plain.l2)  # which needs the SVD despite its penalty
    for problem, change in [
        (plain, (*mixings, shift, y, rise, 1.0)),
        (flat, (*mixings, 0 * shift, y, rise, 0.0)),
        (make(shape, 0), (*mixings, shift, y, rise * (plain.weight > 0), 0.0)),
        (steep, (0 * mixings[0], 0 * mixings[1], shift / 3, y, rise, 1.0)),
    ]:
        # The differences are one-sided, since a weight of zero may only rise.
        values = [(by_numpy(*along(problem, change, k * step)) * probe).sum() for k in range(5)]
        first = np.dot([-25, 48, -36, 16, -3], values) / (12 * step)
        second = np.dot([35, -104, 114, -56, 11], values) / (12 * step**2)
        found = slopes(problem, change, probe)
        assert_allclose(found[:2], first, rtol=1e-5)
        assert_allclose(found[2], second, rtol=1e-3)


def test_float32_gradients_of_predictions_keep_their_digits():
    @jax.jit
    def gradients(problem, query):
        return jax.grad(lambda problem: (by_ridge(*problem)[:, :-1] @ query).sum())(problem)

    unscaled = make(WIDE, 1)
    unscaled.x[:, -1] *= 1e4
    for problem, names in [(unscaled, Problem._fields), (make(WIDE, 1e-2, 3), ["weight", "l2"])]:
        single = narrow(problem)
        query = single.x[1] - single.x[2]
        found = gradients(single, query)
        expected = gradients(*jax.tree.map(np.float64, (single, query)))
        for name in names:
            assert_near(getattr(found, name), getattr(expected, name), 1e-3)


@both_shapes
def test_one_member_of_a_batch_may_need_the_svd_or_fail(shape):
    good, flat = make(shape, 2), make(shape, 0, rank=3)
    bad = [
        good._replace(x=np.where(good.x == good.x[1, 1], np.inf, good.x)),
        good._replace(y=np.where(good.y == good.y[1, 1], np.nan, good.y)),
        good._replace(weight=0 * good.weight),
        good._replace(weight=good.weight - 0.1),
        good._replace(l2=np.asarray(-1e-3)),
    ]
    coef, _, info = jax.vmap(ridge)(*map(np.stack, zip(good, flat, *bad, strict=True)))
    assert info.status.tolist() == [Status.CONVERGED] * 2 + [Status.NOT_FINITE] * len(bad)
    assert_near(coef[0], by_numpy(*good)[:, :-1], 1e-10)
    assert_near(coef[1], by_numpy(*flat)[:, :-1], 1e-10)


@both_shapes
def test_it_traces_under_strict_promotion(shape):
    problem = narrow(make(shape, 1))
    gradient = jax.grad(lambda *problem: by_ridge(*problem).sum(), (0, 1, 3))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        for weight, l2 in [(None, np.float32(1)), (problem.weight, np.ones((2, 1), np.float32))]:
            assert jax.eval_shape(gradient, problem.x, problem.y, weight, l2)[0].dtype == np.float32


@both_shapes
def test_each_input_can_be_differentiated_alone(shape):
    problem = make(shape, 1)
    for index, value in enumerate(problem):
        gradient = jax.grad(lambda *problem: by_ridge(*problem).sum(), index)
        assert jax.eval_shape(gradient, *problem).shape == value.shape


@both_shapes
def test_batched_gradients_factorise_once_and_leave_the_svd_in_its_loop(shape):
    """Batched LAPACK calls that run side by side can deadlock. These two must run in turn."""
    x, y, _, _ = narrow(make(shape, 1))
    gradients = jax.jit(jax.vmap(jax.grad(lambda x: (ridge(x, y, None, 1.0)[0] ** 2).sum())))
    with jax.default_device("cpu"):
        program = gradients.lower(np.stack([x, x])).compile().as_text()
    loops, always = program.split("\nENTRY ")
    assert re.findall(r'custom_call_target="lapack_s(\w+)_ffi', always) == ["potrf", "trsm"]
    assert loops.count('custom_call_target="lapack_sgesdd') == 1

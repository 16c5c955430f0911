"""What every estimator promises."""

import dataclasses
import importlib
import pkgutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.core.estimator import scored_output
from jaxbasics.search.arguments.scoring import read_metrics
from tests.contract.case import ROWS

CASES = [
    case
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name.startswith("cases_")
    for case in importlib.import_module(f"tests.contract.{module.name}").CASES
]
CONTINUOUS = ("l1", "l2", "learning_rate", "dropout", "bandwidth", "delta", "power", "quantile")


@pytest.fixture(params=CASES, ids=str, scope="module")
def any_case(request):
    return request.param


@pytest.fixture
def case(any_case, request):
    if reason := any_case.exempt.get(request.node.originalname):
        pytest.skip(reason)
    return any_case


def outputs_and_fit(model, x, y, weight, queries):
    params, info = model.solve(x, y, weight=weight, key=jax.random.key(0))
    return model.apply(params, queries), params, info.status


def outputs(*arguments):
    return outputs_and_fit(*arguments)[0]


# One program for each case serves all the tests that change only the values of its arguments.
compiled_fit = jax.jit(outputs_and_fit)


def jitted(*arguments):
    return compiled_fit(*arguments)[0]


def take(rows, *arrays):
    return [None if array is None else array[rows] for array in arrays]


def assert_close(case, actual, expected):
    assert np.isfinite(expected).any()
    assert_allclose(actual, expected, rtol=case.tolerance, atol=case.tolerance)


def test_jit_equals_eager(case, x64):
    x, y = case.core_data()
    ones = np.ones(ROWS)
    assert_close(case, jitted(case.model, x, y, ones, x), outputs(case.model, x, y, None, x))


def test_zero_weight_equals_a_dropped_row(case, x64):
    x, y = case.core_data()
    kept = np.arange(ROWS) % 4 > 0
    dropped = jitted(case.model, *take(kept, x, y), np.ones(kept.sum()), x)
    for junk in (1e3, 1e300, np.nan, np.inf, -np.inf, -1.0, 0.0, 1.0):
        found, _, status = compiled_fit(case.model, *spoil(~kept, junk, x, y), kept * 1.0, x)
        assert_close(case, found, dropped)
        assert status <= jb.Status.FINISHED, junk


def spoil(rows, junk, *arrays):
    """Copies in which these rows hold nothing but junk."""
    copies = [None if array is None else array.astype(float) for array in arrays]
    for copy in copies:
        if copy is not None:
            copy[rows] = junk
    return copies


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_a_fit_that_is_not_finite_says_so(case, junk, x64):
    x, y = case.core_data()
    (bad_x,), (bad_y,) = spoil(5, junk, x), spoil(5, junk, y)
    if case.model._traits.takes_lengths:
        bad_x[..., -1] = 1  # the junk is no padding
    for rows in [(bad_x, y)] + [(x, bad_y)] * (y is not None):
        found, params, status = compiled_fit(case.model, *rows, np.ones(ROWS), x)
        assert status == jb.Status.NOT_FINITE or is_finite((found, params))
    if y is not None:
        assert status == jb.Status.NOT_FINITE


def test_bad_labels_are_refused_or_give_nan(any_case, x64):
    case, (x, y) = any_case, any_case.core_data()
    if case.model.task != "classification":
        pytest.skip("it has no labels")
    # A row of ones is multi-hot, and one of zeros has no class.
    has_softmax = y.ndim == 2 and case.model._traits.has_probabilities
    for label in (-1, 2, 1, 0) if has_softmax else (-1, 2):
        (labels,) = spoil(5, label, y)
        with pytest.raises(ValueError, match="one-hot"):
            case.model.solve(x, labels)
        found, _, status = compiled_fit(case.model, x, labels, np.ones(ROWS), x)
        assert np.isnan(found).all()
        assert status == jb.Status.NOT_FINITE


def test_whole_weight_equals_repeats(case, x64):
    x, y = case.core_data()
    weight = np.resize([2.0, 0.0, 1.0, 3.0, 0.0, 0.0, 1.0, 1.0], ROWS)  # adds up to ROWS
    repeated = take(np.repeat(np.arange(ROWS), weight.astype(int)), x, y)
    expected = jitted(case.model, *repeated, np.ones(ROWS), x)
    assert_close(case, jitted(case.model, x, y, weight, x), expected)


@pytest.mark.filterwarnings("ignore:The best")
def test_batched_equals_looped(case):
    if not case.grid:
        pytest.skip("nothing to sweep")
    # Four folds train on as many rows as the test of dropped rows, and so share its program.
    folds = jb.splits.kfold(ROWS, 4)
    result = jb.sweep(case.model, case.grid, *case.data(), folds=folds, dtype=np.float64)
    metric = jax.jit(read_metrics(None, case.model)[0].__call__)
    x, y = case.core_data()
    scored = jax.jit(scored_output)
    with jax.enable_x64(True):
        for candidate, scores in zip(result.candidates, result.scores, strict=True):
            model = case.model.replace(**candidate)
            for train, test, score in zip(folds.train > 0, folds.test > 0, scores, strict=True):
                _, params, _ = compiled_fit(model, *take(train, x, y), np.ones(train.sum()), x)
                looped = metric(scored(model, params, x[test]), (x if y is None else y)[test])
                assert_allclose(score, looped, rtol=max(case.tolerance, 1e-4))


@jax.jit
def solved(model, x, y):
    return model.solve(x, y, key=jax.random.key(0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtype_is_kept(case, dtype, x64):
    x, y = case.core_data()
    model = jax.tree.map(np.float64, case.model)
    x = x.astype(dtype)
    params, _ = jax.eval_shape(solved, model, x, y)
    leaves = [*jax.tree.leaves(params), jax.eval_shape(model.apply, params, x)]
    assert {leaf.dtype for leaf in leaves if leaf.dtype.kind == "f"} == {np.dtype(dtype)}


def test_half_precision_is_fitted_in_float32_under_strict_promotion(case):
    x, y = case.core_data()
    folds = jb.splits.kfold(ROWS, 2)

    def everything(x, y, weight):
        params, info = case.model.solve(x, y, weight=weight, key=jax.random.key(0))
        results = [params, info.history, case.model.apply(params, x)]
        if y is not None:
            results.append(case.model.objective(params, x, y, weight=weight))
            results.append(jb.cv_loss(case.model, x, y, folds, weight=weight))
        return results

    halves = jax.tree.map(lambda a: jnp.asarray(a, jnp.bfloat16), (x, y))
    with jax.numpy_dtype_promotion("strict"):
        leaves = jax.tree.leaves(jax.eval_shape(everything, *halves, np.ones(ROWS, np.float16)))
    floats = {leaf.dtype for leaf in leaves if jnp.issubdtype(leaf.dtype, jnp.floating)}
    assert floats == {np.dtype(np.float32)}


def test_new_values_of_continuous_settings_need_no_new_trace(case, x64):
    x, y = case.core_data()
    before = jitted(case.model, x, y, np.ones(ROWS), x)
    # Built as a user would build it, so that a setting which is wrongly static would show.
    changes = {
        setting.path: setting.value * 0.9
        for setting in case.model._settings()
        if isinstance(setting.value, float) and setting.field.name in CONTINUOUS
    }
    with jax.no_tracing():
        after = jitted(case.model.replace(**changes), x, y, np.ones(ROWS), x)
    assert np.array_equal(before, after) == (not any(changes.values()))


def test_settings_are_frozen_and_survive_flattening(case):
    leaves, tree = jax.tree.flatten(case.model)
    assert tree.unflatten(leaves) == case.model
    with pytest.raises(dataclasses.FrozenInstanceError):
        case.model.anything = 1

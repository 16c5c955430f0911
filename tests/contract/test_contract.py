"""What every estimator promises."""

import dataclasses
import importlib
import pkgutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.core.estimator import scored_output
from jaxbasics.search.scoring import read_metrics
from tests.contract.case import ROWS

CASES = [
    case
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name.startswith("cases_")
    for case in importlib.import_module(f"tests.contract.{module.name}").CASES
]


@pytest.fixture(params=CASES, ids=str, scope="module")
def any_case(request):
    return request.param


@pytest.fixture
def case(any_case, request):
    if reason := any_case.exempt.get(request.node.originalname):
        pytest.skip(reason)
    return any_case


def outputs(model, x, y, weight, queries):
    params, _ = model.solve(x, y, weight=weight, key=jax.random.key(0))
    return model.apply(params, queries)


jitted = jax.jit(outputs)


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
    spoiled = np.where(kept.reshape(-1, *[1] * len(case.shape)), x, 1e3)
    dropped = jitted(case.model, *take(kept, x, y), np.ones(kept.sum()), x)
    assert_close(case, jitted(case.model, spoiled, y, kept * 1.0, x), dropped)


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
    folds = jb.splits.kfold(ROWS, 2)
    result = jb.sweep(case.model, case.grid, *case.data(), folds=folds, dtype=np.float64)
    metric = jax.jit(read_metrics(None, case.model)[0].__call__)
    x, y = case.core_data()
    scored = jax.jit(scored_output)
    with jax.enable_x64(True):
        for candidate, scores in zip(result.candidates, result.scores, strict=True):
            model = case.model.replace(**candidate)
            for train, test, score in zip(folds.train > 0, folds.test > 0, scores, strict=True):
                params, _ = solved(model, *take(train, x, y))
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


def test_new_values_of_continuous_settings_need_no_new_trace(case):
    chex.clear_trace_counter()
    traced_once = jax.jit(chex.assert_max_traces(lambda model: model, n=1))
    for model in (case.model, jax.tree.map(lambda value: value / 2, case.model)):
        chex.assert_trees_all_close(traced_once(model), model)


def test_settings_are_frozen_and_survive_flattening(case):
    leaves, tree = jax.tree.flatten(case.model)
    assert tree.unflatten(leaves) == case.model
    with pytest.raises(dataclasses.FrozenInstanceError):
        case.model.anything = 1

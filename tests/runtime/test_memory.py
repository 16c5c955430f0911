import gc

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.runtime import compiler
from jaxbasics.search.compiled import chunks

pytestmark = pytest.mark.filterwarnings("ignore:The best")
LOGISTIC = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())


def test_chunks_of_any_size_give_the_same_scores(table, monkeypatch):
    scores = []
    for size in (1, 3, 7):
        monkeypatch.setattr(chunks, "MOST_CANDIDATES", size)
        scores.append(jb.sweep(LOGISTIC, {"l2": np.logspace(-2, 3, 7)}, table[0], table[2]).scores)
    assert_allclose(scores[:2], [scores[2]] * 2, rtol=2e-4)


def test_max_memory_bounds_each_chunk(table, monkeypatch):
    plans, plan = [], chunks._largest_chunk
    monkeypatch.setattr(chunks, "_largest_chunk", lambda *a: plans.append(plan(*a)) or plans[-1])
    model = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression(solver=jb.GradientDescent(0.1, 9)))
    arguments = model, {"l2": np.linspace(0, 50, 600)}, *table[:2]
    free = jb.sweep(*arguments)
    limit = plans[0][0].memory // 4
    assert_allclose(jb.sweep(*arguments, max_memory=limit).scores, free.scores)
    assert plans[1][0].memory <= limit
    with pytest.raises(MemoryError, match="only 100 bytes is allowed by max_memory"):
        jb.sweep(*arguments, max_memory=100)


def test_what_cannot_fit_is_refused_before_it_is_allocated():
    rows = 3_000_000
    with pytest.raises(MemoryError, match="A copy of X"):
        jb.fit(jb.StandardScaler(), np.broadcast_to(0.0, (10**9, 1000)))
    with pytest.raises(MemoryError, match="3000000 folds"):
        jb.sweep(jb.LinearRegression(), None, np.zeros(rows), np.zeros(rows), folds=rows)
    model = jb.Pipeline(jb.PolynomialFeatures(195), jb.LinearRegression())
    with pytest.raises(MemoryError, match="The fit needs"):
        jb.fit(model, np.zeros((rows, 2)), np.zeros(rows))


def test_a_forgotten_program_is_freed():
    def live():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    compiler.compiled(jax.numpy.negative, np.ones(3, np.float32))
    compiler._compile.cache_clear()
    before = live()
    compiler.compiled(jax.numpy.negative, np.ones(4, np.float32))
    assert live() > before
    compiler._compile.cache_clear()
    assert live() == before
